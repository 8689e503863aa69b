"""Lowering of elementwise primitives."""

from __future__ import annotations

import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from defgrad.ir import prim
from defgrad.lowering.emit import RULES, Value, lowers

RULES.update(
    {
        prim.add: lax.add,
        prim.sub: lax.sub,
        prim.mul: lax.mul,
        prim.div: lax.div,
        prim.rem: lax.rem,
        prim.neg: lax.neg,
        prim.pow: lax.pow,
        prim.integer_pow: lambda x, *, exponent: lax.integer_pow(x, exponent),
        prim.maximum: lax.max,
        prim.minimum: lax.min,
        prim.clamp: lambda x, low, high: lax.min(lax.max(x, low), high),
        prim.abs: lax.abs,
        prim.sign: lax.sign,
        prim.floor: lax.floor,
        prim.ceil: lax.ceil,
        prim.round: lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
        prim.sqrt: lax.sqrt,
        prim.exp: lax.exp,
        prim.log: lax.log,
        prim.log1p: lax.log1p,
        prim.sin: lax.sin,
        prim.cos: lax.cos,
        prim.tan: lax.tan,
        prim.tanh: lax.tanh,
        prim.rsqrt: lax.rsqrt,
        prim.expm1: lax.expm1,
        prim.asin: lax.asin,
        prim.acos: lax.acos,
        prim.atan: lax.atan,
        prim.sinh: lax.sinh,
        prim.cosh: lax.cosh,
        prim.asinh: lax.asinh,
        prim.acosh: lax.acosh,
        prim.atanh: lax.atanh,
        prim.erf: lax.erf,
        prim.erfc: lax.erfc,
        prim.erfinv: lax.erf_inv,
        prim.bitcast: lambda x, *, dtype: lax.bitcast_convert_type(x, dtype),
        prim.threefry: threefry2x32_p.bind,
        prim.expit: lax.logistic,
        prim.real: lax.real,
        prim.imag: lax.imag,
        prim.conj: lax.conj,
        prim.make_complex: lax.complex,
        prim.eq: lax.eq,
        prim.ne: lax.ne,
        prim.lt: lax.lt,
        prim.le: lax.le,
        prim.is_finite: lax.is_finite,
        prim.bit_and: lax.bitwise_and,
        prim.bit_or: lax.bitwise_or,
        prim.bit_xor: lax.bitwise_xor,
        prim.bit_not: lax.bitwise_not,
        prim.shift_left: lax.shift_left,
        prim.select: lax.select,
        prim.convert: lambda x, *, dtype: lax.convert_element_type(x, dtype),
        prim.stop_grad: lambda x: x,
        prim.fresh: lambda x: x,
    }
)


@lowers(prim.shift_right)
def _shift_right(x: Value, count: Value) -> Value:
    signed = np.issubdtype(x.dtype, np.signedinteger)
    return (lax.shift_right_arithmetic if signed else lax.shift_right_logical)(x, count)
