"""One attempt at tracing a function, with twins in the places of its state."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from defgrad.compiler.arguments import is_python_integer
from defgrad.compiler.cache.guards import same_value
from defgrad.compiler.state import changes, tallies, views
from defgrad.compiler.state.inputs import Inputs, is_log
from defgrad.compiler.state.logs import Log, hooks_for, later
from defgrad.compiler.state.outlines import PartForm, Role, built, data_names, fixed, names_of
from defgrad.compiler.state.outputs import Outputs, outlined
from defgrad.compiler.state.reasons import (
    OTHERS_STATE,
    Change,
    NeedsConcrete,
    NeedsDeferring,
    NeedsItself,
    NeedsLog,
    NeedsSharing,
    NeedsState,
)
from defgrad.compiler.state.stores import Action, State, Store
from defgrad.compiler.state.twins import Twins, has_drifted
from defgrad.errors import TraceError
from defgrad.flow.control.outcomes import Pending
from defgrad.flow.mutation.lasting import Elements, Lasting, memory_of
from defgrad.flow.mutation.places import UNSET, Items, Place
from defgrad.flow.mutation.snapshots import Keeper, Snapshots
from defgrad.flow.mutation.unread import Unread
from defgrad.ir import Graph, Type
from defgrad.ir.prune import used_params
from defgrad.ir.types import as_dtype
from defgrad.tracer import doubts, staging, tree
from defgrad.tracer.aliasing import Writes
from defgrad.tracer.array import Array
from defgrad.tracer.concreteness import IntegerArguments
from defgrad.tracer.intake import Borrowed
from defgrad.tracer.retracing import Lessons, Reason, Retrace
from defgrad.tracer.scope import Scope
from defgrad.tracer.statics import Static

_SHARING = NeedsSharing("arrays in the state share memory", source=None)
_TALLIES = NeedsConcrete("it only keeps tallies", Change.TALLY, source=None)
_CONCRETE = NeedsConcrete("its state cannot be traced", Change.CONCRETE, source=None)


def last_resort(lessons: Lessons) -> list[Reason]:
    """Tracing has failed, perhaps because state that could have stayed concrete was traced."""
    is_optional = any(isinstance(x, NeedsState) and x.change < Change.TRACED for x in lessons)
    return [_CONCRETE] if is_optional else []


@contextlib.contextmanager
def emptied(places: Sequence[Place]) -> Iterator[list[Any]]:
    """Take the values out of `places` for a while, so that no walk finds them."""
    values = [place.get() for place in places]
    try:
        _empty(places)
        yield values
    finally:
        for place, value in zip(places, values, strict=True):
            place.set(value)


def _empty(places: Sequence[Place]) -> None:
    for place in places:
        place.set([] if isinstance(place, Items) else None)


@contextlib.contextmanager
def staged(roots: Sequence[tuple[str, Any]], scope: Scope) -> Iterator[Stage]:
    """Around an attempt in the outermost `scope`. It leaves all that `roots` reach as it was."""
    lessons = scope.trace.lessons
    least = max((x.change + 1 for x in lessons if isinstance(x, NeedsConcrete)), default=0)
    wanted = [x for x in lessons if isinstance(x, NeedsState) and x.change >= least]
    whole = {id(x.place.holder) for x in wanted if isinstance(x.place, Items)}
    places = [
        x.place for x in wanted if isinstance(x.place, Items) or id(x.place.holder) not in whole
    ]
    places = list(dict.fromkeys(places))
    with emptied(places) as values:
        stage = Stage(Lasting(roots, scope.label), scope, places, values, least)
        try:
            yield stage
        finally:
            stage.undo()
    stage.keep_tallies()


class Stage(Keeper):
    """`install` comes before the user's code, and `close` after it."""

    def __init__(
        self, lasting: Lasting, scope: Scope, places: list[Place], values: list[Any], least: int
    ) -> None:
        """No place is traced for a change that is less than `least`."""
        self._lasting, self._scope, self._lessons = lasting, scope, scope.trace.lessons
        self._places, self._values, self._least = places, values, least
        if OTHERS_STATE in self._lessons and not places and least <= Change.CONCRETE:
            self._learn(changes.stored_by_others(lasting))
        self._pinned = lasting.objects() if places else {}
        self._choices: dict[tuple[int, int], PartForm] = {}
        self._inputs = self._outlined(_SHARING in self._lessons)
        self._names = names_of(self._inputs.forms, [place.label for place in places])
        self._watched = self._inputs.watched(self._names)
        lasting.walk(self._watched)
        #: The changes that stay, although the others are undone.
        self._tallies: dict[Place, Any] = {}
        #: The NumPy arrays that are written with concrete values, and have no twins.
        self._written: dict[int, Any] = {}
        #: By position, the inputs whose `id` was taken.
        self._identified: dict[int, Any] = {}
        self._deferred = {x.place for x in self._lessons if isinstance(x, NeedsDeferring)}
        scope.trace[Snapshots].whole, scope.trace[Snapshots].keeper = lasting, self
        scope.trace[Writes].announce = self._before_write  # type: ignore[method-assign]

    def _itself(self, number: int, offset: int) -> NeedsItself:
        place = self._places[number]
        return NeedsItself(f"the value of `{place.label}` is needed", place, offset)

    def _choice(self, number: int, offset: int, x: Any) -> PartForm | None:
        if self._itself(number, offset) in self._lessons:
            form = None if is_log(x) else fixed(x)
        elif is_log(x) and NeedsLog("", id(x), source=None) in self._lessons:
            form = PartForm(Role.LOG, Static(x) if hooks_for(x) in self._lessons else None)
        else:
            form = None
        if form:
            self._choices[number, offset] = form
        return form

    def _outlined(self, writes: bool) -> Inputs:
        return Inputs.of(self._values, self._pinned, self._choice, writes)

    def _learn(self, reasons: list[Reason]) -> None:
        if new := [x for x in reasons if x not in self._lessons]:
            raise Retrace(*new)

    def resizing(self, collection: Any) -> None:
        if self._lasting.is_outer(collection):
            self._learn(changes.logging(self._lasting, collection, Change.TRACED))

    def unjoinable(self, place: Place) -> None:
        if self._lasting.is_only_assigned(place):
            self._learn([NeedsDeferring(f"`{place.label}` is set on only some paths", place)])

    def takes_over(self, owner: Any, name: str, value: Any) -> bool:
        if (
            not self._deferred
            or Place(getattr(owner, "__dict__", None), name, "") not in self._deferred
        ):
            return False
        later(value, functools.partial(setattr, owner, name), ("set", id(owner), name))
        return True

    def identity(self, x: Any) -> int:
        """A twin has that of its original, as state is often kept in a dict under `id(weight)`."""
        position = self._twins.positions.get(id(x), len(self._names))
        if position >= len(self._names):
            return id(x)
        return id(self._identified.setdefault(position, self._inputs.objects[position]))

    def _before_write(self, array: Any, is_traced: bool) -> None:
        memory, change = memory_of(array), Change.TRACED if is_traced else Change.CONCRETE
        if id(memory) not in self._written or is_traced:
            if not self._lasting.is_outer(memory):
                return
            if change >= self._least:
                self._learn(changes.holding(self._lasting, memory, change))
            if isinstance(memory, np.ndarray):
                self._written[id(memory)] = memory
                self._lasting.keep(memory)

    def install(self, mutated: Mapping[int | str, tuple[str, Any]]) -> None:
        """Add the state's parameters. `mutated` has the name and the twin of some arguments."""
        inputs, scope = self._inputs, self._scope
        kinds, self._n_arguments = iter(inputs.arguments.kinds), len(scope.params)

        def twin(position: int, children: list[Any]) -> Any:
            x, role = inputs.objects[position], inputs.forms[position].role
            if role is Role.VIEW:
                return views.twin_of(x, *children)
            reason = self._itself(*inputs.paths[position])
            if role is not Role.DATA:
                return (Log if role is Role.LOG else Unread)(x, reason)
            (shape, dtype), weak = next(kinds)
            param = staging.parameter(Type(shape, as_dtype(dtype)), weak)
            if is_python_integer(x):
                scope.trace[IntegerArguments][param._value] = reason
            return param

        objects: list[Any] = []
        if mutated and not self._places:
            self._pinned = self._lasting.objects()
        self._installed = list(built(inputs.forms, twin, objects))
        for place, value in zip(self._places, self._installed, strict=True):
            place.set(value)
        self._mutated = {where: (x, tree.flatten(x)[1]) for where, (_, x) in mutated.items()}
        self._twins = Twins()
        for x, form, name in zip(objects, inputs.forms, self._names, strict=True):
            self._twins.add(None if form.role in (Role.FIXED, Role.SAME) else x, name)
            staging.name([x] if form.role is Role.DATA else [], [name])
        for name, argument in mutated.values():
            self._twins.add_argument(argument, name)

    def undo(self) -> None:
        _empty(self._places)
        self._lasting.undo(self._scope)

    def keep_tallies(self) -> None:
        for place, value in self._tallies.items():
            place.set(value)

    def _other_changes(self) -> dict[Place, Any]:
        """The new values of the places that have no twins."""
        lasting, found, reasons = self._lasting, {}, []
        olds = lasting.differences() | {
            Elements(x, lasting.label_of(x)): None for x in self._written.values()
        }
        kinds = {place: changes.change_of(place, old, lasting) for place, old in olds.items()}
        only_tallies = self._least == Change.CONCRETE and not self._places
        only_tallies &= Change.TRACED not in kinds.values()
        for place, old in olds.items():
            if same_value(old, place.get()) and not isinstance(place, Items):
                continue
            if kinds[place] is Change.TALLY and only_tallies:
                self._tallies[place] = place.get()
                continue
            if kinds[place] >= self._least:
                reasons += changes.lessons_from(lasting, place, old, kinds[place], self._lessons)
            found[place] = place.get()
        self._learn(reasons)
        return found

    def _require_all_holders(self, stores: list[tuple[Store, Any]]) -> None:
        """Every name for an array that is written in place must have had its twin."""
        for store, _ in stores:
            if store.action is Action.WRITE and store.target < len(self._inputs.objects):
                array = self._inputs.objects[store.target]
                if id(memory_of(array)) in self._pinned:
                    self._learn(changes.holding(self._lasting, array, Change.TRACED))
                    raise TraceError(
                        f"`{store.label}` is written in place, but the same array is also held as "
                        f"`{self._lasting.label_of(memory_of(array))}`, which would miss the write. "
                        "Let that read it from the variable or the attribute instead."
                    )

    def _stores(self) -> list[tuple[Store, Any]]:
        """Each store that the function has made, with its value."""
        stores, finals = self._twins.stores(), {}
        for place, twin in zip(self._places, self._installed, strict=True):
            if (value := place.get()) is not twin or self._twins.holds_written(twin):
                finals[place] = value
        _empty(self._places)
        self._require_all_holders(stores)
        self._writes = any(store.action is Action.WRITE for store, _ in stores)
        if self._writes and self._outlined(True).forms != self._inputs.forms:
            self._learn([_SHARING])
        for place, value in (finals | self._other_changes()).items():
            if value is UNSET and place.label in self._scope.trace[Pending].unset:
                raise self._scope.trace[Pending].unset[place.label]
            stores.append((Store(Action.SET, place, place.label), value))
        self.undo()
        return stores

    def _require_more_than_tallies(self, results: list[Array], stored: list[Array]) -> None:
        if self._places and results and tallies.may_be_tallies(self._lessons):
            graph = staging.close(self._scope, results + stored).graph
            end = len(graph.params) - len(self._inputs.data)
            if tallies.are_apart(graph, len(results), slice(end - self._n_arguments, end)):
                self._learn([_TALLIES])

    def close(self, results: list[Array]) -> tuple[staging.Closure, State | None]:
        """The graph that gives `results` and then the stored data, and how to run it."""
        scope, inputs, made = self._scope, self._inputs, self._stores()
        lasting = self._lasting.objects() if made else {}
        stores, outputs = outlined(made, lambda: Outputs(scope, self._twins.positions, lasting))
        changes.warn_of_leftovers(self._lasting, scope)
        self._require_more_than_tallies(results, outputs.data)
        for x in outputs.data:
            doubts.settle(x)
        graph, captures = staging.close(scope, results + outputs.data)
        if not (stores or self._places):
            return staging.Closure(graph, captures), None
        # A guard must compare these with their contents before the call.
        borrowed = scope.trace[Borrowed]
        for key in [k for k, (x, _) in borrowed.items() if id(memory_of(x)) in self._written]:
            del borrowed[key]
        # Without its unused parameters, the graph is the same whatever a place held before.
        first = len(graph.params) - len(inputs.data)
        used, names = used_params(graph)[first:], data_names(inputs.forms, self._names)
        params = [*graph.params[:first], *itertools.compress(graph.params[first:], used)]
        mutated = self._mutated.items()
        state = State(
            places=self._places,
            forms=inputs.forms,
            kinds=inputs.arguments.kinds,
            pinned=self._pinned,
            choices=self._choices,
            writes=self._writes or _SHARING in self._lessons,
            identified=self._identified,
            names=[name if flag else None for name, flag in zip(names, used, strict=True)],
            mutated=list(self._mutated),
            unsteady=[k for k, (x, was) in mutated if has_drifted(was, tree.flatten(x)[1])],
            stores=stores,
            stored=outputs.forms,
            weak=[x._weak for x in outputs.data],
            stored_names=data_names(
                outputs.forms, names_of(outputs.forms, [x.label for x in stores])
            ),
            watched=self._watched,
        )
        return staging.Closure(Graph(params, graph.outputs, graph.effects), captures), state
