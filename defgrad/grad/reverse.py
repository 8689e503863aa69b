"""Reverse mode: a graph, extended with its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from defgrad.errors import GradError
from defgrad.grad.masks import (
    Layout,
    Masked,
    Presence,
    added,
    layout_of,
    pack,
    packed_types,
    unpack,
)
from defgrad.grad.registry import MASKS, VJP, Call, Derivatives, needs_masks
from defgrad.ir import Expr, Graph, prim
from defgrad.ir.dataflow import reaching, spread
from defgrad.ir.expr import per_graph
from defgrad.ir.patterns import result_of
from defgrad.ir.prune import prune, without_effects
from defgrad.ir.types import is_inexact
from defgrad.ops import basic
from defgrad.source import Source
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import constant_value, wrap
from defgrad.tracer.scope import Kind, Scope


class Joint(NamedTuple):
    """The forward and the backward pass in one graph.

    It maps (the parameters, the outputs' cotangents) to (the outputs, the parameters' cotangents).
    The forward pass's effects come first.
    """

    graph: Graph
    primal: Graph
    #: The form of each parameter's cotangent.
    layout: Layout


def activity(graph: Graph, wanted: Layout) -> dict[Expr, int]:
    """Nonzero for each node that depends on a wanted parameter."""
    pairs = zip(graph.params, wanted, strict=True)
    return spread(graph, [int(bool(form) and is_inexact(p.type.dtype)) for p, form in pairs], True)


def _where_masks_matter(graph: Graph, active: dict[Expr, int], wanted: Layout) -> set[Expr]:
    """The nodes below which a partial derivative may be NaN, with no end to masks on the way."""
    matter = {p for p, form in zip(graph.params, wanted, strict=True) if form is Presence.MASKED}
    for node in graph.nodes:
        hands_on = node.op in MASKS or node.op is prim.get
        if active[node] and (
            needs_masks(node) or (hands_on and not matter.isdisjoint(node.inputs))
        ):
            matter.add(node)
    return matter


def _sweep(scope: Scope, graph: Graph, wanted: Layout, seeds: Derivatives) -> Derivatives:
    """Visit each active node after all its consumers, and sum what they send it."""
    active = activity(graph, wanted)
    matter = _where_masks_matter(graph, active, wanted)
    cotangents: dict[tuple[Expr, int], Masked | None] = {}

    def send(node: Expr, cotangent: Masked | None) -> None:
        if cotangent is not None and active[node]:
            if cotangent.mask is not None and node not in matter:
                cotangent = Masked(cotangent.dense())
            key = result_of(node)
            cotangents[key] = added(cotangents.get(key), cotangent)

    for output, seed in zip(graph.outputs, seeds, strict=True):
        send(output, seed)
    for node in reversed(graph.nodes):
        if not active[node] or node.op is prim.get:
            continue
        given = [cotangents.pop((node, i), None) for i in range(len(node.types))]
        if not any(given):
            continue
        if node.op not in VJP:
            raise GradError(
                f"`{node.op}` has no derivative. Wrap its input in `stop_grad`.", node.source
            )
        scope.source = node.source and Source(node.source.file, node.source.line, True)
        needed = [bool(active[x]) for x in node.inputs]
        if node.op.control:
            feeding = reaching(node, [g is not None for g in given], True)
            needed = [a and b for a, b in zip(needed, feeding, strict=True)]
        inputs, outs = [wrap(x) for x in node.inputs], [wrap(x) for x in scope.results(node)]
        call = Call(node, inputs, outs, needed, [x in matter for x in node.inputs])
        for operand, cotangent in zip(node.inputs, VJP[node.op](call, given), strict=False):
            assert cotangent is None or cotangent.value._type == operand.type, (node, operand)
            send(operand, cotangent)
    return [cotangents.get((param, 0)) for param in graph.params]


@per_graph
def differentiate(graph: Graph, wanted: Layout, seeds: Layout) -> Joint:
    """The joint graph, for output cotangents of the form `seeds`.

    `wanted` is the fullest form that each parameter's cotangent may take.
    """
    with staging.opened(Kind.REWRITE) as scope:
        scope.extend(graph)
        params = [staging.parameter(type) for type in packed_types(graph.out_types, seeds)]
        gradients = _sweep(scope, graph, wanted, unpack(params, seeds))
        layout = tuple(map(min, layout_of(gradients), wanted))
        outputs = [*map(wrap, graph.outputs), *pack(gradients, graph.in_types, layout)]
        return Joint(prune(staging.close(scope, outputs).graph), graph, layout)


def pull_back(
    graph: Graph, args: Sequence[Array], wanted: Layout, cotangents: Sequence[Masked | None]
) -> tuple[list[Array], Derivatives]:
    """Here and now, recompute `graph` in silence and run its backward pass."""
    seeds = layout_of(cotangents)
    joint = differentiate(without_effects(graph), wanted, seeds)
    results = staging.inline(joint.graph, [*args, *pack(cotangents, graph.out_types, seeds)])
    count = len(graph.outputs)
    return results[:count], unpack(results[count:], joint.layout)


def seeded(joint: Graph) -> Graph:
    """A joint graph whose one cotangent is 1. It reads better without the products by that."""

    def apply(node: Expr, operands: list[Array]) -> list[Array]:
        is_backward_product = node.op is prim.mul and node.source and node.source.backward
        if is_backward_product and constant_value(operands[0]) == 1:
            return operands[1:]
        return staging.reapply(node, operands)

    *types, seed = joint.in_types
    return staging.build_graph(
        lambda args: staging.interpret(joint, [*args, basic.full(seed, 1)], apply), types
    )
