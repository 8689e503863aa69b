"""Dead code: unused results, operands, carries and residuals, at any depth."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from defgrad.ir import prim
from defgrad.ir.builder import Builder
from defgrad.ir.dataflow import Flags, effect_sources, sources, to_flags, to_mask, union
from defgrad.ir.expr import Expr, Graph, map_graphs, per_graph


def _narrowed(node: Expr, used: Flags) -> tuple[Flags, Flags, dict[str, Any]]:
    """The inputs and results of a control node that stay, and its attributes without the rest."""
    needed = union(compress(sources(node), used)) | effect_sources(node)
    inputs = to_flags(needed, len(node.inputs))
    attrs = dict(node.attrs)
    if node.op is prim.cond:
        attrs["branches"] = tuple(restrict(b, inputs[1:], used) for b in attrs["branches"])
    elif node.op is prim.unwind:
        first, fold = 1 + attrs["n_consts"], len(inputs) - len(used)
        used = inputs[fold:]
        attrs["step"] = restrict(attrs["step"], inputs[1:fold], inputs[first:fold])
        attrs["back"] = restrict(attrs["back"], inputs[1:], used)
        attrs["n_consts"] = sum(inputs[1:first])
    else:
        if node.op is not prim.checkpoint:
            first = attrs["n_consts"]
            carries = inputs[first : first + attrs.get("n_carry", len(used))]
            used = carries + used[len(carries) :]
            attrs["n_consts"] = sum(inputs[:first])
            if node.op is prim.scan:
                attrs["n_carry"] = sum(carries)
        attrs["body"] = restrict(attrs["body"], inputs, used)
    return inputs, used, attrs


@per_graph
def restrict(graph: Graph, params: Flags, outputs: Flags) -> Graph:
    """`graph` with only the flagged parameters and outputs, and nothing that they do not need."""
    kept_outputs = list(compress(graph.outputs, outputs))
    if not any(node.op.control for node in graph.nodes):
        return Graph(list(compress(graph.params, params)), kept_outputs, graph.effects)

    live = dict.fromkeys(graph.effects, 0) | dict.fromkeys(kept_outputs, 1)
    plans: dict[Expr, tuple[Flags, Flags, dict[str, Any]]] = {}
    for node in reversed(graph.nodes):
        if node not in live:
            continue
        if node.op is prim.get:
            live[node.inputs[0]] = live.get(node.inputs[0], 0) | 1 << node.attrs["index"]
            continue
        operands: Sequence[Expr] = node.inputs
        if node.op.control:
            plans[node] = _narrowed(node, to_flags(live[node], len(node.types)))
            operands = list(compress(operands, plans[node][0]))
        live.update(dict.fromkeys(operands, 1))

    builder = Builder()
    builder.params += compress(graph.params, params)
    copies = {param: param for param in builder.params}
    for node in filter(live.__contains__, graph.nodes):
        if node in plans:
            inputs, _, attrs = plans[node]
            kept = tuple(copies[operand] for operand in compress(node.inputs, inputs))
            copies[node] = builder.emit(node.op, kept, attrs, node.source)
        elif node.op is prim.get and node.inputs[0] in plans:
            earlier = plans[node.inputs[0]][1][: node.attrs["index"]]
            copies[node] = builder.result(copies[node.inputs[0]], to_mask(earlier).bit_count())
        else:
            copies[node] = builder.copy(node, [copies[operand] for operand in node.inputs])
    return builder.finish([copies[output] for output in kept_outputs])


def prune(graph: Graph, outputs: Sequence[bool] | None = None) -> Graph:
    """`graph` without dead code and, if flags are given, with only those outputs."""
    flags = (True,) * len(graph.outputs) if outputs is None else tuple(outputs)
    return restrict(graph, (True,) * len(graph.params), flags)


@per_graph
def without_effects(graph: Graph) -> Graph:
    """`graph` computing the same values in silence, for when it is run a second time."""
    if not graph.effects:
        return graph
    builder = Builder()
    builder.params += graph.params
    copies = {param: param for param in graph.params}
    for node in Graph(graph.params, graph.outputs).nodes:
        attrs = map_graphs(node.attrs, without_effects) if node.effectful else node.attrs
        inputs = tuple(copies[operand] for operand in node.inputs)
        copies[node] = builder.emit(node.op, inputs, attrs, node.source)
    return builder.finish([copies[output] for output in graph.outputs])
