"""Comparisons, logic, bit operations and `where`."""

from __future__ import annotations

import numpy as np

from defgrad.ir import Primitive, prim
from defgrad.ir.types import BOOL, INT64, is_complex, is_inexact, is_integer
from defgrad.ops import basic
from defgrad.ops.define import op
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "equal", "greater", "greater_equal", "invert", "isclose",
    "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "not_equal", "right_shift", "where",
]  # fmt: skip


def truth(x: ArrayLike) -> Array:
    return basic.cast(basic.weak_operand(x), BOOL)


def _compare(primitive: Primitive, x1: ArrayLike, x2: ArrayLike) -> Array:
    dtype = basic.common_dtype(x1, x2)
    if is_integer(dtype) and dtype.itemsize < 8:
        # A Python int compares by its value, even if the array's dtype cannot hold it.
        limits = np.iinfo(dtype)
        for x in (x1, x2):
            fits = type(x) is int and limits.min <= x <= limits.max
            if not fits and (type(x) is int or getattr(x, "_weak", False)):
                return basic.pointwise(primitive, *(basic.operand(x, INT64) for x in (x1, x2)))
    return basic.pointwise(primitive, x1, x2)


@op
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 == x2`."""
    return _compare(prim.eq, x1, x2)


@op
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 != x2`."""
    return _compare(prim.ne, x1, x2)


@op
def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 < x2`."""
    return _compare(prim.lt, x1, x2)


@op
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 <= x2`."""
    return _compare(prim.le, x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 > x2`."""
    return less(x2, x1)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >= x2`."""
    return less_equal(x2, x1)


@op
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether both are nonzero."""
    return basic.pointwise(prim.bit_and, truth(x1), truth(x2))


@op
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether either is nonzero."""
    return basic.pointwise(prim.bit_or, truth(x1), truth(x2))


@op
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether exactly one is nonzero."""
    return basic.pointwise(prim.bit_xor, truth(x1), truth(x2))


@op
def logical_not(x: ArrayLike, /) -> Array:
    """Whether `x` is zero."""
    return bind(prim.bit_not, truth(x))


@op
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 & x2`."""
    return basic.pointwise(prim.bit_and, x1, x2)


@op
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 | x2`."""
    return basic.pointwise(prim.bit_or, x1, x2)


@op
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ^ x2`."""
    return basic.pointwise(prim.bit_xor, x1, x2)


@op
def bitwise_invert(x: ArrayLike, /) -> Array:
    """`~x`."""
    return basic.pointwise(prim.bit_not, x)


@op
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 << x2`."""
    return basic.pointwise(prim.shift_left, x1, x2)


@op
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`."""
    return basic.pointwise(prim.shift_right, x1, x2)


invert = bitwise_not = bitwise_invert
left_shift = bitwise_left_shift
right_shift = bitwise_right_shift


@op
def isnan(x: ArrayLike, /) -> Array:
    """Whether `x`, or either of its parts, is NaN."""
    x = basic.operand(x)
    return bind(prim.ne, x, x)


@op
def isfinite(x: ArrayLike, /) -> Array:
    """Whether `x` is neither NaN nor infinite."""
    x = basic.operand(x)
    if is_complex(x.dtype):
        return isfinite(x.real) & isfinite(x.imag)
    if is_inexact(x.dtype):
        return bind(prim.is_finite, x)
    return basic.full(x._type.with_dtype(BOOL), True)


@op
def isinf(x: ArrayLike, /) -> Array:
    """Whether `x`, or either of its parts, is infinite."""
    x = basic.operand(x)
    return isinf(x.real) | isinf(x.imag) if is_complex(x.dtype) else ~(isfinite(x) | isnan(x))


@op
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|`."""
    a, b, _ = basic.promote(a, b, 1.0)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close  # type: ignore[no-any-return]


@op
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1` where `condition` holds, and `x2` elsewhere.

    An element that is not chosen adds exactly nothing to a gradient, even if it is NaN.

    >>> float(dg.grad(lambda x: dg.where(x > 1, dg.sqrt(x - 1), 3 * x))(0.5))
    3.0
    """
    return bind(prim.select, *basic.broadcast_together([truth(condition), *basic.promote(x1, x2)]))
