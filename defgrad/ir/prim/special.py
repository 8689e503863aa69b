"""Special functions. All are elementwise and real."""

from __future__ import annotations

from defgrad.ir.prim.declare import pointwise

log_expit = pointwise("log_expit", "f", composite=True)
erf = pointwise("erf", "f")
erfc = pointwise("erfc", "f")
erfinv = pointwise("erfinv", "f")
