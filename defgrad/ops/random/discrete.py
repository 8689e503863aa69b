"""Discrete distributions."""

from __future__ import annotations

from defgrad.ir import Shape
from defgrad.ops import basic
from defgrad.ops.define import op
from defgrad.ops.random.arguments import draw_shape
from defgrad.ops.random.continuous import unit_uniform
from defgrad.ops.random.keys import as_key, at_once
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["bernoulli"]


def _bernoulli(key: Array, p: Array, *, shape: Shape) -> Array:
    return unit_uniform(key, shape, p.dtype) < p


@op
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: basic.ShapeLike | None = None) -> Array:
    """Bools that are true with probability `p`."""
    (p,) = basic.promote(p, inexact=True)
    return at_once(_bernoulli, as_key(key), p, shape=draw_shape("bernoulli", shape, p.shape))
