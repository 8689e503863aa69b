"""Special functions whose values are SciPy's, computed on the host in double precision.

Each is one elementwise node to every transform. `grad/rules/hosted.py` has their derivatives.
"""

from __future__ import annotations

import importlib
import math
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import DTypeError
from defgrad.ir import prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import complex_dtype, is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.composites import expands
from defgrad.ops.core.define import op
from defgrad.ops.core.elementwise import exp, trunc
from defgrad.ops.core.logic import isinf, isnan, where
from defgrad.ops.special.formulas import alternating, is_pole, rgamma
from defgrad.ops.special.functions import floats, gamma, gammaln
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "airy", "betainc", "betaincc", "betainccinv", "betaincinv", "dawsn", "exp1", "expi", "gammainc",
    "gammaincc", "gammainccinv", "gammaincinv", "hyp1f1", "hyp2f1", "iv", "ive", "j0", "j1", "jv",
    "k0", "k0e", "k1", "k1e", "kn", "kv", "kve", "lambertw", "loggamma", "poch", "spherical_jn",
    "spherical_yn", "stdtr", "stdtrit", "voigt_profile", "wofz", "y0", "y1", "yn", "yv", "zeta",
]  # fmt: skip

#: Beyond this, the recurrence for the derivatives of `wofz` cancels, and its series is exact.
_FAR = 8.0


def _faddeeva(special: Any, z: NDArray[Any], order: int) -> NDArray[Any]:
    """A derivative of `wofz`."""
    before, w = -1j / math.sqrt(math.pi), special.wofz(z)
    for n in range(order):
        before, w = w, -2 * (z * w + max(n, 1) * before)
    is_far = (abs(z) > _FAR) & ((z.imag >= 0) | ((z * z).real > _FAR**2))
    if not (order and is_far.any()):
        return w  # type: ignore[no-any-return]
    terms = [math.perm(2 * k, k) / 4**k * math.perm(2 * k + order, order) for k in range(30)]
    series = np.polynomial.polynomial.polyval(1 / z**2, terms) / z * (-1 / z) ** order
    return np.asarray(np.where(is_far, 1j / math.sqrt(math.pi) * series, w), complex)


def _computed(name: str, option: int, *xs: NDArray[Any]) -> NDArray[Any]:
    special, dtype = importlib.import_module("scipy.special"), xs[0].dtype
    *parameters, x = (x.astype(complex if is_complex(dtype) else float) for x in xs)
    args = [*(p.real for p in parameters), x]
    with np.errstate(all="ignore"):
        if name == "wofz":
            result = _faddeeva(special, x, option)
        elif name == "airy":
            result = special.airy(x)[option]
        elif name == "lambertw":
            result = special.lambertw(x, option)
        elif name.startswith("spherical"):
            result = getattr(special, name)(args[0].astype(int), x)
        elif ":" in name:
            result = pkgutil.resolve_name(name)(*args)
        else:
            result = getattr(special, name)(*args)
        return np.asarray(result).astype(dtype)


@expands(prim.hosted)
def _expansion(*xs: Array, name: str, option: int) -> Array:
    def call(*values: NDArray[Any]) -> list[NDArray[Any]]:
        return [_computed(name, option, *values)]

    call.__name__ = name
    attrs = {"fn": Opaque(call, f"{name} {option}"), "results": (xs[0]._type,), "lanes": ()}
    return bind_all(prim.callback, xs, attrs)[0]


def call(name: str, *xs: ArrayLike, option: int = 0, kinds: str = "fc") -> Array:
    """`scipy.special.<name>`, or else `module:function`. Only the last argument may be complex."""
    operands = floats(name, *xs, kinds=kinds)
    if any(map(is_traced, operands)):
        return bind(prim.hosted, *operands, name=name, option=option)
    return concrete(_computed(name, option, *map(np.asarray, operands)))


def _function(name: str, doc: str, kinds: str = "f", count: int = 1) -> Callable[..., Array]:
    def function(*xs: ArrayLike) -> Array:
        if len(xs) != count:
            raise DTypeError(f"`{name}` takes {count} arguments, not {len(xs)}.")
        if any(is_complex(basic.common_dtype(x)) for x in xs[:-1]):
            raise DTypeError(f"Only the last argument of `{name}` may be complex.")
        return call(name, *xs, kinds=kinds)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return op(function)


j0 = _function("j0", "`jv(0, x)`.")
j1 = _function("j1", "`jv(1, x)`.")
y0 = _function("y0", "`yv(0, x)`.")
y1 = _function("y1", "`yv(1, x)`.")
k0 = _function("k0", "`kv(0, x)`.")
k1 = _function("k1", "`kv(1, x)`.")
k0e = _function("k0e", "`kve(0, x)`.")
k1e = _function("k1e", "`kve(1, x)`.")
jv = _function("jv", "`jv(v, z)`, Bessel's function of the first kind.", "fc", 2)
yv = _function("yv", "`yv(v, z)`, Bessel's function of the second kind.", "fc", 2)
iv = _function("iv", "`iv(v, z)`, the modified Bessel function of the first kind.", "fc", 2)
kv = _function("kv", "`kv(v, z)`, the modified Bessel function of the second kind.", "fc", 2)
ive = _function("ive", "`iv(v, x) * exp(-abs(x))`, without overflow.", "f", 2)
kve = _function("kve", "`kv(v, z) * exp(z)`, without underflow.", "fc", 2)

