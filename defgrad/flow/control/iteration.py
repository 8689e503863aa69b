"""`for` and `while` statements: in Python for as long as they can be, and then in the graph."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from defgrad.errors import TraceError
from defgrad.flow.control.appends import Appends
from defgrad.flow.control.branching import choose, then
from defgrad.flow.control.iterables import Indexed, counted, indexed
from defgrad.flow.control.joining import here, truth
from defgrad.flow.control.looping import LoopTracer, loop_wording, run_while
from defgrad.flow.control.outcomes import (
    BREAK,
    CONTINUE,
    NEXT,
    SKIP,
    Block,
    Outcome,
    Pending,
    redirected,
    why_unset,
)
from defgrad.flow.control.unrolling import MANY_TRIPS, Meter, is_rolling
from defgrad.flow.mutation import streams, uses
from defgrad.flow.mutation.places import Temporary
from defgrad.ir import Type
from defgrad.ir.expr import clock
from defgrad.ir.types import INT64
from defgrad.ops.core import basic
from defgrad.tracer import extents
from defgrad.tracer.aliasing import Writes
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import IntegerArguments, specialise_on
from defgrad.tracer.placeholders import Placeholders, put_into_text
from defgrad.tracer.retracing import (
    Lessons,
    NeedsPeeling,
    NeedsUnrolling,
    Reason,
    Retrace,
    cure_of,
    retrying,
    summary,
)
from defgrad.tracer.scope import active_scope, state, traced_state

Body: TypeAlias = Callable[[Any], Outcome | None]


#: A loop that cannot go into the graph is unrolled instead, up to this many iterations.
_MOST_UNROLLED = 10_000
#: A scan keeps something for each trip, so a longer loop is a `while`.
_LONGEST_SCAN = 2**24
_UNROLLED = Outcome(NEXT, frozenset())


class PythonLoops(list[list[int]]):
    """For each loop that ran in Python, the clock at the boundaries of its iterations."""


class _Hopeful(list[Reason]):
    """The fallback of each loop that is being traced into the graph, outermost first."""


def _leave(outcome: Outcome | None, orelse: Block | None) -> Outcome | None:
    """The outcome of a whole loop statement, from that of its iterations."""
    if orelse is None:
        return redirected(outcome, BREAK, NEXT)
    return redirected(then(redirected(outcome, BREAK, SKIP), orelse), SKIP, NEXT)


def _and_running(outcome: Outcome | None, test: Any) -> Array:
    return truth(test) if outcome is None else truth(outcome.code == NEXT) & truth(test)


def _scan_over(items: Indexed, first: int, length: int, body: Body) -> Outcome | None:
    loop = LoopTracer([body], here("for loop"), [], at_least_once=True)
    appends = Appends(trips := length - first)

    def step(rows: list[Array]) -> Outcome | None:
        extents.declare(rows[0], 0, length - first - 1, is_rolling() and not items.traced)
        outcome = _step(items, body, counted(first, 1, rows[0]._detached(weak=True)))
        appends.take(outcome)
        return outcome

    closure, start = traced = loop.trace(step, [Type((), INT64)], appends.rows)
    if loop.may_raise:
        return _while_over(items, first, body, None)
    results = streams.bind_scan(closure, start, [basic.iota((trips,), 0)], trips)
    outcome = loop.finish(loop.in_closed_form(traced, results, trips))
    appends.extend(results[len(start) :])
    return outcome


def _while_over(items: Indexed, first: int, body: Body, entry: Outcome | None) -> Outcome | None:
    def remains(position: Any) -> Any:
        return True if length is None else position < length

    length = items.length if items.length is None else extents.tightened(items.length)
    position = Temporary("the counter", first)
    running = Temporary("the condition", _and_running(entry, remains(first)))

    def step() -> Outcome | None:
        if length is not None:
            is_static = is_rolling() and (isinstance(length, int) or extents.is_static(length))
            extents.declare(position.get(), first, extents.of(length)[1] - 1, is_static)
        outcome = _step(items, body, position.get())
        position.set(counted(1, 1, position.get()))
        running.set(_and_running(outcome, remains(position.get())))
        return outcome

    construct, ends = here("for loop"), length is not None
    return run_while(running, step, [body], construct, [position], entry, can_run_out=ends)


def _traced_from(items: Indexed, first: int, body: Body, may_leave: bool) -> Outcome | None:
    """The iterations from `first` on, as one node."""
    if isinstance(items.length, int) and items.length <= _LONGEST_SCAN and not may_leave:
        return _scan_over(items, first, items.length, body)
    return _while_over(items, first, body, None)


@contextlib.contextmanager
def _marking_iterations() -> Iterator[Callable[[], None]]:
    """Tell the scope where a Python loop's iterations begin and end, so that it can be rolled."""
    scope, marks = state.scope, []
    yield lambda: marks.append(next(clock))
    if scope is not None:
        scope.trace[PythonLoops].append(marks)


