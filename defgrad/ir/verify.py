"""The verifier. The tests switch it on, so that it sees every graph that is built."""

from __future__ import annotations

from defgrad.ir import prim
from defgrad.ir.builder import infer
from defgrad.ir.expr import Graph, graphs_in, per_graph

enabled = False


class InvalidGraphError(AssertionError):
    """A graph breaks a rule of the IR: a fault in the compiler, not in the user's code."""


def _require(holds: bool, rule: str, *subjects: object) -> None:
    if not holds:
        raise InvalidGraphError(rule.format(*subjects))


@per_graph
def verify(graph: Graph) -> None:
    """Check that `graph` is closed, well typed and lists its effects in order."""
    _require(len(set(graph.params)) == len(graph.params), "a parameter is listed twice")
    _require(all(p.op is prim.param for p in graph.params), "a parameter is not a param node")
    _require(not any(o.op.multiple for o in graph.outputs), "an output has several results")
    _require(
        graph.effects == tuple(node for node in graph.nodes if node.effectful),
        "the effects are not listed in program order",
    )
    for node in graph.nodes:
        _require(node.op is not prim.param, "{} belongs to another graph", node)
        if node.op is prim.get:
            (whole,) = node.inputs
            _require(whole.op.multiple, "{} has only one result", whole)
            expected = whole.types[node.attrs["index"] :][:1]
        else:
            _require(not any(x.op.multiple for x in node.inputs), "{} reads several results", node)
            expected = infer(node.op, [operand.type for operand in node.inputs], node.attrs)
        _require(node.types == expected, "{} should have the type {}", node, expected)
        _require(
            all(type(size) is int and size >= 0 for t in node.types for size in t.shape),
            "{} has a size that is not a natural number",
            node,
        )
        for inner in graphs_in(node.attrs):
            verify(inner)


def verified(graph: Graph) -> Graph:
    """`graph`, checked if the verifier is on."""
    if enabled:
        verify(graph)
    return graph
