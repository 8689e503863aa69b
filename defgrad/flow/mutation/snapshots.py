"""Finding out what a branch or a loop body changed, and undoing that.

A `Snapshot` records all that the code can reach, and is compared with it afterwards. Walking a long
list at every `if` would take quadratic time, so a long collection is left *closed*, and only the
items that converted code takes from it or puts in it are recorded. Before anything else that could
write to it, converted code calls `changing` or `anything_may_change`, which walk it after all.
"""

from __future__ import annotations

import contextlib
import gc
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from defgrad.errors import TraceError
from defgrad.flow.mutation import container_aliases, growing, streams
from defgrad.flow.mutation.places import (
    UNSET,
    ClassAttribute,
    Handle,
    Items,
    Place,
    Slot,
    Variable,
    bound_place,
    contents_of,
    dict_of,
)
from defgrad.ir.expr import clock
from defgrad.tracer import aliasing, host_arrays
from defgrad.tracer.fingerprints import Fingerprint, holds_data
from defgrad.tracer.intake import owner, same_bits
from defgrad.tracer.reachability import Reach, shortest
from defgrad.tracer.retracing import curable
from defgrad.tracer.scope import Scope, state, traced_state

_T = TypeVar("_T")

#: Writes to larger NumPy arrays are caught where converted code makes them, not by comparison.
_LARGEST_COMPARED_BUFFER = 2**16
_LONGEST_WALKED = 32


