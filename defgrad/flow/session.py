"""The boundary around the user's code, where a trace starts again and errors take their final form."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from defgrad.errors import Error, TraceError, without_own_frames
from defgrad.flow.control.outcomes import (
    RAISED_AT,
    Pending,
    Unreachable,
    require_no_escape,
    why_unset,
)
from defgrad.flow.control.raising import Raising
from defgrad.flow.control.unrolling import Unrolling, undone
from defgrad.flow.mutation import streams
from defgrad.flow.mutation.escapes import Escapes
from defgrad.flow.mutation.lasting import watched
from defgrad.flow.overloads.text import Printed
from defgrad.ir.prune import prune
from defgrad.source import adopting
from defgrad.tracer import staging, tree
from defgrad.tracer.array import is_traced
from defgrad.tracer.assumptions import Assumptions
from defgrad.tracer.concreteness import IntegerArguments, specialise_on
from defgrad.tracer.origins import Calls
from defgrad.tracer.placeholders import put_into_text
from defgrad.tracer.retracing import (
    Lessons,
    NeedsAssumptions,
    Reason,
    Retrace,
    cure_of,
    retrying,
    summary,
)
from defgrad.tracer.scope import Kind, Scope, Trace

_R = TypeVar("_R")


def run_user_code(scope: Scope, function: Callable[[], _R]) -> _R:
    """Call `function`. If it reads a variable that traced control flow gave up on, say why."""
    try:
        with streams.following(scope):
            result = function()
            streams.finish(scope, [*scope.trace[Unrolling].roots, ("result", result)])
    except Unreachable:
        raise TraceError(f"Every path through {scope.label} raises, so it has no result.") from None
    except Exception as error:
        vars(error).pop(RAISED_AT, None)
        if type(error) is TypeError and isinstance(error.__context__, TraceError):
            if "JAX cannot take" in str(error.__context__):
                # JAX has replaced our advice by its own.
                raise error.__context__.with_traceback(error.__traceback__) from None
        reason = why_unset(error)
        if reason is None:
            raise
        for blamed, condition in scope.trace[Pending].blamed:
            if blamed is reason:
                specialise_on(condition)
        raise reason.with_traceback(without_own_frames(error).__traceback__) from None
    require_no_escape(scope)
    for integer in put_into_text() if scope.parent is None else ():
        specialise_on(integer)
    return result


def trace_function(
    attempt: Callable[[Scope], _R],
    lessons: Lessons,
    label: str,
    last_resort: Callable[[Lessons], list[Reason]] = lambda lessons: [],
) -> _R:
    """Call `attempt` in the outermost scope of a new trace, and again for as long as that teaches.

    `last_resort` gives the reasons to try for an error that nothing else explains.
    """
    trace = Trace(lessons)

    def once() -> _R:
        nonlocal trace
        trace = Trace(lessons)
        trace[Printed].stream = sys.stdout
        try:
            with staging.entered(Scope(None, Kind.FUNCTION, label, trace)) as scope:
                result = attempt(scope)
        finally:
            trace[Calls].release()
        if trace[Unrolling].has_leftovers:
            raise Retrace
        return result

    def remedy(error: Exception) -> list[Reason]:
        if cures := [x for x in cure_of(error) if x not in lessons]:
            return cures
        if trace[Assumptions].has_lifted:
            return [NeedsAssumptions(summary(error))]
        if unrolled := [x for x in undone(trace[Unrolling].rolled, error) if x not in lessons]:
            return unrolled
        if branched := trace[Raising].branched.difference(lessons):
            return [dataclasses.replace(x, text=summary(error)) for x in branched]
        # A library may insist on a real `int` without ever asking ours for its value.
        integers = [] if isinstance(error, Error | NameError) else trace[IntegerArguments].values()
        return [*integers] or last_resort(lessons)

    try:
        return retrying(once, lessons, remedy, label)
    finally:
        trace[Printed].release()


def run_once(function: Callable[[], _R], label: str) -> _R:
    """Trace `function`, which takes no arguments, and run it."""

    def attempt(scope: Scope) -> tuple[Any, Escapes, staging.Closure]:
        with watched(function, scope), Escapes(function, scope) as escapes:
            leaves, structure = tree.flatten(run_user_code(scope, function))
            outputs = [*filter(is_traced, leaves), *escapes.find()]
            return (leaves, structure), escapes, staging.close(scope, outputs)

    try:
        with adopting():
            result, escapes, (graph, captures) = trace_function(attempt, Lessons(), label)
    except Exception as error:
        raise without_own_frames(error) from error.__cause__
    leaves, structure = result
    if graph.outputs or graph.effects:
        outputs = staging.call(prune(graph), captures)
        traced = [i for i, leaf in enumerate(leaves) if is_traced(leaf)]
        for i, output in zip(traced, outputs, strict=False):
            leaves[i] = output._detached(leaves[i]._weak)
        escapes.deliver(outputs)
    return tree.unflatten(structure, leaves)  # type: ignore[no-any-return]
