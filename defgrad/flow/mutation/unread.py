"""Stand-ins for objects that a function is guessed not to read.

A program that never looked at an object is right for any other in its place. Any use of the stand-in
shows that the guess was wrong, and the function is traced again with the object itself.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from defgrad.tracer.retracing import Reason, Retrace
from defgrad.tracer.scope import state

_OPERATORS = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
)
_SPECIAL_METHODS = (
    *("bool", "len", "iter", "reversed", "contains", "getitem", "setitem", "delitem"),
    *("call", "enter", "exit", "repr", "str", "format", "hash", "int", "float", "index"),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "reduce_ex"),
    *_OPERATORS,
    *(f"r{name}" for name in _OPERATORS),
)


class Unread:
    __slots__ = ("_original", "_reason")
    _original: Any
    _reason: Reason

    def __init__(self, original: Any, reason: Reason) -> None:
        object.__setattr__(self, "_original", original)
        object.__setattr__(self, "_reason", reason)

    def _reaches(self) -> object:
        return None

    def _read(self) -> Any:
        """A hook may have kept the stand-in, and gets the object when the program runs."""
        if state.scope is not None:
            raise Retrace(self._reason)
        return self._original

    def __getattr__(self, name: str) -> Any:
        if name == "__dict__":
            raise AttributeError(name)
        return getattr(self._read(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._read(), name, value)

    def _forward(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._read(), name)(*args, **kwargs)


for _name in _SPECIAL_METHODS:
    setattr(Unread, f"__{_name}__", functools.partialmethod(Unread._forward, f"__{_name}__"))


def require_read(values: Iterable[Any]) -> None:
    """`values` are about to be given to code that could tell a stand-in by its type."""
    for value in values:
        if isinstance(value, Unread):
            value._read()
