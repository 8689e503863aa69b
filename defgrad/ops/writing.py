"""`x[index] = value` and `x.at[index]`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad.errors import DTypeError, ShapeError
from defgrad.ir import Type, prim
from defgrad.ir.types import BOOL, INT32, INT64, is_complex
from defgrad.ops import basic, elementwise, reductions
from defgrad.ops.define import op
from defgrad.ops.effects import require
from defgrad.ops.index_parsing import parse
from defgrad.ops.indexing import Access
from defgrad.ops.selection import Selection, refuse_selection
from defgrad.tracer import aliasing, staging
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "set": lambda old, new: new,
    "add": elementwise.add,
    "multiply": elementwise.multiply,
    "min": elementwise.minimum,
    "max": elementwise.maximum,
}


def _storable(value: ArrayLike, x: Array) -> Array:
    if is_complex(basic.common_dtype(value)) and not is_complex(x.dtype):
        raise DTypeError(f"Storing a complex value in {x._type} would drop its imaginary part.")
    return basic.operand(value, x.dtype)


def _fitted(value: Array, shape: tuple[int, ...]) -> Array:
    extra = max(value.ndim - len(shape), 0)
    try:
        return basic.broadcast(basic.reshape(value, value.shape[extra:]), shape)
    except ShapeError:
        raise ShapeError(f"Cannot assign {value._type} to a part of shape {shape}.") from None


def _flat_positions(positions: Sequence[Array], sizes: Sequence[int]) -> Array:
    flat = basic.cast(positions[0], INT64)
    for position, size in zip(positions[1:], sizes[1:], strict=True):
        flat = flat * size + position
    return basic.reshape(flat, (flat.size,))


def _last_writers(positions: Sequence[Array], sizes: Sequence[int]) -> Array | None:
    """Which updates no later one overwrites, or `None` if that is known to be all of them."""
    if positions[0].size <= 1:
        return None
    flat = _flat_positions(positions, sizes)
    if not is_traced(flat):
        last = np.zeros(flat.size, bool)
        last[flat.size - 1 - np.unique(np.asarray(flat)[::-1], return_index=True)[1]] = True
        return None if last.all() else concrete(last.reshape(positions[0].shape))
    turn = basic.iota(flat.shape, 0, INT32 if flat.size < 2**31 else INT64)
    nobody = basic.full(Type((math.prod(sizes),), turn.dtype), -1)
    winners = bind(prim.scatter, nobody, turn, flat, axes=(0,), in_bounds=True, combine="max")
    winner = bind(prim.gather, winners, flat, axes=(0,), in_bounds=True)
    return basic.reshape(winner == turn, positions[0].shape)


def _scatter_multiply(
    x: Array, updates: Array, positions: Sequence[Array], axes: tuple[int, ...]
) -> Array:
    """One update at a time, which keeps every derivative exact at zeros."""
    count = positions[0].size
    window = basic.kept_shape(x.shape, axes)

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        factor, *starts = rows
        old = bind(prim.dynamic_slice, carry[0], *starts, axes=axes, sizes=(1,) * len(axes))
        return [bind(prim.dynamic_update_slice, carry[0], old * factor, *starts, axes=axes)]

    rows = [basic.reshape(updates, (count, *window)), *(p.reshape(count) for p in positions)]
    return staging.scan(step, [x], rows, count)[0]


def scatter(
    x: Array, updates: Array, positions: Sequence[Array], axes: tuple[int, ...], combine: str
) -> Array:
    """Combine `updates` into `x` at positions that are in range, and may repeat."""
    if updates.size == 0:
        return x
    if x.dtype == BOOL and combine != "set":
        counted = scatter(
            basic.cast(x, INT32), basic.cast(updates, INT32), positions, axes, combine
        )
        return counted != 0
    if combine == "multiply":
        return _scatter_multiply(x, updates, positions, axes)
    sizes = [x.shape[axis] for axis in axes]
    last = _last_writers(positions, sizes) if combine == "set" else None
    if last is not None:
        past_the_end = basic.full(positions[0]._type, sizes[0])
        positions = [basic.select(last, positions[0], past_the_end), *positions[1:]]
    return bind(
        prim.scatter, x, updates, *positions, axes=axes, in_bounds=last is None, combine=combine
    )


def _dealt_out(value: Array, selection: Selection) -> Array:
    """A value with one entry for each selected element, lined up with all the elements."""
    mask, dense, axis = selection.mask, selection.dense, selection.axis
    after = dense.shape[axis + mask.ndim :]
    count = value.shape[value.ndim - len(after) - 1]
    value = _fitted(value, (*dense.shape[:axis], count, *after))
    selected = reductions.sum(mask)
    message = f"Cannot assign {count} values to the {{}} elements that the mask selects."
    require(selected == count, ShapeError, message, selected)
    turn = elementwise.clip(reductions.cumsum(mask) - 1, 0, max(count - 1, 0))
    dealt = bind(prim.gather, value, turn, axes=(axis,), in_bounds=True)
    return basic.reshape(basic.move_axis(dealt, 0, axis), dense.shape)


def _update_selected(x: Array, access: Access, value: ArrayLike, combine: str) -> Array:
    selection = access.select(x)
    dense, mask, axis = selection.dense, selection.mask, selection.axis
    spread = selection.spread(value)
    if spread is None and isinstance(value, Selection):
        refuse_selection()
    new = _dealt_out(_storable(value, x), selection) if spread is None else _storable(spread, x)
    chosen = basic.expand(mask, dense.shape, range(axis, axis + mask.ndim))
    block = basic.select(chosen, _COMBINE[combine](dense, _fitted(new, dense.shape)), dense)
    return access.write_block(
        x, basic.transpose(block, basic.inverse_permutation(access.mask_order))
    )


def updated(x: Array, index: Any, value: ArrayLike, combine: str) -> Array:
    access = Access(parse(index, x.shape))
    if access.index.mask:
        return _update_selected(x, access, value, combine)
    new = _fitted(_storable(value, x), access.shape)
    if access.positions:
        new = basic.transpose(new, basic.inverse_permutation(access.order))
        new = scatter(access.read_block(x), new, access.positions, access.gather_axes, combine)
    elif combine != "set":
        new = _COMBINE[combine](access.read_block(x), new)
    return access.write_block(x, new)


def setitem(x: Any, index: Any, value: ArrayLike) -> None:
    aliasing.overwrite(x, updated(x, index, value, "set"))


class At:
    """`x.at`: indexed updates that return a new array."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> Updater:
        return Updater(basic.operand(self._x), index)


class Updater:
    """`x.at[index]`. If an index repeats, every update counts; for `set`, the last one wins."""

    def __init__(self, x: Array, index: Any) -> None:
        self._x, self._index = x, index

    @op
    def get(self) -> Array:
        """A copy of `x[index]`."""
        return self._x[self._index]

    @op
    def set(self, value: ArrayLike) -> Array:
        """`x` with `value` at the index."""
        return updated(self._x, self._index, value, "set")

    @op
    def add(self, value: ArrayLike) -> Array:
        """`x` with `value` added at the index."""
        return updated(self._x, self._index, value, "add")

    @op
    def multiply(self, value: ArrayLike) -> Array:
        """`x` multiplied by `value` at the index."""
        return updated(self._x, self._index, value, "multiply")

    @op
    def min(self, value: ArrayLike) -> Array:
        """`x` lowered to `value` at the index."""
        return updated(self._x, self._index, value, "min")

    @op
    def max(self, value: ArrayLike) -> Array:
        """`x` raised to `value` at the index."""
        return updated(self._x, self._index, value, "max")
