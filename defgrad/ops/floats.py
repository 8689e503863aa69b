"""Functions of how a number is stored."""

from __future__ import annotations

from numpy.typing import DTypeLike

from defgrad.errors import ShapeError
from defgrad.ir import DType, prim
from defgrad.ir.prim.declare import require_kind
from defgrad.ir.types import as_dtype
from defgrad.ops import basic
from defgrad.ops.define import op
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = ["bitcast"]


def unsigned(dtype: DType) -> DType:
    """The unsigned integer dtype of the same width."""
    return as_dtype(f"u{dtype.itemsize}")


def reinterpret(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else bind(prim.bitcast, x, dtype=dtype)


@op
def bitcast(x: ArrayLike, /, new_dtype: DTypeLike) -> Array:
    """The bits of `x`, read as `new_dtype`.

    A narrower dtype adds a last axis, with the low bits first, and a wider one consumes it.

    >>> hex(int(dg.bitcast(np.float32(1), "uint32")))
    '0x3f800000'
    """
    x, dtype = basic.operand(x), as_dtype(new_dtype)
    for side in (x.dtype, dtype):
        require_kind("bitcast", side, "iuf")
    old, new = 8 * x.dtype.itemsize, 8 * dtype.itemsize
    if old == new:
        return reinterpret(x, dtype)
    bits, word = reinterpret(x, unsigned(x.dtype)), unsigned(dtype)
    if new < old:
        parts = [basic.cast(bits >> shift, word) for shift in range(0, old, new)]
        return reinterpret(basic.stack(parts, x.ndim), dtype)
    if x.shape[-1:] != (new // old,):
        raise ShapeError(
            f"One {dtype.name} takes {new // old} {x.dtype.name} values, so `bitcast` needs a last "
            f"axis of that size, but got {x._type}. Reshape it first."
        )
    shifted = basic.cast(bits, word) << (basic.iota(x.shape, x.ndim - 1, word) * old)
    return reinterpret(basic.total(shifted, [x.ndim - 1]), dtype)
