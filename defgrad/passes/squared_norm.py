"""The square of a Euclidean norm is a sum of squares, which unlike the norm is smooth at zero."""

from __future__ import annotations

from defgrad.ir import Graph, prim
from defgrad.ops import basic, reductions
from defgrad.passes.driver import Rewrite, Site, node_of, operands_of
from defgrad.tracer.array import Array

_rewrite = Rewrite()


def _squared(norm: Array) -> Array | None:
    inner = operands_of(norm, prim.euclidean_norm)
    if inner is None:
        return None
    return basic.total(reductions.squared_magnitude(inner[0]), node_of(norm).attrs["axes"])


@_rewrite.on(prim.integer_pow)
def _power(site: Site, x: Array, *, exponent: int) -> Array | None:
    return _squared(x) if exponent == 2 else None


@_rewrite.on(prim.mul)
def _product(site: Site, x: Array, y: Array) -> Array | None:
    return _squared(x) if x._value is y._value else None


def square_norms(graph: Graph) -> Graph:
    has_norm = any(node.op is prim.euclidean_norm for node in graph.walk())
    return _rewrite(graph) if has_norm else graph