gammainc = _function("gammainc", "`gammainc(a, x)`, the regularised lower gamma integral.", "f", 2)
gammaincc = _function("gammaincc", "`1 - gammainc(a, x)`, accurate for large `x`.", "f", 2)
gammaincinv = _function("gammaincinv", "The inverse of `gammainc(a, x)` in `x`.", "f", 2)
gammainccinv = _function("gammainccinv", "The inverse of `gammaincc(a, x)` in `x`.", "f", 2)
betainc = _function("betainc", "`betainc(a, b, x)`, the regularised beta integral.", "f", 3)
betaincc = _function("betaincc", "`1 - betainc(a, b, x)`, accurate where that is small.", "f", 3)
betaincinv = _function("betaincinv", "The inverse of `betainc(a, b, x)` in `x`.", "f", 3)
betainccinv = _function("betainccinv", "The inverse of `betaincc(a, b, x)` in `x`.", "f", 3)
stdtr = _function("stdtr", "`stdtr(df, t)`, Student's distribution function.", "f", 2)
stdtrit = _function("stdtrit", "The inverse of `stdtr(df, t)` in `t`.", "f", 2)

exp1 = _function("exp1", "The exponential integral E1.", "fc")
expi = _function("expi", "The exponential integral Ei.", "fc")
hyp1f1 = _function("hyp1f1", "`hyp1f1(a, b, z)`, Kummer's hypergeometric function.", "fc", 3)
hyp2f1 = _function("hyp2f1", "`hyp2f1(a, b, c, z)`, Gauss's hypergeometric function.", "fc", 4)


@op
def yn(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`yv` of the whole part of `n`."""
    order, x = floats("yn", n, x)
    return call("yv", trunc(order), x)


@op
def kn(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`kv` of the whole part of `n`."""
    order, x = floats("kn", n, x)
    return call("kv", trunc(order), x)


@op
def poch(z: ArrayLike, m: ArrayLike, /) -> Array:
    """`gamma(z + m) / gamma(z)`."""
    z, m = floats("poch", z, m)
    # At the poles of `gamma(z)`, other forms of the same value have finite derivatives.
    both = is_pole(z) & is_pole(z + m)
    count = where(both, basic.stop_grad(m), m)
    result = call("poch", where(both, 1 - z - count, z), count)
    at_pole = where(both, alternating(m) * result, gamma(z + m) * rgamma(z))
    return where(is_pole(z) & ~isnan(at_pole), at_pole, result)


def spherical_slope(name: str, n: Array, z: Array) -> Array:
    lower = where(n == 0, 0, call(name, where(n == 0, n, n - 1), z))
    return (n * lower - (n + 1) * call(name, n + 1, z)) / (2 * n + 1)


def _spherical(name: str, n: ArrayLike, z: ArrayLike, derivative: bool) -> Array:
    (x,) = floats(name, z, kinds="fc")
    order = basic.stop_grad(basic.operand(n, x.real.dtype))
    return spherical_slope(name, order, x) if derivative else call(name, order, x)


@op
def spherical_jn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The spherical Bessel function of the first kind, or its derivative."""
    return _spherical("spherical_jn", n, z, derivative)


@op
def spherical_yn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
    """The spherical Bessel function of the second kind, or its derivative."""
    return _spherical("spherical_yn", n, z, derivative)


@op
def airy(z: ArrayLike, /) -> tuple[Array, ...]:
    """Airy's function Ai, its derivative, Bi, and its derivative."""
    return tuple(call("airy", z, option=i) for i in range(4))


@op
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """Riemann's zeta function or, with `q`, Hurwitz's."""
    return call("zeta", x, kinds="f") if q is None else call("zeta", x, q, kinds="f")


def _complex(name: str, z: ArrayLike) -> Array:
    (x,) = floats(name, z, kinds="fc")
    return basic.cast(x, complex_dtype(basic.widened(x).dtype))


@op
def lambertw(z: ArrayLike, k: int = 0) -> Array:
    """The branch `k` of the inverse of `w * exp(w)`. It is complex."""
    return call("lambertw", _complex("lambertw", z), option=basic.as_shape([k])[0])


@op
def loggamma(z: ArrayLike, /) -> Array:
    """The principal branch of `log(gamma(z))`. For real `z` it is NaN below zero."""
    (x,) = floats("loggamma", z, kinds="fc")
    return call("loggamma", x) if is_complex(x.dtype) else where(x < 0, math.nan, gammaln(x))


@op
def wofz(z: ArrayLike, /) -> Array:
    """Faddeeva's function, `exp(-z**2) * erfc(-1j * z)`."""
    return call("wofz", _complex("wofz", z))


@op
def dawsn(x: ArrayLike, /) -> Array:
    """Dawson's integral."""
    return math.sqrt(math.pi) / 2 * wofz(*floats("dawsn", x)).imag


@op
def voigt_profile(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike, /) -> Array:
    """The convolution of a normal density of deviation `sigma` with a Cauchy one of width `gamma`."""
    x, sigma, gamma = map(basic.widened, floats("voigt_profile", x, sigma, gamma))
    z = bind(prim.make_complex, x, gamma)
    blend = wofz(z / (math.sqrt(2) * sigma)).real / (math.sqrt(2 * math.pi) * sigma)
    # The term in `sigma` is zero here, but its second derivative is not.
    cauchy = (1j / z * exp(sigma**2 / z**2)).real / math.pi
    spike = where(x == 0, math.inf, 0 * x)
    return where(isinf(x), 0, where(sigma == 0, where(gamma == 0, spike, cauchy), blend))
