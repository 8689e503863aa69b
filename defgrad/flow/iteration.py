"""`for` and `while` statements: in Python for as long as they can be, and then in the graph."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from defgrad.errors import ArgumentError, DTypeError, TraceError
from defgrad.flow.branching import choose, here, then, truth
from defgrad.flow.looping import Loop, loop_wording, run_while
from defgrad.flow.outcomes import BREAK, CONTINUE, NEXT, SKIP, Block, Outcome, redirected
from defgrad.flow.places import Box
from defgrad.flow.session import why_unset
from defgrad.flow.subscripts import subscripted
from defgrad.ir import Type
from defgrad.ir.expr import clock
from defgrad.ir.types import INT64, is_integer
from defgrad.ops import basic, elementwise
from defgrad.ops.effects import require
from defgrad.ops.syntax import on_numbers
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import put_into_text, specialise_on
from defgrad.tracer.intake import is_array
from defgrad.tracer.scope import active_scope, state

Body: TypeAlias = Callable[[Any], Outcome | None]

_ITERATIONS = (range, zip, enumerate, reversed, itertools.count)

#: A loop that cannot go into the graph is unrolled instead, up to this many iterations.
_MOST_UNROLLED = 10_000


@dataclasses.dataclass(frozen=True)
class Indexed:
    """An iterable whose items can be had from a traced position."""

    #: `None` if it has no end.
    length: int | Array | None
    item: Callable[[Any], Any]
    #: Makes the iterator that Python would use.
    python: Callable[[], Any]
    traced: bool

    def __iter__(self) -> Iterator[Any]:
        items: Iterable[Any] = self.python()
        return iter(items)


def counted(start: Any, step: Any, position: Any) -> Any:
    """`start + step * position`, without needless nodes."""
    if isinstance(position, Array):
        position = position._detached(weak=True)
    offset = position if isinstance(step, int) and step == 1 else step * position
    return offset if isinstance(start, int) and start == 0 else start + offset


def _python_int(bound: Any) -> Any:
    if not is_traced(bound):
        return range(bound).stop
    if bound.shape or not (is_integer(bound.dtype) or bound.dtype == bool):
        raise DTypeError(f"`range` takes integers, not {bound._type}. Convert with `int(...)`.")
    return basic.cast(bound, INT64)._detached(weak=True)


def _traced_range(*bounds: Any) -> Indexed:
    start, stop, step = map(_python_int, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    require(basic.operand(step != 0), ArgumentError, "The step of `range` must not be zero.")
    span = stop if isinstance(start, int) and start == 0 else stop - start
    length = span if isinstance(step, int) and step == 1 else -(-span // step)
    return Indexed(length, functools.partial(counted, start, step), lambda: range(*bounds), True)


def _row(x: Any, position: Any) -> Any:
    return (x if isinstance(position, int) else subscripted(x))[position]


def indexed(x: Any) -> Indexed | None:
    if isinstance(x, Indexed):
        return x
    if isinstance(x, range):
        return Indexed(len(x), functools.partial(counted, x.start, x.step), lambda: x, False)
    if isinstance(x, Array | np.ndarray) and is_array(x):
        return Indexed(len(x), lambda i: _row(x, i), lambda: x, is_traced(x))
    return None


def _zipped(parts: list[Indexed], python: Callable[[], Iterable[Any]], strict: bool) -> Any:
    lengths = [part.length for part in parts if part.length is not None]
    known = [length for length in lengths if isinstance(length, int)]
    if strict and (len(known) < len(parts) or len(set(known)) > 1):
        return python()
    length: Any = min(known, default=None)
    for traced in lengths:
        if isinstance(traced, Array):
            length = traced if length is None else on_numbers(elementwise.minimum, length, traced)
    traced_items = any(part.traced for part in parts)
    return Indexed(length, lambda i: tuple(part.item(i) for part in parts), python, traced_items)


def iterable(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call in the head of a `for`. Those of the built-in kinds of iteration stay indexable."""
    if state.scope is None or not any(function is kind for kind in _ITERATIONS):
        return function(*(x.python() if isinstance(x, Indexed) else x for x in args), **kwargs)
    for argument in args:
        require_inner_iterator(argument)
    if function is range and any(map(is_traced, args)) and len(args) <= 3:
        return _traced_range(*args)
    python: Callable[[], Any] = functools.partial(function, *args, **kwargs)
    if function is itertools.count and not kwargs:
        start, step = args[0] if args else 0, args[1] if len(args) > 1 else 1
        return Indexed(None, functools.partial(counted, start, step), python, False)
    if function is zip or function is enumerate or function is reversed:
        parts = [indexed(arg) for arg in (args if function is zip else args[:1])]
        known = [part for part in parts if part is not None]
        if function is reversed and isinstance(args[0], Indexed):
            python = lambda: reversed(args[0].python())  # noqa: E731
        if not known or len(known) < len(parts):
            return python()
        if function is zip:
            return _zipped(known, python, kwargs.get("strict", False))
        inner = known[0]
        if function is enumerate:
            first = args[1] if len(args) > 1 else kwargs.get("start", 0)
            return dataclasses.replace(
                inner, item=lambda i: (counted(first, 1, i), inner.item(i)), python=python
            )
        if (length := inner.length) is not None:
            return dataclasses.replace(
                inner, item=lambda i: inner.item(length - 1 - i), python=python
            )
    return python()