def marked(items: Iterable[Any]) -> Iterator[Any]:
    """`iter(items)`, for a loop that Python runs itself: a comprehension's, or `sum`'s."""

    def generate(iterator: Iterator[Any]) -> Iterator[Any]:
        with _marking_iterations() as mark:
            mark()
            for item in iterator:
                yield item
                mark()

    return iter(items) if state.scope is None else generate(iter(uses.used(uses.inspected(items))))


def _can_unroll(items: Indexed) -> bool:
    if isinstance(items.length, Array):
        specialise_on(items.length)
    return isinstance(items.length, int) and items.length <= _MOST_UNROLLED


def _either(
    reason: Reason,
    hope: Block,
    fallback: Block,
    helps: Callable[[Exception], bool],
    is_short: bool = False,
) -> Outcome | None:
    """Trace a loop by `hope` or, if that fails with an error for which it `helps`, by `fallback`.

    Where traced lengths would cure the error, they come first, unless the loop `is_short`.
    """
    scope = active_scope()
    lessons, enclosing, escaped = (
        scope.trace.lessons,
        traced_state(_Hopeful),
        scope.trace[Pending].escaped,
    )
    earlier, first_error = escaped.get(scope), None

    def attempt() -> Outcome | None:
        if reason in lessons:
            escaped.pop(scope, None)
            escaped.update({scope: earlier} if earlier else {})
            return fallback()
        enclosing.append(reason)
        try:
            return hope()
        finally:
            enclosing.pop()

    def remedy(error: Exception) -> list[Reason]:
        nonlocal first_error
        if reason not in lessons:
            first_error, cause = repr(error), why_unset(error) or error
            would_help = helps(error)
            if not is_short and (cures := [x for x in cure_of(cause) if x not in lessons]):
                raise Retrace(*cures)
            text = f"{reason.text}: {summary(cause)}"
            return [dataclasses.replace(reason, text=text)] if would_help else []
        outer = [x for x in enclosing if isinstance(x, NeedsUnrolling) and not is_rolling()]
        if outer and repr(error) == first_error and not isinstance(error, TraceError):
            # Most likely Python raises it too. One attempt that runs as Python does will tell.
            raise Retrace(*outer, *traced_state(IntegerArguments).values())
        if first_error is not None:
            del lessons[reason]
        return []

    return retrying(attempt, lessons, remedy, "a loop", whole=False)


def _in_graph(items: Indexed, body: Body, hope: Block, unrolled: Block) -> Outcome | None:
    length = items.length if isinstance(items.length, int) else None
    if length is not None and length <= _MOST_UNROLLED:
        reason = NeedsUnrolling("it must be unrolled", (getattr(body, "__code__", None), length))
        return _either(reason, hope, unrolled, lambda error: True, length < MANY_TRIPS)
    try:
        return hope()
    except Exception:
        _can_unroll(items)
        raise


def _lessons() -> Lessons:
    return active_scope().trace.lessons


def _if_rollable(meter: Meter, fallback: Reason, trace_rest: Block) -> Outcome | None:
    """Roll a loop by choice. If that fails, learn `fallback` and give `_UNROLLED`."""
    hope = functools.partial(meter.rolled, trace_rest)
    return _either(fallback, hope, lambda: _UNROLLED, lambda _: True, meter.is_short)


def _step(items: Indexed, body: Body, position: Any) -> Outcome | None:
    """One iteration in the graph."""
    markers = len(traced_state(Placeholders).values)
    outcome = redirected(body(items.item(position)), CONTINUE, NEXT)
    if put_into_text(markers) and _can_unroll(items):
        raise TraceError("The text of a traced integer is needed, so the loop must be unrolled.")
    return outcome


def _require_no_writes(count: int) -> None:
    if traced_state(Writes).count != count:
        raise TraceError(
            "This loop may have ended by a traced `break`, but its iterator goes on changing things "
            "in place. Have it yield new values (`x = x + step`), or write one `while` loop."
        )


def _in_python(
    source: Any,
    numbered: Iterator[tuple[int, Any]],
    body: Body,
    items: Indexed | None = None,
    outcome: Outcome | None = None,
    meter: Meter | None = None,
    may_leave: bool = True,
) -> Outcome | None:
    """Run the iterations one by one.

    The rest of `items` goes in the graph after a traced `break`, or when the `meter` says so.
    """
    guarded = writes = 0
    with _marking_iterations() as mark:
        mark()
        for position, item in numbered:
            if guarded:
                _require_no_writes(writes)
            outcome = redirected(then(outcome, functools.partial(body, item)), CONTINUE, NEXT)
            mark()
            if outcome is None:
                if meter and meter.should_roll() and items:
                    rest = functools.partial(_traced_from, items, position, body, may_leave)
                    if (ending := _if_rollable(meter, meter.unrolling, rest)) is not _UNROLLED:
                        return ending
                continue
            if NEXT not in outcome.possible:
                break
            if items is not None and position != items.length:
                rest = functools.partial(_while_over, items, position, body, outcome)
                if meter and items.length and position < 4 and meter.peeling not in _lessons():
                    meter.trips = position
                    rest = functools.partial(meter.rolled, rest)
                unrolled = functools.partial(_in_python, source, numbered, body, None, outcome)
                return _in_graph(items, body, rest, unrolled)
            if (guarded := guarded + 1) > _MOST_UNROLLED:
                raise TraceError(
                    "A traced condition ends this loop over a Python iterator, so all its items "
                    "would have to be traced. Loop over a `range` or an array, or use `while`."
                )
            writes = traced_state(Writes).count
        else:
            if guarded:
                _require_no_writes(writes)
    if guarded and isinstance(source, Iterator):
        uses.spend(source)
    return outcome


