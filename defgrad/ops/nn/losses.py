"""Loss functions.

`reduction` is "mean", "sum" or "none". As in PyTorch, its old spellings `size_average` and `reduce`
take precedence. Losses of 16-bit floats are computed in float32.
"""

from __future__ import annotations

import operator
import warnings

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import DType, prim
from defgrad.ir.types import is_inexact, real_dtype
from defgrad.ops import special
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import exp, log
from defgrad.ops.core.logic import isinf, where
from defgrad.ops.nn.arguments import below, integers, one_of, real_floats, setting, shaped
from defgrad.ops.special.log_sum_exp import is_label
from defgrad.options import options
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.lifting import constant_value

__all__ = [
    "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div", "l1_loss",
    "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip

_NO_LABEL = -100
_MANY_CLASSES = 256


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str, *more: str) -> str:
    """The reduction that the arguments ask for. A loss may offer `more` than the usual three."""
    if size_average is not None or reduce is not None:
        if reduce is not None and not reduce:
            return "none"
        return "mean" if size_average is None or size_average else "sum"
    one_of("reduction", reduction, (*more, "mean", "sum", "none"))
    return reduction


def _reduced(losses: Array, reduction: str, dtype: DType, shares: Array | None = None) -> Array:
    """The mean divides by the total of `shares`, which by default are all one."""
    if reduction == "mean":
        losses = losses.sum() / (losses.size if shares is None else shares.sum())
    return basic.cast(losses.sum() if reduction == "sum" else losses, dtype)


def _weighted(weight: Array, loss: Array) -> Array:
    """Their product, in which a weight of zero cancels an infinite loss."""
    return weight * where((weight == 0) & isinf(loss), 0, loss)


def _class_axis(name: str, x: Array) -> int:
    if x.ndim == 0:
        raise ShapeError(
            f"`{name}` takes an input (classes,) or (batch, classes, ...), not a scalar."
        )
    return min(x.ndim - 1, 1)


def _class_weights(weight: ArrayLike | None, x: Array, axis: int) -> Array | None:
    if weight is None:
        return None
    why = f"with one entry for each class on axis {axis} of {x._type}"
    (weights,) = real_floats("weight", shaped("weight", weight, (x.shape[axis],), why))
    return basic.cast(weights, x.dtype)


class _Labels:
    """Class indices, checked against the scores `x` that they pick from."""

    def __init__(
        self, target: ArrayLike, x: Array, axis: int, weights: Array | None, ignore_index: int
    ) -> None:
        given = integers("target", target)
        if x.ndim == 1 and given.shape == (1,):
            given = basic.reshape(given, ())
        why = f"that of the input {x._type} without its class axis, {axis}"
        shaped("target", given, x.shape[:axis] + x.shape[axis + 1 :], why)
        self.counted = given != operator.index(ignore_index)
        self.index = below(x.shape[axis], basic.keep(self.counted, given), "label", "classes")
        self._dtype = x.dtype
        self._weights = None if weights is None else basic.rows_at(weights, self.index)

    def weigh(self, losses: Array) -> Array:
        return losses if self._weights is None else _weighted(self._weights, losses)

    def reduce(self, losses: Array, reduction: str, dtype: DType) -> Array:
        shares = basic.cast(self.counted, self._dtype) if self._weights is None else self._weights
        counted = basic.gate(self.counted, losses)
        return _reduced(counted, reduction, dtype, basic.keep(self.counted, shares))


def _as_stored(x: Array, axis: int) -> tuple[Array, int]:
    """`x` with its class axis last, if there are many classes.

    Such scores usually come from a linear layer, and were transposed to put the classes on axis 1.
    The optimiser then cancels the two transposes.
    """
    last = x.ndim - 1
    return (basic.move_axis(x, axis, last), last) if x.shape[axis] >= _MANY_CLASSES else (x, axis)


def _against_distribution(
    x: Array, target: Array, axis: int, weights: Array | None, smoothing: Array
) -> Array:
    if constant_value(smoothing) != 0:
        target = target * (1 - smoothing) + smoothing / x.shape[axis]
    if weights is not None:
        target = target * basic.expand(weights, x.shape, [axis])
    return basic.total(_weighted(target, -special.log_softmax(x, axis)), [axis])


