"""Noticing that something which a trace read, besides its arguments, has changed."""

from __future__ import annotations

import operator
import re
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.flow.places import UNSET, Slot, Variable, contents_of
from defgrad.tracer.aliasing import root
from defgrad.tracer.intake import SMALL_BYTES, owner, same_bits
from defgrad.tracer.reach import Reach

_PLAIN = (int, float, complex, str, bytes, np.generic)
_LAST_NAME = re.compile(r"(\w+)(?:\[.*\])?$")


def same_value(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if type(old) is tuple:
        return len(old) == len(new) and all(map(same_value, old, new))
    if type(old) is types.MethodType:
        return old.__self__ is new.__self__ and old.__func__ is new.__func__
    return isinstance(old, _PLAIN) and repr(old) == repr(new)


def _is_only_added_to(collection: Any, reach: Reach) -> bool:
    """Whether the code does nothing with `collection` but append, as a hook that logs does."""
    matches = [_LAST_NAME.search(label) for label in reach.labels[id(collection)]]
    return all(m and m[1] in reach.added_to - reach.read for m in matches)


class Guards:
    """A snapshot of all that some functions and static arguments can reach."""

    def __init__(
        self,
        reach: Reach,
        borrowed: Iterable[tuple[NDArray[Any], NDArray[Any]]],
        namespaces: Mapping[int, Mapping[str, Any]],
    ) -> None:
        """`namespaces` gives, by id, the real namespace for a copy that was traced in its place."""
        self._entries = [
            (namespace, entry.name, namespace.get(entry.name, UNSET), entry.label)
            for entry in reach.entries
            for namespace in [namespaces.get(id(entry.namespace), entry.namespace)]
        ]
        places = [Variable(cell, None, name) for cell, name in reach.cells]
        self._places = [(p, p.get()) for p in [*places, *(Slot(*slot) for slot in reach.slots)]]
        self._functions = [
            (f, f.__code__, f.__defaults__, f.__kwdefaults__) for f in reach.functions
        ]
        open_instances = [(ns, name) for ns, name, any_read in reach.instances.values() if any_read]
        self._collections = [
            (collection, contents_of(collection), name)
            for collection, name in reach.collections + open_instances
            if not (id(collection) in reach.labels and _is_only_added_to(collection, reach))
        ]
        self._arrays = [(root(x), root(x)._value, name) for x, name in reach.arrays]
        numeric = [(x, name) for x, name in reach.buffers if not x.dtype.hasobject]
        self._buffers = [(x, x.copy(), name) for x, name in numeric if x.nbytes <= SMALL_BYTES]
        owners = {id(owner(x)): name for x, name in numeric}
        self._buffers += [
            (x, copy, owners[id(owner(x))]) for x, copy in borrowed if id(owner(x)) in owners
        ]
        self._has_contents = bool(self._collections or self._arrays or self._buffers)

    def changed(self) -> str | None:
        """The name of something that has changed, if anything has."""
        for namespace, name, old, label in self._entries:
            if (new := namespace.get(name, UNSET)) is not old and not same_value(old, new):
                return label
        for place, old in self._places:
            if (new := place.get()) is not old and not same_value(old, new):
                return place.label
        for f, code, defaults, keywords in self._functions:
            if (
                f.__code__ is not code
                or f.__defaults__ is not defaults
                or f.__kwdefaults__ is not keywords
            ):
                return f.__name__
        return self._changed_contents() if self._has_contents else None

    def _changed_contents(self) -> str | None:
        for collection, old, name in self._collections:
            new = contents_of(collection)
            if len(old) != len(new) or not (
                all(map(operator.is_, old, new)) or all(map(same_value, old, new))
            ):
                return name
        for array, value, name in self._arrays:
            if array._value is not value:
                return name
        for buffer, copy, name in self._buffers:
            if not same_bits(buffer, copy):
                return name
        return None
