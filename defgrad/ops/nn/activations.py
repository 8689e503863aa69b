"""Activation functions."""

from __future__ import annotations

from defgrad.ops.define import op
from defgrad.ops.special import expit
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["sigmoid"]


@op
def sigmoid(input: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return expit(input)
