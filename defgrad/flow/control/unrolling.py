"""How long a loop may run in Python before it is *rolled*: traced once, with a traced counter.

A loop over concrete values starts in Python, and a `Meter` projects what all its trips would cost.
Past a small budget the rest is rolled, and a lesson has the next attempt roll it from its start.
Rolling is only an optimisation. So whenever it may be the cause of an error, while tracing or in a
check at run time, the loop is unrolled after all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from defgrad.errors import Error, TraceError
from defgrad.flow.mutation import container_aliases
from defgrad.lowering.status import is_limit
from defgrad.source import user_callers, user_source, warn_at
from defgrad.tracer.retracing import NeedsPeeling, NeedsRolling, NeedsUnrolling, Reason, summary
from defgrad.tracer.scope import Trace, active_scope, state

#: A `for` loop is rolled if it has this many trips, or if it would take this many nodes.
MANY_TRIPS, _BUDGET = 32, 500
#: The end of a `while` loop cannot be foreseen, and its gradient costs more once it is rolled.
_BUDGET_OF_WHILE = 4_000
#: For XLA's compile time, a loop counts as this many nodes.
_NODES_PER_LOOP = 200
#: Tracing one node takes as long as this many trips that touch nothing traced.
_TRIPS_PER_NODE = 10
#: The sizes, in nodes, past which an unrolled loop gives a warning, and an error.
LONG, MOST = 20_000, 1_000_000
#: A loop is unrolled to mend an error only up to these: one that rolling explains, and any other.
_MOST_TO_MEND, _MOST_TO_CHECK = 200_000, 10_000


class Unrolling:
    """What the loops of one trace have cost."""

    def __init__(self) -> None:
        #: The nodes that rolled loops count as for XLA, and those that they have spared.
        self.overhead = self.spared = 0.0
        self.python_trips = 0
        #: The loops that were rolled by choice, each with the nodes that unrolling it would take.
        self.rolled: dict[NeedsUnrolling, float] = {}
        #: Whether a loop was rolled only after some trips, which the next attempt will leave out.
        self.has_leftovers = False
        #: How many loops that were rolled by choice are being traced now.
        self.depth = 0
        self.has_warned = False
        #: The function that is being traced, and its static arguments.
        self.roots: list[tuple[str, Any]] = []


def undone(rolled: dict[NeedsUnrolling, float], cause: Exception) -> list[Reason]:
    """The lessons that unroll those of the `rolled` loops that are short enough to try that."""
    is_likely = isinstance(cause, TraceError) or is_limit(cause) or not isinstance(cause, Error)
    most = 0 if isinstance(cause, NameError) else _MOST_TO_MEND if is_likely else _MOST_TO_CHECK
    return [
        NeedsUnrolling(summary(cause), reason.loop, source=reason.source)
        for reason, size in rolled.items()
        if size <= most
    ]


def is_rolling() -> bool:
    """Whether the running code is in a loop that was rolled by choice."""
    return state.scope is not None and state.scope.trace[Unrolling].depth > 0


class Meter:
    """Measures one run of a loop."""

    def __init__(self, body: Callable[..., Any], length: int | None, can_roll: bool) -> None:
        self._trace: Trace = active_scope().trace
        self._all = self._trace[Unrolling]
        #: A helper's loop may be long for one caller and concrete for another.
        self.key = getattr(body, "__code__", None), user_callers()
        self.length, self.trips, self._can_roll = length, 0, can_roll
        self._start = self._reading()

    def _reading(self) -> tuple[float, ...]:
        return self._trace.nodes, self._all.overhead, self._all.spared, self._all.python_trips

    def _so_far(self) -> list[float]:
        return [now - then for now, then in zip(self._reading(), self._start, strict=True)]

    def _in_all(self, cost: float) -> float:
        return cost * (self.length or self.trips) / max(self.trips, 1)

    @property
    def unrolling(self) -> NeedsUnrolling:
        return NeedsUnrolling("it must be unrolled", self.key)

    @property
    def peeling(self) -> NeedsPeeling:
        return NeedsPeeling("its first iteration differs", self.key)

    @property
    def is_short(self) -> bool:
        return (self.length or self.trips or MANY_TRIPS) < MANY_TRIPS

    def is_known_to_be_long(self) -> bool:
        lessons = self._trace.lessons
        is_long = (self.length is None or self.length > 2) and NeedsRolling("", self.key) in lessons
        return is_long and self.unrolling not in lessons and self.peeling not in lessons

    def should_roll(self) -> bool:
        """Count a trip in Python. Whether the others should be rolled."""
        self.trips += 1
        self._all.python_trips += 1
        if self.trips > 16 and self.trips % 16 and self._trace.nodes == self._start[0]:
            return False
        nodes, overhead, _, python_trips = self._so_far()
        if self.length is None:
            is_long = nodes + overhead > _BUDGET_OF_WHILE and self.trips > 2
        elif self.length - self.trips < 2:
            return False
        elif nodes:
            is_long = self.length >= MANY_TRIPS or self._in_all(nodes + overhead) > _BUDGET
        else:
            is_long = self._in_all(python_trips) > 5 * LONG * _TRIPS_PER_NODE
        if is_long and self._can_roll and self.unrolling not in self._trace.lessons:
            return True
        self._complain(nodes + python_trips / _TRIPS_PER_NODE / (1 if nodes else 10))
        return False

    def _complain(self, size: float) -> None:
        # A loop may end early, so a projection is believed only after some trips.
        if size < LONG / 10 or self._in_all(size) < LONG:
            return
        lesson = self._trace.lessons.get(self.unrolling)
        cause = lesson.text if lesson else "it does not go over a `range`, an array or numbers"
        advice = (
            f"is traced once for each iteration, because {cause.removeprefix('it must be unrolled: ')}"
            ". It is traced only once if it goes over a `range` or an array, and uses its counter "
            "only for arithmetic and to index arrays."
        )
        if size > MOST or (self._in_all(size) > 10 * MOST and size > LONG):
            raise TraceError(f"This loop would take more than {MOST:,} operations. It {advice}")
        if not self._all.has_warned:
            self._all.has_warned = True
            warn_at(user_source(), f"This loop is slow to compile. It {advice}")

    def rolled(self, trace_rest: Callable[[], Any]) -> Any:
        """Call `trace_rest`, which puts the remaining trips in the graph, and account for that."""
        nodes, _, spared, python_trips = self._so_far()
        size = (nodes + spared + python_trips / _TRIPS_PER_NODE) / max(self.trips, 1)
        lesson = NeedsRolling("it is long, so it is traced once", self.key, size)
        known = self._trace.lessons.get(lesson, lesson)
        assert isinstance(known, NeedsRolling)
        self._all.depth += 1
        try:
            with container_aliases.tentatively():
                outcome = trace_rest()
        finally:
            self._all.depth -= 1
        whole = known.trip_size * self.length if self.length else _MOST_TO_CHECK
        self._all.rolled[self.unrolling] = max(whole, self._all.rolled.get(self.unrolling, 0))
        self._all.overhead += _NODES_PER_LOOP
        self._all.spared = self._start[2] + whole
        self._all.has_leftovers |= self._trace.lessons.learn([lesson], "a loop")
        return outcome
