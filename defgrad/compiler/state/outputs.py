"""The values that a function has stored, at the end of its trace."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from defgrad.compiler.state.outlines import Outline, PartForm, Role, fixed, is_atom
from defgrad.compiler.state.stores import Store
from defgrad.flow.mutation.lasting import memory_of
from defgrad.source import user_source, warn_at
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import is_array
from defgrad.tracer.placeholders import split_placeholders, values_in
from defgrad.tracer.reachability import Reach
from defgrad.tracer.scope import Scope


class Outputs(Outline):
    def __init__(self, scope: Scope, twins: Mapping[int, int], lasting: Container[int]) -> None:
        """By id, `twins` gives each input's position, and `lasting` holds the other old objects."""
        super().__init__()
        self._scope, self._twins, self._lasting = scope, twins, lasting
        #: A traced value among them that the program cannot give back.
        self.lost: Array | None = None

    def special(self, x: Any) -> tuple[PartForm, Sequence[Any]] | None:
        if id(x) in self._twins:
            return PartForm(Role.INPUT, self._twins[id(x)]), ()
        if is_traced(x):
            if any(part._now()._scope not in (self._scope, None) for part in x._handles()):
                self.lost = x
            elif type(x) is not Array and x._items() is None:
                opened = x._opened()
                return PartForm(Role.NODE, (type(opened), None), len(opened)), opened
            return (PartForm(Role.DATA), ()) if type(x) is Array or self.lost is not None else None
        if type(x) is str and values_in(x):
            literals, fields = split_placeholders(x)
            detail = literals, [spec for _, spec in fields]
            return PartForm(Role.TEXT, detail, len(fields)), [value for value, _ in fields]
        if is_atom(x) or id(memory_of(x)) in self._lasting:
            return fixed(x), ()
        return (PartForm(Role.COPY, copy.copy(x)), ()) if is_array(x) else None

    def opaque(self, x: Any) -> PartForm:
        held = [array for array, _ in Reach([("", x)], every_attribute=True).arrays]
        self.lost = next(filter(is_traced, held), self.lost)
        return PartForm(Role.COPY, x) if type(x) in (set, bytearray) else fixed(x)


def outlined(
    stores: Sequence[tuple[Store, Any]], new: Callable[[], Outputs]
) -> tuple[list[Store], Outputs]:
    """The stores that can be made after a run, and the outline of their values. The others warn."""
    kept, outputs = [], new()
    for store, value in stores:
        (trial := new()).add(value)
        if trial.lost is None:
            kept.append(store)
            outputs.add(value)
            continue
        warn_at(
            trial.lost._handles()[0]._value.source or user_source(),
            f"`{store.label}` keeps its old value. It was given a traced value that cannot leave the "
            "trace: one of many, as under `vmap`; one from a derivative rule; or one inside a function "
            "or a library's object. Return the arrays, and store those.",
        )
    return kept, outputs
