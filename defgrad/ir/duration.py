"""A rough bound on how long a graph runs, in operations on one element."""

from __future__ import annotations

import math
from collections.abc import Mapping

from defgrad.ir import prim
from defgrad.ir.control import LOOPS
from defgrad.ir.expr import Expr, Graph, graphs_in, per_graph
from defgrad.ir.ranges import Interval, most_trips, ranges_in, ranges_inside
from defgrad.ir.storage import READS, WRITES

#: This much work takes a tenth of a second or so.
_LONG = 2 * 10**8
_FREE = (prim.get, prim.const, prim.blank, prim.iota, prim.broadcast, prim.reshape)
_SUPERLINEAR = (prim.conv, prim.cholesky, prim.triangular_solve, prim.singular_values, prim.fft)
_DEAR = {prim.callback: 10**5, prim.hook: 10**5, prim.from_jax: 10**6}


def elements_touched(node: Expr) -> int:
    """The work of a node that runs no graph, if its writes are in place."""
    if node.op in _FREE:
        return 0
    if node.op in READS or node.op in WRITES:
        return (node if node.op in READS else node.inputs[1]).type.size
    if node.op is prim.dot:
        shape = node.inputs[0].type.shape
        return node.type.size * math.prod(shape[axis] for axis in node.attrs["contract"][0])
    return max((type.size for x in (node, *node.inputs) for type in x.types), default=0)


def _work(node: Expr, ranges: Mapping[Expr, Interval]) -> int:
    if node.op is prim.routine:
        return node.attrs["code"].flops  # type: ignore[no-any-return]
    if not node.op.control:
        touched = elements_touched(node)
        # A factorisation, a sort or a convolution takes many steps for each element.
        is_linear = node.op.elementwise or not (node.op.multiple or node.op in _SUPERLINEAR)
        return _DEAR.get(node.op, 1) + touched * (1 if is_linear else 100)
    inside = ranges_inside(node, ranges)
    each = max(_work_in(graph, inside) for graph in graphs_in(node.attrs))
    if node.op not in LOOPS:
        return each
    return (1 + each) * (node.attrs["length"] if node.op is prim.scan else most_trips(node, inside))


@per_graph
def _work_in(graph: Graph, given: tuple[Interval, ...]) -> int:
    ranges = ranges_in(graph, given)
    return sum(_work(node, ranges) for node in graph.nodes)


def is_long(node: Expr, ranges: Mapping[Expr, Interval]) -> bool:
    """Whether `node` may run for so long that Ctrl-C must be able to end it."""
    return _work(node, ranges) > _LONG
