"""Special functions, under SciPy's names."""

from __future__ import annotations

import math

from defgrad.ir import prim
from defgrad.ops import basic
from defgrad.ops.composites import expands
from defgrad.ops.define import op
from defgrad.ops.elementwise import exp, float_function, log1p, minimum
from defgrad.ops.softmax import log_softmax, logsumexp, softmax
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "log_expit",
    "log_softmax",
    "logsumexp",
    "ndtr",
    "softmax",
]

expit = float_function(prim.expit, "The logistic function, `1 / (1 + exp(-x))`.")
log_expit = float_function(prim.log_expit, "`log(expit(x))`, accurate in both tails.")
erf = float_function(prim.erf, "The error function.")
erfc = float_function(prim.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfinv = float_function(prim.erfinv, "The inverse of `erf`.")


@expands(prim.log_expit)
def _log_expit(x: Array) -> Array:
    return minimum(x, 0) - log1p(exp(-abs(x)))


@op
def ndtr(x: ArrayLike, /) -> Array:
    """The standard normal distribution function."""
    (x,) = basic.promote(x, inexact=True)
    return 0.5 * erfc(x * -math.sqrt(0.5))
