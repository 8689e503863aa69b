"""`x[index]`, `x[index] = value` and `x.at[index]`, whether or not the lengths are known."""

from __future__ import annotations

from typing import Any

from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.padded import Padded, data_of, storage
from defgrad.ops.indexing import reading, traced_lengths, writing
from defgrad.ops.indexing.writing import Combine
from defgrad.tracer import aliasing
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike, StandIn, is_array
from defgrad.tracer.scope import state


def _by_values(index: Any) -> Any:
    """`index`, with the values of each object that NumPy would convert, such as a pandas Series."""
    if type(index) is tuple:
        return tuple(map(_by_values, index))
    is_convertible = hasattr(type(index), "__array__") and not is_array(index)
    return basic.operand(index) if is_convertible else index


def getitem(x: Any, index: Any) -> Array:
    index = _by_values(index)
    if state.scope is None or not traced_lengths.applies(x, index):
        return reading.getitem(x, index)
    index = traced_lengths.frozen(index)
    result = traced_lengths.read(x, index)
    if result.ndim and traced_lengths.is_basic(index):
        if not isinstance(result, Padded):
            return aliasing.maybe_view(result._detached(), [storage(x)])
        result.viewed = x, lambda: traced_lengths.read(x, index), lambda new: setitem(x, index, new)
    return result


def updated(x: Array, index: Any, value: ArrayLike, combine: Combine) -> Array:
    index, value = _by_values(index), value._operand() if isinstance(value, StandIn) else value
    if state.scope is None or not traced_lengths.applies(x, index, value):
        return writing.updated(x, index, value, combine)
    return traced_lengths.updated(x, index, value, combine)


def setitem(x: Any, index: Any, value: ArrayLike) -> None:
    new = updated(x, index, value, "set")
    if isinstance(x, Padded):
        x.overwrite(data_of(new))
    else:
        aliasing.overwrite(x, new)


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
