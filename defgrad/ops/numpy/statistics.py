"""Weighted averages, ranges, counts and covariances."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.types import as_dtype, is_complex
from defgrad.ops.core import basic, logic, reductions
from defgrad.ops.core.basic import Axes
from defgrad.ops.core.define import new_in_numpy, numpy_form, op
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import clip, maximum, sqrt
from defgrad.ops.numpy.joining import atleast_2d
from defgrad.ops.numpy.manipulation import concatenate, diagonal
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["array_equal", "array_equiv", "average", "corrcoef", "count_nonzero", "cov", "ptp"]


@op
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements along `axis` are not zero."""
    return reductions.sum(logic.truth(x), axis, keepdims=keepdims)


@op
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element along `axis` less the smallest."""
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@numpy_form(*new_in_numpy("minmax"))
def _minmax(a: ArrayLike, axis: Axes = None, **options: Any) -> tuple[Array, Array]:
    return reductions.min(a, axis, **options), reductions.max(a, axis, **options)


@op
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether the two have one shape and equal elements."""
    x, y = basic.operand(a1), basic.operand(a2)
    if x.shape != y.shape:
        return basic.operand(False)
    return ((x == y) | (logic.isnan(x) & logic.isnan(y)) if equal_nan else x == y).all()


@op
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether the two broadcast together and then are equal."""
    try:
        x, y = basic.broadcast_together([basic.operand(a1), basic.operand(a2)])
    except ShapeError:
        return basic.operand(False)
    return array_equal(x, y)


def _lined_up(weights: Array, x: Array, axis: Axes) -> Array:
    """Weights that have the shape of `x`, or of its `axis`, in the shape of `x`."""
    if weights.shape == x.shape:
        return weights
    axes = basic.many_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[i] for i in axes):
        raise ShapeError(
            f"The weights {weights._type} need the shape of {x._type}, or its sizes along `axis`."
        )
    ascending = basic.transpose(weights, basic.inverse_permutation(axes))
    return basic.expand(ascending, x.shape, sorted(axes))


@op
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean along `axis`; with `returned`, also the sum of the weights."""
    x = basic.operand(a)
    if weights is None:
        result = reductions.mean(x, axis, keepdims=keepdims)
        total = basic.full(result._type, basic.count_along(x.shape, basic.many_axes(axis, x.ndim)))
    else:
        x, scale, _ = basic.promote(x, basic.operand(weights), 1.0)
        scale = _lined_up(scale, x, axis)
        total = scale.sum(axis, keepdims=keepdims)
        require(total != 0, ZeroWeightsError, "The weights sum to zero, so they give no average.")
        result = (x * scale).sum(axis, keepdims=keepdims) / total
    return (result, total) if returned else result


class ZeroWeightsError(ArgumentError, ZeroDivisionError):
    """Weights sum to zero. Like NumPy's error for that, it is a ZeroDivisionError."""


def _variables(m: ArrayLike, rowvar: bool) -> Array:
    """A row for each variable, and a column for each observation."""
    x = basic.operand(m)
    if x.ndim > 2:
        raise ShapeError(f"Observations come as a vector or a matrix, not as {x._type}.")
    return x.T if x.ndim == 2 and not rowvar else atleast_2d(x)


def _observation_weights(weights: ArrayLike | None, x: Array, name: str) -> Array:
    array = basic.operand(1 if weights is None else weights, x.real.dtype)
    if weights is not None and array.shape != x.shape[1:]:
        raise ShapeError(f"`{name}` needs {x.shape[1]} weights, not {array._type}.")
    require(~(array < 0), ArgumentError, f"`{name}` cannot be negative, but one is {{}}.", array)
    return basic.broadcast(array, x.shape[1:])


@op
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y` or, without `rowvar`, of their columns."""
    x = concatenate([_variables(part, rowvar) for part in (m, y) if part is not None])
    x = basic.cast(x, basic.common_dtype(x, 1.0) if dtype is None else as_dtype(dtype))
    lost = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - x.mean(1, keepdims=True)
        freedom = basic.operand(x.shape[1] - lost, x.real.dtype)
    else:
        counts = _observation_weights(fweights, x, "fweights")
        require(counts % 1 == 0, ArgumentError, "`fweights` are counts, not {}.", counts)
        importance = _observation_weights(aweights, x, "aweights")
        weights = counts * importance
        centred = x - average(x, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = weights.sum() - lost * (weights * importance).sum() / weights.sum()
    return (centred @ basic.conj(weighted).T / maximum(freedom, 0)).squeeze()


@op
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """Pearson's correlation between each two rows of `x` and `y`, or columns without `rowvar`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = sqrt(diagonal(covariance).real)
    ratio = covariance / spread[:, None] / spread
    if is_complex(ratio.dtype):
        return clip(ratio.real, -1, 1) + 1j * clip(ratio.imag, -1, 1)
    return clip(ratio, -1, 1)
