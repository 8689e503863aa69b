"""A choice between blocks on a traced value."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from defgrad.errors import Error, ShapeError, TraceError
from defgrad.flow import paths
from defgrad.flow.merging import Sharing, Wording, blurs
from defgrad.flow.outcomes import (
    NEXT,
    RAN_ON,
    RETURN,
    Block,
    Outcome,
    Unreachable,
    attempt,
    ended,
    narrowed,
)
from defgrad.flow.places import Box, Place
from defgrad.flow.watching import Watch
from defgrad.ops import basic, logic
from defgrad.source import user_source
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.scope import Kind, Scope, active_scope, state

_ADVICE = "Either branch may run, so both must give {} the same structure and shape."


def here(construct: str) -> str:
    """Such as "the while loop at solver.py:31"."""
    source = user_source()
    return f"the {construct} at {source}" if source else f"the {construct}"


def truth(x: Any) -> Array:
    """A condition as a bool scalar."""
    x = basic.weak_operand(x)
    if x.size != 1:
        raise ShapeError(
            f"A condition must have one element, but this is {x._type}. Reduce it with `.any()` or "
            "`.all()`, or choose element by element with `dg.where`."
        )
    return basic.reshape(logic.truth(x), ())


@contextlib.contextmanager
def tracing(scope: Scope, watch: Watch) -> Iterator[None]:
    """Trace in `scope`, and afterwards put the user's state back as it was."""
    outer = active_scope()
    scope.watches = (*outer.watches, watch)
    try:
        with staging.entered(scope):
            yield
    except Exception as error:
        outer.escaped = error
        raise
    finally:
        watch.undo(scope)


def blame(outcome: Outcome, condition: Array) -> None:
    """Note that the variables which `outcome` lacks would have values if `condition` were known."""
    active_scope().trace.blamed += [(gap.error, condition) for gap in outcome.gaps.values()]


def _keeping_identity(ends: list[paths.Held], watch: Watch) -> list[paths.Held]:
    """A container from outside that every path has in one place is not taken apart and rebuilt."""
    values = [end.value for end in ends if end.value]
    columns = zip(*(value.containers for value in values), strict=False)
    kept = {
        position
        for position, (first, *others) in enumerate(columns)
        if all(other is first for other in others) and watch.has_seen(first)
    }
    if not kept or not all(tree.matches(values[0].structure, v.structure) for v in values):
        return ends
    return [end._replace(value=end.value.keeping(kept)) if end.value else end for end in ends]


def _join_arms(
    index: Array, arms: Sequence[Block], watch: Watch, wording: Wording, ending: paths.Ending
) -> Outcome:
    scopes = [active_scope()] * len(arms)
    outcomes = [RAN_ON] * len(arms)
    changes: list[dict[Place, Any]] = [{}] * len(arms)
    # The true branch comes first in the source, and last in the node.
    for i in reversed(range(len(arms))) if index.dtype == bool else range(len(arms)):
        # Opened only now, so that what it does to the arrays of an earlier arm is undone.
        scopes[i] = Scope(state.scope, Kind.CONTROL, wording.construct)
        with tracing(scopes[i], watch):
            outcomes[i] = attempt(arms[i])
            ending.store(outcomes[i])
            changes[i] = watch.changes(scopes[i])

    places = dict.fromkeys(p for c, o in zip(changes, outcomes, strict=True) for p in (*c, *o.gaps))
    ends = []
    for scope, outcome, changed in zip(scopes, outcomes, changes, strict=True):
        with tracing(scope, watch):
            for place, value in changed.items():
                place.set(value)
            ends.append({place: paths.held(place, outcome) for place in places})
    joined = {}
    for place in places:
        initial = paths.held(place, RAN_ON, in_scope=False).value
        held = _keeping_identity([end[place] for end in ends], watch)
        joined[place] = paths.join(place, held, wording, initial)
    if any(j.form and blurs(j.form, j.values) for j in joined.values()):
        specialise_on(index)

    sharing = Sharing(watch.since)
    closures = []
    for i, scope in enumerate(scopes):
        sharing.note(paths.contributions(joined, i))
        with staging.entered(scope):
            closures.append(staging.close(scope, paths.operands(joined, i)))
    results = staging.bind_cond(index, closures)
    sharing.assign(paths.settle_absent(joined), iter(results))
    return ending.load((code for outcome in outcomes for code in outcome.possible), joined)


def choose(
    index: Array,
    arms: Sequence[Block],
    watched: Iterable[Any],
    construct: str,
    also: Iterable[Place] = (),
    ending: paths.Ending | None = None,
    wording: Wording | None = None,
) -> Outcome | None:
    """Run `arms[index]`, where `watched` are the user's functions that the arms call."""
    names = [f"in branch {i}" for i in range(len(arms))]
    names = ["if false", "if true"] if index.dtype == bool else names
    wording = wording or Wording(construct, names, _ADVICE)
    ending = ending or paths.Ending()
    watch = Watch(watched, construct, [*ending.places, *also])
    try:
        outcome = _join_arms(index, arms, watch, wording, ending)
    except Error:
        specialise_on(index)
        raise
    except RecursionError:
        specialise_on(index)
        raise TraceError(
            f"The depth of a recursion through {construct} depends on traced values, so tracing "
            "would never end. Write it as a loop:\n"
            "    while x > 1: x = x / 2     instead of  def f(x): return f(x / 2) if x > 1 else x"
        ) from None
    blame(outcome, index)
    return narrowed(outcome, outcome.possible)


def choose_value(
    index: Array,
    arms: Sequence[Callable[[], Any]],
    watched: Iterable[Any],
    construct: str,
    aliased: bool = True,
) -> Any:
    """The value of `arms[index]()`."""

    def returning(arm: Callable[[], Any]) -> Block:
        return lambda: ended(RETURN, arm())

    ending = paths.Ending("the result", aliased)
    outcome = choose(index, [returning(arm) for arm in arms], watched, construct, ending=ending)
    assert outcome is not None
    if not outcome.possible:
        raise Unreachable
    return outcome.result


def then(outcome: Outcome | None, rest: Block, also: Iterable[Box] = ()) -> Outcome | None:
    """Run `rest`, unless the code before it jumped."""
    if outcome is None:
        return rest()
    if NEXT not in outcome.possible:
        return outcome

    def jumped() -> Outcome | None:
        return narrowed(outcome, outcome.possible - {NEXT})

    def ran_on() -> Outcome | None:
        narrowed(outcome, [NEXT])
        return rest()

    construct = here("code after the jump")
    index = truth(outcome.code == NEXT)
    return choose(index, [jumped, ran_on], [rest], construct, [*outcome.gaps, *also])
