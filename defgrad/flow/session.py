"""The boundary around the user's code, where a trace starts again and errors take their final form."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from defgrad.errors import TraceError, without_own_frames
from defgrad.flow.headroom import headroom
from defgrad.flow.outcomes import RAISED_AT, Unreachable, require_no_escape
from defgrad.ir.prune import prune
from defgrad.tracer import staging, tree
from defgrad.tracer.array import is_traced
from defgrad.tracer.concreteness import put_into_text, specialise_on
from defgrad.tracer.scope import Kind, Retrace, Scope

_R = TypeVar("_R")
_UNBOUND = re.compile(r"cannot access (?:free|local) variable '(\w+)'")


def why_unset(error: BaseException | None, scope: Scope) -> Exception | None:
    """If `error` comes from reading a variable that traced control flow gave up on, the reason."""
    match = _UNBOUND.match(str(error)) if isinstance(error, NameError) else None
    return scope.trace.unset.get(match[1]) if match else None


def run_user_code(scope: Scope, function: Callable[[], _R]) -> _R:
    """Call `function`. If it reads a variable that traced control flow gave up on, say why."""
    try:
        with headroom():
            result = function()
    except Unreachable:
        raise TraceError(f"Every path through {scope.label} raises, so it has no result.") from None
    except Exception as error:
        vars(error).pop(RAISED_AT, None)
        reason = why_unset(error, scope)
        if reason is None:
            raise
        for blamed, condition in scope.trace.blamed:
            if blamed is reason:
                specialise_on(condition)
        raise reason.with_traceback(without_own_frames(error).__traceback__) from None
    require_no_escape(scope)
    for integer in put_into_text(scope) if scope.parent is None else ():
        specialise_on(integer)
    return result


def run_once(function: Callable[[], _R], label: str) -> _R:
    """Trace `function`, which takes no arguments, and run it."""
    while True:
        try:
            with staging.opened(Kind.FUNCTION, label) as scope:
                leaves, structure = tree.flatten(run_user_code(scope, function))
                traced = [i for i, leaf in enumerate(leaves) if is_traced(leaf)]
                graph, captures = staging.close(scope, [leaves[i] for i in traced])
            break
        except Retrace:
            continue
        except Exception as error:
            raise without_own_frames(error) from error.__cause__
    if traced or graph.effects:
        for i, result in zip(traced, staging.call(prune(graph), captures), strict=True):
            leaves[i] = result._detached(leaves[i]._weak)
    result_tree: Any = tree.unflatten(structure, leaves)
    return result_tree  # type: ignore[no-any-return]
