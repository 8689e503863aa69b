"""Special functions, under SciPy's names."""

from __future__ import annotations

from defgrad.ir import prim
from defgrad.ops.elementwise import float_function

__all__ = ["expit"]

expit = float_function(prim.expit, "The logistic function, `1 / (1 + exp(-x))`.")