def unchanged(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _drained(items: list[_T]) -> list[_T]:
    taken = items.copy()
    items.clear()
    return taken


def _with_referents(target: Any) -> list[Any]:
    if isinstance(target, list | dict | set):
        return [target]
    near = gc.get_referents(target)
    return [target, *near, *gc.get_referents(*(x for x in near if not isinstance(x, type | list)))]


class Collected(list[Any]):
    """The list that a comprehension is filling, which its code cannot read."""


class Snapshot:
    """Remembers all that some functions can reach, to report and undo what they change."""

    def __init__(self, functions: Iterable[Any], label: str, also: Iterable[Place] = ()) -> None:
        self.label = label
        self.since = next(clock)
        self._reach = Reach((("", function) for function in functions), _LONGEST_WALKED)
        self._before = {place: place.get() for place in also}
        self._collections: list[tuple[Any, str, list[Any]]] = []
        self._buffers: list[tuple[Any, str, Any]] = []
        self._names: dict[int, str] = {}
        self._attributes: set[int] = set()
        self._memory: set[int] = set()
        #: The containers of libraries that were about to be written to, by id.
        self._opaque: dict[int, tuple[Fingerprint, str]] = {}
        #: For a dict that has changed, by id, its keys at the end of the first path.
        self._orders: dict[int, list[Any]] = {}
        #: The items of closed collections that were assigned.
        self._assigned: list[Place] = []
        self._take_snapshots()

    def _take_snapshots(self) -> None:
        """Remember what the walk has found since the last time."""
        reach = self._reach
        places: list[Place] = [Variable(cell, None, name) for cell, name in _drained(reach.cells)]
        places += [bound_place(entry) for entry in _drained(reach.entries) if entry.is_global]
        for place in places + [Slot(*slot) for slot in _drained(reach.slots)]:
            self._before.setdefault(place, place.get())
        collections = _drained(reach.collections)
        for namespace, name, _ in reach.instances.values():
            if id(namespace) not in self._attributes:
                self._attributes.add(id(namespace))
                collections.append((namespace, name))
        self._collections += [(c, name, contents_of(c)) for c, name in collections]
        for buffer, name in _drained(reach.buffers):
            self._memory.add(id(owner(buffer)))
            if buffer.nbytes <= _LARGEST_COMPARED_BUFFER and not buffer.dtype.hasobject:
                self._buffers.append((buffer, name, buffer.copy()))
        self._names.update((id(array), name) for array, name in _drained(reach.arrays))

    def open_all(self) -> None:
        """Walk the closed collections too, as they were at the start."""
        if not self._reach.closed:
            return
        now = {place: place.get() for place in _drained(self._assigned)}
        for place in now:
            place.set(self._before[place])
        self._reach.open_all()
        self._take_snapshots()
        for place, value in now.items():
            place.set(value)

    def has_seen(self, value: object) -> bool:
        """Whether `value` is known to be from outside."""
        return id(value) in self._reach.labels or id(value) in self._memory

    def is_outer(self, value: object) -> bool:
        if not self.has_seen(value):
            self.open_all()
        return self.has_seen(value)

    def _closed_item(self, collection: Any, key: Any) -> Place | None:
        closed = self._reach.closed.get(id(collection))
        if closed is None:
            return None
        if not isinstance(collection, dict):
            if not (isinstance(key, int | np.integer) and -closed.length <= key < closed.length):
                return None
            key = int(key) % closed.length
        elif key not in collection:
            return None
        return Place(collection, key, f"{closed.label}[{key!r}]")

    def taking(self, collection: Any, key: Any) -> None:
        place = self._closed_item(collection, key)
        if place is not None and place not in self._before:
            self._reach.walk([(place.label, place.get())])
            self._take_snapshots()

    def changing(self, target: Any, key: Any) -> None:
        if isinstance(target, type | types.ModuleType) and isinstance(key, str):
            label, is_class = f"{target.__name__}.{key}", isinstance(target, type)
            new = (
                ClassAttribute(target, key, label) if is_class else Place(vars(target), key, label)
            )
            self._before.setdefault(new, new.get())
        if key is not UNSET and (place := self._closed_item(target, key)) is not None:
            if place not in self._before:
                self._before[place] = place.get()
                self._assigned.append(place)
        elif id(target) in self._reach.closed or not self.has_seen(target):
            self.open_all()
        # A write may go through an accessor, as in `table.loc[i] = x`, or a view.
        for held in _with_referents(target) if self._reach.opaque else ():
            if id(held) in self._reach.opaque and id(held) not in self._opaque and holds_data(held):
                with contextlib.suppress(Exception):
                    self._opaque[id(held)] = Fingerprint(held), self._reach.opaque[id(held)][1]
        # The walk leaves out the attributes of functions, and of the objects of libraries.
        namespace = (
            None if isinstance(target, types.ModuleType) else getattr(target, "__dict__", None)
        )
        if type(namespace) is dict and id(namespace) not in self._attributes:
            if labels := self._reach.labels.get(id(target)):
                self._attributes.add(id(namespace))
                self._collections.append((namespace, shortest(labels), contents_of(namespace)))

    def _item(self, collection: Any, name: str, key: Any) -> Place:
        is_attribute = id(collection) in self._attributes
        return Place(collection, key, f"{name}.{key}" if is_attribute else f"{name}[{key!r}]")

    def _items_changed(self, collection: Any, name: str, old: list[Any]) -> dict[Place, Any]:
        """The old values of the items that were assigned."""
        if isinstance(collection, dict):
            before = dict_of(old)
            return {
                self._item(collection, name, key): was
                for key in [*before, *collection]
                if (was := before.get(key, UNSET)) is not collection.get(key, UNSET)
            }
        pairs = enumerate(zip(old, collection, strict=True))
        return {self._item(collection, name, i): was for i, (was, now) in pairs if was is not now}

    def _resized(self, collection: Any, name: str, old: Sequence[Any] = ()) -> TraceError:
        keeper().resizing(collection)
        error = TraceError(
            f"The {type(collection).__name__} `{name}` changes size in {self.label}, so its size "
            "would depend on the data. That works only for a list that the traced code makes, and "
            "whose items are alike: numbers, arrays of one shape, or tuples of those. A `defn` may "
            "also append to a list from outside. Otherwise allocate an array first, and fill it:\n"
            f"    {name} = dg.zeros(n)  ...  {name}[i] = value    instead of  {name}.append(value)"
        )
        lesson = isinstance(collection, list) and growing.lesson_for(collection, collection or old)
        return curable(error, lesson) if lesson else error

    def only_appended_to(self) -> list[tuple[list[Any], int]]:
        """The lists that have grown, and that the code never reads, with their old lengths."""
        lengths = [(c, len(old)) for c, _, old in self._collections]
        lengths += [(c, length) for c, _, length in self._reach.closed.values()]
        return [
            (c, length)
            for c, length in lengths
            if type(c) in (list, Collected) and len(c) > length
            if type(c) is Collected or self._reach.is_only_added_to(c)
        ]

    def _note_order(self, collection: dict[Any, Any], old_keys: list[Any]) -> None:
        keys = list(collection)
        if (
            keys[: len(old_keys)] != old_keys
            or self._orders.setdefault(id(collection), keys) != keys
        ):
            container_aliases.lose_order(collection, self.label)

    def changes(self, scope: Scope) -> dict[Place, Any]:
        """The places that have changed, with their values now. Refuses what a graph cannot do."""
        changed = [place for place, was in self._before.items() if place.get() is not was]
        for collection, name, length in self._reach.closed.values():
            if len(collection) != length:
                raise self._resized(collection, name)
        for collection, name, old in self._collections:
            if unchanged(old, contents_of(collection)):
                continue
            fixed_size = not isinstance(collection, set) and len(collection) == len(old)
            if not (fixed_size or isinstance(collection, dict)):
                raise self._resized(collection, name, old)
            changed += self._items_changed(collection, name, old)
            if isinstance(collection, dict) and id(collection) not in self._attributes:
                self._note_order(collection, old[: len(old) // 2])
        for fingerprint, name in self._opaque.values():
            if fingerprint.changed():
                raise TraceError(
                    f"`{name}` is changed in {self.label}, but a graph cannot change such an object. "
                    "Keep the numbers in a NumPy array, a list or a dict."
                )
        for buffer, name, copy in self._buffers:
            if not same_bits(buffer, copy):
                host_arrays.promote(buffer, name)
        changed += [
            Handle(array, None, self._names.get(id(array), "an array"))
            for array, _ in scope.writes.values()
            if array._born < self.since
        ]
        return {place: place.get() for place in changed}

    def undo(self, scope: Scope) -> None:
        for collection, _, old in self._collections:
            if not unchanged(old, contents_of(collection)):
                Items(collection, "").set(dict_of(old) if isinstance(collection, dict) else old)
        for place, was in self._before.items():
            if place.get() is not was:
                place.set(was)
        for buffer, _, copy in self._buffers:
            if not same_bits(buffer, copy) and buffer.flags.writeable:
                np.copyto(buffer, copy)
        for array, contents in scope.writes.values():
            aliasing.restore(array, contents)
        scope.writes.clear()


class Keeper:
    """Is told of what traced control flow cannot do to an object, in case that outlives the trace.

    The compiler has a subclass, which then traces again in another way.
    """

    def resizing(self, collection: Any) -> None:
        """A branch or a loop has changed the size of `collection`."""

    def unjoinable(self, place: Place) -> None:
        """`place` has no value on some path, or one that does not fit the others."""

    def takes_over(self, owner: Any, name: str, value: Any) -> bool:
        """An attribute is about to be set. Whether that has been done in some other way."""
        return False

    def identity(self, x: Any) -> int:
        """`id(x)`."""
        return id(x)


class Snapshots(list[Snapshot]):
    """Those of the branches and loops that are being traced, outermost first."""

    #: That of the whole function, and what decides how its stores are kept.
    whole: Snapshot | None = None
    keeper = Keeper()


def active() -> Sequence[Snapshot]:
    return () if state.scope is None else state.scope.trace[Snapshots]


def _all() -> list[Snapshot]:
    stack = traced_state(Snapshots)
    return [stack.whole, *stack] if stack.whole else stack


def keeper() -> Keeper:
    return traced_state(Snapshots).keeper


@contextlib.contextmanager
def watching(snapshot: Snapshot, scope: Scope) -> Iterator[None]:
    """Report changes to `snapshot` while `scope` is traced, and undo them afterwards."""
    stack, regions = scope.trace[Snapshots], traced_state(host_arrays.HostArrays).regions
    stack.append(snapshot)
    regions.append(host_arrays.OpenBlock(snapshot.since, snapshot.is_outer))
    try:
        with streams.following(scope):
            yield
    finally:
        del stack[-1], regions[-1]
        snapshot.undo(scope)


def taking(collection: Any, key: Any) -> None:
    """`collection[key]` is about to be read."""
    for snapshot in _all() if state.scope else ():
        snapshot.taking(collection, key)


def changing(target: _T, key: Any = UNSET) -> _T:
    """Return `target`, a Python object that is about to change: only at `key`, if that is given."""
    if state.scope is not None:
        traced_state(aliasing.Writes).count += 1
        container_aliases.before_change(target)
        for snapshot in _all():
            snapshot.changing(target, key)
    return target


def anything_may_change() -> None:
    """Code that does not report its changes is about to run."""
    if state.scope is not None:
        traced_state(host_arrays.HostArrays).unwritten.clear()
        for snapshot in _all():
            snapshot.open_all()


def rebinding() -> None:
    """A generator is about to set a variable that is not its own."""
    if state.scope is not None:
        traced_state(aliasing.Writes).count += 1
        anything_may_change()
