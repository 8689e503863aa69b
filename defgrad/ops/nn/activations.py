"""Activation functions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

from numpy.typing import DTypeLike

from defgrad.errors import ArgumentError
from defgrad.ops import special
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import clip, expm1
from defgrad.ops.core.logic import where
from defgrad.ops.nn.arguments import one_of, real_floats, refuse_inplace, setting
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.lifting import constant_value

__all__ = [
    "elu", "gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip

#: From here on, `softplus` and the identity agree to nine digits.
_SOFTPLUS_LINEAR = 20.0


@op
def relu(input: ArrayLike, inplace: bool = False) -> Array:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    refuse_inplace("relu", inplace)
    x = basic.operand(input)
    if x.dtype.kind not in "iu":
        (x,) = real_floats("relu", x)
    return basic.gate(~(x <= 0), x)


@op
def leaky_relu(input: ArrayLike, negative_slope: ArrayLike = 0.01, inplace: bool = False) -> Array:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    refuse_inplace("leaky_relu", inplace)
    (x,) = real_floats("leaky_relu", input)
    return where(x > 0, x, x * setting("negative_slope", negative_slope, x.dtype))


@op
def elu(input: ArrayLike, alpha: ArrayLike = 1.0, inplace: bool = False) -> Array:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    refuse_inplace("elu", inplace)
    (x,) = real_floats("elu", input)
    return where(x > 0, x, setting("alpha", alpha, x.dtype) * expm1(basic.keep(~(x > 0), x)))


@op
def sigmoid(input: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return special.expit(input)


@op
def softplus(
    input: ArrayLike, beta: ArrayLike = 1.0, threshold: ArrayLike = _SOFTPLUS_LINEAR
) -> Array:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is above `threshold`.

    A threshold of 20 or more only guards against overflow, which cannot happen here. It is not
    applied, so that the second derivative stays right in the tail.
    """
    (given,) = real_floats("softplus", input)
    x = basic.widened(given)
    sharpness, limit = setting("beta", beta, x.dtype), setting("threshold", threshold, x.dtype)
    require(sharpness != 0, ArgumentError, "`beta` must not be 0: `softplus` divides by it.")
    result = -special.log_expit(-(sharpness * x)) / sharpness
    applies = limit < _SOFTPLUS_LINEAR
    if constant_value(applies) is not False:
        result = where(applies & (sharpness * x > limit), x, result)
    return basic.cast(result, given.dtype)


def _gated(name: str, input: ArrayLike, gate: Callable[[Array], Array], reach: float) -> Array:
    """`x * gate(x)`, for a gate that is exactly 0 or 1 beyond `reach`, even in float64.

    Beyond `reach` the operands are clipped, or `inf * 0` would put NaN in the value or gradient.
    """
    (given,) = real_floats(name, input)
    x = basic.widened(given)
    return basic.cast(where(x < -reach, -reach, x) * gate(clip(x, -reach, reach)), given.dtype)


def _tanh_gate(x: Array) -> Array:
    # `(1 + tanh(u)) / 2` is `expit(2 * u)`, which does not cancel on the left.
    scale = 2 * math.sqrt(2 / math.pi)
    return special.expit(x * (scale + scale * 0.044715 * (x * x)))


@op
def gelu(input: ArrayLike, approximate: str = "none") -> Array:
    """`input` times the normal distribution function at it, or its "tanh" approximation."""
    one_of("approximate", approximate, ("none", "tanh"))
    return _gated("gelu", input, special.ndtr if approximate == "none" else _tanh_gate, 40.0)


@op
def silu(input: ArrayLike, inplace: bool = False) -> Array:
    """`input * sigmoid(input)`, also called swish."""
    refuse_inplace("silu", inplace)
    return _gated("silu", input, special.expit, 800.0)


def _with_axis(input: ArrayLike, axis: int | None, dtype: DTypeLike | None) -> tuple[Array, int]:
    x = basic.operand(input, basic.optional_dtype(dtype))
    if axis is None:
        axis = 0 if x.ndim in (0, 1, 3) else 1
        if x.ndim > 2:
            message = f"Without `axis`, {x._type} is normalised along axis {axis}. Pass `axis`."
            warnings.warn(message, stacklevel=4)
    return x, axis


@op
def softmax(input: ArrayLike, axis: int | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """`exp(input) / sum(exp(input))` along `axis`, after a cast to `dtype`."""
    return special.softmax(*_with_axis(input, axis, dtype))


@op
def log_softmax(
    input: ArrayLike, axis: int | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The logarithm of `softmax`, accurate where that is near zero or one."""
    return special.log_softmax(*_with_axis(input, axis, dtype))
