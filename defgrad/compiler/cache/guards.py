"""Noticing that something which a trace read, besides its arguments, has changed."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from defgrad.compiler.cache.buffer_guards import BufferGuards
from defgrad.flow.mutation.places import (
    UNSET,
    Items,
    Place,
    Slot,
    Variable,
    bound_place,
    contents_of,
)
from defgrad.flow.mutation.uses import Uses
from defgrad.source import user_source, warn_at
from defgrad.tracer.aliasing import root
from defgrad.tracer.fingerprints import Fingerprint, can_change, holds_data
from defgrad.tracer.reachability import Reach
from defgrad.tracer.scope import Trace

_PLAIN = (int, float, complex, str, bytes, np.generic)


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


def _contents(collection: Any, skipped: Collection[Any]) -> list[Any]:
    """`contents_of`, with `None` for the items at some keys."""
    if not skipped:
        return contents_of(collection)
    pairs = collection.items() if isinstance(collection, dict) else enumerate(collection)
    return contents_of({key: None if key in skipped else x for key, x in pairs})


def _read_objects(reach: Reach, uses: Uses) -> list[tuple[Fingerprint, str]]:
    """Extend `reach` by what the trace read without naming it, and record libraries' objects."""
    for namespace, names in uses.globals:
        reach.add_bindings(namespace, names)
    reach.add_attributes(uses.attributes, uses.objects)
    recorded = []
    while reach.opaque:
        value, label = reach.opaque.popitem()[1]
        if holds_data(value) or (id(value) in uses.objects and can_change(value)):
            try:
                recorded.append((Fingerprint(value), label))
            except Exception as error:
                if id(value) in uses.objects:
                    _warn_unchecked(value, label, error)
            else:
                reach.walk((f"a part of {label}", part) for part in recorded[-1][0].parts)
    return recorded


def _warn_unchecked(value: object, label: str, reason: Exception) -> None:
    warn_at(
        user_source(),
        f"`{label}`, a {type(value).__qualname__}, was read while tracing, but later calls cannot "
        f"check whether it has changed ({reason}). If it does, call `dg.clear_caches()`, or pass "
        "its numbers as arguments instead.",
    )


class Guards:
    """A snapshot of all that some functions and static arguments can reach."""

    def __init__(
        self,
        reach: Reach,
        trace: Trace,
        namespaces: Mapping[int, Mapping[str, Any]],
        ignored: Collection[str],
        state: Collection[Place] = (),
    ) -> None:
        """`namespaces` gives, by id, the real namespace for a copy that was traced in its place.

        The names `ignored` differ between the two. The places in `state` are not watched.
        """
        self._objects = _read_objects(reach, trace[Uses])
        self._entries = [
            (namespace, entry.name, namespace.get(entry.name, UNSET), entry.label)
            for entry in reach.entries
            for namespace in [namespaces.get(id(entry.namespace), entry.namespace)]
            if namespace is entry.namespace or entry.name not in ignored
            if not (state and bound_place(entry) in state)
        ]
        places = [Variable(cell, None, name) for cell, name in reach.cells]
        slots = [Slot(*slot) for slot in reach.slots]
        self._places = [(p, p.get()) for p in [*places, *slots] if p not in state]
        skipped = collections.defaultdict(set)
        for place in state:
            skipped[id(place.holder)].add(place.key)
        self._functions = [
            (f, f.__code__, f.__defaults__, f.__kwdefaults__) for f in reach.functions
        ]
        open_instances = [(ns, name) for ns, name, any_read in reach.instances.values() if any_read]
        self._collections = [
            (collection, keys, _contents(collection, keys), name)
            for collection, name in reach.collections + open_instances
            if not (id(collection) in reach.labels and reach.is_only_added_to(collection))
            if Items not in (keys := skipped.get(id(collection), set()))
        ]
        self._arrays = [(root(x), root(x)._value, name) for x, name in reach.arrays]
        self._buffers = BufferGuards(reach, trace)
        self._has_contents = any((self._collections, self._arrays, self._buffers, self._objects))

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
        for collection, keys, old, name in self._collections:
            new = _contents(collection, keys)
            if len(old) != len(new) or not (
                all(map(operator.is_, old, new)) or all(map(same_value, old, new))
            ):
                return name
        for array, value, name in self._arrays:
            if array._value is not value:
                return name
        for fingerprint, name in self._objects:
            if fingerprint.changed():
                return name
        return self._buffers.changed()
