"""Subscripts, attributes and in-place operators on objects that know nothing of tracing."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.flow import twins, watching
from defgrad.flow.conversion import users_accessor, users_method
from defgrad.ops import basic
from defgrad.ops.index_parsing import checked_positions
from defgrad.ops.logic import where
from defgrad.tracer import aliasing, buffers, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import is_array
from defgrad.tracer.promotion import joined
from defgrad.tracer.scope import active_scope, state

_NEVER_WATCHED = (int, float, Array, numbers.Number, np.generic, str, bytes, tuple)
#: A store at a traced index costs a node for each item. A loop over more is better unrolled.
_LONGEST_STORED_IN = 32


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
    if index.shape or not (
        items and alike and all(is_array(x) for column in columns for x in column)
    ):
        raise TraceError(
            "A traced index can only pick from a list whose items are arrays or numbers of one "
            "shape. To pick a function, use `dg.switch`."
        )
    picked = tree.unflatten(structures[0][1], [_pick(column, index) for column in columns])
    alike_containers = zip(*map(tree.mutable_containers, [picked, *items]), strict=True)
    for container, *others in alike_containers:
        twins.link(container, others)
    return picked


def _pick(column: tuple[Any, ...], index: Array) -> Array:
    dtype, weak = joined((x.dtype, x._weak) for x in map(basic.weak_operand, column))
    result = basic.operand(column, dtype)[index]._detached(weak)
    aliasing.maybe_view(result, [x for x in column if isinstance(x, Array)])
    for x in column:
        if isinstance(x, np.ndarray):
            aliasing.guard_foreign(result, buffers.refusal(x))
    return result


def either(take_new: Array, new: Any, old: Any) -> Any:
    """One of two numbers."""
    if new is old:
        return new
    dtype, weak = joined((x.dtype, x._weak) for x in map(basic.weak_operand, (new, old)))
    return where(take_new, basic.operand(new, dtype), basic.operand(old, dtype))._detached(weak)


def _store_in_list(items: list[Any], index: Array, value: Any) -> None:
    specialise_on(index)
    scalars = all(is_array(x) and not getattr(x, "shape", ()) for x in [value, *items])
    if not scalars or index.shape or len(items) > _LONGEST_STORED_IN:
        raise TraceError(
            "A traced index can only store a number in a short list of numbers. Use an array:\n"
            "    items = np.zeros(n)     instead of  items = [0.0] * n"
        )
    position = checked_positions(index, len(items), 0)
    items[:] = [either(position == i, value, old) for i, old in enumerate(items)]


def _as_ours(buffer: NDArray[Any]) -> Array:
    """A copy of `buffer` that is made once, however many of its elements are read."""
    unwritten = active_scope().trace.unwritten
    if id(buffer) not in unwritten:
        unwritten[id(buffer)] = (buffer, basic.operand(buffer))
    array = unwritten[id(buffer)][1]._detached()
    aliasing.guard_foreign(array, buffers.refusal(buffer))
    return array


class _Subscripted:
    def __init__(self, target: Any) -> None:
        self.target = target

    def __getitem__(self, index: Any) -> Any:
        target = self.target
        if isinstance(target, np.ndarray):
            return (_as_ours(target) if mentions_traced(index) else target)[index]
        if isinstance(target, list | tuple) and is_traced(index):
            return _item_of_sequence(target, index)
        if isinstance(target, list | tuple | dict):
            watching.taking(target, index)
        method = users_method(target, "__getitem__")
        return target[index] if method is None else method(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self.target
        if isinstance(target, np.ndarray | np.flatiter):
            buffer = target.base if isinstance(target, np.flatiter) else target
            buffers.before_write(buffer, mentions_traced(index) or mentions_traced(value))
        elif not isinstance(target, Array):
            watching.changing(target, index)
        if method := users_method(target, "__setitem__"):
            method(index, value)
        elif type(target) is list and is_traced(index):
            _store_in_list(target, index, value)
        else:
            target[index] = value

    def __delitem__(self, index: Any) -> None:
        del watching.changing(self.target)[index]


def subscripted(target: Any) -> Any:
    """What to apply `[index]` to, in the place of `target`."""
    return target if type(target) is Array or state.scope is None else _Subscripted(target)


def updatable(x: Any) -> Any:
    """`x`, which is about to be the target of an operator such as `+=`."""
    if isinstance(x, np.ndarray):
        buffers.before_write(x, traced=False)
    elif not isinstance(x, _NEVER_WATCHED):
        watching.changing(x)
    return x


class _Updated(_Subscripted):
    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.target, np.ndarray):
            buffers.before_write(self.target, mentions_traced(index))
        item = super().__getitem__(index)
        # The item is written back in any case, so it need not write through as a view.
        is_view = isinstance(self.target, Array) and type(item) is Array
        return item._detached() if is_view else updatable(item)


def to_update(target: Any) -> Any:
    """What to apply `[index] += value` to, in the place of `target`."""
    return target if state.scope is None else _Updated(target)


class _Attributes:
    """Stands for an object, so that its properties are converted and its changes are seen."""

    def __init__(self, owner: Any, updating: bool) -> None:
        object.__setattr__(self, "state", (owner, updating))

    def __getattribute__(self, name: str) -> Any:
        owner, updating = object.__getattribute__(self, "state")
        getter = users_accessor(owner, name, "fget")
        value = getattr(owner, name) if getter is None else getter(owner)
        return updatable(value) if updating else value

    def __setattr__(self, name: str, value: Any) -> None:
        owner = watching.changing(object.__getattribute__(self, "state")[0])
        if setter := users_accessor(owner, name, "fset"):
            setter(owner, value)
        elif name in ("real", "imag") and isinstance(owner, np.ndarray | Array):
            subscripted(getattr(owner, name))[...] = value
        else:
            setattr(owner, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(watching.changing(object.__getattribute__(self, "state")[0]), name)


def to_read(owner: Any, name: str) -> Any:
    """What to take the attribute `name` of, in the place of `owner`."""
    is_property = type(getattr(type(owner), name, None)) is property
    return _Attributes(owner, False) if is_property and type(owner) is not Array else owner


def to_set(owner: Any) -> Any:
    """What to set, update or delete an attribute of, in the place of `owner`."""
    return owner if state.scope is None else _Attributes(owner, True)
