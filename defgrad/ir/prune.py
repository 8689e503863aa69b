"""Dead code: unused results, operands, carries and residuals, at any depth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from defgrad.ir import prim
from defgrad.ir.control import LOOPS, Loop, Unwind
from defgrad.ir.dataflow import Flags, effect_sources, sources, to_flags, union
from defgrad.ir.expr import Expr, Graph, map_graphs, per_graph
from defgrad.ir.rebuild import Rebuilder


def _narrowed(node: Expr, used: Flags) -> tuple[Flags, Flags, dict[str, Any]]:
    """The inputs and results of a control node that stay, and its attributes without the rest."""
    needed = union(compress(sources(node), used)) | effect_sources(node)
    inputs = to_flags(needed, len(node.inputs))
    if node.op is prim.cond:
        branches = tuple(restrict(branch, inputs[1:], used) for branch in node.attrs["branches"])
        return inputs, used, {"branches": branches}
    if node.op is prim.unwind:
        unwind = Unwind(**node.attrs)
        consts, state, fold = map(tuple, unwind.split(inputs[1:]))
        step = restrict(unwind.step, consts + state, state)
        return (
            inputs,
            fold,
            Unwind(step, restrict(unwind.back, inputs[1:], fold), sum(consts))._asdict(),
        )
    if node.op in LOOPS:
        loop = Loop.of(node.attrs)
        consts, carries, _ = map(tuple, loop.split(inputs))
        used = (*carries, *loop.split_results(used)[1])
        body = restrict(loop.body, inputs, used)
        return (
            inputs,
            used,
            loop._replace(body=body, n_consts=sum(consts), n_carry=sum(carries)).attrs,
        )
    return inputs, used, {**node.attrs, "body": restrict(node.attrs["body"], inputs, used)}


@per_graph
def restrict(graph: Graph, params: Flags, outputs: Flags) -> Graph:
    """`graph` with only the flagged parameters and outputs, and nothing that they do not need."""
    kept_outputs = list(compress(graph.outputs, outputs))

    def sharing_nodes() -> Graph:
        if all(params) and all(outputs):
            return graph
        return Graph(list(compress(graph.params, params)), kept_outputs, graph.effects)

    if not any(node.op.control for node in graph.nodes):
        return sharing_nodes()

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

    if all(all(ins + outs) and attrs == node.attrs for node, (ins, outs, attrs) in plans.items()):
        return sharing_nodes()
    new = Rebuilder.sharing(compress(graph.params, params))

    def narrowed(node: Expr) -> Expr:
        if node in plans:
            return new.copy(node, compress(node.inputs, plans[node][0]), plans[node][2])
        if node.op is prim.get and node.inputs[0] in plans:
            earlier = plans[node.inputs[0]][1][: node.attrs["index"]]
            return new.builder.result(new.copies[node.inputs[0]], sum(earlier))
        return new.copy(node)

    return new.run(filter(live.__contains__, graph.nodes), narrowed).finish(kept_outputs)


def prune(graph: Graph, outputs: Sequence[bool] | None = None) -> Graph:
    """`graph` without dead code and, if flags are given, with only those outputs."""
    flags = (True,) * len(graph.outputs) if outputs is None else tuple(outputs)
    return restrict(graph, (True,) * len(graph.params), flags)


def used_params(graph: Graph) -> Flags:
    """For each parameter, whether a node or an output reads it."""
    read = {*graph.outputs, *(operand for node in graph.nodes for operand in node.inputs)}
    return tuple(param in read for param in graph.params)


@per_graph
def without_effects(graph: Graph) -> Graph:
    """`graph` without its checks and hooks, for when it is run a second time."""
    if not graph.effects:
        return graph
    new = Rebuilder.sharing(graph.params)
    pure = Graph(graph.params, graph.outputs).nodes
    return new.run(pure, lambda node: new.copy(node, attrs=silenced(node))).finish(graph.outputs)


@per_graph
def without_hooks(graph: Graph) -> Graph:
    """`graph` with its checks as its only effects."""
    if not any(node.op is prim.hook for node in graph.walk()):
        return graph
    new = Rebuilder.sharing(graph.params)
    kept = Graph(graph.params, graph.outputs, [x for x in graph.effects if x.op is not prim.hook])
    new.run(kept.nodes, lambda node: new.copy(node, attrs=map_graphs(node.attrs, without_hooks)))
    return new.finish(graph.outputs)


def silenced(node: Expr) -> Mapping[str, Any]:
    """The attributes of `node`, with no effects in its graphs."""
    return map_graphs(node.attrs, without_effects) if node.effectful else node.attrs
