"""The order of the rewrites."""

from __future__ import annotations

from defgrad.ir import Graph
from defgrad.ir.prune import prune
from defgrad.passes.erase import erase_annotations
from defgrad.passes.expand import expand_composites
from defgrad.passes.simplify import simplify
from defgrad.passes.unwind import expand_unwinds


def prepare(graph: Graph, loops: list[list[int]]) -> Graph:
    """The rewrites that come before a transform, since they lead to better derivatives."""
    return prune(graph)


def legalise(graph: Graph) -> Graph:
    """Only what it takes to lower `graph`."""
    return expand_unwinds(expand_composites(prune(erase_annotations(graph))))


def optimise(graph: Graph, platform: str) -> Graph:
    """`graph`, ready to lower. `platform` is "any" for a program that must suit several."""
    return prune(simplify(legalise(graph)))
