"""`x[mask]` for a traced mask.

Its length is unknown, so it is no ordinary array. It supports just what can be done without moving
elements: elementwise work, and assignment through the same mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from defgrad.errors import TraceError
from defgrad.ir import Shape
from defgrad.ops import basic
from defgrad.source import Source, user_source
from defgrad.tracer.aliasing import Alias
from defgrad.tracer.array import Array


def refuse_selection(source: Source | None = None) -> NoReturn:
    raise TraceError(
        "The shape of `x[mask]` depends on the data, but a traced array has a fixed shape. Keep "
        "all the elements and neutralise the others:\n"
        "    dg.where(mask, x, 0).sum()      instead of  x[mask].sum()\n"
        "    dg.where(mask, x, -dg.inf).max()  instead of  x[mask].max()",
        source,
    )


class _Unreadable(Alias):
    __slots__ = ("source",)

    def __init__(self) -> None:
        super().__init__()
        self.source = user_source()

    def resolve(self, x: Array) -> NoReturn:
        refuse_selection(self.source)


class Selection(Array):
    """The elements of `dense` that `mask`, on its axes from `axis` on, picks."""

    __slots__ = ("axis", "dense", "mask")

    def __init__(self, dense: Array, mask: Array, axis: int) -> None:
        super().__init__(None, dense._type)
        self._alias = _Unreadable()
        self.dense, self.mask, self.axis = dense._detached(), mask._detached(), axis

    @property
    def shape(self) -> Shape:
        return self._now().shape

    @property
    def size(self) -> int:
        return self._now().size

    def spread(self, x: Any) -> Any | None:
        """`x`, which lines up with the selected elements, lined up with `dense` if it can be."""
        if isinstance(x, Selection):
            same = x.mask._value is self.mask._value and x.axis == self.axis
            return x.dense if same and x.dense.ndim == self.dense.ndim else None
        array = basic.weak_operand(x)
        position = array.ndim - (self.dense.ndim - self.axis - self.mask.ndim) - 1
        if position < 0:
            return x
        if array.shape[position] != 1:
            return None
        shape = array.shape[:position] + (1,) * self.mask.ndim + array.shape[position + 1 :]
        return basic.reshape(array, shape)


def map_selected(function: Callable[..., Array], operands: Sequence[Any]) -> Selection:
    first = next(x for x in operands if isinstance(x, Selection))
    dense = [first.spread(x) for x in operands]
    if any(x is None for x in dense) or function.__name__ == "matmul":
        refuse_selection()
    result = function(*dense)
    if result.ndim != first.dense.ndim:
        refuse_selection()
    return Selection(result, first.mask, first.axis)
