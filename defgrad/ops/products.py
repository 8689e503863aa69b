"""Matrix and tensor products."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from defgrad.errors import ShapeError
from defgrad.ir import prim
from defgrad.ir.types import BOOL, INT32
from defgrad.ops import basic, reductions
from defgrad.ops.define import op
from defgrad.ops.manipulation import diagonal
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = ["dot", "dot_general", "matmul", "outer", "trace"]

_Pairs = tuple[Sequence[int], Sequence[int]]


@op
def dot_general(lhs: ArrayLike, rhs: ArrayLike, dimension_numbers: tuple[_Pairs, _Pairs]) -> Array:
    """The general product: `dimension_numbers` is (contracted axes, batch axes), each a pair.

    The result has the batch axes, then the free axes of `lhs`, then those of `rhs`.
    """
    x, y = basic.promote(lhs, rhs)
    if x.dtype == BOOL:
        return dot_general(basic.cast(x, INT32), y, dimension_numbers) != 0
    contract, batch = (
        (basic.many_axes(left, x.ndim), basic.many_axes(right, y.ndim))
        for left, right in dimension_numbers
    )
    if len(contract[0]) != len(contract[1]) or len(batch[0]) != len(batch[1]):
        raise ShapeError(f"The axes in {dimension_numbers} do not come in pairs.")
    for side, array in enumerate((x, y)):
        basic.many_axes(contract[side] + batch[side], array.ndim)
    return bind(prim.dot, x, y, contract=contract, batch=batch)


@op
def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """NumPy's `dot`: the last axis of `a` against the last but one of `b`."""
    x, y = basic.operand(a), basic.operand(b)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    return dot_general(x, y, (([x.ndim - 1], [max(y.ndim - 2, 0)]), ((), ())))


@op
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 @ x2`: the matrix product over the last two axes, broadcast over the others."""
    x, y = basic.promote(x1, x2)
    if x.ndim == 0 or y.ndim == 0:
        raise ShapeError(f"`@` takes no scalars, but got {x._type} and {y._type}. Use `*`.")
    if x.ndim == 1 or y.ndim <= 2:
        return dot(x, y)
    # An axis that only one side really has stays free, so that the other side is not copied.
    batch = basic.common_shape(x.shape[:-2], y.shape[:-2])
    n = len(batch)
    x_sizes, y_sizes = ((1,) * (n + 2 - z.ndim) + z.shape[:-2] for z in (x, y))
    shared = [i for i in range(n) if x_sizes[i] == y_sizes[i]]
    of_x = [i for i in range(n) if x_sizes[i] == batch[i]]
    of_y = [i for i in range(n) if y_sizes[i] == batch[i]]
    x = basic.reshape(x, (*(batch[i] for i in of_x), *x.shape[-2:]))
    y = basic.reshape(y, (*(batch[i] for i in of_y), *y.shape[-2:]))
    pairs = ([of_x.index(i) for i in shared], [of_y.index(i) for i in shared])
    product = dot_general(x, y, (([x.ndim - 1], [y.ndim - 2]), pairs))
    x_only, y_only = ([i for i in axes if i not in shared] for axes in (of_x, of_y))
    order = [*shared, *x_only, n, *y_only, n + 1]
    return basic.transpose(product, basic.inverse_permutation(order))


@op
def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """Every element of `a` times every element of `b`, as a matrix."""
    x, y = basic.operand(a), basic.operand(b)
    return basic.reshape(x, (x.size, 1)) * basic.reshape(y, (y.size,))


@op
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)
