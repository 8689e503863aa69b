"""The public view of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from defgrad.ir import Graph
from defgrad.ir.printer import format_graph


class Details(NamedTuple):
    """What compiling a graph shows."""

    optimised: Graph
    stablehlo: str
    flops: float
    temp_bytes: int


class Traced:
    """A function's graph."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        labels: Sequence[str],
        outputs: Any,
        details: Callable[[], Details],
    ) -> None:
        self._graph, self._name, self._labels, self._details = graph, name, labels, details
        self.outputs = outputs

    def __repr__(self) -> str:
        return format_graph(self._graph, self._name, self._labels)
