"""Replacing nodes of a finished graph."""

from __future__ import annotations

from collections.abc import Mapping

from defgrad.ir.builder import Builder
from defgrad.ir.expr import Expr, Graph


def substitute(graph: Graph, replacements: Mapping[Expr, Expr]) -> Graph:
    """`graph` with each replacement in the place, and the turn, of the node that it replaces.

    A replacement must not depend on the node that it replaces. It may have more results.
    """
    if not replacements:
        return graph
    builder = Builder()
    builder.params += graph.params
    copies = {param: param for param in graph.params}
    for root in graph.nodes:
        stack = [replacements.get(root, root)]
        while stack:
            node = stack[-1]
            if node in copies:
                stack.pop()
                continue
            inputs = [replacements.get(operand, operand) for operand in node.inputs]
            if missing := [operand for operand in inputs if operand not in copies]:
                stack += reversed(missing)
            else:
                copies[node] = builder.copy(node, [copies[operand] for operand in inputs])
    return builder.finish([copies[replacements.get(node, node)] for node in graph.outputs])
