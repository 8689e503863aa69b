"""A loop in the graph.

The body is traced until its carries settle. Each pass shows which places it changes, to what
types, and which of them may share memory; the next pass has those as parameters.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from defgrad.config import options
from defgrad.errors import CheckError, TraceError
from defgrad.flow import paths
from defgrad.flow.branching import blame, tracing, truth
from defgrad.flow.merging import Fixed, Form, Sharing, Wording
from defgrad.flow.outcomes import NEXT, RAN_ON, Block, Outcome, attempt, narrowed, unset
from defgrad.flow.paths import Held, Joined
from defgrad.flow.places import Box, Place
from defgrad.flow.watching import Watch
from defgrad.ir import Type
from defgrad.ops import basic
from defgrad.ops.effects import require
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.scope import Kind, Scope, state

_PATHS = ("before the loop", "after one step")
_ADVICE = "A traced loop keeps each variable's shape. Give {} its final shape before the loop."
_MOST_PASSES = 200


def loop_wording(construct: str) -> Wording:
    return Wording(construct, _PATHS, _ADVICE)


def _head_key(joined: Joined) -> object:
    """All that tracing the body depends on."""
    if joined.form is None:
        return joined.stale is not None
    return [None if isinstance(leaf, Fixed) else leaf for leaf in joined.form.leaves]


def _at_head(path: Held) -> Held:
    """What is held when the path leads into the body."""
    if NEXT in path.gap:
        return path._replace(value=None, valid=frozenset(), gap=frozenset([NEXT]))
    return path._replace(gap=frozenset())


class Traced(NamedTuple):
    body: staging.Closure
    start: list[Array]


@dataclasses.dataclass
class Loop:
    """Traces a loop body, and afterwards sets the user's state from the loop's results."""

    watched: Iterable[Any]
    construct: str
    #: Our own carries. They come first.
    boxes: Sequence[Box]
    #: How the code before the loop, perhaps its own first iterations, ended.
    entry: Outcome = RAN_ON
    at_least_once: bool = False
    #: Whether the body runs at all, if that is not known.
    condition: Array | None = None

    def __post_init__(self) -> None:
        self._wording = loop_wording(self.construct)
        self._ending = paths.Ending()
        self._ending.store(self.entry)
        self._own: list[Place] = [*self.boxes, *self._ending.places, *self.entry.gaps]
        self._watch = Watch(self.watched, self.construct, self._own)
        self._sharing = Sharing(self._watch.since)
        self._starts: dict[Place, Held] = {}
        #: The places that the body sees changed, and how.
        self._head: dict[Place, Joined] = {}
        self._exit: dict[Place, Joined] = {}
        self._possible = self.entry.possible

    def _start(self, place: Place) -> Held:
        if place not in self._starts:
            self._starts[place] = paths.held(place, self.entry, in_scope=False)
        return self._starts[place]

    def _enter_body(self) -> None:
        narrowed(self.entry, [NEXT])
        forms = []
        for place, joined in self._head.items():
            if joined.gap:
                unset(place, joined.gap.error)
            elif joined.stale:
                place.set(joined.stale)
            elif joined.form:
                forms.append((place, joined.form))
        params = [staging.parameter(x.type) for _, form in forms for _, x in form.flowing]
        self._sharing.assign(forms, iter(params))

    def _widen(self, place: Place, end: Held) -> bool:
        """Take in what the body leaves in `place`. Whether the body must be traced again."""
        start, old = self._start(place), self._head.get(place)
        if place in self._ending.places or NEXT in start.gap or (old and (old.gap or old.stale)):
            return False
        both = [_at_head(start), _at_head(end)]
        new = paths.join(place, both, self._wording, start.value)
        if old and old.form and new.form and old.form.reshaped_by(new.form):
            # A Python number takes a shape only once.
            new = paths.join(place, both, self._wording)
        if old and old.form and new.form and not new.gap:
            new = new._replace(form=old.form.widened(new.form))
        self._head[place] = new
        unchanged = [None] * len(start.value.leaves) if start.value else None
        return bool(new.gap) or _head_key(new) != (_head_key(old) if old else unchanged)

    def _is_carried(self, place: Place) -> bool:
        joined = self._head.get(place)
        return joined is not None and joined.form is not None and not joined.gap

    def _join_at_exit(self, place: Place, end: Held) -> Joined:
        start = self._start(place)
        if self.at_least_once and not self._is_carried(place):
            start = Held(None, frozenset(), frozenset())
        joined = paths.join(place, [start, end], self._wording, start.value)
        if self._is_carried(place):
            return joined._replace(form=self._head[place].form, values=[start.value, end.value])
        return joined

    def trace(
        self,
        step: Callable[[list[Array]], Outcome | None],
        rows: Sequence[Type] = (),
        stacked: Callable[[], list[Array]] = list,
    ) -> Traced:
        """Trace `step(rows)`, which advances the places. `stacked()` gives a scan's other results."""
        for box in self.boxes:
            start = self._start(box)
            assert start.value is not None
            self._head[box] = Joined(Form.all_flowing(start.value), [start.value] * 2, None)
        for _ in range(_MOST_PASSES):
            scope = Scope(state.scope, Kind.CONTROL, self.construct)
            with tracing(scope, self._watch):
                self._enter_body()
                n_carried = len(scope.params)
                row_values = [staging.parameter(type) for type in rows]
                outcome = attempt(lambda: step(row_values))  # noqa: B023 (called at once)
                self._ending.store(outcome)
                places = [*self._head, *self._own, *self._watch.changes(scope), *outcome.gaps]
                ends = {place: paths.held(place, outcome) for place in places}
            again = [self._widen(place, end) for place, end in ends.items()]
            shared = len(self._sharing)
            carried = {place: j for place, j in self._head.items() if self._is_carried(place)}
            for path in (0, 1):
                self._sharing.note(paths.contributions(carried, path))
            if not any(again) and len(self._sharing) == shared:
                break
        else:
            raise TraceError(f"The variables of {self.construct} never settle on one type each.")

        # The carried places keep the order of their parameters, and the others follow.
        ends = {place: ends[place] for place in carried} | ends
        self._exit = {place: self._join_at_exit(place, end) for place, end in ends.items()}
        self._possible = outcome.possible | self.entry.possible
        initial = paths.operands(self._exit, 0)
        with staging.entered(scope):
            for x in initial[n_carried:]:
                staging.parameter(x._type)
            row_params = scope.params[n_carried : n_carried + len(rows)]
            scope.params[n_carried:] = scope.params[n_carried + len(rows) :] + row_params
            outputs = [*paths.operands(self._exit, 1), *stacked()]
            return Traced(staging.close(scope, outputs), initial)

    def finish(self, results: Sequence[Array], can_run_out: bool = True) -> Outcome | None:
        sharing = Sharing(self._watch.since)
        for path in (1,) if self.at_least_once else (0, 1):
            sharing.note(paths.contributions(self._exit, path))
        sharing.assign(paths.settle_absent(self._exit), iter(results))
        outcome = self._ending.load(self._possible, self._exit)
        if self.condition is not None:
            blame(outcome, self.condition)
        return narrowed(outcome, self._possible if can_run_out else self._possible - {NEXT})


def run_while(
    running: Box,
    body: Block,
    watched: Iterable[Any],
    construct: str,
    boxes: Sequence[Box] = (),
    entry: Outcome | None = None,
    can_run_out: bool = True,
) -> Outcome | None:
    """Repeat `body` while the bool in `running`, which it must update, is true."""
    limit = options().max_trips
    trips = Box("the count of trips", basic.operand(0))

    def step(rows: list[Array]) -> Outcome | None:
        if limit is not None:
            trips.set(trips.get() + 1)
            message = f"The loop did not end within max_trips={limit} trips."
            require(trips.get() <= limit, CheckError, message)
        return body()

    running.set(first := truth(running.get()))
    surely = entry is None and not is_traced(first) and bool(first)
    own = [running, *boxes, *([] if limit is None else [trips])]
    loop = Loop(watched, construct, own, entry or RAN_ON, surely, first)
    closure, start = loop.trace(step)
    return loop.finish(staging.bind_while(closure, start), can_run_out)
