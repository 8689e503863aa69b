"""Which operands of a graph decide where it reads and writes."""

from __future__ import annotations

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.control import LOOPS, Loop
from defgrad.ir.dataflow import bits, sources, spread, union
from defgrad.ir.expr import graphs_in, per_graph
from defgrad.ir.storage import WRITES


def _deciding(node: Expr) -> int:
    """The mask of the operands of `node` that are indices or trip counts, or lead to such."""
    everything = (1 << len(node.inputs)) - 1
    if node.op in (prim.dynamic_slice, prim.gather, *WRITES):
        return everything & ~(3 if node.op in WRITES else 1)
    if not node.op.control or node.op is prim.unwind:
        return 0
    inner = union(map(index_parameters, graphs_in(node.attrs)))
    if node.op is prim.cond:
        return inner << 1
    if node.op not in LOOPS or not inner:
        return inner
    loop, of_results = Loop.of(node.attrs), sources(node)
    carries = [i - loop.n_consts for i in bits(inner) if 0 <= i - loop.n_consts < loop.n_carry]
    return inner | union(of_results[i] for i in carries)


@per_graph
def index_parameters(graph: Graph) -> int:
    """The mask of the parameters that an index depends on."""
    marks = spread(graph, [1 << i for i in range(len(graph.params))])
    return union(marks[node.inputs[i]] for node in graph.nodes for i in bits(_deciding(node)))
