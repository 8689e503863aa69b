"""Tangents and cotangents that know where they are structurally zero.

`where(x > 1, sqrt(x - 1), 3 * x)` sends `sqrt` a zero at 0.5, and zero times its NaN partial is
NaN. So the zero travels as a mask instead, and is applied after the partials. Testing the value
for zero would not do: it would hide honest NaNs, and zeros that have derivatives of their own.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from defgrad.ir import Type
from defgrad.ir.types import BOOL
from defgrad.ops import basic
from defgrad.tracer.array import Array
from defgrad.tracer.bind import constant_value


class Masked(NamedTuple):
    """A derivative that is `value` where `mask` holds, and exactly zero elsewhere."""

    value: Array
    #: `None` is true everywhere.
    mask: Array | None = None
    #: Whether `value` already is zero outside the mask.
    clean: bool = True

    def dense(self) -> Array:
        return self.value if self.clean or self.mask is None else basic.keep(self.mask, self.value)

    def within(self, mask: Array) -> Masked:
        return Masked(self.value, mask if self.mask is None else self.mask & mask, False)


def masked(value: Array, mask: Array | None, clean: bool) -> Masked:
    return Masked(value) if mask is None or constant_value(mask) else Masked(value, mask, clean)


def added(a: Masked | None, b: Masked | None) -> Masked | None:
    if a is None or b is None:
        return a or b
    if a.mask is None or b.mask is None:
        return Masked(a.dense() + b.dense())
    if a.mask._value is b.mask._value:
        return Masked(a.value + b.value, a.mask, a.clean and b.clean)
    return masked(a.dense() + b.dense(), a.mask | b.mask, True)


class Presence(enum.IntEnum):
    """How a derivative crosses the boundary of a graph."""

    ZERO = 0
    DENSE = 1
    #: As a clean value and then a mask.
    MASKED = 2


Layout = tuple[Presence, ...]


def presence(x: Masked | None) -> Presence:
    return Presence.ZERO if x is None else Presence.DENSE if x.mask is None else Presence.MASKED


def layout_of(derivatives: Iterable[Masked | None]) -> Layout:
    return tuple(map(presence, derivatives))


def dense_where(flags: Iterable[bool]) -> Layout:
    return tuple(Presence.DENSE if flag else Presence.ZERO for flag in flags)


def covering(layouts: Sequence[Layout], allowed: Layout) -> Layout:
    """One layout for several branches. Where only some give a derivative, a mask says which."""
    return tuple(
        min(column[0] if len(set(column)) == 1 else Presence.MASKED, most)
        for *column, most in zip(*layouts, allowed, strict=True)
    )


def packed_types(types: Sequence[Type], layout: Layout) -> list[Type]:
    pairs = zip(types, layout, strict=True)
    return [part for type, form in pairs for part in (type, type.with_dtype(BOOL))[:form]]


def pack(
    derivatives: Sequence[Masked | None], types: Sequence[Type], layout: Layout
) -> list[Array]:
    arrays = []
    for x, type, form in zip(derivatives, types, layout, strict=True):
        if form >= Presence.DENSE:
            arrays.append(basic.zeros(type) if x is None else x.dense())
        if form is Presence.MASKED:
            mask = None if x is None else x.mask
            arrays.append(
                basic.full(type.with_dtype(BOOL), x is not None) if mask is None else mask
            )
    return arrays


def unpack(arrays: Iterable[Array], layout: Layout) -> list[Masked | None]:
    remaining: Iterator[Array] = iter(arrays)
    return [Masked(*[next(remaining) for _ in range(form)]) if form else None for form in layout]  # type: ignore[arg-type]


def all_dense(derivatives: Sequence[Masked | None], types: Sequence[Type]) -> list[Array]:
    """One array for each derivative, with zeros for those that are absent."""
    return pack(derivatives, types, (Presence.DENSE,) * len(types))


def densified(arrays: Iterable[Array], layout: Layout, types: Sequence[Type]) -> list[Array]:
    """`all_dense`, for derivatives that are packed in the form `layout`."""
    return all_dense(unpack(arrays, layout), types)
