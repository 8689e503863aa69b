"""Binary operators, where Python or NumPy alone would not handle traced values."""

from __future__ import annotations

import functools
import numbers
import operator
from typing import Any

import numpy as np

from defgrad.errors import TraceError
from defgrad.flow.control.raising import is_handling
from defgrad.flow.convert.conversion import users_method
from defgrad.flow.mutation import snapshots, uses
from defgrad.flow.mutation.subscripts import mentions_traced, subscripted, to_set
from defgrad.flow.overloads import failures, registry
from defgrad.flow.overloads.text import percent_formatted
from defgrad.ops.core import basic
from defgrad.ops.interop.outputs import IN_PLACE_OPERATORS
from defgrad.ops.interop.syntax import is_number
from defgrad.tracer import host_arrays
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import stood_in
from defgrad.tracer.scope import state

_PLAIN = frozenset({int, float, Array, np.ndarray, np.float64, np.int64, bool, complex})
_FAILING = frozenset(
    f"__{i}{x}__" for x in ("truediv", "floordiv", "mod", "pow") for i in ("", "i")
)
_IMMUTABLE_OR_OURS = (int, float, Array, numbers.Number, np.generic, str, bytes, tuple)


def _by_users_methods(name: str, left: Any, right: Any) -> Any:
    """The result of the converted methods, in Python's order, or `NotImplemented`."""
    if name in IN_PLACE_OPERATORS:
        if hasattr(type(left), name):
            method = users_method(left, name)
            return NotImplemented if method is None else method(right)
        name = f"__{name[3:]}"
    alike = type(left) is type(right)
    if not alike and isinstance(right, type(left)):
        return NotImplemented
    method = users_method(left, name)
    result = NotImplemented if method is None else method(right)
    declined = result is NotImplemented and (method or type(left) in (int, float, Array))
    if declined and not alike and (reflected := users_method(right, f"__r{name[2:]}")):
        return reflected(left)
    return result


def _by_overloads(name: str, left: Any, right: Any) -> Any:
    """The result of the stand-in for either operand's method, or `NotImplemented`."""
    if name in IN_PLACE_OPERATORS:
        if method := registry.special_method(left, name):
            return method(right)
        if hasattr(type(left), name):
            return NotImplemented
        name = f"__{name[3:]}"
    if method := registry.special_method(left, name):
        return method(right)
    reflected = registry.special_method(right, f"__r{name[2:]}") if is_traced(left) else None
    return reflected(left) if reflected else NotImplemented


def _beside(x: Any, other: Any) -> Any:
    """NumPy does not look for our arrays inside a list."""
    listed = isinstance(other, np.ndarray) and type(x) in (list, tuple)
    return basic.operand(x) if listed and mentions_traced(x) else x


def binary(left: Any, name: str, right: Any) -> Any:
    """The operator whose method is called `name`, which may be one that works in place."""
    if state.scope is None:
        return getattr(operator, name)(left, right)
    if name in IN_PLACE_OPERATORS:
        if isinstance(left, np.ndarray):
            host_arrays.before_write(left, mentions_traced(right))
        elif not isinstance(left, _IMMUTABLE_OR_OURS):
            snapshots.changing(left)
    if not (type(left) in _PLAIN and type(right) in _PLAIN):
        if type(left) is str and name in ("__mod__", "__imod__"):
            return percent_formatted(left, right)
        if (result := _by_users_methods(name, left, right)) is not NotImplemented:
            return result
        uses.used(right)
        uses.used(left)
        if (result := _by_overloads(name, left, right)) is not NotImplemented:
            return result
        if (
            (twins := stood_in([left, right]))[0] is not left
            and hasattr(left, name)
            and name in IN_PLACE_OPERATORS
        ):
            raise TraceError(
                f"This would write traced data into a {type(left).__name__}. Make a new one: "
                "`x = x + y` instead of `x += y`."
            )
        left, right = _beside(*twins), _beside(*twins[::-1])
    if type(left) is Array or type(right) is Array:
        can_fail = name in _FAILING and is_number(left) and is_number(right)
        if is_handling() or (can_fail and failures.are_raised(left, right)):
            return failures.operator_called(name, left, right)
    return getattr(operator, name)(left, right)


class _Updated:
    """The value on the left of `+=` and its kin, which hands the operator to `binary`."""

    def __init__(self, value: Any, buffer: Any = None) -> None:
        self._value, self._buffer = value, buffer

    def apply(self, right: Any, name: str) -> Any:
        if isinstance(self._buffer, np.ndarray):
            # An index array gives a copy. It is the array that it came from that gets the write.
            host_arrays.before_write(self._buffer, mentions_traced(right))
        return binary(self._value, name, right)


for _name in IN_PLACE_OPERATORS:
    setattr(_Updated, _name, functools.partialmethod(_Updated.apply, name=_name))


class Updating:
    """Stands for the object whose item or attribute is on the left of such an operator."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getitem__(self, index: Any) -> _Updated:
        owner = object.__getattribute__(self, "owner")
        buffer = owner.base if isinstance(owner, np.flatiter) else owner
        if isinstance(buffer, np.ndarray):
            host_arrays.before_write(buffer, mentions_traced(index))
        item = subscripted(owner)[index]
        # The item is written back in any case, so it need not write through as a view.
        is_view = isinstance(owner, Array) and type(item) is Array
        return _Updated(item._detached() if is_view else item, buffer)

    def __setitem__(self, index: Any, value: Any) -> None:
        subscripted(object.__getattribute__(self, "owner"))[index] = value

    def __getattribute__(self, name: str) -> _Updated:
        return _Updated(getattr(to_set(object.__getattribute__(self, "owner")), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(to_set(object.__getattribute__(self, "owner")), name, value)
