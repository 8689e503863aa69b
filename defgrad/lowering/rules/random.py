"""Lowering of the primitives behind random draws."""

from __future__ import annotations

from jax import lax
from jax.extend.random import threefry2x32_p

from defgrad.ir import prim
from defgrad.lowering.emit import RULES

RULES.update(
    {
        prim.threefry: threefry2x32_p.bind,
        prim.rough_erfinv: lax.erf_inv,
        prim.gamma_draw: lambda a, x: x,
    }
)
