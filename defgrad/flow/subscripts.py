"""Subscripts and in-place operators on NumPy arrays and lists, which know nothing of tracing."""

from __future__ import annotations

from typing import Any

import numpy as np

from defgrad.errors import TraceError
from defgrad.ops import basic
from defgrad.tracer import buffers, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import is_array
from defgrad.tracer.scope import state


def mentions_traced(x: Any) -> bool:
    """Whether `x`, or an item or a bound in it, is traced."""
    if isinstance(x, tuple | list):
        return not set(map(type, x)) <= {int, float} and any(map(mentions_traced, x))
    if isinstance(x, slice):
        return any(map(is_traced, (x.start, x.stop, x.step)))
    return isinstance(x, Array) and (x._value is None or is_traced(x))


def _item_of_sequence(items: Any, index: Array) -> Any:
    specialise_on(index)
    structures = [tree.flatten(item) for item in items]
    columns = list(zip(*(leaves for leaves, _ in structures), strict=False))
    alike = all(tree.matches(structure, structures[0][1]) for _, structure in structures)
    if not (items and alike and all(is_array(x) for column in columns for x in column)):
        raise TraceError(
            "A traced index can only pick from a list whose items are arrays or numbers of one "
            "shape. To pick a function, use `dg.switch`."
        )
    picked = [basic.operand(column)[index] for column in columns]
    weak = [all(basic.weak_operand(x)._weak for x in column) for column in columns]
    return tree.unflatten(structures[0][1], map(Array._detached, picked, weak))


class _Subscripted:
    def __init__(self, target: Any) -> None:
        self.target = target

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.target, np.ndarray) and mentions_traced(index):
            return basic.operand(self.target)[index]
        if isinstance(self.target, list | tuple) and is_traced(index):
            return _item_of_sequence(self.target, index)
        return self.target[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(self.target, np.ndarray):
            buffers.before_write(self.target, mentions_traced(index) or mentions_traced(value))
        self.target[index] = value


def subscripted(target: Any) -> Any:
    """What to apply `[index]` to, in the place of `target`."""
    if isinstance(target, np.ndarray | list | tuple) and state.scope is not None:
        return _Subscripted(target)
    return target


def updatable(x: Any) -> Any:
    """`x`, which is about to be the target of an operator such as `+=`."""
    if isinstance(x, np.ndarray):
        buffers.before_write(x, traced=False)
    return x


class _Updated(_Subscripted):
    def __getitem__(self, index: Any) -> Any:
        updatable(self.target)
        item = super().__getitem__(index)
        # The item is written back in any case, so it need not write through as a view.
        is_view = isinstance(self.target, Array) and type(item) is Array
        return item._detached() if is_view else updatable(item)


def to_update(target: Any) -> Any:
    """What to apply `[index] += value` to, in the place of `target`."""
    return target if state.scope is None else _Updated(target)


def attribute_to_update(owner: Any, name: str) -> Any:
    """`owner`, whose attribute is about to be the target of an operator such as `+=`."""
    updatable(getattr(owner, "__dict__", {}).get(name))
    return owner
