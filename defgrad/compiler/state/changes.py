"""What to learn from the places that an attempt at a trace has changed."""

from __future__ import annotations

import gc
import types
from typing import Any

import numpy as np

from defgrad.compiler.state.inputs import is_log
from defgrad.compiler.state.outlines import is_atom, is_data
from defgrad.compiler.state.reasons import Change, NeedsLog, NeedsState
from defgrad.compiler.state.stores import LIVE, Action
from defgrad.flow.mutation.lasting import Elements, Lasting, memory_of
from defgrad.flow.mutation.places import Items, Place
from defgrad.flow.mutation.snapshots import unchanged
from defgrad.flow.mutation.uses import Uses
from defgrad.source import user_source, warn_at
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.placeholders import values_in
from defgrad.tracer.reachability import Reach, is_plain
from defgrad.tracer.retracing import Lessons, Reason
from defgrad.tracer.scope import Scope

_DEEPEST_SEARCHED, _WIDEST_SEARCHED = 3, 1000
_NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, Array)


def _needs_state(place: Place, change: Change) -> NeedsState:
    return NeedsState(f"`{place.label}` is state", place, change)


def holding(lasting: Lasting, array: Any, change: Change) -> list[Reason]:
    """For an array that is written in place: every place that holds some of its memory."""
    memory = memory_of(array)
    return [_needs_state(x, change) for x in lasting.holders_of(lambda x: memory_of(x) is memory)]


def logging(lasting: Lasting, items: Any, change: Change) -> list[Reason]:
    """For a list that grows: a `Log` in every place that holds it."""
    holders = lasting.holders_of(lambda x: x is items) if is_log(items) else []
    log = NeedsLog(f"`{lasting.label_of(items)}` grows", id(items))
    return [log, *(_needs_state(x, change) for x in holders)] if holders else []


def stored_by_others(lasting: Lasting) -> list[Reason]:
    """For the places that compiled functions store to, and that this one may read."""
    states = list(LIVE)
    places = [x for state in states for x in state.targets(Action.SET) if lasting.may_read(x)]
    written = {id(memory_of(x)) for state in states for x in state.written()}
    places += lasting.holders_of(lambda x: id(memory_of(x)) in written) if written else []
    return [_needs_state(x, Change.CONCRETE) for x in places if _is_worth_tracing(x, x.get())]


def _is_worth_tracing(place: Place, value: Any) -> bool:
    return (is_data(value) or not is_atom(value)) and not isinstance(place.holder, set)


def has_grown(place: Place, old: Any) -> bool:
    if not (isinstance(place, Items) and is_log(place.holder)):
        return False
    return unchanged(old, place.get()[: len(old)])


def change_of(place: Place, old: Any, lasting: Lasting) -> Change:
    new, is_longer = place.get(), has_grown(place, old)
    fresh = Reach([("", new)], every_attribute=True, skipped=lasting.objects())
    if any(is_traced(x) for x, _ in fresh.arrays):
        return Change.TRACED
    if any(type(x) is str and values_in(x) for x in (new[len(old) :] if is_longer else [new])):
        return Change.TRACED
    is_number = all(isinstance(x, int | np.integer) for x in (old, new))
    return Change.TALLY if is_longer or (is_number and type(old) is not bool) else Change.CONCRETE


def lessons_from(
    lasting: Lasting, place: Place, old: Any, change: Change, known: Lessons
) -> list[Reason]:
    """What would spare the next call a new trace. Without it, the guards notice the change."""
    if isinstance(place, Elements):
        return holding(lasting, place.holder, change)
    if has_grown(place, old):
        if reasons := [x for x in logging(lasting, place.holder, change) if x not in known]:
            return reasons
    is_flag = type(old) is bool and change is not Change.TRACED
    return [_needs_state(place, change)] if _is_worth_tracing(place, old) and not is_flag else []


def warn_of_leftovers(lasting: Lasting, scope: Scope) -> None:
    """Look for traced values in the objects of libraries from outside that the code has used."""
    for x in scope.trace[Uses].objects.values():
        parts = [x] if lasting.has_seen(x) and not (is_plain(x) or callable(x)) else []
        for _ in range(_DEEPEST_SEARCHED):
            holders = (y for y in parts if not isinstance(y, _NOT_SEARCHED))
            parts = gc.get_referents(*holders)[-_WIDEST_SEARCHED:]
            if left := [y for y in parts if isinstance(y, Array) and y._scope is scope]:
                warn_at(
                    left[0]._value.source or user_source(),
                    f"A traced value is left in `{lasting.label_of(x)}`, a {type(x).__name__}, which "
                    "cannot be given the real one. Use a list, or hand it over with `dg.hook`.",
                )
                break
