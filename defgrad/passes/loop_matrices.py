"""Transpose a loop's constant matrix once, where each trip would multiply by its transpose."""

from __future__ import annotations

from typing import Any

from defgrad.ir import Expr, prim
from defgrad.ops import basic
from defgrad.passes.bodies import Loop
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

transpose_loop_matrices = Rewrite()


@transpose_loop_matrices.on(prim.scan, prim.while_loop)
def _transposed_once(site: Site, *operands: Array, **attrs: Any) -> list[Array] | None:
    loop = Loop.of(attrs)
    consts, start, xs = loop.split(operands)
    matrices = {param: x for param, x in zip(loop.body.params, consts, strict=False) if x.ndim == 2}
    transposed = {
        node: basic.transpose(matrices[node.inputs[1]], (1, 0))
        for node in loop.body.nodes
        if node.op is prim.dot
        and node.inputs[1] in matrices
        and node.inputs[0].type.ndim > 1
        and (node.attrs["contract"][1], node.attrs["batch"][1]) == ((1,), ())
    }
    if not transposed:
        return None

    def apply(node: Expr, inputs: list[Array]) -> list[Array]:
        if node not in transposed:
            return staging.reapply(node, inputs)
        contract = node.attrs["contract"][0], (0,)
        return [bind(prim.dot, inputs[0], transposed[node], contract=contract, batch=((), ()))]

    return loop.run(
        lambda carry, rows: staging.interpret(loop.body, [*consts, *carry, *rows], apply), start, xs
    )