@op
def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = _NO_LABEL,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: ArrayLike = 0.0,
) -> Array:
    """The negative log-likelihood of `target` under the logits `input`.

    Args:
        input: Of the shape (classes,) or (batch, classes, ...).
        target: Integer labels, of that shape without the classes, or probabilities of that shape.
            A label out of range raises `IndexError`.
        weight: A factor for each class. The mean over labels divides by the total of theirs.
        ignore_index: A label that adds nothing to the loss or the gradient, whatever its logits.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target that is spread evenly over the classes.

    >>> print(dg.nn.cross_entropy([[0.0, 0.0], [np.nan, 1.0]], [1, -100]))
    0.6931471805599453
    """
    mode = reduction_of(size_average, reduce, reduction)
    (given,), wanted = real_floats("cross_entropy", input), basic.operand(target)
    x, axis = basic.widened(given), _class_axis("cross_entropy", given)
    weights = _class_weights(weight, x, axis)
    smoothing = setting("label_smoothing", label_smoothing, x.dtype, 0, 1)
    if is_inexact(wanted.dtype):
        why = "like the input, since floats are taken as probabilities (labels are integers)"
        (wanted,) = real_floats("target", shaped("target", wanted, x.shape, why))
        if operator.index(ignore_index) >= 0:
            raise ArgumentError(f"`ignore_index={ignore_index}` needs labels, not probabilities.")
        losses = _against_distribution(x, basic.cast(wanted, x.dtype), axis, weights, smoothing)
        return _reduced(losses, mode, given.dtype)
    labels = _Labels(wanted, x, axis, weights, ignore_index)
    x, axis = _as_stored(x, axis)
    if constant_value(smoothing) == 0 and x.size:
        losses = labels.weigh(bind(prim.cross_entropy, x, labels.index, axis=axis))
    else:
        certain = basic.cast(is_label(labels.index, x.shape, axis), x.dtype)
        losses = _against_distribution(x, certain, axis, weights, smoothing)
    return labels.reduce(losses, mode, given.dtype)


@op
def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = _NO_LABEL,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`cross_entropy` with labels, for an `input` that already holds log-probabilities."""
    mode = reduction_of(size_average, reduce, reduction)
    (given,) = real_floats("nll_loss", input)
    x, axis = basic.widened(given), _class_axis("nll_loss", given)
    labels = _Labels(target, x, axis, _class_weights(weight, x, axis), ignore_index)
    # The gradient of a gather would be a scatter, which XLA cannot fuse into its readers.
    picked = basic.total(basic.gate(is_label(labels.index, x.shape, axis), x), [axis])
    return labels.reduce(labels.weigh(-picked), mode, given.dtype)


def _fitted(name: str, factor: ArrayLike, x: Array) -> Array:
    (array,) = real_floats(name, factor)
    try:
        return basic.broadcast(basic.cast(array, x.dtype), x.shape)
    except ShapeError:
        raise ShapeError(f"`{name}`, {array._type}, does not broadcast to {x._type}.") from None


@op
def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Array:
    """The cross-entropy between the probabilities `target` and `sigmoid(input)`.

    `weight` scales each loss, and `pos_weight` its positive term. Both broadcast to the input.
    """
    mode = reduction_of(size_average, reduce, reduction)
    (given,) = real_floats("binary_cross_entropy_with_logits", input)
    x = basic.widened(given)
    y = _fitted("target", shaped("target", target, x.shape, "like the input"), x)
    positive = y if pos_weight is None else y * _fitted("pos_weight", pos_weight, x)
    # Two terms of one sign: the usual `softplus(x) - x * y` cancels for a confident prediction.
    losses = _weighted(positive, -special.log_expit(x)) + _weighted(1 - y, -special.log_expit(-x))
    if weight is not None:
        losses = _weighted(_fitted("weight", weight, x), losses)
    return _reduced(losses, mode, given.dtype)


def _errors(x: Array, y: Array) -> Array:
    errors = basic.widened(x) - basic.widened(y)
    if x.shape != y.shape:
        warnings.warn(
            f"The input {x._type} and the target {y._type} differ in shape, and broadcast to "
            f"{errors.shape}. That is rarely meant: give them one shape.",
            stacklevel=4,
        )
    return errors


def _weighted_reduction(losses: Array, weight: ArrayLike | None, mode: str, dtype: DType) -> Array:
    if weight is None:
        return _reduced(losses, mode, dtype)
    shares = _fitted("weight", shaped("weight", weight, losses.shape, "like the input"), losses)
    return _reduced(_weighted(shares, losses), mode, dtype, shares)


@op
def mse_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Array:
    """The squared error. With `weight`, of the input's shape, the mean is a weighted one."""
    mode = reduction_of(size_average, reduce, reduction)
    x, y = real_floats("mse_loss", input, target)
    return _weighted_reduction(_errors(x, y) ** 2, weight, mode, x.dtype)


