"""What a traced value says that it is.

It stands in for a Python number, a NumPy scalar or a NumPy array, and code that asks must take the
path that it would take for that.
"""

from __future__ import annotations

import dis
import functools
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad.flow.convert.find_source import nested_code
from defgrad.flow.mutation.container_aliases import require_distinct
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.snapshots import keeper
from defgrad.flow.mutation.unread import require_read
from defgrad.flow.overloads import registry
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import StandIn
from defgrad.tracer.scope import state

_QUESTIONS = frozenset({"isinstance", "type", "hasattr", "__class__"})


def _example(x: Array) -> Any:
    if isinstance(x, GrowingList):
        return []
    example = np.zeros((0,) * x.ndim, x.dtype)
    return example.item() if x._weak and not x.ndim else example[()]


def _names_ours(kinds: Any) -> bool:
    if isinstance(kinds, tuple | list | set | frozenset):
        return any(map(_names_ours, kinds))
    return kinds is Array or Array in typing.get_args(kinds)


def is_instance(x: Any, kinds: Any, /) -> bool:
    require_read([x])
    if not isinstance(x, Array):
        return issubclass(x._plain, kinds) if isinstance(x, StandIn) else isinstance(x, kinds)
    return (_names_ours(kinds) and not isinstance(x, GrowingList)) or isinstance(_example(x), kinds)


def type_of(x: Any, /) -> type:
    if isinstance(x, StandIn):
        return x._plain
    return type(
        _example(x) if isinstance(x, GrowingList) or (isinstance(x, Array) and x._weak) else x
    )


def type_to_compare(x: Any, other: Any) -> type:
    """`type(x)`, which is about to be compared with a type, or looked for among some."""
    if isinstance(x, StandIn):
        return x._plain
    return type(_example(x) if isinstance(x, Array) and not _names_ours(other) else x)


def has_attribute(x: Any, name: str, /) -> bool:
    if isinstance(x, GrowingList):
        return hasattr([], name)
    if isinstance(x, Array) and not x.ndim and (x._weak or name in ("__len__", "__iter__")):
        return hasattr(_example(x), name)
    return hasattr(x, name)


def _is_bool(x: Any) -> bool:
    return type(x) is bool or (isinstance(x, Array) and x._weak and x.dtype == bool)


def is_same(left: Any, right: Any) -> Any:
    """`left is right`. There is only one `True`, and one `False`."""
    if _is_bool(left) and _is_bool(right):
        return left == right
    if left is not right and state.scope is not None and not (_is_bool(left) or _is_bool(right)):
        require_distinct(left, right)
    return left is right


@functools.lru_cache(maxsize=256)
def asks_types(code: types.CodeType) -> bool:
    """Whether `code`, which cannot be converted, may tell a stand-in from a number."""
    for inner in (code, *nested_code(code)):
        steps = {step.opname for step in dis.get_instructions(inner)}
        if "MATCH_CLASS" in steps or _QUESTIONS.intersection(inner.co_names):
            return True
        if "IS_OP" in steps and any(type(const) is bool for const in inner.co_consts):
            return True
    return False


def _specialise(values: Iterable[Any]) -> None:
    for x in values:
        if type(x) in (tuple, list, dict):
            _specialise(x.values() if isinstance(x, dict) else x)
        elif isinstance(x, Array) and x._weak and x.dtype.kind in "ib" and is_traced(x):
            specialise_on(x)


def call_with_real_integers(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _specialise((args, kwargs))
    return function(*args, **kwargs)


def _identity(x: Any, /) -> int:
    return id(x) if state.scope is None else keeper().identity(x)


registry.register(id, _identity)
