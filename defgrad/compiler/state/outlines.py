"""Some Python values as a flat list of forms, from which values like them can be built.

Unlike a `tree.Structure`, an outline keeps which parts are one object, and it opens the instances
of the user's own classes.
"""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.flow.mutation.places import UNSET, Items
from defgrad.lowering.foreign import is_jax_tracer
from defgrad.tracer import tree
from defgrad.tracer.intake import is_array
from defgrad.tracer.reachability import is_plain
from defgrad.tracer.statics import BY_VALUE, Static


class Role(enum.Enum):
    #: An array or a number that passes through the graph.
    DATA = enum.auto()
    #: An array that is a view of its one child.
    VIEW = enum.auto()
    #: A container that is made from its children, and one that is made first and then filled.
    NODE = enum.auto()
    SHELL = enum.auto()
    #: A string into which its children are formatted.
    TEXT = enum.auto()
    #: The object at an earlier position of this outline, and one of the program's inputs.
    SAME = enum.auto()
    INPUT = enum.auto()
    #: One particular object, and a new copy of one.
    FIXED = enum.auto()
    COPY = enum.auto()
    #: Any object that the function does not look at, and any list that it only appends to.
    UNREAD = enum.auto()
    LOG = enum.auto()


class PartForm(NamedTuple):
    role: Role
    detail: Any = None
    children: int = 0


def is_data(x: Any) -> bool:
    if type(x) is int:
        return -(2**63) <= x < 2**63
    return is_array(x) and not (isinstance(x, np.ma.MaskedArray) or is_jax_tracer(x))


def is_atom(x: Any) -> bool:
    """Whether `x` is nothing but its value."""
    return x is None or x is UNSET or isinstance(x, BY_VALUE)


def fixed(x: Any) -> PartForm:
    return PartForm(Role.FIXED, Static(x))


def _opened(x: Any) -> tuple[PartForm, Sequence[Any]] | None:
    kind = type(x)
    if kind is list or kind is collections.deque:
        return PartForm(Role.SHELL, (kind, getattr(x, "maxlen", None)), len(x)), list(x)
    if kind is not dict and (parts := tree.opened(x)):
        return PartForm(Role.NODE, parts[:2], len(parts[2])), parts[2]
    if kind is dict or (is_plain(x) and not isinstance(x, type) and _can_be_made(kind)):
        items = Items(x, "").get()
        return PartForm(Role.SHELL, (kind, tuple(items)), len(items)), list(items.values())
    return None


def _can_be_made(kind: type) -> bool:
    """Whether an instance is nothing but its attributes."""
    return kind.__new__ is object.__new__ or kind is types.SimpleNamespace  # type: ignore[comparison-overlap]


class Outline:
    """A subclass says what becomes of the leaves, and which containers are not opened."""

    def __init__(self) -> None:
        #: In preorder, each form and the object that it describes.
        self.forms: list[PartForm] = []
        self.objects: list[Any] = []
        #: The objects whose role is `DATA`.
        self.data: list[Any] = []
        self._positions: dict[int, int] = {}

    def special(self, x: Any) -> tuple[PartForm, Sequence[Any]] | None:
        """The form of `x` and its children, unless it is to be opened, or is an `opaque` object."""
        raise NotImplementedError

    def opaque(self, x: Any) -> PartForm:
        raise NotImplementedError

    def has_identity(self, x: Any) -> bool:
        return not (is_atom(x) or isinstance(x, tuple))

    def add(self, x: Any) -> None:
        position = len(self.forms)
        children: Sequence[Any] = ()
        if self.has_identity(x) and self._positions.setdefault(id(x), position) != position:
            form = PartForm(Role.SAME, self._positions[id(x)])
        else:
            form, children = self.special(x) or _opened(x) or (self.opaque(x), ())
        self.forms.append(form)
        self.objects.append(x)
        if form.role is Role.DATA:
            self.data.append(x)
        for child in children:
            self.add(child)


def built(
    forms: Sequence[PartForm], leaf: Callable[[int, list[Any]], Any], objects: list[Any]
) -> Iterator[Any]:
    """The values that `forms` describe. `objects` receives the one for each form.

    `leaf(position, children)` makes those that are not containers or fixed.
    """

    def value() -> Any:
        position = len(objects)
        role, detail, count = forms[position]
        if role is Role.SHELL:
            kind, extra = detail
            is_sequence = kind is list or kind is collections.deque
            x = kind((), extra) if kind is collections.deque else kind.__new__(kind)
            objects.append(x)
            items = [value() for _ in range(count)]
            Items(x, "").set(items if is_sequence else dict(zip(extra, items, strict=True)))
            return x
        objects.append(None)
        children = [value() for _ in range(count)]
        if role is Role.NODE:
            objects[position] = tree.closed(*detail, children)  # type: ignore[call-arg]
        elif role is Role.SAME or role is Role.FIXED:
            objects[position] = objects[detail] if role is Role.SAME else detail.value
        else:
            objects[position] = leaf(position, children)
        return objects[position]

    while len(objects) < len(forms):
        yield value()


def names_of(forms: Sequence[PartForm], labels: Sequence[str]) -> list[str]:
    """The Python expression for each form, given those of the whole values."""
    names, pending = [], list(reversed(labels))
    for role, detail, count in forms:
        names.append(name := pending.pop())
        if role is Role.NODE:
            steps = list(map(str, tree.keys_of(*detail, count)))  # type: ignore[call-arg]
        elif role is Role.SHELL and isinstance(detail[1], tuple):
            steps = [f"[{key!r}]" if detail[0] is dict else f".{key}" for key in detail[1]]
        else:
            steps = [".base" if role is Role.VIEW else f"[{i}]" for i in range(count)]
        pending += (name + step for step in reversed(steps))
    return names


def data_names(forms: Sequence[PartForm], names: Sequence[str]) -> list[str]:
    return [name for form, name in zip(forms, names, strict=True) if form.role is Role.DATA]
