"""Walking a graph in order: to copy it with changes, or to compute something for each node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from defgrad.ir import prim
from defgrad.ir.builder import Builder
from defgrad.ir.expr import Expr, Graph, label


class Rebuilder:
    """Copies nodes into `builder`. `copies` maps each old node to its new one."""

    def __init__(self, builder: Builder, copies: Iterable[tuple[Expr, Expr]]) -> None:
        self.builder, self.copies = builder, dict(copies)

    @staticmethod
    def sharing(params: Iterable[Expr]) -> Rebuilder:
        """For a new graph that has some of the old one's parameters."""
        builder = Builder()
        builder.params += params
        return Rebuilder(builder, ((param, param) for param in builder.params))

    def copy(
        self,
        node: Expr,
        inputs: Iterable[Expr] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Expr:
        """The operation of `node` on the copies of its inputs, or of the old nodes `inputs`."""
        operands = tuple([self.copies[x] for x in (node.inputs if inputs is None else inputs)])
        own = node.attrs if attrs is None else attrs
        return self.builder.emit(node.op, operands, own, node.source)

    def run(self, nodes: Iterable[Expr], rule: Callable[[Expr], Expr] | None = None) -> Rebuilder:
        """Give each node that has no copy yet the copy `rule(node)`, or else a plain one."""
        copies, copy = self.copies, rule or self.copy
        for node in nodes:
            if node not in copies:
                copies[node] = copy(node)
        return self

    def finish(self, outputs: Iterable[Expr]) -> Graph:
        return self.builder.finish([self.copies[output] for output in outputs])


def inline(builder: Builder, graph: Graph, args: Sequence[Expr]) -> list[Expr]:
    """Copy `graph` into `builder`, with `args` for its parameters."""
    label(args, (param.label for param in graph.params))
    copies = Rebuilder(builder, zip(graph.params, args, strict=True)).run(graph.nodes).copies
    return [copies[output] for output in graph.outputs]


def substitute(graph: Graph, replacements: Mapping[Expr, Expr]) -> Graph:
    """`graph` with each replacement in the place of the node that it replaces, also among effects.

    A replacement must not depend on the node that it replaces. It may have more results.
    """
    if not replacements:
        return graph
    new = Rebuilder.sharing(graph.params)

    def replaced(root: Expr) -> Expr:
        """A replacement may read nodes that are not in the graph, and those are copied first."""
        stack = [target := replacements.get(root, root)]
        while stack:
            if missing := [x for x in stack[-1].inputs if x not in new.copies]:
                stack += reversed(missing)
            else:
                new.run([stack.pop()])
        return new.copies[target]

    return new.run(graph.nodes, replaced).finish(graph.outputs)


def evaluate(
    nodes: Iterable[Expr],
    values: dict[Expr, Any],
    apply: Callable[[Expr, list[Any]], Sequence[Any]],
) -> None:
    """Add each node's value to `values`: its one result from `apply(node, operands)`, or a list."""
    for node in nodes:
        if node.op is prim.get:
            values[node] = values[node.inputs[0]][node.attrs["index"]]
        else:
            results = apply(node, [values[operand] for operand in node.inputs])
            values[node] = results if node.op.multiple else results[0]


def evaluate_graph(
    graph: Graph, args: Sequence[Any], apply: Callable[[Expr, list[Any]], Sequence[Any]]
) -> list[Any]:
    """The values of the outputs, as by `evaluate`."""
    values = dict(zip(graph.params, args, strict=True))
    evaluate(graph.nodes, values, apply)
    return [values[output] for output in graph.outputs]
