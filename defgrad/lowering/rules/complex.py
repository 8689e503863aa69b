"""Elementary functions of complex numbers, with the Array API's special cases.

XLA's own are accurate at ordinary points, but they lose the sign of a zero, which picks the side of
a branch cut, and they give NaN at many infinities. Each function here takes and returns the parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from jax import lax
from jax.numpy import isnan

from defgrad.ir import Primitive, prim
from defgrad.lowering.emit import Value
from defgrad.lowering.mixed import copysign, where
from defgrad.lowering.numerics import is_infinite

_Parts: TypeAlias = tuple[Value, Value]
_Function: TypeAlias = Callable[[Value, Value], _Parts]


def _by_xla(function: Callable[[Value], Value], x: Value, y: Value) -> _Parts:
    result = function(lax.complex(x, y))
    return lax.real(result), lax.imag(result)


def _zero_unless_nan(x: Value) -> Value:
    return where(isnan(x), x, 0)


def _sqrt(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.sqrt, x, abs(y))
    real = where(x == -math.inf, _zero_unless_nan(y), real)
    imag = where(x == math.inf, _zero_unless_nan(y), imag)
    real = where(is_infinite(y) | (x == math.inf), math.inf, real)
    imag = where(is_infinite(y) | (x == -math.inf), math.inf, imag)
    return real, copysign(imag, y)


def _rsqrt(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.rsqrt, x, abs(y))
    return real, copysign(imag, -y)


def _exponential(function: Callable[[Value], Value]) -> _Function:
    def parts(x: Value, y: Value) -> _Parts:
        real, imag = _by_xla(function, x, y)
        no_angle = is_infinite(x) & ~lax.is_finite(y)
        real = where((y == 0) | no_angle, function(x), real)
        return real, where(y == 0, y, where(no_angle & (x < 0), copysign(0, y), imag))

    return parts


def _logarithm(function: Callable[[Value], Value]) -> _Function:
    def parts(x: Value, y: Value) -> _Parts:
        real, imag = _by_xla(function, x, y)
        return where(is_infinite(x) | is_infinite(y), math.inf, real), imag

    return parts


def _sinh(x: Value, y: Value) -> _Parts:
    no_angle = ~lax.is_finite(y) & ((x == 0) | is_infinite(x))
    real = where(no_angle, x, lax.sinh(x) * lax.cos(y))
    return real, where(y == 0, y, lax.cosh(x) * lax.sin(y))


def _cosh(x: Value, y: Value) -> _Parts:
    real = where(is_infinite(x) & ~lax.is_finite(y), math.inf, lax.cosh(x) * lax.cos(y))
    imag = lax.sinh(x) * lax.sin(y)
    return real, where(isnan(imag) & ((x == 0) | (y == 0)), copysign(0, x) * copysign(0, y), imag)


def _tanh(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.tanh, x, y)
    real = where((x == 0) | is_infinite(x), lax.sign(x), real)
    return real, where((y == 0) | is_infinite(x), copysign(0, y), imag)


def _asinh(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.asinh, abs(x), abs(y))
    real = where(is_infinite(x) | is_infinite(y), math.inf, real)
    return copysign(real, x), copysign(where(y == 0, 0, imag), y)


def _acosh(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.acosh, x, abs(y))
    real = where(is_infinite(x) | is_infinite(y), math.inf, real)
    return real, copysign(where(x == 0, math.pi / 2, imag), y)


def _acos(x: Value, y: Value) -> _Parts:
    real, imag = _acosh(x, y)
    return abs(imag), copysign(real, -y)


def _atanh(x: Value, y: Value) -> _Parts:
    real, imag = _by_xla(lax.atanh, abs(x), abs(y))
    far, unknown = is_infinite(x) | is_infinite(y), isnan(x) | isnan(y)
    real = where(far | (x == 0), 0, where(unknown, math.nan, real))
    imag = where(far & ~isnan(y), math.pi / 2, where(unknown, math.nan, imag))
    return copysign(real, x), copysign(imag, y)


def _circular(hyperbolic: _Function) -> _Function:
    """`-1j * f(1j * z)`, for an odd function."""

    def parts(x: Value, y: Value) -> _Parts:
        imag, real = hyperbolic(y, x)
        return real, imag

    return parts


BY_PARTS: dict[Primitive, _Function] = {
    prim.sqrt: _sqrt,
    prim.rsqrt: _rsqrt,
    prim.exp: _exponential(lax.exp),
    prim.expm1: _exponential(lax.expm1),
    prim.log: _logarithm(lax.log),
    prim.log1p: _logarithm(lax.log1p),
    prim.sinh: _sinh,
    prim.cosh: _cosh,
    prim.tanh: _tanh,
    prim.asinh: _asinh,
    prim.acosh: _acosh,
    prim.atanh: _atanh,
    prim.sin: _circular(_sinh),
    prim.cos: lambda x, y: _cosh(-y, x),
    prim.tan: _circular(_tanh),
    prim.asin: _circular(_asinh),
    prim.acos: _acos,
    prim.atan: _circular(_atanh),
}
