"""Reverse mode: a graph, extended with its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from defgrad.grad.masks import (
    Layout,
    Masked,
    Need,
    Presence,
    added,
    as_needed,
    layout_of,
    pack,
    packed_types,
    unpack,
    without_full_mask,
)
from defgrad.grad.registry import VJP, Call, Derivatives, need_at, no_derivative
from defgrad.grad.unused import where_used
from defgrad.ir import Expr, Graph, prim
from defgrad.ir.dataflow import reaching, spread
from defgrad.ir.expr import per_graph
from defgrad.ir.patterns import result_of
from defgrad.ir.prune import prune, without_effects
from defgrad.ir.storage import origin
from defgrad.ir.types import is_inexact
from defgrad.ops.core import basic
from defgrad.source import Source, call_of, in_call
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.lifting import constant_value, wrap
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


def _activity(graph: Graph, wanted: Layout) -> dict[Expr, int]:
    """Nonzero for each node that depends on a wanted parameter."""
    pairs = zip(graph.params, wanted, strict=True)
    return spread(graph, [int(bool(form) and is_inexact(p.type.dtype)) for p, form in pairs], True)


@per_graph
def _mask_needs(graph: Graph, wanted: Layout) -> dict[Expr, Need]:
    """For each node, which masks on its cotangent can reach a partial derivative that may be NaN."""
    active = _activity(graph, wanted)
    pairs = zip(graph.params, wanted, strict=True)
    needs = {p: Need.ANY if form >= Presence.MASKED else Need.NONE for p, form in pairs}
    for node in graph.nodes:
        beyond = max((needs[x] for x in node.inputs), default=Need.NONE)
        needs[node] = need_at(node, beyond) if active[node] else Need.NONE
    return needs


def seed_masks_matter(graph: Graph, wanted: Layout) -> list[bool]:
    """For each output, whether a mask on its cotangent can make a difference."""
    needs = _mask_needs(graph, wanted)
    return [bool(needs[output]) for output in graph.outputs]


def _sweep(scope: Scope, graph: Graph, wanted: Layout, seeds: Derivatives) -> Derivatives:
    """Visit each active node after all its consumers, and sum what they send it."""
    active, needs = _activity(graph, wanted), _mask_needs(graph, wanted)
    cotangents: dict[tuple[Expr, int], Masked | None] = {}

    def send(node: Expr, cotangent: Masked | None) -> None:
        if cotangent is not None and active[node]:
            key = result_of(node)
            cotangents[key] = added(cotangents.get(key), as_needed(cotangent, needs[node]))

    for output, seed in zip(graph.outputs, seeds, strict=True):
        send(output, seed)
    for node in reversed(graph.nodes):
        if not active[node] or node.op is prim.get:
            continue
        given = [cotangents.pop((node, i), None) for i in range(len(node.types))]
        if not any(given):
            continue
        if node.op not in VJP:
            raise no_derivative(node)
        line = node.source and Source(node.source.file, node.source.line, True)
        scope.source = line and in_call(line, call_of(node.source))
        needed = [bool(active[x]) for x in node.inputs]
        if node.op.control:
            feeding = reaching(node, [g is not None for g in given], True)
            needed = [a and b for a, b in zip(needed, feeding, strict=True)]
        # What a branch or a loop hands on unchanged need not be stored again.
        inputs, outs = [wrap(origin(x)) for x in node.inputs], list(map(wrap, scope.results(node)))
        call = Call(node, inputs, outs, needed, [needs[x] for x in node.inputs])
        results = where_used(node, given, VJP[node.op](call, given))
        for operand, cotangent in zip(node.inputs, results, strict=False):
            assert cotangent is None or cotangent.value._type == operand.type, (node, operand)
            send(operand, cotangent)
    return [without_full_mask(cotangents.get((param, 0))) for param in graph.params]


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
    """Inline `graph`, without its effects, and its backward pass into the current trace."""
    seeds = layout_of(cotangents)
    joint = differentiate(without_effects(graph), wanted, seeds)
    results = staging.inline(joint.graph, [*args, *pack(cotangents, graph.out_types, seeds)])
    count = len(graph.outputs)
    return results[:count], unpack(results[count:], joint.layout)


def seeded(joint: Graph) -> Graph:
    """`joint` with its one cotangent fixed at 1, and the multiplications by it left out."""

    def apply(node: Expr, operands: list[Array]) -> list[Array]:
        if node.op is prim.mul and node.backward and constant_value(operands[0]) == 1:
            return operands[1:]
        return staging.reapply(node, operands)

    *types, seed = joint.in_types
    return staging.build_graph(
        lambda args: staging.interpret(joint, [*args, basic.full(seed, 1)], apply), types
    )
