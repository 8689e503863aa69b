"""Lowering of the logistic and the normal families of special functions."""

from __future__ import annotations

import math
from typing import NamedTuple

from jax import lax
from jax.numpy import isnan

from defgrad.ir import prim
from defgrad.lowering.emit import RULES, Value
from defgrad.lowering.mixed import copysign, where
from defgrad.lowering.numerics import is_double, kernel, polynomial

RULES.update({prim.erf: lax.erf, prim.erfc: lax.erfc})

_SQRT_2 = math.sqrt(2)
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
#: Beyond this, XLA's `erf_inv` loses digits, and the tail's own solver takes over.
_CENTRE = 0.75


@kernel(prim.log_expit)
def _log_expit(x: Value) -> Value:
    return where(x < 0, x, 0) - lax.log1p(lax.exp(-abs(x)))


@kernel(prim.logit)
def _logit(p: Value) -> Value:
    return where(p < 0.25, lax.log(p / (1 - p)), lax.log1p((2 * p - 1) / (1 - p)))


@kernel(prim.xlogy)
def _xlogy(x: Value, y: Value) -> Value:
    return where((x == 0) & ~isnan(y), 0, x * lax.log(y))


@kernel(prim.xlog1py)
def _xlog1py(x: Value, y: Value) -> Value:
    return where((x == 0) & ~isnan(y), 0, x * lax.log1p(y))


@kernel(prim.entr)
def _entr(x: Value) -> Value:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * lax.log(x)))


class _LogNdtr(NamedTuple):
    value: Value
    slope: Value
    curvature: Value


def _log_ndtr_orders(x: Value) -> _LogNdtr:
    """`log(ndtr(x))` and two derivatives. XLA drops those that go unused."""
    u = x * (1 / _SQRT_2)
    tail = 0.5 * lax.erfc(abs(u))
    slope = lax.exp(-u * u - _LOG_SQRT_2PI) / where(x < 0, tail, 1 - tail)
    value = where(x < 0, lax.log(tail), lax.log1p(-tail))
    near = value, slope, where(slope == 0, 0, -slope * (x + slope))

    # Laplace's continued fraction, slope = t + 1 / (t + 2 / (t + 3 / ...)), has `x + slope` as a
    # term of its own, so nothing cancels or underflows.
    t, rest = -x, lax.full_like(x, 0)
    for k in range(16 if is_double(x) else 10, 1, -1):
        rest = k / (t + rest)
    excess = 1 / (t + rest)
    value = -(0.5 * t) * t - _LOG_SQRT_2PI - lax.log(t + excess)
    far = value, t + excess, -1 / (1 + rest / t) - excess * excess

    is_far = t > (8 if is_double(x) else 4)
    return _LogNdtr(*(where(is_far, a, b) for a, b in zip(far, near, strict=True)))


@kernel(prim.log_ndtr)
def _log_ndtr(x: Value, *, order: int) -> Value:
    return _log_ndtr_orders(x)[order]


def _lower_quantile(log_p: Value) -> Value:
    """`ndtri(exp(log_p))` in the lower tail.

    Newton's method refines formula 26.2.23 of Abramowitz and Stegun, whose error is under 4.5e-4.
    """
    t = _SQRT_2 * lax.sqrt(-log_p)
    r = 1 / t
    ratio = polynomial(r, [0.010328, 0.802853, 2.515517]) / polynomial(
        r, [0.001308, 0.189269, 1.432788, 1]
    )
    x = r * ratio - t
    for _ in range(2 if is_double(x) else 1):
        value, slope, _curvature = _log_ndtr_orders(x)
        x = where(lax.is_finite(value), x - (value - log_p) / slope, x)
    return x


def _quantile(centred: Value, log_tail: Value) -> Value:
    """`ndtri(p)`, given `2 * p - 1` and `log(min(p, 1 - p))`."""
    tail = copysign(_lower_quantile(log_tail), centred)
    return where(abs(centred) < _CENTRE, _SQRT_2 * lax.erf_inv(centred), tail)


@kernel(prim.erfinv)
def _erfinv(x: Value) -> Value:
    tail = copysign(_lower_quantile(lax.log(0.5 * (1 - abs(x)))), x)
    return where(abs(x) < _CENTRE, lax.erf_inv(x), tail * (1 / _SQRT_2))


@kernel(prim.ndtri)
def _ndtri(p: Value) -> Value:
    return _quantile(2 * p - 1, lax.log(lax.min(p, 1 - p)))


@kernel(prim.ndtri_exp)
def _ndtri_exp(log_p: Value) -> Value:
    centred = lax.expm1(log_p + math.log(2))
    return _quantile(centred, where(centred < 0, log_p, lax.log(-lax.expm1(log_p))))
