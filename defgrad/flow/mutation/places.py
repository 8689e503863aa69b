"""The places that traced code may assign to."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from types import FunctionType
from typing import Any, Final

from defgrad.tracer import aliasing, tree
from defgrad.tracer.aliasing import Contents, Stale
from defgrad.tracer.array import Array
from defgrad.tracer.reachability import Binding

#: What a place holds when it holds nothing.
UNSET: Final[Any] = type("Unset", (), {"__repr__": lambda self: "UNSET"})()


class Place:
    """Somewhere that holds a value. Two are equal if they are the same place."""

    #: Whether its arrays are the user's own handles, which other names may share.
    aliased = True

    def __init__(self, holder: Any, key: Any, label: str) -> None:
        self.holder, self.key, self.label = holder, key, label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.holder is other.holder and self.key == other.key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def get(self) -> Any:
        """An item of a dict or a list."""
        if isinstance(self.holder, Mapping):
            return self.holder.get(self.key, UNSET)
        return self.holder[self.key]

    def set(self, value: Any) -> None:
        if value is UNSET:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


class Variable(Place):
    """A local variable. It alone may be left without a value, which is an error only if read."""

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNSET

    def set(self, value: Any) -> None:
        self.holder.cell_contents = value
        if value is UNSET:
            del self.holder.cell_contents


class Slot(Place):
    """An attribute in `__slots__`."""

    def get(self) -> Any:
        try:
            return self.key.__get__(self.holder)
        except AttributeError:
            return UNSET

    def set(self, value: Any) -> None:
        self.key.__set__(self.holder, value)
        if value is UNSET:
            self.key.__delete__(self.holder)


class ClassAttribute(Place):
    def get(self) -> Any:
        return vars(self.holder).get(self.key, UNSET)

    def set(self, value: Any) -> None:
        setattr(self.holder, self.key, value)
        if value is UNSET:
            delattr(self.holder, self.key)


class Items(Place):
    """All that a container holds: a list of its items, or a dict of those or of its attributes."""

    def __init__(self, holder: Any, label: str) -> None:
        super().__init__(holder, Items, label)

    def get(self) -> Any:
        holder = self.holder
        if isinstance(holder, list | set | collections.deque):
            return list(holder)
        return dict(holder) if isinstance(holder, dict) else tree.attributes_of(holder)

    def set(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, list | set | dict | collections.deque):
            holder.clear()
            if isinstance(holder, dict):
                _assign(holder, value)
            else:
                (holder.update if isinstance(holder, set) else holder.extend)(value)
            return
        for name in self.get().keys() - value.keys():
            object.__delattr__(holder, name)
        for name, item in value.items():
            object.__setattr__(holder, name, item)


def _assign(mapping: dict[Any, Any], items: dict[Any, Any]) -> None:
    """A subclass may mean something else by `update`, as `Counter` does."""
    for key, item in items.items():
        mapping[key] = item


class Handle(Place):
    """The contents of an array that was written in place."""

    aliased = False

    def get(self) -> Array | Stale:
        contents = Contents.of(self.holder)
        return contents.stale or self.holder._detached()

    def set(self, value: Array | Stale) -> None:
        if isinstance(value, Stale):
            aliasing.put(self.holder, Contents(self.holder._value, self.holder._scope, value))
        else:
            aliasing.put(self.holder, Contents.of(value))


class Temporary(Place):
    """A value of our own that flows through a branch or a loop."""

    def __init__(self, label: str, value: Any = UNSET, aliased: bool = False) -> None:
        super().__init__({"value": value}, "value", label)
        self.aliased = aliased


def contents_of(collection: Any) -> list[Any]:
    return [*collection, *collection.values()] if isinstance(collection, dict) else list(collection)


def dict_of(contents: list[Any]) -> dict[Any, Any]:
    """The dict that has such `contents_of`."""
    return dict(zip(contents, contents[len(contents) // 2 :], strict=False))


def bound_place(binding: Binding) -> Place:
    if binding.cls is not None:
        return ClassAttribute(binding.cls, binding.name, binding.label)
    return Place(binding.namespace, binding.name, binding.label)


def place_of(reader: FunctionType) -> Place:
    """The variable that `lambda: name` reads."""
    if reader.__closure__:
        return Variable(reader.__closure__[0], None, reader.__code__.co_freevars[0])
    (name,) = reader.__code__.co_names
    return Place(reader.__globals__, name, name)
