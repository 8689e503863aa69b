"""Continuous distributions. Each draw is a differentiable function of the parameters."""

from __future__ import annotations

import math

import ml_dtypes
from numpy.typing import DTypeLike

from defgrad.ir import DType, Shape, Type, prim
from defgrad.ir.types import as_dtype, is_complex, real_dtype
from defgrad.ops import basic
from defgrad.ops.define import op
from defgrad.ops.floats import reinterpret, unsigned
from defgrad.ops.random.arguments import draw_shape, float_dtype
from defgrad.ops.random.keys import as_key, at_once, random_bits, subkeys
from defgrad.ops.special import erfinv
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = ["normal", "uniform"]


def unit_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform on [0, 1): random digits under the exponent of 1, less 1."""
    digits, word = ml_dtypes.finfo(dtype).nmant, unsigned(dtype)
    source = as_dtype("uint8") if digits < 8 else word
    fraction = basic.cast(random_bits(key, shape, source), word) >> (8 * source.itemsize - digits)
    one = int(dtype.type(1).view(word))
    return reinterpret(fraction | one, dtype) - 1


def _uniform(key: Array, low: Array, high: Array, *, shape: Shape) -> Array:
    return unit_uniform(key, shape, low.dtype) * (high - low) + low


@op
def uniform(
    key: ArrayLike,
    shape: basic.ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Uniform draws between `minval` and `maxval`."""
    low, high = (basic.operand(x, float_dtype("uniform", dtype)) for x in (minval, maxval))
    shape = draw_shape("uniform", shape, low.shape, high.shape)
    return at_once(_uniform, as_key(key), low, high, shape=shape)


def standard_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    if is_complex(dtype):
        parts = (standard_normal(part, shape, real_dtype(dtype)) for part in subkeys(key, (2,)))
        return bind(prim.make_complex, *(part * math.sqrt(0.5) for part in parts))
    # The interval is open, since `erfinv(-1)` is infinite.
    low = basic.full(Type((), dtype), float(ml_dtypes.finfo(dtype).epsneg) - 1)
    return math.sqrt(2) * erfinv(unit_uniform(key, shape, dtype) * 2 + low)


@op
def normal(key: ArrayLike, shape: basic.ShapeLike = (), dtype: DTypeLike | None = None) -> Array:
    """Normal draws, real or complex, of mean 0 and variance 1."""
    shape, dtype = basic.natural_shape(shape), float_dtype("normal", dtype, "fc")
    return at_once(standard_normal, as_key(key), shape=shape, dtype=dtype)
