"""`donate`: letting a program's results reuse the memory of its arguments."""

from __future__ import annotations

import collections
import sys
from collections.abc import Sequence
from typing import NoReturn

from defgrad.compiler.arguments import Arguments
from defgrad.errors import ArgumentError
from defgrad.ir import Graph
from defgrad.lowering.devices import duplicate
from defgrad.lowering.foreign import is_jax_array
from defgrad.source import user_source
from defgrad.tracer.aliasing import Alias
from defgrad.tracer.array import Array


def reusable(graph: Graph, first: int, offered: Sequence[int]) -> list[int]:
    """Those of the offered arguments, counted from parameter `first`, that a result can take."""
    free = collections.Counter(graph.out_types)
    taken = []
    for position in offered:
        type = graph.params[first + position].type
        if free[type] and type.shape:
            free[type] -= 1
            taken.append(position)
    return taken


class _Donated(Alias):
    __slots__ = ("call",)

    def __init__(self, name: str) -> None:
        super().__init__()
        source = user_source()
        self.call = f"`{name}` at {source}" if source else f"`{name}`"

    def resolve(self, x: Array) -> NoReturn:
        raise ArgumentError(
            f"This {x._type} was donated to {self.call}, which reused its memory. Use that call's "
            "result, pass a `.copy()`, or take the argument out of `donate=`."
        )


def _references(buffers: list[object], position: int) -> int:
    return sys.getrefcount(buffers[position])


#: The count for a buffer that only its handle and the list of buffers refer to.
_UNSHARED = _references([object()], 0) + 1


def hand_over(arguments: Arguments, positions: Sequence[int], name: str) -> None:
    """Make the buffers at `positions` the program's own. One that anything else reads is copied."""
    dynamic, buffers = arguments.dynamic(), arguments.buffers
    for position in positions:
        leaf = arguments.leaves[dynamic[position]]
        ours = isinstance(leaf, Array) and leaf._alias is None and is_jax_array(buffers[position])
        if ours and _references(buffers, position) <= _UNSHARED:
            leaf._alias, leaf._value = _Donated(name), None
        else:
            buffers[position] = duplicate(buffers[position])
