"""Derivatives of the special functions that SciPy computes on the host.

Those in the argument are closed forms or recurrences, and exact. Most of those in an order or a shape
parameter have no closed form. They are central differences of order 10, with a step that suits how
fast the function changes there, and keep about 11 digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.grad.registry import partials
from defgrad.ir import prim
from defgrad.ops import (
    clip,
    exp,
    exp2,
    floor,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    sign,
    sqrt,
    where,
)
from defgrad.ops.core import basic
from defgrad.ops.special import betaln, digamma, gammaln, xlog1py, xlogy
from defgrad.ops.special.hosted import call, spherical_slope
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_OFFSETS = np.array([1, 2, 3, 4, 5, -1, -2, -3, -4, -5])
_WEIGHTS = np.array([5 / 6, -5 / 21, 5 / 84, -5 / 504, 1 / 1260])

_Slope = Callable[..., Any]
#: For a function, `slope(*inputs, out, option)` for each of its inputs.
_SLOPES: dict[tuple[str, int], tuple[_Slope | None, ...]] = {}


def _slopes(name: str, *slopes: _Slope | None) -> None:
    _SLOPES[name, len(slopes)] = slopes


def _difference(f: Callable[[Array], Array], p: Array, rate: Array, reach: Any = math.inf) -> Array:
    """`f'(p)`, where `f` changes by a factor of e over `1 / rate`, and has no pole within `reach`."""
    wide = np.dtype(complex if p.dtype.kind == "c" else float)
    step = basic.stop_grad(minimum(0.08 / clip(rate, 1e-30, 800), 0.015 * reach))
    # A power of two keeps the points evenly spaced, despite rounding.
    step = exp2(floor(log2(basic.cast(step, np.dtype(float)))))
    column = (-1, *[1] * p.ndim)
    values = f(basic.cast(p, wide) + step * _OFFSETS.reshape(column))
    total = basic.total((values[:5] - values[5:]) * _WEIGHTS.reshape(column), [0])
    return basic.cast(total / step, p.dtype)


def _to_pole(x: Array) -> Array:
    """The distance to the nearest pole of the gamma function."""
    return where(x.real > 0, abs(x), abs(x - floor(x.real + 0.5)))


def _bessel(name: str, slope: Callable[[Array, Array, Array, Array], Array]) -> None:
    """`slope(lower, higher, z, out)` gets the functions of the neighbouring orders."""

    def in_order(v: Array, z: Array, out: Array, _: int) -> Array:
        rate = 4 + maximum(log(2 * (abs(v) + 1) / abs(z)), 0)
        return _difference(lambda v: call(name, v, z), v, rate)

    _slopes(
        name,
        in_order,
        lambda v, z, out, _: slope(call(name, v - 1, z), call(name, v + 1, z), z, out),
    )


_bessel("jv", lambda lower, higher, z, out: (lower - higher) / 2)
_bessel("yv", lambda lower, higher, z, out: (lower - higher) / 2)
_bessel("iv", lambda lower, higher, z, out: (lower + higher) / 2)
_bessel("kv", lambda lower, higher, z, out: -(lower + higher) / 2)
_bessel("ive", lambda lower, higher, z, out: (lower + higher) / 2 - sign(z) * out)
_bessel("kve", lambda lower, higher, z, out: out - (lower + higher) / 2)
_slopes("j0", lambda x, out, _: -call("j1", x))
_slopes("y0", lambda x, out, _: -call("y1", x))
_slopes("k0", lambda x, out, _: -call("k1", x))
_slopes("j1", lambda x, out, _: (call("j0", x) - call("jv", 2, x)) / 2)
_slopes("y1", lambda x, out, _: call("y0", x) - out / x)
_slopes("k1", lambda x, out, _: -call("k0", x) - out / x)
_slopes("k0e", lambda x, out, _: out - call("k1e", x))
_slopes("k1e", lambda x, out, _: out - call("k0e", x) - out / x)
for _name in ("spherical_jn", "spherical_yn"):
    _slopes(_name, None, lambda n, z, out, _, name=_name: spherical_slope(name, n, z))


def _in_smaller_tail(
    names: tuple[str, str], args: list[Array], i: int, rate: Array, is_lower: Array
) -> Array:
    """The derivative of a distribution function in its shape parameter `args[i]`."""

    def tail(p: Array) -> Array:
        moved = [*args[:i], p, *args[i + 1 :]]
        return where(is_lower, call(names[0], *moved), -call(names[1], *moved))

    return _difference(tail, args[i], rate + 2 / sqrt(args[i]), args[i])


def _gamma_slopes(a: Array, x: Array) -> list[Callable[[], Array]]:
    return [
        lambda: _in_smaller_tail(
            ("gammainc", "gammaincc"), [a, x], 0, abs(log(x / a)), call("gammainc", a, x) < 0.5
        ),
        lambda: where(x == math.inf, 0, exp(xlogy(a - 1, x) - x - gammaln(a))),
    ]


def _beta_slopes(a: Array, b: Array, x: Array) -> list[Callable[[], Array]]:
    def in_shape(i: int, share: Array) -> Array:
        rate, is_lower = abs(log(share * (a + b))), call("betainc", a, b, x) < 0.5
        return _in_smaller_tail(("betainc", "betaincc"), [a, b, x], i, rate, is_lower)

    return [
        lambda: in_shape(0, x / a),
        lambda: in_shape(1, (1 - x) / b),
        lambda: exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)),
    ]


def _student_slopes(df: Array, t: Array) -> list[Callable[[], Array]]:
    side, spread = where(t > 0, -1, basic.full(t._type, 1)), log1p(t * t / df)
    return [
        lambda: side * _difference(lambda df: call("stdtr", df, side * t), df, spread + 1 / df, df),
        lambda: exp(-(df + 1) / 2 * spread - betaln(df / 2, 0.5)) / sqrt(df),
    ]


def _distribution(name: str, inverse: str, slopes: _Slope, count: int, direction: int = 1) -> None:
    """A distribution function or, with `direction=-1`, its complement, and the inverse of that."""

    def of_inverse(i: int, *args: Any) -> Array:
        own = slopes(*args[: count - 1], args[count])
        return (direction if i == count - 1 else -own[i]()) / own[-1]()  # type: ignore[no-any-return]

    _slopes(
        name, *(lambda *args, i=i: direction * slopes(*args[:count])[i]() for i in range(count))
    )
    _slopes(inverse, *(lambda *args, i=i: of_inverse(i, *args) for i in range(count)))


_distribution("gammainc", "gammaincinv", _gamma_slopes, 2)
_distribution("gammaincc", "gammainccinv", _gamma_slopes, 2, -1)
_distribution("betainc", "betaincinv", _beta_slopes, 3)
_distribution("betaincc", "betainccinv", _beta_slopes, 3, -1)
_distribution("stdtr", "stdtrit", _student_slopes, 2)


def _hypergeometric(name: str, count: int, rate: Callable[[Array], Array]) -> None:
    """Of its `count` parameters, the last is in the denominators of the series."""

    def in_parameter(i: int, *args: Any) -> Array:
        def moved(p: Array) -> Array:
            return call(name, *args[:i], p, *args[i + 1 : count + 1])

        reach = _to_pole(args[i]) if i == count - 1 else math.inf
        return _difference(moved, args[i], 3 + rate(args[count]), reach)

    def in_argument(*args: Any) -> Array:
        factor = math.prod(args[: count - 1]) / args[count - 1]
        return factor * call(name, *(p + 1 for p in args[:count]), args[count])  # type: ignore[no-any-return]

    _slopes(name, *(lambda *args, i=i: in_parameter(i, *args) for i in range(count)), in_argument)


_hypergeometric("hyp1f1", 2, lambda z: log1p(abs(z)))
_hypergeometric("hyp2f1", 3, lambda z: abs(log(abs(1 - z))))

for _name in ("zeta", "zetac"):
    _slopes(
        _name,
        lambda x, out, _: _difference(
            lambda x: call("zetac", x), x, 2 + log1p(maximum(-x, 0)), abs(x - 1)
        ),
    )
_slopes(
    "zeta",
    lambda x, q, out, _: _difference(lambda x: call("zeta", x, q), x, 1 + abs(log(q)), x - 1),
    lambda x, q, out, _: -x * call("zeta", x + 1, q),
)
_slopes(
    "poch",
    lambda z, m, out, _: out * bind(prim.polygamma_step, z, m, order=0),
    lambda z, m, out, _: out * digamma(z + m),
)
_slopes("loggamma", lambda z, out, _: call("psi", z))
_slopes("psi", lambda z, out, _: _difference(lambda z: call("psi", z), z, 1 / abs(z), _to_pole(z)))
_slopes("exp1", lambda z, out, _: -exp(-z) / z)
_slopes("expi", lambda z, out, _: exp(z) / z)
_slopes("lambertw", lambda z, out, _: exp(-out) / (1 + out))
_slopes("wofz", lambda z, out, order: call("wofz", z, option=order + 1))
_slopes(
    "airy",
    lambda z, out, i: z * call("airy", z, option=i - 1) if i % 2 else call("airy", z, option=i + 1),
)


def _scaled(i: int, g: Array, *args: Array, name: str, option: int) -> Array:
    slope = _SLOPES[name, len(args) - 1][i]
    return basic.zeros_like(g) if slope is None else g * basic.cast(slope(*args, option), g.dtype)


partials(prim.hosted, *(lambda *args, i=i, **attrs: _scaled(i, *args, **attrs) for i in range(4)))
