"""The values in a container that are part of its structure, and not among its leaves."""

from __future__ import annotations

import enum
import types
from typing import Any

import numpy as np

from defgrad.tracer.array import Array
from defgrad.tracer.intake import SMALL_BYTES

BY_VALUE = (str, bytes, int, float, complex, range, slice, np.generic, np.dtype, enum.Enum)


class Static:
    """A value that the trace depends on: by value if it is plain data, or else by identity."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        if isinstance(value, BY_VALUE):
            self.key: object = (type(value), repr(value))
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self.key = (id(value.__self__), getattr(value, "__func__", value.__name__))
        elif isinstance(value, Array | np.ndarray) and value.nbytes <= SMALL_BYTES:
            self.key = (value.shape, value.dtype, np.asarray(value).tobytes())
        elif isinstance(value, frozenset | set):
            self.key = frozenset(map(Static, value))
        else:
            self.key = id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.value!r:.60}"


class Fields(tuple[str, ...]):
    """The names of an instance's children. It also holds, and compares, the other attributes."""

    #: The names of all the attributes in their order, and the values of the static ones.
    order: tuple[str, ...]
    statics: dict[str, Any]
    key: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and self.key == other.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)
