"""The warnings for gradients that are zero because of a bisection's comparisons, or of a cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.dataflow import output_sources, spread, to_mask, union
from defgrad.ir.expr import PRIMITIVES, graphs_in
from defgrad.ir.prune import prune
from defgrad.ir.storage import origins
from defgrad.ops.core import basic
from defgrad.passes.driver import Rewrite, Site
from defgrad.source import Source, user_source, warn_at
from defgrad.tracer.array import Array

_COMPARISONS = (prim.lt, prim.le, prim.eq, prim.ne, prim.argmax, prim.argmin)

#: Cuts the paths whose derivative the user knows to be zero: `stop_grad`, `floor` and the like.
_without_constants = Rewrite()
_warned: set[tuple[Source | None, str]] = set()


@_without_constants.on(*(op for op in PRIMITIVES.values() if op.constant and not op.multiple))
def _cut(site: Site, *operands: Array, **attrs: object) -> Array:
    return basic.blank(site.node.type)


def _comparisons(graph: Graph, marks: Sequence[int]) -> Iterator[Expr]:
    marked = spread(graph, marks)
    for node in graph.nodes:
        if marked[node] and node.op in _COMPARISONS:
            yield node
        elif marked[node] and node.op.control:
            for inner in graphs_in(node.attrs):
                yield from _comparisons(inner, [1] * len(inner.params))


def warn_if_zero(graph: Graph, n_values: int, params: range, what: str) -> None:
    """The first outputs of `graph` are differentiated in `params`, which the user calls `what`."""
    flags = [i in params for i in range(len(graph.params))]

    def depends(graph: Graph, differentiable: bool) -> bool:
        return bool(union(output_sources(graph, differentiable)[:n_values]) & to_mask(flags))

    if depends(graph, True) or not depends(graph, False) or any(x.backward for x in graph.walk()):
        return
    values = Graph(graph.params, graph.outputs[:n_values])
    values = prune(_without_constants(values))
    found = list(_comparisons(values, list(map(int, flags)))) if depends(values, False) else []
    if found and (source := found[-1].source or user_source(), what) not in _warned:
        _warned.add((source, what))
        warn_at(
            source,
            f"The gradient in {what} is zero everywhere: the value depends on it only through "
            "comparisons, such as the one on this line. If they search for the solution of an "
            "equation, return `dg.implicit(solution, residual)`. If zero is meant, wrap the argument "
            "in `dg.stop_grad`.",
        )


def warn_if_remembered(graph: Graph, n_values: int, n_results: int, n_captures: int) -> None:
    """Warn if a branch chooses between computing the value and taking what an earlier call stored.

    The parameters after the captures are differentiated, and the outputs after the results are stored.
    """
    inputs = to_mask([i >= n_captures for i in range(len(graph.params))])
    sources = output_sources(graph, True)
    needed = union(sources[:n_values])
    positions = {param: i for i, param in enumerate(graph.params[:n_captures])}
    for stored, own in zip(graph.outputs[n_results:], sources[n_results:], strict=True):
        node = stored.inputs[0] if stored.op is prim.get else stored
        if node.op is not prim.cond or not own & inputs:
            continue
        kept = (origins(x, False)[stored.attrs["index"]] for x in node.attrs["branches"])
        olds = (positions.get(node.inputs[1 + i]) for i in kept if i is not None)
        is_read = any(i is not None and needed >> i & 1 for i in olds)
        if is_read and (node.source, "") not in _warned:
            _warned.add((node.source, ""))
            warn_at(
                node.source or user_source(),
                "On one path from this line, the value comes from what an earlier call stored. That is "
                "a constant now, so its gradient is zero. If it is a cache, differentiate the function "
                "that it caches instead.",
            )
