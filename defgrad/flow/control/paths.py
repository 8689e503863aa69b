"""The state at the end of one path through a branch or a loop, and joining several of those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from defgrad.errors import Error, TraceError
from defgrad.flow.control.merging import Form, Frozen, Wording, freeze, name_of, unify
from defgrad.flow.control.outcomes import Gap, Outcome, Pending
from defgrad.flow.mutation.places import UNSET, Place, Temporary, Variable
from defgrad.flow.mutation.snapshots import keeper
from defgrad.tracer.aliasing import Stale
from defgrad.tracer.scope import active_scope, state, traced_state


class Held(NamedTuple):
    """What a place holds at the end of a path."""

    value: Frozen | None
    #: Of the ways in which the path may have ended (`NEXT`, `RETURN`, ...), those on which the
    #: place has this value, and those on which it has none.
    valid: frozenset[int]
    gap: frozenset[int]
    #: Why there is a gap, if that is known already.
    error: Exception | None = None
    stale: Stale | None = None


def held(place: Place, outcome: Outcome, in_scope: bool = True) -> Held:
    """Look at `place` now, at the end of a path that had `outcome`."""
    value = place.get()
    if isinstance(value, Stale):
        return Held(None, frozenset(), frozenset(), stale=value if outcome.possible else None)
    gap = outcome.gap(place, value)
    error = outcome.gaps[place].error if place in outcome.gaps else None
    if value is UNSET and state.scope is not None:
        error = state.scope.trace[Pending].unset.get(place.label)
    if gap == outcome.possible:
        return Held(None, frozenset(), gap, error)
    try:
        return Held(freeze(value, in_scope), outcome.possible - gap, gap, error)
    except TraceError as unreadable:
        if not isinstance(place, Variable):
            raise
        return Held(None, frozenset(), outcome.possible, unreadable)


class Joined(NamedTuple):
    """How a place passes through a node."""

    #: `None` if it holds nothing afterwards.
    form: Form | None
    #: What each path contributes.
    values: list[Frozen | None]
    gap: Gap | None
    stale: Stale | None = None


def join(
    place: Place, paths: Sequence[Held], wording: Wording, initial: Frozen | None = None
) -> Joined:
    """Join what `place` holds on each path.

    If a variable has different shapes or structures on two paths, it counts as unset on the paths
    that leave soonest, such as by `return`, or on all. That is an error only if it is then read.
    """
    if stale := next((path.stale for path in paths if path.stale), None):
        return Joined(None, [], None, stale)
    error = next((path.error for path in paths if path.gap and path.error), None)
    gap = frozenset[int]().union(*(path.gap for path in paths))
    values = [path.value for path in paths]
    form = None
    while live := [i for i, value in enumerate(values) if value is not None]:
        named = wording._replace(paths=[wording.paths[i] for i in live])
        try:
            form = unify(place, [value for value in values if value is not None], named, initial)
            break
        except Error as mismatch:
            if not isinstance(place, Variable):
                keeper().unjoinable(place)
                # Python would not raise this, so no handler may take it for its own.
                traced_state(Pending).escaped[active_scope()] = mismatch
                raise
            error = mismatch
        # Keep the paths after which the most code runs.
        last = max(min(paths[i].valid) for i in live)
        for i in live:
            if min(paths[i].valid) == last:
                values[i], gap = None, gap | paths[i].valid
    if not gap or isinstance(place, Temporary):
        return Joined(form, values, None)
    error = error or TraceError(
        f"{name_of(place)} is set on only some paths through {wording.construct}, so it may have "
        "no value afterwards. Give it a value before that."
    )
    if not isinstance(place, Variable):
        keeper().unjoinable(place)
        raise error
    return Joined(form, values, Gap(gap, error))


class Ending:
    """An outcome's code and result as places, so that they are joined like any other."""

    def __init__(self, result_label: str = "the returned value", aliased: bool = True) -> None:
        self.code = Temporary("the way out")
        self.result = Temporary(result_label, aliased=aliased)
        self.places = (self.code, self.result)

    def store(self, outcome: Outcome) -> None:
        self.code.set(outcome.code)
        self.result.set(outcome.result)

    def load(self, possible: Iterable[int], joined: dict[Place, Joined]) -> Outcome:
        gaps = {place: result.gap for place, result in joined.items() if result.gap}
        return Outcome(self.code.get(), frozenset(possible), self.result.get(), gaps)


def settle_absent(joined: dict[Place, Joined]) -> list[tuple[Place, Form]]:
    """Set the places through which nothing flows, and return the others."""
    for place, result in joined.items():
        if result.form is None and (result.stale or result.gap):
            place.set(result.stale or UNSET)
    return [(place, result.form) for place, result in joined.items() if result.form]


def operands(joined: dict[Place, Joined], path: int) -> list[Any]:
    """All that flows on one path."""
    return [x for j in joined.values() if j.form for x in j.form.operands(j.values[path])]


def contributions(joined: dict[Place, Joined], path: int) -> list[tuple[Place, Form, Frozen]]:
    return [
        (place, j.form, value)
        for place, j in joined.items()
        if j.form and (value := j.values[path])
    ]
