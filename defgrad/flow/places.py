"""The places that a branch or a loop body may assign to, and finding out which it did."""

from __future__ import annotations

import operator
import types
from collections.abc import Iterable, Mapping
from typing import Any, Final

import numpy as np

from defgrad.errors import TraceError
from defgrad.ir.expr import clock
from defgrad.tracer import aliasing, buffers
from defgrad.tracer.aliasing import Contents, Stale
from defgrad.tracer.array import Array
from defgrad.tracer.intake import owner, same_bits
from defgrad.tracer.reach import Reach
from defgrad.tracer.scope import Scope

#: Writes to larger NumPy arrays are caught where converted code makes them, not by comparison.
_LARGEST_COMPARED_BUFFER = 2**16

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


class Handle(Place):
    """The contents of an array that was written in place."""

    aliased = False

    def get(self) -> Array | Stale:
        contents = Contents.of(self.holder)
        return contents.stale or self.holder._detached()  # type: ignore[no-any-return]

    def set(self, value: Array | Stale) -> None:
        if isinstance(value, Stale):
            aliasing.put(self.holder, Contents(self.holder._value, self.holder._scope, value))
        else:
            aliasing.put(self.holder, Contents.of(value))


class Box(Place):
    """A value of our own that flows through a branch or a loop."""

    def __init__(self, label: str, value: Any = UNSET, aliased: bool = False) -> None:
        super().__init__({"value": value}, "value", label)
        self.aliased = aliased


def contents_of(collection: Any) -> list[Any]:
    return [*collection, *collection.values()] if isinstance(collection, dict) else list(collection)


def _unchanged(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


class Watch:
    """Remembers all that some functions can reach, to report and undo what they change."""

    def __init__(self, functions: Iterable[Any], label: str, also: Iterable[Place] = ()) -> None:
        reach = Reach(("", function) for function in functions)
        self.label = label
        self.since = next(clock)
        places: list[Place] = [*also]
        places += [Variable(cell, None, name) for cell, name in reach.cells]
        places += [Slot(*slot) for slot in reach.slots]
        self._before = {place: place.get() for place in places}
        self._globals = [
            (entry, entry.namespace.get(entry.name, UNSET))
            for entry in reach.entries
            if entry.is_global
        ]
        self._attributes = {id(namespace) for namespace, _, _ in reach.instances.values()}
        collections = reach.collections + [(ns, name) for ns, name, _ in reach.instances.values()]
        self._collections = [(c, name, contents_of(c)) for c, name in collections]
        self._buffers = [
            (buffer, name, buffer.copy())
            for buffer, name in reach.buffers
            if buffer.nbytes <= _LARGEST_COMPARED_BUFFER and not buffer.dtype.hasobject
        ]
        self._names = {id(array): name for array, name in reach.arrays}
        self.outer = {id(owner(buffer)) for buffer, _ in reach.buffers}
        self.outer.update(map(id, reach.iterators))

    def _items_changed(self, collection: Any, name: str, old: list[Any]) -> dict[Place, Any]:
        """The old values of the items that were assigned."""
        if isinstance(collection, dict):
            before = dict(zip(old[: len(old) // 2], old[len(old) // 2 :], strict=True))
            is_attribute = id(collection) in self._attributes
            return {
                Place(collection, key, f"{name}.{key}" if is_attribute else f"{name}[{key!r}]"): was
                for key in before | collection
                if (was := before.get(key, UNSET)) is not collection.get(key, UNSET)
            }
        pairs = enumerate(zip(old, collection, strict=True))
        return {
            Place(collection, i, f"{name}[{i}]"): was for i, (was, now) in pairs if was is not now
        }

    def changes(self, scope: Scope) -> dict[Place, Any]:
        """The places that have changed, with their values now. Refuses what a graph cannot do."""
        changed = [place for place, was in self._before.items() if place.get() is not was]
        for collection, name, old in self._collections:
            if _unchanged(old, contents_of(collection)):
                continue
            fixed_size = isinstance(collection, list) and len(collection) == len(old)
            if not (fixed_size or isinstance(collection, dict)):
                raise TraceError(
                    f"The {type(collection).__name__} `{name}` changes size in {self.label}, so its "
                    "size would depend on the data. Allocate an array first, and fill it:\n"
                    f"    {name} = dg.zeros(n)  ...  {name}[i] = value    instead of  "
                    f"{name}.append(value)"
                )
            changed += self._items_changed(collection, name, old)
        for entry, was in self._globals:
            if entry.namespace.get(entry.name, UNSET) is not was:
                raise TraceError(
                    f"The global `{entry.label}` is set in {self.label}, but a compiled program "
                    f"cannot set a global. Use a local variable, and `return` it."
                )
        for buffer, name, copy in self._buffers:
            if not same_bits(buffer, copy):
                buffers.promote(buffer, name)
        changed += [
            Handle(array, None, self._names.get(id(array), "an array"))
            for array, _ in scope.writes.values()
            if array._born < self.since
        ]
        return {place: place.get() for place in changed}

    def undo(self, scope: Scope) -> None:
        for place, was in self._before.items():
            if place.get() is not was:
                place.set(was)
        for collection, name, old in self._collections:
            if _unchanged(old, contents_of(collection)):
                continue
            if isinstance(collection, dict):
                for place, was in self._items_changed(collection, name, old).items():
                    place.set(was)
            else:
                collection.clear()
                (collection.update if isinstance(collection, set) else collection.extend)(old)
        for entry, was in self._globals:
            now = entry.namespace.get(entry.name, UNSET)
            if now is not was and not isinstance(entry.namespace, types.MappingProxyType):
                Place(entry.namespace, entry.name, entry.label).set(was)
        for buffer, _, copy in self._buffers:
            if not same_bits(buffer, copy) and buffer.flags.writeable:
                np.copyto(buffer, copy)
        for array, contents in scope.writes.values():
            aliasing.restore(array, contents)
        scope.writes.clear()
