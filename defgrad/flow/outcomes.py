"""How a block ends: by running on, or by `continue`, `break` or `return`.

A converted block returns `None` if it ran on, and otherwise an `Outcome`. After a traced branch,
which of these happened may be known only at run time.
"""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from defgrad.errors import BoundsError, Error, TraceError
from defgrad.flow.places import UNSET, Place
from defgrad.ops.effects import raise_later
from defgrad.ops.logic import where
from defgrad.source import Source, is_user_file
from defgrad.tracer.array import Array
from defgrad.tracer.scope import Scope, active_scope

#: In the order of how much code still runs after each. `SKIP` passes over a loop's `else`.
NEXT, CONTINUE, SKIP, BREAK, RETURN = range(5)

#: Set on an exception by a `raise` in converted code, to the line of that statement.
RAISED_AT = "__defgrad_raised_at__"


class Gap(NamedTuple):
    """A variable holds nothing meaningful if the block ended by one of `codes`."""

    codes: frozenset[int]
    #: What to raise if it is read then.
    error: Exception


@dataclasses.dataclass(frozen=True)
class Outcome:
    code: int | Array
    #: What `code` may be. Nothing, if the block always raises.
    possible: frozenset[int]
    #: What was returned, if `code` is `RETURN`.
    result: Any = UNSET
    gaps: Mapping[Place, Gap] = dataclasses.field(default_factory=dict)

    def gap(self, place: Place, value: Any) -> frozenset[int]:
        """The endings after which `place`, which holds `value`, has no meaning."""
        if value is UNSET:
            return self.possible
        return self.gaps[place].codes & self.possible if place in self.gaps else frozenset()


Block: TypeAlias = Callable[[], Outcome | None]


def ended(code: int, result: Any = UNSET) -> Outcome:
    return Outcome(code, frozenset([code]), result)


RAN_ON = ended(NEXT)
RAISED = Outcome(NEXT, frozenset())


class Unreachable(BaseException):
    """A function raises on every path, so that nothing after the call runs."""


def unset(place: Place, error: Exception) -> None:
    place.set(UNSET)
    active_scope().trace.unset[place.label] = error


def narrowed(outcome: Outcome, codes: Iterable[int]) -> Outcome | None:
    """`outcome`, known now to be one of `codes`. Variables that then hold nothing are unset."""
    possible = outcome.possible & frozenset(codes)
    gaps = {}
    for place, gap in outcome.gaps.items():
        if possible and possible <= gap.codes:
            unset(place, gap.error)
        elif possible & gap.codes:
            gaps[place] = gap
    if possible == {NEXT}:
        return None
    code = min(possible) if len(possible) == 1 else outcome.code
    return Outcome(code, possible, outcome.result if RETURN in possible else UNSET, gaps)


def redirected(outcome: Outcome | None, old: int, new: int) -> Outcome | None:
    """`outcome` with the ending `old` replaced by `new`, as when a jump reaches its target."""
    if outcome is None or old not in outcome.possible:
        return outcome

    def renamed(codes: frozenset[int]) -> frozenset[int]:
        return frozenset(new if code == old else code for code in codes)

    possible = renamed(outcome.possible)
    code = new
    if len(possible) > 1:
        code = where(outcome.code == old, new, outcome.code)  # type: ignore[assignment]
    gaps = {place: gap._replace(codes=renamed(gap.codes)) for place, gap in outcome.gaps.items()}
    return narrowed(Outcome(code, possible, outcome.result, gaps), possible)


def require_no_escape(scope: Scope) -> None:
    """The code of `scope` has run to its end, so nothing may have come out of its branches."""
    if scope.escaped is not None:
        error, scope.escaped = scope.escaped, None
        raise TraceError(
            f"A {type(error).__name__} was raised while tracing a branch or a loop, and caught "
            "outside it. The handler would run whether or not that code does. Put the `try` inside "
            f"the branch or loop, or test with `if`. The exception: {error}"
        ) from error


def _run_time_source(error: Exception) -> Source | None:
    """The line of an error that Python would raise only if it came there, and not otherwise."""
    if RAISED_AT in vars(error):
        return vars(error).pop(RAISED_AT)  # type: ignore[no-any-return]
    if isinstance(error, Error):
        return error.source if isinstance(error, BoundsError) else None
    if not isinstance(error, ArithmeticError | IndexError) and not _is_domain_error(error):
        return None
    lines = [Source(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    return next((line for line in reversed(lines) if is_user_file(line.file)), None)


def _is_domain_error(error: Exception) -> bool:
    return isinstance(error, np.linalg.LinAlgError) or str(error) == "math domain error"


def attempt(block: Block) -> Outcome:
    """Trace a block that may never run. What it raises on purpose is raised only if it does.

    So are the errors of concrete arithmetic and indexing, which the condition may be there to avoid.
    """
    scope = active_scope()
    try:
        outcome = block() or RAN_ON
    except Unreachable:
        outcome = RAISED
    except Exception as error:
        source = None if error is scope.escaped else _run_time_source(error)
        if source is None:
            raise
        raise_later(error.with_traceback(None), source)
        outcome = RAISED
    require_no_escape(scope)
    return outcome
