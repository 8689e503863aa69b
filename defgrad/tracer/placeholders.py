"""Traced values in strings.

Formatting one gives a marker, such as `<traced f64[] #3>`. If the string reaches a `print` or a
check, the marker is filled in with the value at run time.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from defgrad.tracer.scope import state, traced_state

if TYPE_CHECKING:
    from defgrad.ir import Type
    from defgrad.tracer.array import Array

_MARKER = re.compile(r"<traced \w+\[[\d, ]*\] #(\d+)>")


class Placeholders:
    def __init__(self) -> None:
        #: Each value that was formatted, with its format spec, by the number in its marker.
        self.values: list[tuple[Array, str]] = []
        #: The numbers of the markers that have not reached a `print` or a check.
        self.unshown: set[int] = set()


def format_value(value: NDArray[Any], spec: str) -> str:
    if not spec:
        return str(value)
    return format(value.item() if value.ndim == 0 else value, spec)


def placeholder(x: Array, spec: str, type: Type | None = None) -> str:
    """The marker for `x`, which shows `type`: by default its own."""
    type = type or x._type
    if state.scope is None or state.scope.rewriting:
        return f"<traced {type}>"
    made = traced_state(Placeholders)
    made.unshown.add(number := len(made.values))
    made.values.append((x._detached(), spec))
    return f"<traced {type} #{number}>"


def put_into_text(first: int = 0) -> list[Array]:
    """The integers, from marker `first` on, whose text is not for printing: a key, perhaps."""
    made = traced_state(Placeholders)
    values = [made.values[i][0] for i in range(first, len(made.values)) if i in made.unshown]
    return [x for x in values if not x.shape and x.dtype.kind in "iub"]


def split_placeholders(text: str) -> tuple[list[str], list[tuple[Array, str]]]:
    """The literal parts of `text`, and the (value, format spec) between each two."""
    if state.scope is None:
        return [text], []
    made, parts = traced_state(Placeholders), _MARKER.split(text)
    made.unshown.difference_update(map(int, parts[1::2]))
    return parts[::2], [made.values[int(number)] for number in parts[1::2]]


def filled_in(literals: Sequence[str], values: Sequence[NDArray[Any]], specs: Sequence[str]) -> str:
    """The text that `split_placeholders` took apart, with these values."""
    return "".join(map(str.__add__, literals, [*map(format_value, values, specs), ""]))


def values_in(text: str) -> list[Array]:
    """The traced values that have been formatted into `text`."""
    return [traced_state(Placeholders).values[int(number)][0] for number in _MARKER.findall(text)]
