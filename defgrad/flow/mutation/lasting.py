"""What a whole function changes among the objects that outlive its trace."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.flow.mutation.places import Items, Place, contents_of, dict_of
from defgrad.flow.mutation.snapshots import Snapshot, Snapshots, unchanged
from defgrad.tracer import aliasing
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import owner, same_bits
from defgrad.tracer.reachability import shortest
from defgrad.tracer.scope import Scope


class Elements(Place):
    """The contents of a NumPy array."""

    def __init__(self, holder: NDArray[Any], label: str) -> None:
        super().__init__(holder, Elements, label)

    def get(self) -> NDArray[Any]:
        return self.holder.copy()  # type: ignore[no-any-return]

    def set(self, value: Any) -> None:
        np.copyto(self.holder, np.asarray(value))


def memory_of(x: Any) -> Any:
    """The array, ours or NumPy's, whose elements `x` has some of. Anything else is itself."""
    return aliasing.root(x) if type(x) is Array else owner(x) if isinstance(x, np.ndarray) else x


class Lasting(Snapshot):
    """A snapshot that accepts every change, since the changes are made again after each call."""

    def __init__(self, roots: Iterable[tuple[str, Any]], label: str) -> None:
        super().__init__((), label)
        #: The ids of the objects that converted code was about to change.
        self._announced: set[int] = set()
        self._objects: dict[int, Any] = {}
        self._listed = 0
        self.walk(roots)

    def changing(self, target: Any, key: Any) -> None:
        super().changing(target, key)
        if self.has_seen(target):
            self._announced.add(id(target))

    def walk(self, roots: Iterable[tuple[str, Any]]) -> None:
        """Watch these too."""
        self._reach.walk(roots)
        self._take_snapshots()

    def objects(self) -> dict[int, Any]:
        """All that is watched, and the memory of its arrays, by id."""
        self.open_all()
        found = self._reach.objects()
        if len(found) != self._listed:
            self._listed = len(found)
            self._objects = found | {id(x): x for x in map(memory_of, found.values())}
        return self._objects

    def label_of(self, value: object) -> str:
        return shortest(self._reach.labels.get(id(value)) or {"an array"})

    def may_read(self, place: Place) -> bool:
        self.open_all()
        if place in self._before:
            return True
        if isinstance(place.holder, list) and place.key not in range(len(place.holder)):
            return False
        is_read = id(place.holder) not in self._attributes or place.key in self._reach.read
        return is_read and any(place.holder is x for x, _, _ in self._collections)

    def is_only_assigned(self, place: Place) -> bool:
        """Whether `place` is an attribute from outside that the code never reads."""
        self.open_all()
        is_attribute = id(place.holder) in self._attributes
        return is_attribute and not (self._reach.reflects or place.key in self._reach.read)

    def keep(self, buffer: NDArray[Any]) -> None:
        """`buffer` is about to be written, and may be too large to have been copied."""
        if not any(kept is buffer for kept, _, _ in self._buffers):
            self._buffers.append((buffer, self.label_of(buffer), buffer.copy()))

    def holders_of(self, is_sought: Callable[[Any], bool]) -> list[Place]:
        """The places that held such a value at the start, directly or inside tuples."""

        def holds(value: Any) -> bool:
            return any(map(holds, value)) if isinstance(value, tuple) else is_sought(value)

        self.open_all()
        found = [place for place, value in self._before.items() if holds(value)]
        for collection, name, old in self._collections:
            if isinstance(collection, dict):
                pairs = dict_of(old).items()
                found += [self._item(collection, name, key) for key, x in pairs if holds(x)]
            elif isinstance(collection, list):
                found += [self._item(collection, name, i) for i, x in enumerate(old) if holds(x)]
            elif isinstance(collection, collections.deque) and any(map(holds, old)):
                found.append(Items(collection, name))
        return found

    def _is_libraries(self, collection: Any) -> bool:
        """Whether it seems to be a library's own, so that its changes are none of the function's."""
        key = id(collection)
        is_private = key in self._reach.private and key not in self._announced
        return is_private and not any(map(is_traced, contents_of(collection)))

    def differences(self) -> dict[Place, Any]:
        """The places that have changed, with their old values."""
        changed = {place: was for place, was in self._before.items() if place.get() is not was}
        for collection, name, old in self._collections:
            if unchanged(old, contents_of(collection)) or self._is_libraries(collection):
                continue
            is_in_place = isinstance(collection, list) and len(collection) == len(old)
            if is_in_place or isinstance(collection, dict):
                changed |= self._items_changed(collection, name, old)
            else:
                changed[Items(collection, name)] = old
        for buffer, name, copy in self._buffers:
            if not same_bits(buffer, copy):
                changed[Elements(buffer, name)] = copy
        return changed

    def undo(self, scope: Scope) -> None:
        self._collections = [x for x in self._collections if not self._is_libraries(x[0])]
        super().undo(scope)


@contextlib.contextmanager
def watched(function: Any, scope: Scope) -> Iterator[None]:
    """If the tracing of `function` in the outermost `scope` fails, undo its changes."""
    lasting = scope.trace[Snapshots].whole = Lasting([("", function)], scope.label)
    try:
        yield
    except BaseException:
        lasting.undo(scope)
        raise
