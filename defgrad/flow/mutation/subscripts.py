"""Subscripts, attributes and in-place operators on objects that know nothing of tracing."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.flow.convert.conversion import users_accessor, users_method
from defgrad.flow.mutation import container_aliases, snapshots, streams, uses
from defgrad.flow.mutation.places import UNSET
from defgrad.ir.types import INT64
from defgrad.ops.core import basic
from defgrad.ops.core.doubts import dtype_shown, holding
from defgrad.ops.core.logic import where
from defgrad.ops.indexing.parsing import checked_positions
from defgrad.ops.interop.narrow_integers import WIDENED, evidence_of, is_narrow
from defgrad.tracer import aliasing, doubts, host_arrays, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.host_arrays import derived
from defgrad.tracer.intake import WEAK_DTYPES, StandIn, is_array
from defgrad.tracer.reachability import is_plain
from defgrad.tracer.scope import state, traced_state
from defgrad.upcalls import runtime

#: A store at a traced index costs a node for each item. A loop over more is better unrolled.
_LONGEST_STORED_IN = 32


def mentions_traced(x: Any) -> bool:
    """Whether `x`, or an item or a bound in it, is traced."""
    if isinstance(x, tuple | list):
        return not set(map(type, x)) <= {int, float} and any(map(mentions_traced, x))
    if isinstance(x, slice):
        return any(map(is_traced, (x.start, x.stop, x.step)))
    return is_traced(x) or isinstance(x, StandIn)


def _is_column(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds == {Array}:
        return len({(x._type, x._weak) for x in items}) == 1 and not items[0].shape
    if kinds == {int}:
        return bool(min(items) >= -(2**63) and max(items) < 2**63)
    return len(kinds) == 1 and issubclass(kinds.pop(), float | complex | bool | np.number)


def is_table(items: Sequence[Any]) -> bool:
    """Whether `items` are numbers of one type, or tuples whose columns are."""
    if len(items) <= 2 or type(items[0]) is not tuple:
        return len(items) > 2 and _is_column(items)
    is_even = set(map(type, items)) == {tuple} and len(set(map(len, items))) == 1
    return is_even and all(map(_is_column, zip(*items, strict=True)))


def _number_at(column: Sequence[Any], index: Array) -> Array:
    if isinstance(column[0], Array):
        return _pick(tuple(column), index)
    return basic.operand(np.array(column))[index]._detached(type(column[0]) in WEAK_DTYPES)


def _item_of_sequence(items: Any, index: Array) -> Any:
    specialise_on(index)
    if not index.shape and is_table(items):
        if type(items[0]) is not tuple:
            return _number_at(items, index)
        return tuple(_number_at(column, index) for column in zip(*items, strict=True))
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
        container_aliases.link(container, others)
    return picked


def _pick(column: tuple[Any, ...], index: Array) -> Array:
    dtype, weak = holding(column)
    result = basic.operand(column, dtype)[index]._detached(weak)
    aliasing.maybe_view(result, [x for x in column if isinstance(x, Array)])
    for x in column:
        if isinstance(x, np.ndarray):
            aliasing.guard_foreign(result, host_arrays.write_guard(x))
    return result


def either(take_new: Array, new: Any, old: Any) -> Any:
    """One of two numbers."""
    if new is old:
        return new
    dtype, weak = holding([new, old])
    result = where(take_new, basic.operand(new, dtype), basic.operand(old, dtype))._detached(weak)
    both = [basic.weak_operand(x) for x in (new, old)]
    if dtype == INT64 and any(is_narrow(x) or WIDENED in doubts.of(x) for x in both):
        pairs = zip(*map(evidence_of, both), strict=True)
        doubts.mark(result, WIDENED, tuple(where(take_new, *pair) for pair in pairs))
    return result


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
    unwritten = traced_state(host_arrays.HostArrays).unwritten
    if id(buffer) not in unwritten:
        unwritten[id(buffer)] = (buffer, basic.operand(buffer))
    array = unwritten[id(buffer)][1]._detached()
    aliasing.guard_foreign(array, host_arrays.write_guard(buffer))
    return array


def _special_method(target: Any, name: str) -> Any:
    if type(target) in (np.ndarray, list, tuple, dict):
        return None
    return users_method(target, name) or runtime.special_method(target, name)


class _Subscripted:
    def __init__(self, target: Any) -> None:
        self.target = target

    def __getitem__(self, index: Any) -> Any:
        target = self.target
        if isinstance(target, np.flatiter) and mentions_traced(index):
            return _as_ours(target.base).flat[index]
        if type(target) is not np.ndarray and isinstance(target, np.ndarray):
            if mentions_traced(index) and (method := runtime.special_method(target, "__getitem__")):
                return method(index)
        if isinstance(target, np.ndarray) and mentions_traced(index):
            return _as_ours(target)[index]
        uses.looked_up(target, index)
        if isinstance(target, list | tuple) and is_traced(index):
            return _item_of_sequence(target, index)
        if isinstance(target, list | tuple | dict):
            snapshots.taking(target, index)
        method = _special_method(target, "__getitem__")
        return derived(target[index] if method is None else method(index), target)

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self.target
        if isinstance(target, np.ndarray | np.flatiter):
            buffer = target.base if isinstance(target, np.flatiter) else target
            host_arrays.before_write(buffer, mentions_traced(index) or mentions_traced(value))
        elif not isinstance(target, Array):
            snapshots.changing(target, uses.inspected(index))
        if method := _special_method(target, "__setitem__"):
            method(index, value)
        elif type(target) is list and is_traced(index):
            _store_in_list(target, index, value)
        else:
            target[index] = value

    def __delitem__(self, index: Any) -> None:
        del snapshots.changing(self.target)[index]


def subscripted(target: Any) -> Any:
    """What to apply `[index]` to, in the place of `target`."""
    return target if isinstance(target, Array) or state.scope is None else _Subscripted(target)


class _Attributes:
    """Stands for an object, so that its properties are converted and its changes are seen."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        owner = object.__getattribute__(self, "owner")
        getter = users_accessor(owner, name, "fget")
        return getattr(owner, name) if getter is None else getter(owner)

    def __setattr__(self, name: str, value: Any) -> None:
        owner = object.__getattribute__(self, "owner")
        snapshots.changing(owner, name if isinstance(owner, type | types.ModuleType) else UNSET)
        streams.before_access(owner, name)
        if setter := users_accessor(owner, name, "fset"):
            setter(owner, value)
        elif name in ("real", "imag", "flat") and isinstance(owner, np.ndarray | Array):
            subscripted(getattr(owner, name))[...] = value
        elif not snapshots.keeper().takes_over(owner, name, value):
            setattr(owner, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(snapshots.changing(object.__getattribute__(self, "owner")), name)


def to_read(owner: Any, name: str) -> Any:
    """What to take the attribute `name` of, in the place of `owner`."""
    if type(owner) is Array:
        return dtype_shown(owner) if name == "dtype" else owner
    if state.scope is not None and not (isinstance(owner, types.ModuleType) or is_plain(owner)):
        uses.noted(owner)
        streams.before_access(owner, name)
    is_property = type(getattr(type(owner), name, None)) is property
    return _Attributes(owner) if is_property else owner


def to_set(owner: Any) -> Any:
    """What to set, update or delete an attribute of, in the place of `owner`."""
    return owner if state.scope is None else _Attributes(owner)