def _leave(outcome: Outcome | None, orelse: Block | None) -> Outcome | None:
    """The outcome of a whole loop statement, from that of its iterations."""
    if orelse is None:
        return redirected(outcome, BREAK, NEXT)
    return redirected(then(redirected(outcome, BREAK, SKIP), orelse), SKIP, NEXT)


def _and_running(outcome: Outcome | None, test: Any) -> Array:
    return truth(test) if outcome is None else truth(outcome.code == NEXT) & truth(test)


def _scan_over(items: Indexed, length: int, body: Body) -> Outcome | None:
    loop = Loop([body], here("for loop"), [], at_least_once=True)
    closure, start = loop.trace(
        lambda rows: _step(items, body, rows[0]._detached(weak=True)), [Type((), INT64)]
    )
    return loop.finish(staging.bind_scan(closure, start, [basic.iota((length,), 0)], length, False))


def _while_over(items: Indexed, first: int, body: Body, entry: Outcome | None) -> Outcome | None:
    def remains(position: Any) -> Any:
        return True if items.length is None else position < items.length

    position = Box("the counter", first)
    running = Box("the condition", _and_running(entry, remains(first)))

    def step() -> Outcome | None:
        outcome = _step(items, body, position.get())
        position.set(position.get() + 1)
        running.set(_and_running(outcome, remains(position.get())))
        return outcome

    construct, ends = here("for loop"), items.length is not None
    return run_while(running, step, [body], construct, [position], entry, can_run_out=ends)


@contextlib.contextmanager
def _marking_iterations() -> Iterator[Callable[[], None]]:
    """Tell the scope where a Python loop's iterations begin and end, so that it can be rolled."""
    scope, marks = state.scope, []
    yield lambda: marks.append(next(clock))
    if scope is not None:
        scope.trace.loops.append(marks)


def marked(items: Iterable[Any]) -> Iterator[Any]:
    """`iter(items)`, for a loop that Python runs itself: a comprehension's, or `sum`'s."""

    def generate(iterator: Iterator[Any]) -> Iterator[Any]:
        with _marking_iterations() as mark:
            mark()
            for item in iterator:
                yield item
                mark()

    return iter(items) if state.scope is None else generate(iter(items))


def require_inner_iterator(iterator: Any) -> None:
    if state.scope is not None and isinstance(iterator, Iterator):
        if id(iterator) in state.scope.trace.spent:
            raise TraceError(
                "A traced `break` has left this iterator at a position that depends on the data. "
                "Put the items in an array, and index that."
            )
        for watch in state.scope.watches:
            if watch.is_outer(iterator):
                raise TraceError(
                    f"An iterator from outside {watch.label} is advanced in it, which tracing would "
                    "do just once. Put the items in an array, and index that."
                )


def _can_unroll(items: Indexed) -> bool:
    if isinstance(items.length, Array):
        specialise_on(items.length)
    return isinstance(items.length, int) and items.length <= _MOST_UNROLLED


def _in_graph(items: Indexed, trace: Callable[[], Outcome | None]) -> list[Outcome | None]:
    """The outcome of `trace`, or nothing if it failed on a loop that can be unrolled instead."""
    scope = active_scope()
    escaped = scope.escaped
    try:
        return [trace()]
    except Exception:
        if not _can_unroll(items):
            raise
        scope.escaped = escaped
        return []


