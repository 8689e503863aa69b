"""Lowering of the modified Bessel functions of order 0 and 1, and of all their derivatives.

The textbook derivatives, such as `i1e(x) - i0e(x)` for `i0e`, cancel for large `x`, and those of
`i1` cancel near zero. So each is computed directly, as a sum of derivatives of `i0e`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from jax import lax

from defgrad.ir import prim
from defgrad.lowering.emit import Value
from defgrad.lowering.mixed import where
from defgrad.lowering.numerics import derivative_series, is_double, kernel, polynomial


def _i0e_derivatives(t: Value, weights: Mapping[int, int]) -> Value:
    """The sum over `n` of `weights[n]` times the `n`-th derivative of `i0e`, for `t >= 0`."""
    lowest, highest = min(weights), max(weights)
    switch = (25 if is_double(t) else 12) + highest
    # i0e(t) is the mean of exp(t * (cos(angle) - 1)), and the midpoint rule converges
    # exponentially on a periodic function.
    count, near = switch + highest, lax.full_like(t, 0)
    for i in range(count):
        rate = -2 * math.sin(math.pi * (i + 0.5) / (2 * count)) ** 2
        near += sum(w * rate**n for n, w in weights.items()) / count * lax.exp(rate * t)
    # The expansion for large arguments (DLMF 10.40.1), differentiated term by term.
    terms, coefficient = [0.0] * (switch + highest - lowest), 1 / math.sqrt(2 * math.pi)
    for k in range(switch):
        for n, w in weights.items():
            terms[k + n - lowest] += w * coefficient * math.prod(-k - 0.5 - j for j in range(n))
        coefficient *= (2 * k + 1) ** 2 / (8 * k + 8)
    far = polynomial(1 / t, terms) * lax.rsqrt(t) * (1 / t) ** lowest
    return where(t < switch, near, far)


def _with_parity(x: Value, value: Value, odd: int) -> Value:
    return lax.sign(x) * value if odd else value


@kernel(prim.i0e)
def _i0e(x: Value, *, order: int) -> Value:
    if order == 0:
        return lax.bessel_i0e(x)
    return _with_parity(x, _i0e_derivatives(abs(x), {order: 1}), order % 2)


@kernel(prim.i1e)
def _i1e(x: Value, *, order: int) -> Value:
    if order == 0:
        return lax.bessel_i1e(x)
    return _with_parity(x, _i0e_derivatives(abs(x), {order: 1, order + 1: 1}), 1 - order % 2)


@kernel(prim.i0)
def _i0(x: Value, *, order: int) -> Value:
    if order < 2:
        scaled = lax.bessel_i1e(x) if order else lax.bessel_i0e(x)
    else:
        leibniz = {n: math.comb(order, n) for n in range(order + 1)}
        scaled = _with_parity(x, _i0e_derivatives(abs(x), leibniz), order % 2)
    # The whole exponential overflows before the result does.
    half = lax.exp(0.5 * abs(x))
    result = where(half == math.inf, _with_parity(x, half, order % 2), scaled * half * half)
    terms = [0.25**k / math.factorial(k) ** 2 for k in range(10 + order)]
    return where(abs(x) < 1, derivative_series(x, terms, order), result)
