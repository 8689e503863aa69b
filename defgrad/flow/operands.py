"""Binary operators, where Python or NumPy alone would not handle traced values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from defgrad.flow.conversion import users_method
from defgrad.flow.subscripts import mentions_traced
from defgrad.flow.text import percent_formatted
from defgrad.ops import basic
from defgrad.tracer.array import Array
from defgrad.tracer.scope import state

_PLAIN = frozenset({int, float, Array, np.ndarray, np.float64, np.int64, bool, complex})


def _by_users_methods(name: str, left: Any, right: Any) -> Any:
    """The result of the converted methods, in Python's order, or `NotImplemented`."""
    alike = type(left) is type(right)
    if not alike and isinstance(right, type(left)):
        return NotImplemented
    method = users_method(left, name)
    result = NotImplemented if method is None else method(right)
    declined = result is NotImplemented and (method or type(left) in (int, float, Array))
    if declined and not alike and (reflected := users_method(right, f"__r{name[2:]}")):
        return reflected(left)
    return result


def _beside(x: Any, other: Any) -> Any:
    """NumPy does not look for our arrays inside a list."""
    listed = isinstance(other, np.ndarray) and type(x) in (list, tuple)
    return basic.operand(x) if listed and mentions_traced(x) else x


def binary(left: Any, name: str, right: Any) -> Any:
    """The operator whose method is called `name`."""
    if not (type(left) in _PLAIN and type(right) in _PLAIN) and state.scope is not None:
        if type(left) is str and name == "__mod__":
            return percent_formatted(left, right)
        if (result := _by_users_methods(name, left, right)) is not NotImplemented:
            return result
        left, right = _beside(left, right), _beside(right, left)
    return getattr(operator, name)(left, right)
