"""Lay out a loop's constant matrix once, in the way that XLA multiplies fastest on a CPU.

That is on the right and summed over its rows or, against a thin operand, on the left and summed
over its columns.
"""

from __future__ import annotations

from typing import Any

from defgrad.ir import Expr, prim
from defgrad.ops import basic
from defgrad.passes.bodies import Loop
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

lay_out_loop_matrices = Rewrite()

_THIN = 16
#: With a smaller matrix, transposing the result costs more than the product gains.
_LARGE = 2**16


def _transposed_in_memory(x: Array) -> Array:
    """Left to itself, XLA would read `x` across its rows in every kernel that uses it."""
    (flat,) = staging.checkpoint(
        lambda: [basic.reshape(basic.transpose(x, (1, 0)), [x.size])], "all", fenced=True
    )
    return basic.reshape(flat, x.shape[::-1])


@lay_out_loop_matrices.on(prim.scan, prim.while_loop)
def _laid_out(site: Site, *operands: Array, **attrs: Any) -> list[Array] | None:
    loop = Loop.of(attrs)
    consts, start, xs = loop.split(operands)
    matrices = {param: x for param, x in zip(loop.body.params, consts, strict=False) if x.ndim == 2}
    plans: dict[Expr, tuple[int, Array, bool]] = {}
    for node in loop.body.nodes:
        sides = [i for i, x in enumerate(node.inputs) if x in matrices]
        if node.op is not prim.dot or len(sides) != 1 or node.attrs["batch"][0]:
            continue
        if node.type.ndim == 2 and len(node.attrs["contract"][0]) == 1:
            matrix, (summed,) = matrices[node.inputs[sides[0]]], node.attrs["contract"][sides[0]]
            on_left = 1 < node.type.shape[sides[0] ^ 1] <= _THIN and matrix.size >= _LARGE
            if (on_left or sides[0] == 1) and (sides[0], summed) != ((0, 1) if on_left else (1, 0)):
                plans[node] = sides[0], basic.move_axis(matrix, summed, int(on_left)), on_left
    if not plans:
        return None

    def apply(node: Expr, inputs: list[Array]) -> list[Array]:
        if node not in plans:
            return staging.reapply(node, inputs)
        side, matrix, on_left = plans[node]
        other, summed = inputs[side ^ 1], node.attrs["contract"][side ^ 1]
        if not on_left:
            return [bind(prim.dot, other, matrix, contract=(summed, (0,)), batch=((), ()))]
        product = bind(prim.dot, matrix, other, contract=((1,), summed), batch=((), ()))
        return [_transposed_in_memory(product) if side else product]

    return loop.run(
        lambda carry, rows: staging.interpret(loop.body, [*consts, *carry, *rows], apply), start, xs
    )
