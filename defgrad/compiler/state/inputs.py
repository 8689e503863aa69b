"""The values that a program's state has at the start of a call."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from defgrad.compiler.arguments import Arguments, Names
from defgrad.compiler.state import views
from defgrad.compiler.state.outlines import Outline, PartForm, Role, fixed, is_atom, is_data
from defgrad.flow.mutation.lasting import memory_of
from defgrad.tracer import aliasing
from defgrad.tracer.statics import Fields

#: From (the number of a value, a position in its outline, the object there) to the form that the
#: object must have if it is a `LOG`, or `FIXED` although it need not be.
Choice: TypeAlias = Callable[[int, int, Any], PartForm | None]


def is_log(x: Any) -> bool:
    return type(x) is list or type(x) is collections.deque


class Inputs(Outline):
    def __init__(
        self,
        values: Sequence[Any],
        pinned: Container[int],
        choice: Choice,
        shared: Container[int] | None = None,
    ) -> None:
        """The objects whose ids are in `pinned` can be reached in other ways, so they get no twins.

        Arrays are told apart only if `shared` is given. It has the ids of those that have views.
        """
        super().__init__()
        self._pinned, self._choice, self._shared = pinned, choice, shared
        #: For each form, the number of its value and its position in that.
        self.paths: list[tuple[int, int]] = []
        for self._number, x in enumerate(values):
            self._start = len(self.forms)
            self.add(x)
        self.arguments = Arguments(tuple(self.data), {}, Names())

    @staticmethod
    def of(values: Sequence[Any], pinned: Container[int], choice: Choice, writes: bool) -> Inputs:
        inputs = Inputs(values, pinned, choice, () if writes else None)
        pairs = aliasing.overlapping(inputs.data) if writes else []
        shared = {id(memory_of(inputs.data[i])) for i, _ in pairs}
        return Inputs(values, pinned, choice, shared) if shared else inputs

    def has_identity(self, x: Any) -> bool:
        if is_data(x):
            return self._shared is not None and bool(getattr(x, "shape", ()))
        return super().has_identity(x)

    def add(self, x: Any) -> None:
        self.paths.append((self._number, len(self.forms) - self._start))
        super().add(x)

    def special(self, x: Any) -> tuple[PartForm, Sequence[Any]] | None:
        if form := self._choice(*self.paths[-1], x):
            return (fixed(x) if id(x) in self._pinned else form), ()
        if is_data(x):
            if self._shared and id(memory := memory_of(x)) in self._shared and memory is not x:
                return PartForm(Role.VIEW, views.layout_of(x), 1), [memory]
            return PartForm(Role.DATA), ()
        is_fixed = is_atom(x) or (id(x) in self._pinned and not isinstance(x, tuple))
        return (fixed(x), ()) if is_fixed else None

    def opaque(self, x: Any) -> PartForm:
        return PartForm(Role.UNREAD)

    def watched(self, names: Sequence[str]) -> list[tuple[str, Any]]:
        """What the traced code can read through the twins, besides data: classes and fixed objects."""
        found = []
        for x, (role, detail, _), name in zip(self.objects, self.forms, names, strict=True):
            if role in (Role.FIXED, Role.NODE, Role.SHELL):
                found.append((name, x if role is Role.FIXED else type(x)))
            if role is Role.NODE and isinstance(detail[1], Fields):
                found += [(f"{name}.{key}", value) for key, value in detail[1].statics.items()]
        return found
