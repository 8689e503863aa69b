"""Remove the nodes that only meant something to a transform."""

from __future__ import annotations

from typing import Any

from defgrad.ir import Graph, prim
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array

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
) -> list[Array] | None:
    return None if fenced else staging.inline(body, operands)
