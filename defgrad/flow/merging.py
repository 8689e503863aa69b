"""Giving one form to the values that a place holds on different paths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from defgrad.errors import Error, ShapeError, TraceError
from defgrad.flow import twins
from defgrad.flow.places import Box, Place
from defgrad.ir import Type
from defgrad.ops import basic
from defgrad.tracer import aliasing, buffers, tree
from defgrad.tracer.array import Array
from defgrad.tracer.intake import WEAK_DTYPES, from_foreign, is_array
from defgrad.tracer.promotion import joined
from defgrad.tracer.scope import active_scope


class Frozen(NamedTuple):
    """A value as it was at the end of one path."""

    structure: tree.Structure
    #: The user's own objects.
    leaves: list[Any]
    #: What each held, if it is numeric.
    arrays: list[Array | None]
    #: Which were traced on that path, and so cannot be used beyond it.
    local: list[bool]
    containers: list[Any]

    def keeping(self, kept: set[int]) -> Frozen:
        """The same value, with the containers at the positions `kept` as leaves."""
        rows = zip(self.leaves, self.arrays, self.local, strict=True)
        containers = enumerate(self.containers)
        result = Frozen(tree.LEAF, [], [], [], [])

        def add(row: tuple[Any, Array | None, bool]) -> tree.Structure:
            result.leaves.append(row[0])
            result.arrays.append(row[1])
            result.local.append(row[2])
            return tree.LEAF

        def rebuilt(structure: tree.Structure, hidden: bool) -> tree.Structure:
            if structure.kind is None:
                row = next(rows)
                return structure if hidden else add(row)
            if tree.is_mutable(structure.kind):
                position, container = next(containers)
                if position in kept and not hidden:
                    for child in structure.children:
                        rebuilt(child, True)
                    return add((container, None, False))
                result.containers.extend([] if hidden else [container])
            return structure._replace(
                children=tuple(rebuilt(c, hidden) for c in structure.children)
            )

        return result._replace(structure=rebuilt(self.structure, False))


def freeze(value: Any, in_scope: bool = True) -> Frozen:
    leaves, structure = tree.flatten(value)
    arrays = [_numeric(leaf) for leaf in leaves]
    scope = active_scope() if in_scope else None
    local = [
        isinstance(leaf, Array) and scope is not None and leaf._born > scope.opened
        for leaf in leaves
    ]
    return Frozen(structure, leaves, arrays, local, tree.mutable_containers(value))


def _numeric(leaf: Any) -> Array | None:
    too_large = type(leaf) is int and not -(2**63) <= leaf < 2**63
    return from_foreign(leaf) if is_array(leaf) and not too_large else None


class Fixed(NamedTuple):
    """A leaf that is the same on every path."""

    value: Any


class Flowing(NamedTuple):
    """A leaf that passes through the node."""

    type: Type
    weak: bool


class Form(NamedTuple):
    structure: tree.Structure
    leaves: list[Fixed | Flowing]

    @staticmethod
    def all_flowing(value: Frozen) -> Form:
        """The form in which every numeric leaf flows."""
        pairs = zip(value.leaves, value.arrays, strict=True)
        return Form(
            value.structure,
            [Fixed(leaf) if x is None else Flowing(x._type, x._weak) for leaf, x in pairs],
        )

    def reshaped_by(self, newer: Form) -> bool:
        """Whether a leaf that is an array here has another shape in `newer`."""
        shapes = {i: leaf.type.shape for i, leaf in newer.flowing}
        return any(x.type.shape not in ((), shapes.get(i, x.type.shape)) for i, x in self.flowing)

    def widened(self, newer: Form) -> Form:
        """`newer`, but with nothing narrower than it is in this form."""
        leaves = list(newer.leaves)
        for i, old in self.flowing:
            new = leaves[i]
            if isinstance(new, Flowing):
                dtype, weak = joined((x.type.dtype, x.weak) for x in (old, new))
                leaves[i] = Flowing(Type(new.type.shape or old.type.shape, dtype), weak)
            else:
                leaves[i] = old
        return Form(newer.structure, leaves)

    @property
    def flowing(self) -> list[tuple[int, Flowing]]:
        return [(i, leaf) for i, leaf in enumerate(self.leaves) if isinstance(leaf, Flowing)]

    def operands(self, value: Frozen | None) -> list[Array]:
        """What flows on the path that has `value`. A path that has none passes zeros."""
        if value is None:
            return [basic.zeros(leaf.type) for _, leaf in self.flowing]
        return [
            basic.broadcast(basic.operand(value.arrays[i], leaf.type.dtype), leaf.type.shape)
            for i, leaf in self.flowing
        ]

    def receive(self, results: Iterator[Array]) -> list[Array]:
        return [next(results)._detached(leaf.weak) for _, leaf in self.flowing]

    def build(self, arrays: Sequence[Array]) -> Any:
        remaining = iter(arrays)
        leaves = [x.value if isinstance(x, Fixed) else next(remaining) for x in self.leaves]
        return tree.unflatten(self.structure, leaves)


class Wording(NamedTuple):
    """How to speak of the paths in an error."""

    #: Such as "the while loop at solver.py:31".
    construct: str
    paths: Sequence[str]
    #: The way out, with a field for the name.
    advice: str

    def mismatch(self, kind: type[Error], name: str, what: str, shown: Sequence[str]) -> Error:
        width = max(map(len, self.paths)) + 1
        rows = [f"  {path + ':':{width}}  {x}" for path, x in zip(self.paths, shown, strict=True)]
        head = f"{name} changes {what} in {self.construct}."
        return kind("\n".join([head[0].upper() + head[1:], *rows, self.advice.format(name)]))


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or (is_array(a) and type(a) not in WEAK_DTYPES):
        return False
    return repr(a) == repr(b) if type(a) in WEAK_DTYPES else (a == b) is True


def _shown(leaf: Any, array: Array | None) -> str:
    if array is None:
        return f"{leaf!r:.60}"
    source = getattr(array._value, "source", None)
    return f"{array._type}    ({source.quote()})" if source else repr(array._type)


def name_of(place: Place, path: str = "") -> str:
    if isinstance(place, Box):
        return f"{place.label} (at `{path}`)" if path else place.label
    return f"`{place.label}{path}`"


def unify(
    place: Place, values: Sequence[Frozen], wording: Wording, initial: Frozen | None = None
) -> Form:
    """The form that holds all of `values`.

    A Python number that the place held at first, in `initial`, takes the shape of the array that
    it is accumulated into.
    """
    structure = values[0].structure
    if not all(tree.matches(structure, value.structure) for value in values):
        shown = [
            _shown(v.leaves[0], v.arrays[0]) if v.structure is tree.LEAF else repr(v.structure)
            for v in values
        ]
        raise wording.mismatch(TraceError, name_of(place), "structure", shown)
    if initial is not None and not tree.matches(structure, initial.structure):
        initial = None
    leaves: list[Fixed | Flowing] = []
    for i, first in enumerate(values[0].leaves):
        if all(_same(first, value.leaves[i]) and not value.local[i] for value in values):
            leaves.append(Fixed(first))
            continue
        arrays = [array for value in values if (array := value.arrays[i]) is not None]
        shapes = {array.shape for array in arrays}
        if len(shapes) > 1 and initial and (start := initial.arrays[i]) is not None and start._weak:
            others = [v.arrays[i] for v in values if v.leaves[i] is not initial.leaves[i]]
            shapes = {array.shape for array in others if array is not None}
        if len(arrays) < len(values) or len(shapes) > 1:
            name = name_of(place, tree.paths(structure)[i])
            shown = [_shown(value.leaves[i], value.arrays[i]) for value in values]
            if len(arrays) < len(values):
                advice = (
                    "Only arrays and numbers, also in a tuple, list, dict or dataclass, can "
                    "depend on traced values. Make {} one of those."
                )
                raise wording._replace(advice=advice).mismatch(TraceError, name, "value", shown)
            raise wording.mismatch(ShapeError, name, "shape", shown)
        dtype, weak = joined((array.dtype, array._weak) for array in arrays)
        leaves.append(Flowing(Type(shapes.pop(), dtype), weak))
    return Form(structure, leaves)


def blurs(form: Form, values: Sequence[Frozen | None]) -> bool:
    """Whether `form` gives an array another dtype, or a value another shape, than a path does."""
    return any(
        x is not None and x._type != leaf.type and (not x._weak or x.shape != leaf.type.shape)
        for i, leaf in form.flowing
        for x in (value.arrays[i] for value in values if value)
    )


class Sharing:
    """Which of the arrays that flow out of a node may be the same memory as what else."""

    def __init__(self, since: int) -> None:
        self._since = since
        self._outer: dict[Any, dict[int, Array]] = {}
        self._foreign: dict[Any, dict[int, Callable[[], None]]] = {}
        self._pairs: set[tuple[Any, Any]] = set()
        self._twins: dict[Any, dict[int, Any]] = {}
        self._twin_pairs: set[tuple[Any, Any]] = set()

    def __len__(self) -> int:
        tables: list[Sized] = [*self._outer.values(), self._foreign, self._pairs, self._twin_pairs]
        return sum(map(len, tables))

    def _note_containers(self, path: Sequence[tuple[Place, Form, Frozen]]) -> None:
        held = {
            (place, i): container
            for place, _, value in path
            for i, container in enumerate(value.containers if place.aliased else ())
        }
        holders: dict[int, list[Any]] = {}
        for key, container in held.items():
            holders.setdefault(id(container), []).append(key)
        for key, container in held.items():
            for twin in (container, *twins.of(container)):
                self._twins.setdefault(key, {})[id(twin)] = twin
                self._twin_pairs.update((key, other) for other in holders.get(id(twin), ()))

    def note(self, path: Sequence[tuple[Place, Form, Frozen]]) -> None:
        """Take in what the places hold, together, at the end of one path."""
        self._note_containers(path)
        holders: dict[int, list[Any]] = {}
        handles = []
        for place, form, value in path:
            for i, _ in form.flowing if place.aliased else ():
                key, leaf = (place, i), value.leaves[i]
                if isinstance(leaf, np.ndarray) and leaf.shape:
                    self._foreign.setdefault(key, {}).update(buffers.refusal(leaf, place.label))
                elif isinstance(leaf, Array) and leaf.shape:
                    owner = aliasing.root(leaf)
                    handles.append((key, [owner, *aliasing.linked(owner)]))
                    holders.setdefault(id(owner), []).append(key)
                    if owner._alias and owner._alias.foreign:
                        self._foreign.setdefault(key, {}).update(owner._alias.foreign)
        for key, owners in handles:
            for owner in owners:
                self._pairs.update((key, other) for other in holders.get(id(owner), ()))
                if owner._born < self._since:
                    self._outer.setdefault(key, {})[id(owner)] = owner

    def assign(self, place_forms: Sequence[tuple[Place, Form]], results: Iterator[Array]) -> None:
        """Set the places from the results of the node, linked as was noted."""
        arrays: dict[Any, Array] = {}
        containers: dict[Any, Any] = {}
        for place, form in place_forms:
            received = form.receive(results)
            arrays.update({(place, i): x for (i, _), x in zip(form.flowing, received, strict=True)})
            place.set(value := form.build(received))
            whole = [leaf.value for leaf in form.leaves if isinstance(leaf, Fixed)]
            old = {id(container) for container in tree.mutable_containers(whole)}
            new = [x for x in tree.mutable_containers(value) if id(x) not in old]
            containers.update({(place, i): x for i, x in enumerate(new)})
        for key, container in containers.items():
            twins.link(container, self._twins.get(key, {}).values())
        for first, second in self._twin_pairs:
            if first in containers and second in containers:
                twins.link(containers[first], [containers[second]])
        for key, array in arrays.items():
            aliasing.link(array, self._outer.get(key, {}).values())
            aliasing.guard_foreign(array, self._foreign.get(key, {}))
        for first, second in self._pairs:
            if first in arrays and second in arrays:
                aliasing.link(arrays[first], [arrays[second]])