def _over_concrete(source: Any, items: Indexed | None, body: Body, may_leave: bool) -> Any:
    uses.used(uses.inspected(source))
    numbered = enumerate(source, 1)
    length = items.length if items else len(source) if type(source) in (list, tuple) else None
    if state.scope is None or (isinstance(length, int) and length <= 2):
        return _in_python(source, numbered, body, items)
    meter = Meter(body, length if isinstance(length, int) else None, items is not None)
    if items and meter.is_known_to_be_long():
        whole = functools.partial(_traced_from, items, 0, body, may_leave)
        if (outcome := _if_rollable(meter, meter.peeling, whole)) is not _UNROLLED:
            return outcome
    return _in_python(source, numbered, body, items, None, meter, may_leave)


def _run_for(source: Any, body: Body, may_leave: bool) -> Outcome | None:
    items = None if state.scope is None else indexed(source)
    if items is None or not items.traced or (length := items.length) is None:
        return _over_concrete(source, items, body, may_leave)  # type: ignore[no-any-return]
    if isinstance(length, int) and length <= 0:
        return None
    whole = functools.partial(_traced_from, items, 0, body, may_leave)
    return _in_graph(items, body, whole, lambda: _over_concrete(source, None, body, may_leave))


def for_(source: Any, body: Body, orelse: Block | None, may_leave: bool) -> Outcome | None:
    """A `for` statement. `may_leave` says whether the body has a `break` or a `return`."""
    return _leave(_run_for(source, body, may_leave), orelse)


def _run_while(test: Callable[[], Any] | None, body: Block) -> Outcome | None:
    running = Temporary("the condition", False)

    def retest(outcome: Outcome | None) -> Outcome | None:
        if test is None:
            running.set(_and_running(outcome, True))
            return outcome
        running.set(truth(False))
        return then(outcome, lambda: running.set(truth(test())), [running])

    def step() -> Outcome | None:
        return retest(redirected(body(), CONTINUE, NEXT))

    def rolled() -> Outcome | None:
        running.set(True)
        return run_while(
            running, step, [test, body], here("while loop"), (), None, test is not None
        )

    outcome, meter = None, None if state.scope is None else Meter(body, None, True)
    effects = [] if state.scope is None else state.scope.effects
    most_effects, trips = len(effects) + _MOST_UNROLLED, 0
    with _marking_iterations() as mark:
        while outcome is None:
            mark()
            if test is None and len(effects) > most_effects:
                raise TraceError(
                    "Tracing finds no end to this loop. An exception under a traced condition is "
                    "raised only at run time: leave the loop with `break` or `return`."
                )
            holds = test is None or test()
            if is_traced(holds):
                running.set(holds)
                break
            if not holds:
                return None
            if meter and (meter.should_roll() if trips else meter.is_known_to_be_long()):
                fallback = meter.unrolling if trips else meter.peeling
                if (ending := _if_rollable(meter, fallback, rolled)) is not _UNROLLED:
                    return ending
            outcome, trips = redirected(body(), CONTINUE, NEXT), trips + 1
        else:
            if NEXT not in outcome.possible:
                return outcome
            outcome = retest(outcome)

    def in_graph(entry: Outcome | None) -> Outcome | None:
        if entry is not None and NEXT not in entry.possible:
            return entry
        return run_while(running, step, [test, body], construct, (), entry, test is not None)

    def peeled() -> Outcome | None:
        arms: list[Block] = [lambda: None, lambda: in_graph(step())]
        wording = loop_wording(construct)
        return choose(truth(flag), arms, [test, body], construct, [running], wording=wording)

    def helps(error: Exception) -> bool:
        if is_traced(flag):
            specialise_on(flag)
        # A variable that starts as `None`, or without a value, may settle after the first iteration.
        return outcome is None and why_unset(error) is not None

    flag, construct = running.get(), here("while loop")
    reason = NeedsPeeling("its first iteration differs", (body.__code__, outcome is None))
    return _either(reason, lambda: in_graph(outcome), peeled, helps)


def while_(test: Callable[[], Any] | None, body: Block, orelse: Block | None) -> Outcome | None:
    """A `while` statement. `test` is `None` for `while True`."""
    return _leave(_run_while(test, body), orelse)
