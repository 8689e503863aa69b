"""Compute before a loop what is the same in every trip."""

from __future__ import annotations

from typing import Any

from defgrad.ir import Expr, Graph, prim
from defgrad.passes.bodies import Loop, depending_only_on, replayed
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array

hoist_invariants = Rewrite()


def _is_worth_storing(node: Expr) -> bool:
    """A broadcast or an iota is free where it is used, but costs memory traffic once stored."""
    return node.op is not prim.broadcast and node.op is not prim.iota


@hoist_invariants.on(prim.scan, prim.while_loop)
def _hoist(site: Site, *operands: Array, **attrs: Any) -> list[Array] | None:
    loop = Loop.of(attrs)
    (consts, start, xs), params = loop.split(operands), loop.split(loop.body.params)[0]
    invariant = depending_only_on(loop.body, params, _is_worth_storing)
    nodes = [n for n in loop.body.nodes if n in invariant and n.inputs and not n.op.multiple]
    if not nodes:
        return None
    known = dict(zip(nodes, staging.inline(Graph(params, nodes), consts), strict=True))

    return loop.run(
        lambda carry, rows: replayed(loop.body, [*consts, *carry, *rows], known), start, xs
    )
