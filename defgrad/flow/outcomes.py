"""How a block ends: by running on, or by `continue`, `break` or `return`.

A converted block returns `None` if it ran on, and otherwise an `Outcome`. After a traced branch,
which of these happened may be known only at run time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from defgrad.errors import BoundsError
from defgrad.flow.places import UNSET, Place
from defgrad.ir.expr import Opaque
from defgrad.ops import basic
from defgrad.ops.effects import check_text
from defgrad.ops.logic import where
from defgrad.source import Source
from defgrad.tracer.array import Array
from defgrad.tracer.scope import active_scope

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


def attempt(block: Block) -> Outcome:
    """Trace a block that may never run. What it raises on purpose is raised only if it does."""
    try:
        return block() or RAN_ON
    except Unreachable:
        return RAISED
    except Exception as error:
        source: Source | None = vars(error).pop(RAISED_AT, None)
        if source is None and not isinstance(error, BoundsError):
            raise
        text = error.args[0] if error.args and isinstance(error.args[0], str) else ""
        check_text(basic.operand(False), Opaque(error.with_traceback(None)), text, source)
        return RAISED
