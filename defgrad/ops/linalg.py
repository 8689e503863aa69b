"""Linear algebra."""

from __future__ import annotations

from defgrad.ops import basic, reductions
from defgrad.ops.basic import Axes
from defgrad.ops.define import op
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["norm"]


@op
def norm(x: ArrayLike, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The Euclidean norm over `axis`. At zero its gradient is zero."""
    x, _ = basic.promote(x, 1.0)
    squares = reductions.sum(reductions.squared_magnitude(x), axis, keepdims=keepdims)
    return reductions.root_of_squares(squares)
