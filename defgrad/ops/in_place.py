"""NumPy's functions that write into their first argument."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from defgrad.errors import DTypeError, ShapeError
from defgrad.ops import basic, lanes, logic
from defgrad.ops.gathering import lane_shape, positions_in, resize, take
from defgrad.ops.known import known
from defgrad.tracer import aliasing, buffers
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import ArrayLike

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]


def _rewrite(target: Any, change: Callable[[Array], Array]) -> None:
    """Give `target`, which is ours or NumPy's, the elements of `change(target)`."""
    if not isinstance(target, Array | np.ndarray):
        raise DTypeError(f"Only an array can be written to, not this {type(target).__name__}.")
    result = basic.reshape(change(basic.operand(target)), target.shape)
    if isinstance(target, Array):
        aliasing.overwrite(target, result)
    else:
        buffers.before_write(target, is_traced(result))
        target[...] = np.asarray(result)


def _flat(x: ArrayLike) -> Array:
    return lanes.along(x, None)[0]


def copyto(dst: Array, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    """Write `src` into `dst`, wherever `where` holds."""

    def changed(x: Array) -> Array:
        source = basic.weak_operand(src)
        dtype = basic.common_dtype(source, x) if source._weak else source.dtype
        if not np.can_cast(dtype, x.dtype, casting):
            raise DTypeError(f"The rule {casting!r} forbids storing {dtype.name} in {x._type}.")
        new = x.at[...].set(src)
        return new if where is True else basic.select(logic.truth(where), new, x)

    _rewrite(dst, changed)


def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write the values `v`, repeated if need be, at the indices `ind` of the flattened `a`."""
    positions = _flat(positions_in(ind, basic.operand(a).size, 0, mode))
    if _flat(v).size:
        _rewrite(a, lambda x: _flat(x).at[positions].set(resize(v, positions.shape)))


def _mask_of(x: ArrayLike, mask: ArrayLike) -> Array:
    flags, size = _flat(logic.truth(mask)), basic.operand(x).size
    if flags.size != size:
        raise ShapeError(f"The mask has {flags.size} elements, but the array has {size}.")
    return flags


def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Wherever `mask` holds, write the element that `values`, repeated if need be, has there."""
    flags = _mask_of(a, mask)
    if _flat(values).size:
        new = resize(basic.operand(values, a.dtype), flags.shape)
        _rewrite(a, lambda x: basic.select(flags, new, _flat(x)))


def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    """Wherever `mask` holds, write the next of `vals`, starting over when they run out."""
    flags = _mask_of(arr, mask)
    if _flat(vals).size:
        putmask(arr, flags, take(vals, flags.cumsum() - 1, mode="wrap"))
    elif known(flags, "place", "Give at least one value.").any():
        raise ShapeError("`place` has places to fill, but no values.")


def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write `values` where `take_along_axis` would read."""

    def changed(x: Array) -> Array:
        (x, along), index = lanes.along(x, axis), basic.operand(indices)
        lane_shape(x, index, along)
        lines = [
            index if i == along else basic.iota(lanes.resized((1,) * x.ndim, i, size), i)
            for i, size in enumerate(x.shape)
        ]
        return x.at[tuple(lines)].set(values)

    _rewrite(arr, changed)


def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """Write `val`, repeated if need be, on the diagonal. With `wrap`, a tall matrix gets several."""
    shape = basic.operand(a).shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise ShapeError(f"The shape {shape} has no diagonal: it is no matrix, and no cube.")
    step = sum(shape[-1] ** power for power in range(len(shape)))
    end = a.size if wrap or len(shape) > 2 else min(a.size, shape[1] ** 2)
    if count := _flat(val).size and len(range(0, end, step)):
        _rewrite(a, lambda x: _flat(x).at[:end:step].set(resize(val, count)))


class Flat:
    """`x.flat`: the elements of `x` under one index. Reading copies, and writing reaches `x`."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __len__(self) -> int:
        return int(self._x.size)

    def __iter__(self) -> Iterator[Array]:
        return iter(_flat(self._x))

    def __getitem__(self, index: Any) -> Array:
        return _flat(self._x).at[index].get()

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        _rewrite(self._x, lambda x: _flat(x).at[index].set(value))
