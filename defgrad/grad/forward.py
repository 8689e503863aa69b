"""Forward mode: a graph that computes tangents beside its values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from defgrad.errors import GradError
from defgrad.grad.masks import Layout, Masked, Presence, layout_of, pack, packed_types, unpack
from defgrad.grad.registry import FUSED_JVP, JVP, MASKS, Call, Derivatives, needs_masks
from defgrad.ir import Expr, Graph, prim
from defgrad.ir.dataflow import reached, reaching
from defgrad.ir.expr import per_graph
from defgrad.ir.prune import prune
from defgrad.ir.types import is_inexact
from defgrad.tracer import staging
from defgrad.tracer.array import Array

_Dual = tuple[Array, Masked | None]


def _where_masks_matter(graph: Graph, allowed: Layout) -> set[Expr]:
    """The nodes after which a partial derivative may be NaN, with no end to masks on the way."""
    matter = {x for x, form in zip(graph.outputs, allowed, strict=True) if form is Presence.MASKED}
    for node in reversed(graph.nodes):
        if needs_masks(node) or (node in matter and (node.op in MASKS or node.op is prim.get)):
            matter.update(node.inputs)
    return matter


def _where_tangents_matter(graph: Graph, allowed: Layout) -> set[Expr]:
    """The nodes whose tangents reach a wanted one. What a custom rule stands in for is not."""
    matter = {x for x, form in zip(graph.outputs, allowed, strict=True) if form}
    results: dict[Expr, set[int]] = {}
    for node in reversed(graph.nodes):
        if node not in matter:
            continue
        if node.op is prim.get:
            results.setdefault(node.inputs[0], set()).add(node.attrs["index"])
            matter.add(node.inputs[0])
        else:
            used = [i in results.get(node, (0,)) for i in range(len(node.types))]
            matter.update(compress(node.inputs, reaching(node, used, True)))
    return matter


def _apply(node: Expr, operands: list[_Dual], needed: bool, masks_matter: bool) -> list[_Dual]:
    inputs = [value for value, _ in operands]
    tangents = [tangent for _, tangent in operands]
    wanted = [tangent is not None for tangent in tangents]
    if not (needed and any(wanted) and any(reached(node, wanted, True))):
        return [(out, None) for out in staging.reapply(node, inputs)]
    call = Call(node, inputs, [], wanted, [masks_matter] * len(node.types))
    if node.op in FUSED_JVP:
        outs, results = FUSED_JVP[node.op](call, tangents)
    elif node.op in JVP:
        outs = staging.reapply(node, inputs)
        results = JVP[node.op](call._replace(outs=outs), tangents)
    else:
        raise GradError(
            f"`{node.op}` has no derivative. Wrap its input in `stop_grad`.", node.source
        )
    duals = list(zip(outs, [*results, *[None] * (len(outs) - len(results))], strict=True))
    assert all(t is None or t.value._type == out._type for out, t in duals), node
    return [(out, Masked(t.dense()) if t and not masks_matter else t) for out, t in duals]


@per_graph
def with_tangents(graph: Graph, given: Layout, allowed: Layout) -> tuple[Graph, Layout]:
    """A graph from (the parameters, their tangents) to (the outputs, theirs), and the last's form.

    `allowed` is the fullest form that each output's tangent may take.
    """
    needed, matter = _where_tangents_matter(graph, allowed), _where_masks_matter(graph, allowed)
    layout: Layout = ()

    def run(args: list[Array]) -> list[Array]:
        nonlocal layout
        count = len(graph.params)
        duals = [
            (x, t if is_inexact(x.dtype) else None)
            for x, t in zip(args[:count], unpack(args[count:], given), strict=True)
        ]
        results = staging.interpret(
            graph, duals, lambda node, xs: _apply(node, xs, node in needed, node in matter)
        )
        tangents = [tangent for _, tangent in results]
        layout = tuple(map(min, layout_of(tangents), allowed))
        return [*(value for value, _ in results), *pack(tangents, graph.out_types, layout)]

    types = [*graph.in_types, *packed_types(graph.in_types, given)]
    return prune(staging.build_graph(run, types)), layout


def push_forward(
    graph: Graph, args: Sequence[Array], tangents: Sequence[Masked | None], allowed: Layout
) -> tuple[list[Array], Derivatives]:
    """Here and now, run `graph` and its tangents."""
    given = layout_of(tangents)
    dual, layout = with_tangents(graph, given, allowed)
    results = staging.inline(dual, [*args, *pack(tangents, graph.in_types, given)])
    count = len(graph.outputs)
    return results[:count], unpack(results[count:], layout)
