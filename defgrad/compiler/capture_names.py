"""What the user calls the arrays that a program has captured."""

from __future__ import annotations

from collections.abc import Sequence

from defgrad.tracer.array import Array
from defgrad.tracer.intake import owner
from defgrad.tracer.origins import Copies
from defgrad.tracer.reachability import Reach


def capture_names(captures: Sequence[Array], reach: Reach, copies: Copies) -> list[str]:
    """An array that the function made itself, from concrete values, is a numbered constant."""
    whole = {key: min(names, key=lambda x: (len(x), x)) for key, names in reach.labels.items()}
    whole |= {id(x._value): whole[id(x)] for x, _ in reach.arrays}
    parts = {id(owner(x)): f"{whole[id(x)]}[...]" for x, _ in reach.buffers}

    def name_of(buffer: object) -> str | None:
        copy, original, memory = copies.get(id(buffer), (None, 0, 0))
        if copy is None or copy() is not buffer:
            return whole.get(id(buffer))
        return whole.get(original) or parts.get(memory)

    return [name_of(x._value) or f"constant{i}" for i, x in enumerate(captures)]
