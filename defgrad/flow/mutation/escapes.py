"""The traced values that a function under a transform stores outside itself.

    def loss(w):
        self.mean = 0.9 * self.mean + 0.1 * h.mean(0)    # a node of the graph that `grad` rewrites

The stores themselves stay as Python made them. Each handle that escapes becomes one more output of
the graph, and is then pointed at that output's value in the enclosing scope.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from defgrad.errors import TraceError
from defgrad.tracer import aliasing, doubts
from defgrad.tracer.aliasing import Contents
from defgrad.tracer.array import Array
from defgrad.tracer.reachability import Reach
from defgrad.tracer.scope import Scope

#: Longer collections are searched only if the function has changed something in place.
_LONGEST_SEARCHED = 32


class Escapes:
    """A context around the tracing of `function` in `scope`."""

    def __init__(self, function: Any, scope: Scope) -> None:
        self._function, self._scope = function, scope
        self._writes_before = scope.trace[aliasing.Writes].count
        #: The handles that were made inside, and the older ones that were written there.
        self._made: list[Array] = []
        self._written: list[tuple[Array, Contents]] = []

    def __enter__(self) -> Escapes:
        self._scope.passes_writes = True
        return self

    def __exit__(self, *exception: object) -> None:
        for array, contents in self._scope.writes.values():
            aliasing.restore(array, contents)

    def __bool__(self) -> bool:
        return bool(self._made or self._written)

    def find(self) -> list[Array]:
        """The values that escape. It is called in the scope, once the function has returned."""
        scope = self._scope
        has_written = scope.trace[aliasing.Writes].count != self._writes_before
        reach = Reach([("", self._function)], None if has_written else _LONGEST_SEARCHED)
        parts = [x for array, _ in reach.arrays for x in array._handles()]
        handles = {id(x): x for part in parts for x in (aliasing.root(part), part)}
        self._made = [
            x
            for key, x in handles.items()
            if x._scope is scope and key not in scope.writes and not Contents.of(x).stale
        ]
        self._written = [(x, Contents.of(x)) for x, _ in scope.writes.values()]
        values = [x._detached() for x in self._made]
        values += [Array(now.value, x._type, x._weak, now.scope) for x, now in self._written]
        for x in values:
            doubts.settle(x)
        return values

    def deliver(self, outputs: Sequence[Array], are_known: Sequence[bool] = ()) -> None:
        """Give the handles their values, which are the last of `outputs`.

        One that is not known, since it differs between lanes, stays a value of the closed scope.
        """
        count, first = len(self._made) + len(self._written), len(self._made)
        values = [x._detached() for x in outputs[len(outputs) - count :]]
        known = list(are_known) or [True] * count
        for x, value, is_known in zip(self._made, values, known, strict=False):
            if is_known:
                aliasing.restore(x, Contents.of(value))
        for (x, now), value, is_known in zip(
            self._written, values[first:], known[first:], strict=True
        ):
            if not is_known:
                raise TraceError(
                    f"The {x._type} that is written in {self._scope.label} comes from outside it, and "
                    "would hold other values for each lane. Make the array inside the function."
                )
            aliasing.put(x, Contents(value._value, value._scope, now.stale))
        for x in self._made:
            if x._alias and x._alias.base is not None:
                x._alias.seen = None