@op
def l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Array:
    """The absolute error. With `weight`, of the input's shape, the mean is a weighted one."""
    mode = reduction_of(size_average, reduce, reduction)
    x, y = basic.promote(input, target, inexact=True)
    return _weighted_reduction(abs(_errors(x, y)), weight, mode, real_dtype(x.dtype))


@op
def smooth_l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: ArrayLike = 1.0,
) -> Array:
    """`error**2 / (2 * beta)` for an error below `beta`, and `abs(error) - beta / 2` beyond."""
    mode = reduction_of(size_average, reduce, reduction)
    x, y = real_floats("smooth_l1_loss", input, target)
    errors = _errors(x, y)
    width = setting("beta", beta, errors.dtype, 0)
    # `abs(errors) ** 2` would have the second derivative 0 at zero.
    inner = 0.5 * errors**2 / where(width == 0, 1, width)
    return _reduced(where(abs(errors) < width, inner, abs(errors) - 0.5 * width), mode, x.dtype)


@op
def huber_loss(
    input: ArrayLike,
    target: ArrayLike,
    reduction: str = "mean",
    delta: ArrayLike = 1.0,
    weight: ArrayLike | None = None,
) -> Array:
    """`error**2 / 2` for an error below `delta`, and `delta * (abs(error) - delta / 2)` beyond.

    `weight`, of the input's shape, scales each loss. As in PyTorch, and unlike in `mse_loss`, the
    mean still divides by the number of elements.
    """
    mode = reduction_of(None, None, reduction)
    x, y = real_floats("huber_loss", input, target)
    errors = _errors(x, y)
    width = setting("delta", delta, errors.dtype)
    if options().checks or not is_traced(width):
        require(width > 0, ArgumentError, "`delta` must be positive, but is {}.", width)
    losses = where(abs(errors) < width, 0.5 * errors**2, width * (abs(errors) - 0.5 * width))
    if weight is not None:
        shares = _fitted("weight", shaped("weight", weight, losses.shape, "like the input"), losses)
        losses = _weighted(shares, losses)
    return _reduced(losses, mode, x.dtype)


@op
def kl_div(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Array:
    """The Kullback-Leibler divergence, whose terms are `target * (log(target) - input)`.

    A target of probability zero adds nothing to the loss or to either gradient, whatever `input` is.

    Args:
        input: Log-probabilities.
        target: Probabilities, or with `log_target` their logarithms. It broadcasts with `input`.
        reduction: "batchmean" divides the sum by the length of the input's first axis, and so gives
            the mean divergence of the examples. "mean" divides by the number of terms. There are
            also "sum" and "none".

    >>> print(dg.nn.kl_div(np.log([[0.5, 0.5]]), [[1.0, 0.0]], reduction="batchmean"))
    0.6931471805599453
    """
    mode = reduction_of(size_average, reduce, reduction, "batchmean")
    given = real_floats("kl_div", input, target)
    x, y = map(basic.widened, given)
    probability = exp(y) if log_target else y
    possible = probability != 0
    logarithm = y if log_target else log(where(possible, y, 1))
    losses = probability * where(possible, logarithm - x, 0)
    if mode == "batchmean":
        return basic.cast(losses.sum() / (x.shape[0] if x.ndim else 1), given[0].dtype)
    return _reduced(losses, mode, given[0].dtype)
