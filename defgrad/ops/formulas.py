"""Elementary functions that are short formulas in the others."""

from __future__ import annotations

from defgrad.ir import prim
from defgrad.ops import basic
from defgrad.ops.composites import expands
from defgrad.ops.define import op
from defgrad.ops.elementwise import exp, log1p, maximum
from defgrad.ops.logic import where
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["logaddexp"]


@op
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return basic.pointwise(prim.logaddexp, x1, x2, inexact=True)


@expands(prim.logaddexp)
def _logaddexp(x: Array, y: Array) -> Array:
    return maximum(x, y) + log1p(exp(-abs(where(x == y, 0, x - y))))