def _step(items: Indexed, body: Body, position: Any) -> Outcome | None:
    """One iteration in the graph."""
    scope = active_scope()
    markers = len(scope.trace.formatted)
    outcome = redirected(body(items.item(position)), CONTINUE, NEXT)
    if put_into_text(scope, markers) and _can_unroll(items):
        raise TraceError("The text of a traced integer is needed, so the loop must be unrolled.")
    return outcome


def _require_no_writes(count: int) -> None:
    if active_scope().trace.writes != count:
        raise TraceError(
            "This loop may have ended by a traced `break`, but its iterator goes on changing things "
            "in place. Have it yield new values (`x = x + step`), or write one `while` loop."
        )


def _run_for(source: Any, body: Body, may_leave: bool) -> Outcome | None:
    items = None if state.scope is None else indexed(source)
    if items is not None and items.traced and (length := items.length) is not None:
        if isinstance(length, int) and length <= 0:
            return None
        if isinstance(length, int) and not may_leave:
            done = _in_graph(items, functools.partial(_scan_over, items, length, body))
        else:
            done = _in_graph(items, functools.partial(_while_over, items, 0, body, None))
        if done:
            return done[0]
        items = None

    require_inner_iterator(source)
    outcome: Outcome | None = None
    guarded = writes = 0
    with _marking_iterations() as mark:
        mark()
        for position, item in enumerate(source, 1):
            if guarded:
                _require_no_writes(writes)
            outcome = redirected(then(outcome, functools.partial(body, item)), CONTINUE, NEXT)
            mark()
            if outcome is None:
                continue
            if NEXT not in outcome.possible:
                break
            if items is not None and position != items.length:
                rest = functools.partial(_while_over, items, position, body, outcome)
                if done := _in_graph(items, rest):
                    return done[0]
                items = None
            if (guarded := guarded + 1) > _MOST_UNROLLED:
                raise TraceError(
                    "A traced condition ends this loop over a Python iterator, so all its items "
                    "would have to be traced. Loop over a `range` or an array, or use `while`."
                )
            writes = active_scope().trace.writes
        else:
            if guarded:
                _require_no_writes(writes)
    if guarded and isinstance(source, Iterator):
        active_scope().trace.spent[id(source)] = source
    return outcome


def for_(source: Any, body: Body, orelse: Block | None, may_leave: bool) -> Outcome | None:
    """A `for` statement. `may_leave` says whether the body has a `break` or a `return`."""
    return _leave(_run_for(source, body, may_leave), orelse)


def _run_while(test: Callable[[], Any] | None, body: Block) -> Outcome | None:
    running = Box("the condition", False)

    def retest(outcome: Outcome | None) -> Outcome | None:
        if test is None:
            running.set(_and_running(outcome, True))
            return outcome
        running.set(truth(False))
        return then(outcome, lambda: running.set(truth(test())), [running])

    outcome = None
    effects = [] if state.scope is None else state.scope.effects
    most_effects = len(effects) + _MOST_UNROLLED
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
            outcome = redirected(body(), CONTINUE, NEXT)
        else:
            if NEXT not in outcome.possible:
                return outcome
            outcome = retest(outcome)

    def step() -> Outcome | None:
        return retest(redirected(body(), CONTINUE, NEXT))

    def in_graph(entry: Outcome | None) -> Outcome | None:
        if entry is not None and NEXT not in entry.possible:
            return entry
        return run_while(running, step, [test, body], construct, (), entry, test is not None)

    flag, construct, scope = running.get(), here("while loop"), active_scope()
    escaped = scope.escaped
    try:
        return in_graph(outcome)
    except Exception as error:
        if is_traced(flag):
            specialise_on(flag)
        if outcome is not None or not why_unset(error, scope):
            raise
    # A variable that starts as `None`, or without a value, may settle after the first iteration.
    scope.escaped = escaped
    arms: list[Block] = [lambda: None, lambda: in_graph(step())]
    wording = loop_wording(construct)
    return choose(truth(flag), arms, [test, body], construct, [running], wording=wording)


def while_(test: Callable[[], Any] | None, body: Block, orelse: Block | None) -> Outcome | None:
    """A `while` statement. `test` is `None` for `while True`."""
    return _leave(_run_while(test, body), orelse)
