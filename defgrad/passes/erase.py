"""Remove the nodes that only meant something to a transform."""

from __future__ import annotations

from typing import Any

from defgrad.ir import Graph, prim
from defgrad.ir.types import is_inexact
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

erase_annotations = Rewrite()


@erase_annotations.on(prim.stop_grad, prim.fresh)
def _identity(site: Site, x: Array) -> Array:
    return x


@erase_annotations.on(prim.custom_grad)
def _custom_grad(
    site: Site, *operands: Array, layout: prim.CustomLayout, **rules: Any
) -> list[Array]:
    return layout.split(operands)[0]


@erase_annotations.on(prim.checkpoint)
def _checkpoint(
    site: Site, *operands: Array, body: Graph, policy: str, fenced: bool
) -> list[Array]:
    """A recomputation must neither merge with the first computation nor start early.

    So its inputs wait for its cotangent, which is its last float operand. The arguments of the
    program are spared that copy if something else can wait in their place.
    """
    floats = [i for i, x in enumerate(operands) if is_inexact(x.dtype)]
    if not (fenced and floats):
        return staging.inline(body, operands)
    *inputs, cotangent = floats
    computed = [i for i in inputs if site.node.inputs[i].op is not prim.param]
    waiting = {i: bind(prim.after, operands[i], operands[cotangent]) for i in computed or inputs}
    return staging.inline(body, [waiting.get(i, x) for i, x in enumerate(operands)])
