"""Lists to which every trip of a counted loop adds the same number of items: a scan's stacked rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from defgrad.flow.control.outcomes import Outcome
from defgrad.flow.mutation import growing, snapshots
from defgrad.flow.mutation.growing import GrowingList
from defgrad.ops.core import basic
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.retracing import Retrace
from defgrad.tracer.scope import active_scope

#: Each item of a real list costs a node, so a longer list becomes a `GrowingList`.
_MOST_UNSTACKED = 256


class _Added(NamedTuple):
    target: list[Any]
    #: The structure and the leaves of the items that one trip adds.
    structure: tree.Structure
    leaves: list[Any]


def _can_stack(leaf: Any) -> bool:
    """An array from outside the trip would be in the list itself, not as a copy."""
    if isinstance(leaf, Array) and leaf._value is None:
        return False
    if isinstance(leaf, Array):
        return not leaf.shape or (leaf._born > active_scope().opened and leaf._alias is None)
    return leaf is None or type(leaf) in (int, float, bool, str)


def _size(items: list[Any]) -> int:
    return sum(
        _MOST_UNSTACKED if isinstance(x, GrowingList) else len(tree.leaves(x)) for x in items
    )


class Appends:
    def __init__(self, trips: int) -> None:
        self._trips = trips
        self._added: list[_Added] = []

    def take(self, outcome: Outcome | None) -> None:
        """At the end of a trip, take the new items out of each list that the body never reads."""
        self._added = []
        for target, length in snapshots.active()[-1].only_appended_to() if outcome is None else ():
            snapshots.keeper().resizing(target)
            lesson = growing.lesson_for(target, target)
            if lesson and self._trips * _size(target[length:]) > _MOST_UNSTACKED:
                raise Retrace(lesson)
            leaves, structure = tree.flatten(target[length:])
            if all(map(_can_stack, leaves)):
                kept = [x._detached() if isinstance(x, Array) else x for x in leaves]
                self._added.append(_Added(target, structure, kept))
                del target[length:]

    def rows(self) -> list[Array]:
        return [x for added in self._added for x in added.leaves if is_traced(x)]

    def extend(self, stacked: Sequence[Array]) -> None:
        """Add the items of all trips."""
        remaining, trips = iter(stacked), self._trips
        for target, structure, leaves in self._added:
            columns = [
                _unstacked(next(remaining), x._weak) if _was_traced(x) else _copies(x, trips)
                for x in leaves
            ]
            for row in zip(*columns, strict=True):
                snapshots.changing(target).extend(tree.unflatten(structure, row))


def _was_traced(x: Any) -> bool:
    return isinstance(x, Array) and x._scope is not None


def _copies(x: Any, count: int) -> list[Any]:
    return [x._detached() if isinstance(x, Array) else x for _ in range(count)]


def _unstacked(x: Array, weak: bool) -> list[Array]:
    rows = (basic.slice_axis(x, 0, i, i + 1) for i in range(x.shape[0]))
    return [basic.reshape(row, x.shape[1:])._detached(weak) for row in rows]
