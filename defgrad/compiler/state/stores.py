"""A traced program's state: reading it before a run, and storing the new values afterwards."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.state.inputs import Inputs, is_log
from defgrad.compiler.state.outlines import PartForm, Role, built, fixed
from defgrad.errors import ArgumentError, TraceError
from defgrad.flow.mutation.lasting import memory_of
from defgrad.flow.mutation.places import Items, Place
from defgrad.source import user_source, warn_at
from defgrad.tracer import aliasing, tree
from defgrad.tracer.array import Array
from defgrad.tracer.placeholders import filled_in


class Action(enum.Enum):
    #: Put the value in a place.
    SET = enum.auto()
    #: Make it the contents of an array among the inputs, or of a container.
    WRITE = enum.auto()
    REFILL = enum.auto()
    #: Refill the container only if an array that cannot be written, as JAX's, has been replaced.
    RELINK = enum.auto()
    #: Append its items to a list among the inputs.
    EXTEND = enum.auto()


class Store(NamedTuple):
    action: Action
    #: A place, or a position among the inputs.
    target: Any
    #: What the user calls it.
    label: str


def parts_of(argument: Any) -> list[Any]:
    """The objects in an argument that a function could write to."""
    return [*tree.mutable_containers(argument), *tree.leaves(argument)]


class Reading(NamedTuple):
    """The state at the start of one call."""

    #: The inputs: the parts of the places' values, and then those of the arguments in `mutates=`.
    objects: list[Any]
    #: For the last parameters of the graph.
    buffers: list[Any]
    borrows: bool


@dataclasses.dataclass(eq=False)
class State:
    #: The places whose values are inputs, and what those must be like.
    places: list[Place]
    forms: list[PartForm]
    kinds: list[Any]
    #: What `Inputs` needs to outline them in the same way.
    pinned: dict[int, Any]
    choices: dict[tuple[int, int], PartForm]
    writes: bool
    #: By position, the inputs whose `id` the function took.
    identified: dict[int, Any]
    #: For each array or number among them, its name if the graph takes it.
    names: list[str | None]
    #: The position or the keyword of each argument in `mutates=`.
    mutated: list[int | str]
    #: Those of them whose structure would select another trace at every call.
    unsteady: list[int | str]
    #: The writes come first. Each has one value in `stored`, whose data are the graph's last outputs.
    stores: list[Store]
    stored: list[PartForm]
    weak: list[bool]
    stored_names: list[str]
    #: What the guards must watch in the place of the places' values.
    watched: list[tuple[str, Any]]

    def __post_init__(self) -> None:
        self._warned: set[int] = set()
        LIVE.add(self)

    def targets(self, action: Action) -> list[Any]:
        return [x.target for x in self.stores if x.action is action]

    def written(self) -> list[Any]:
        """The arrays in the places that a call would write to now."""
        with contextlib.suppress(IndexError):
            if (inputs := self._inputs()).forms == self.forms:
                return [
                    inputs.objects[i] for i in self.targets(Action.WRITE) if i < len(self.forms)
                ]
        return []

    def written_on_host(self, reading: Reading) -> list[Any]:
        """The NumPy arrays that a call copies its results to."""
        written = (reading.objects[i] for i in self.targets(Action.WRITE))
        return [x for x in written if isinstance(x, np.ndarray)]

    def _choice(self, number: int, offset: int, x: Any) -> PartForm | None:
        form = self.choices.get((number, offset))
        if form is None or form.role is Role.FIXED:
            return form and fixed(x)
        return form if is_log(x) and (form.detail is None or form.detail.value is x) else None

    def _inputs(self) -> Inputs:
        values = [place.get() for place in self.places]
        return Inputs.of(values, self.pinned, self._choice, self.writes)

    def read(self, arguments: Arguments) -> Reading | None:
        """The state now, if the program is right for it."""
        inputs = self._inputs()
        if inputs.forms != self.forms or inputs.arguments.kinds != self.kinds:
            return None
        if any(inputs.objects[i] is not x for i, x in self.identified.items()):
            return None
        given = [part for where in self.mutated for part in parts_of(arguments.given(where))]
        buffers = list(itertools.compress(inputs.arguments.buffers, self.names))
        return Reading(inputs.objects + given, buffers, inputs.arguments.borrows)

    def changed(self) -> str | None:
        """The name of a place whose value the program is not right for."""
        inputs = self._inputs()
        old, new = iter(self.kinds), iter(inputs.arguments.kinds)
        for was, now, (number, _) in zip(self.forms, inputs.forms, inputs.paths, strict=False):
            if was != now or (now.role is Role.DATA and next(old) != next(new)):
                return self.places[number].label
        return None

    def require_needless(self, name: str, user: str, read: Iterable[str]) -> None:
        """`user` is about to run the program without its state, of which the result needs `read`."""
        kept = (x.label for x in self.stores if self.mutated or x.action is Action.EXTEND)
        if label := next(itertools.chain(read, kept), None):
            raise TraceError(
                f"`{name}` keeps state in `{label}`, but {user} can store nothing. Pass that in as "
                "an argument, and return its new value."
            )
        if self.weak:
            warn_at(
                user_source(), f"`{name}` stores to `{self.stores[0].label}`, but {user} will not."
            )

    def require_writable(self, reading: Reading, arguments: Arguments) -> None:
        """Refuse a call now, if it could make only some of its stores."""
        writes = [x for x in self.stores if x.action is Action.WRITE]
        written = [(reading.objects[x.target], x.label) for x in writes]
        for x, label in written:
            if isinstance(x, np.ndarray) and not x.flags.writeable:
                raise ArgumentError(f"The function writes to `{label}`, which is read-only.")
            if not isinstance(x, np.ndarray | Array):
                if any(_is_held_by(arguments.given(where), x) for where in self.mutated):
                    raise ArgumentError(
                        f"The function writes to `{label}`, but this {type(x).__name__} cannot be "
                        "changed in place. Pass `dg.asarray` of it, or return the new array."
                    )
        if not self.mutated:
            return
        self._warn_if_captured(reading, writes)
        for i, j in aliasing.overlapping([x for x, _ in written]):
            if not (written[i][0] is written[j][0] and arguments.overlaps):
                raise ArgumentError(
                    f"The function writes to both `{written[i][1]}` and `{written[j][1]}`, which "
                    "share memory. Pass a copy of one."
                )

    def _warn_if_captured(self, reading: Reading, writes: list[Store]) -> None:
        for _, position, label in writes:
            key = id(memory_of(reading.objects[position]))
            if position >= len(self.forms) and key in self.pinned and key not in self._warned:
                self._warned.add(key)
                warn_at(
                    user_source(),
                    f"The function writes to its argument `{label}`, and has also captured that array. "
                    "By its other name it has the old contents until the call ends. Use one name.",
                )

    def commit(self, reading: Reading, outputs: Sequence[Array]) -> None:
        """Make the stores. `outputs` has the data of their values."""
        objects, remaining = reading.objects, iter(outputs)

        def leaf(position: int, children: list[Any]) -> Any:
            role, detail, _ = self.stored[position]
            if role is Role.TEXT:
                return filled_in(detail[0], [np.asarray(x) for x in children], detail[1])
            if role is not Role.DATA:
                return objects[detail] if role is Role.INPUT else copy.copy(detail)
            x = next(remaining)
            return x.item() if x._weak and not x.shape else x

        has_replaced = False
        for (action, target, _), value in zip(
            self.stores, built(self.stored, leaf, []), strict=True
        ):
            if action is Action.SET:
                target.set(value)
            elif action is Action.EXTEND:
                objects[target].extend(value)
            elif action is not Action.WRITE:
                if action is Action.REFILL or has_replaced:
                    Items(objects[target], "").set(value)
            elif not _overwritten(objects[target], value):
                objects[target], has_replaced = value, True


#: The state of each program that is in a cache.
LIVE: weakref.WeakSet[State] = weakref.WeakSet()


def _is_held_by(argument: Any, x: Any) -> bool:
    """Whether `argument` is `x`, or holds it only in tuples."""
    parts: Iterable[Any] = argument if isinstance(argument, tuple) else ()
    return argument is x or any(_is_held_by(part, x) for part in parts)


def _overwritten(x: Any, value: Array) -> bool:
    """Give `x` the contents `value`, if its kind of array can be changed."""
    if isinstance(x, np.ndarray):
        np.copyto(x, value._numpy("numpy"))
    elif isinstance(x, Array) and (x._alias is None or x._value is None):
        # It may have been donated.
        x._value, x._alias, x._sole = value._value, None, value._sole
    elif isinstance(x, Array):
        aliasing.overwrite(x, value)
    return isinstance(x, np.ndarray | Array)
