"""A loop in the graph.

The body is traced until its carries settle. Each pass shows which places it changes, to what
types, and which of them may share memory; the next pass has those as parameters.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from defgrad.errors import CheckError, TraceError
from defgrad.flow.control import paths
from defgrad.flow.control.joining import blame, tracing, truth
from defgrad.flow.control.merging import Fixed, Form, Wording
from defgrad.flow.control.outcomes import NEXT, RAISE, RAN_ON, Block, Outcome, narrowed, unset
from defgrad.flow.control.paths import Held, Joined
from defgrad.flow.control.raising import Region, attempt, resumed
from defgrad.flow.control.sharing import Sharing
from defgrad.flow.control.unrolling import is_rolling
from defgrad.flow.mutation.places import Place, Temporary
from defgrad.flow.mutation.snapshots import Snapshot
from defgrad.ir import Expr, Type, prim
from defgrad.ir.types import INT64
from defgrad.ops.core import basic, effects
from defgrad.options import options
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.extents import Counters, OpenLoops, is_static
from defgrad.tracer.scope import Kind, Scope, state, traced_state

_PATHS = ("before the loop", "after one step")
_ADVICE = "A traced loop keeps each variable's shape. Give {} its final shape before the loop."
_MOST_PASSES = 200


def loop_wording(construct: str) -> Wording:
    return Wording(construct, _PATHS, _ADVICE)


def _head_key(joined: Joined) -> object:
    """What must stay the same from one pass to the next for the carries to have settled."""
    if joined.form is None:
        return joined.stale is not None
    return [None if isinstance(leaf, Fixed) else leaf for leaf in joined.form.leaves]


def _at_head(path: Held) -> Held:
    """`path` as the next trip sees it. Only its ending `NEXT` leads there."""
    if NEXT in path.gap:
        return path._replace(value=None, valid=frozenset(), gap=frozenset([NEXT]))
    return path._replace(gap=frozenset())


@contextlib.contextmanager
def _in_loop(scope: Scope) -> Iterator[None]:
    scope.trace[OpenLoops].count += 1
    try:
        yield
    finally:
        scope.trace[OpenLoops].count -= 1


def _step_of(update: Expr, carry: Expr) -> int | None:
    """The constant that `update` adds to `carry`, if that is all that it does."""
    step = 0
    while update.op in (prim.add, prim.sub):
        x, y = update.inputs[
            :: -1 if update.op is prim.add and update.inputs[0].op is prim.const else 1
        ]
        if y.op is not prim.const:
            return None
        update, step = x, step + int(y.attrs["value"].value) * (1 if update.op is prim.add else -1)
    return step if update is carry else None


def _names(place: Place, form: Form) -> list[str]:
    """One for each of the types that flow."""
    paths = tree.paths(form.structure, place.label.removeprefix("the "))
    return [
        f"about {paths[i]}" if k else paths[i]
        for i, leaf in form.flowing
        for k in range(len(leaf.types))
    ]


class TracedBody(NamedTuple):
    body: staging.Closure
    start: list[Array]


@dataclasses.dataclass
class LoopTracer:
    """Traces a loop body, and afterwards sets the user's state from the loop's results."""

    watched: Iterable[Any]
    construct: str
    #: Our own carries. They come first.
    temporaries: Sequence[Temporary]
    #: How the code before the loop, perhaps its own first iterations, ended.
    entry: Outcome = RAN_ON
    at_least_once: bool = False
    #: Whether the body runs at all, if that is not known.
    condition: Array | None = None
    #: The carry that ends a `while` loop.
    running: Temporary | None = None

    def __post_init__(self) -> None:
        self._wording = loop_wording(self.construct)
        self._ending = paths.Ending()
        self._ending.store(self.entry)
        self._own: list[Place] = [*self.temporaries, *self._ending.places, *self.entry.gaps]
        self._region = Region(list(self.watched), [*self.temporaries, *self.entry.gaps])
        self._snapshot = Snapshot(self._region.watched, self.construct, self._own)
        self._sharing = Sharing(self._snapshot.since)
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
        params = [staging.parameter(type) for _, form in forms for type in form.types]
        staging.name(params, (x for place, form in forms for x in _names(place, form)))
        self._sharing.assign(forms, iter(params))
        for place, form in forms if is_rolling() else ():
            for i, leaf in form.flowing:
                values = [value.arrays[i] for value in self._head[place].values if value]
                if leaf.weak and all(x is not None and is_static(x) for x in values):
                    traced_state(Counters).add(tree.leaves(place.get())[i]._value)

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
            new = new._replace(form=old.form.widened(new.form, (self.construct, place.label)))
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
    ) -> TracedBody:
        """Trace `step(rows)`, which advances the places. `stacked()` gives a scan's other results."""
        for temporary in self.temporaries:
            start = self._start(temporary)
            assert start.value is not None
            self._head[temporary] = Joined(Form.all_flowing(start.value), [start.value] * 2, None)
        for _ in range(_MOST_PASSES):
            scope = Scope(state.scope, Kind.CONTROL, self.construct)
            with tracing(scope, self._snapshot), _in_loop(scope):
                self._enter_body()
                n_carried = len(scope.params)
                row_values = [staging.parameter(type) for type in rows]
                outcome = attempt(functools.partial(step, row_values), self._region)
                if self.running and max(outcome.possible, default=0) >= RAISE:
                    self.running.set(self.running.get() & truth(outcome.code < RAISE))
                self._ending.store(outcome)
                places = [*self._head, *self._own, *self._snapshot.changes(scope), *outcome.gaps]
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
            return TracedBody(staging.close(scope, outputs), initial)

    def in_closed_form(self, traced: TracedBody, results: list[Array], trips: int) -> list[Array]:
        """A scan's results, with `start + step * trips` for each length that counts its trips."""
        graph, captures = traced.body
        leaves = [leaf for j in self._exit.values() if j.form for _, leaf in j.form.flowing]
        plain = [
            not leaf.doubts and type == Type((), INT64) for leaf in leaves for type in leaf.types
        ]
        for i in itertools.compress(itertools.count(), plain):
            step = _step_of(graph.outputs[i], graph.params[len(captures) + i])
            if step is not None and abs(step * trips) < 2**62:
                results[i] = traced.start[i] + step * trips
        return results

    @property
    def may_raise(self) -> bool:
        """Whether the traced body may end by an exception that a handler will catch."""
        return max(self._possible, default=0) >= RAISE

    def finish(self, results: Sequence[Array], can_run_out: bool = True) -> Outcome | None:
        sharing = Sharing(self._snapshot.since)
        for path in (1,) if self.at_least_once else (0, 1):
            sharing.note(paths.contributions(self._exit, path))
        sharing.assign(paths.settle_absent(self._exit), iter(results))
        outcome = self._ending.load(self._possible, self._exit)
        if self.condition is not None:
            blame(outcome, self.condition)
        return resumed(
            narrowed(outcome, self._possible if can_run_out else self._possible - {NEXT})
        )


def run_while(
    running: Temporary,
    body: Block,
    watched: Iterable[Any],
    construct: str,
    temporaries: Sequence[Temporary] = (),
    entry: Outcome | None = None,
    can_run_out: bool = True,
) -> Outcome | None:
    """Repeat `body` while the bool in `running`, which it must update, is true."""
    limit = options().max_trips
    trips = Temporary("the count of trips", basic.operand(0))

    def step(rows: list[Array]) -> Outcome | None:
        if limit is not None:
            trips.set(trips.get() + 1)
            message = f"The loop did not end within max_trips={limit} trips."
            effects.limit(trips.get() <= limit, CheckError, message)
        return body()

    running.set(first := truth(running.get()))
    surely = entry is None and not is_traced(first) and bool(first)
    own = [running, *temporaries, *([] if limit is None else [trips])]
    loop = LoopTracer(watched, construct, own, entry or RAN_ON, surely, first, running)
    closure, start = loop.trace(step)
    return loop.finish(staging.bind_loop(closure, start), can_run_out)
