"""What the user calls the arrays that a program has captured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from defgrad.ir import Literal
from defgrad.tracer.array import Array
from defgrad.tracer.intake import is_array, owner
from defgrad.tracer.lifting import SMALL_CONSTANT
from defgrad.tracer.origins import Copies
from defgrad.tracer.reachability import Reach, shortest


def capture_names(captures: Sequence[Array], reach: Reach, copies: Copies) -> list[str]:
    """An array that the function made itself, from concrete values, is a numbered constant."""
    whole = {key: shortest(names) for key, names in reach.labels.items()}
    whole |= {id(x._value): whole[id(x)] for x, _ in reach.arrays}
    parts = {id(owner(x)): f"{whole[id(x)]}[...]" for x, _ in reach.buffers}

    equal: dict[Literal, list[str]] = {}
    for x, _ in reach.buffers:
        if x.size <= SMALL_CONSTANT and is_array(x):
            equal.setdefault(Literal(x), []).append(whole[id(x)])

    def name_of(buffer: Any) -> str | None:
        copy, original, memory = copies.get(id(buffer), (None, 0, 0))
        if copy is None or id(copy()) != id(buffer):
            return whole.get(id(buffer))
        name = whole.get(original) or parts.get(memory)
        # Small arrays with equal contents are one capture.
        alike = equal.get(Literal(buffer), []) if buffer.size <= SMALL_CONSTANT else []
        return " = ".join(alike[:3] + ["…"] * (len(alike) > 3)) if name in alike else name

    return [name_of(x._value) or f"constant{i}" for i, x in enumerate(captures)]
