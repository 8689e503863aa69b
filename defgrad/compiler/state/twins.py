"""The objects that traced code was given in the place of the caller's, and what it did to them."""

from __future__ import annotations

from typing import Any

from defgrad.compiler.state.logs import Log
from defgrad.compiler.state.stores import Action, Store, parts_of
from defgrad.flow.mutation.places import Items, contents_of
from defgrad.flow.mutation.snapshots import unchanged
from defgrad.flow.mutation.unread import Unread
from defgrad.tracer import aliasing, tree
from defgrad.tracer.aliasing import Contents
from defgrad.tracer.array import Array
from defgrad.tracer.intake import is_array
from defgrad.tracer.statics import Fields


def _items_of(container: Any) -> Any:
    """Without what a `cached_property` has put there."""
    items = Items(container, "").get()
    if isinstance(items, list) or isinstance(container, dict):
        return items
    return {k: x for k, x in items.items() if not tree.is_cached_property(type(container), k)}


class Twins:
    def __init__(self) -> None:
        self._labels: list[str] = []
        #: By its id, the position of each twin among the inputs.
        self.positions: dict[int, int] = {}
        #: By position, each twin that can change, with the values that it held at first.
        self._arrays: dict[int, tuple[Array, list[Any]]] = {}
        self._containers: dict[int, tuple[Any, list[Any]]] = {}
        self._logs: dict[int, Log] = {}
        #: So that no other object gets one of their ids.
        self._kept: list[Any] = []

    def add(self, twin: Any, label: str) -> None:
        """Note the twin of the next input, which is `None` if it has none."""
        position = len(self._labels)
        self._labels.append(label)
        if twin is None or isinstance(twin, tuple) or id(twin) in self.positions:
            return
        self.positions[id(twin)] = position
        self._kept.append(twin)
        if isinstance(twin, Array):
            if type(twin) is not Array or aliasing.root(twin) is twin:
                self._arrays[position] = twin, [x._value for x in twin._handles()]
        elif isinstance(twin, Log):
            self._logs[position] = twin
        elif not isinstance(twin, Unread):
            self._containers[position] = twin, contents_of(_items_of(twin))

    def add_argument(self, argument: Any, name: str) -> None:
        parts, paths = parts_of(argument), tree.paths(tree.flatten(argument)[1], name)
        count = len(parts) - len(paths)
        for container in parts[:count]:
            self.add(container, name)
        for leaf, path in zip(parts[count:], paths, strict=True):
            self.add(leaf if isinstance(leaf, Array) and is_array(leaf) else None, path)

    def holds_written(self, value: Any) -> bool:
        """Whether `value` is an array that was written in place, or holds one in tuples."""
        if isinstance(value, tuple):
            return any(map(self.holds_written, value))
        array, before = self._arrays.get(self.positions.get(id(value), -1), (None, []))
        if array is None or (type(array) is Array and Contents.of(array).stale):
            return False
        return not unchanged(before, [x._value for x in array._handles()])

    def changed(self) -> list[tuple[Store, Any]]:
        """The arrays and the containers that have changed, each as a store and the twin itself."""
        found = [
            (Action.WRITE, i, x) for i, (x, _) in self._arrays.items() if self.holds_written(x)
        ]
        for i, (container, before) in self._containers.items():
            if not unchanged(before, contents_of(_items_of(container))):
                found.append((Action.REFILL, i, container))
            elif any(map(self.holds_written, before)):
                found.append((Action.RELINK, i, container))
        return [(Store(action, i, self._labels[i]), twin) for action, i, twin in found]

    def stores(self) -> list[tuple[Store, Any]]:
        """What makes the inputs like their twins, each with its value."""
        found = [
            (store, twin._detached() if store.action is Action.WRITE else _items_of(twin))
            for store, twin in self.changed()
        ]
        logs = [(i, log._pending) for i, log in self._logs.items() if log._pending]
        return found + [(Store(Action.EXTEND, i, self._labels[i]), items) for i, items in logs]


def has_drifted(old: tree.Structure, new: tree.Structure) -> bool:
    """Whether a list in `old` has grown, or a static attribute has another value."""
    if old.kind is not new.kind:
        return False
    if old.kind is list and len(new.children) > len(old.children):
        return True
    if isinstance(old.extra, Fields) and old.extra[:] == new.extra[:] and old.extra != new.extra:
        return True
    return any(map(has_drifted, old.children, new.children))
