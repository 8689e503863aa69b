"""Special functions that are short formulas in other ones."""

from __future__ import annotations

import functools
import math

from defgrad.errors import ArgumentError
from defgrad.ir import prim
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import cbrt, exp, expm1, floor, log, log1p, minimum, round, sqrt
from defgrad.ops.core.logic import isinf, where
from defgrad.ops.special.functions import betaln, erfc, floats, gamma, gammaln, ndtri
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "beta", "binom", "boxcox", "cbrt", "comb", "ellipe", "ellipk", "erfcinv", "erfcx", "expm1",
    "exprel", "factorial", "gammasgn", "huber", "kl_div", "log1p", "multigammaln", "pseudo_huber",
    "rel_entr", "rgamma",
]  # fmt: skip

#: The arithmetic-geometric mean of 1 and any positive float has converged after this many steps.
_MEAN_STEPS = 13


def is_pole(x: Array) -> Array:
    """Where the gamma function has its poles."""
    return (x <= 0) & (x == floor(x))


def alternating(n: Array) -> Array:
    """`(-1)**n` for a whole `n`."""
    return basic.stop_grad(1 - 2 * (n % 2))


def _sine_over_pi(x: Array) -> Array:
    """`sin(pi * x) / pi`, which is exactly zero at the integers."""
    return x * bind(prim.sinc, x, order=0)


def _whole_where(is_whole: Array, x: Array) -> Array:
    """`x` without its rounding error where it is known to be an integer. The derivative stays."""
    return x + basic.stop_grad(basic.keep(is_whole & (abs(x) < 2.0**44), round(x) - x))


@op
def gammasgn(x: ArrayLike, /) -> Array:
    """The sign of `gamma(x)`."""
    (x,) = floats("gammasgn", x)
    one = basic.full(x._type, 1)
    sign = where(
        (x < 0) & (floor(x) % 2 == 1), -one, where(x == 0, bind(prim.copysign, one, x), one)
    )
    return basic.stop_grad(where((is_pole(x) & (x != 0)) | (x != x), math.nan, sign))


@op
def rgamma(x: ArrayLike, /) -> Array:
    """`1 / gamma(x)`, which is smooth at the poles of `gamma`."""
    (x,) = floats("rgamma", x)
    right = where(x > 30, exp(-gammaln(x)), 1 / gamma(x))
    left = where(is_pole(x) & (gamma(1 - x) == math.inf), 0, gamma(1 - x) * _sine_over_pi(x))
    return where(x < 0.5, left, right)


@op
def beta(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    a, b = floats("beta", a, b)
    low, high, total = where(a < b, a, b), where(a < b, b, a), a + b
    # `gamma(a + b)` and `gamma(low)` are reflected, so that a pole of the first is a smooth zero.
    is_reflected, poles_cancel = total <= 0, is_pole(low) & is_pole(total)
    sines = where(poles_cancel, alternating(high), _sine_over_pi(total) / _sine_over_pi(low))
    size = exp(betaln(high, where(is_reflected, 1 - total, low)))
    result = gammasgn(high) * where(is_reflected, sines, gammasgn(low)) * size
    return where(is_pole(high) | (is_pole(low) & ~poles_cancel), math.inf, result)


@op
def binom(n: ArrayLike, k: ArrayLike, /) -> Array:
    """The binomial coefficient, for real arguments."""
    n, k = floats("binom", n, k)
    is_less = k < n - k
    less, more = where(is_less, k, n - k), where(is_less, n - k, k)
    # Where `gamma(less + 1)` has poles, it is reflected. The whole part of `k` is taken out of the
    # sine first, since `n - k` would round a small `n`.
    sine = where(
        is_less, _sine_over_pi(k), alternating(round(k)) * _sine_over_pi(n - (k - round(k)))
    )
    is_beyond = less < -0.5
    shared = beta(where(is_beyond, n, more) + 1, where(is_beyond, -less, less + 1))
    result = where(is_beyond, -sine * shared, 1 / ((n + 1) * shared))
    result = where(n == math.inf, n**k, _whole_where((n == floor(n)) & (k == floor(k)), result))
    return where(is_pole(n + 1), math.nan, result)


@op
def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float."""
    n, k = floats("comb", N, k)
    top = n + k - 1 if repetition else n
    result = basic.keep((k <= top) & (top >= 0) & (k >= 0), binom(top, k))
    return where((n == 0) & (k == 0), 1, result)


@op
def factorial(n: ArrayLike) -> Array:
    """`gamma(n + 1)`, and 0 for a negative `n`."""
    (x,) = floats("factorial", n)
    return where(x < 0, 0, _whole_where(x == floor(x), gamma(x + 1)))


@op
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function of dimension `d`."""
    (x,), (count,) = floats("multigammaln", a), basic.as_shape([d])
    message = f"`multigammaln` needs `a > (d - 1) / 2`, but `a` is {{}} and `d` is {count}."
    require(~(x <= (count - 1) / 2), ArgumentError, message, x)
    terms = gammaln(x[..., None] - basic.iota((count,), 0, x.dtype) / 2)
    return count * (count - 1) / 4 * math.log(math.pi) + basic.total(terms, [x.ndim])


@op
def erfcx(x: ArrayLike, /) -> Array:
    """`exp(x**2) * erfc(x)`, without overflow for large `x`."""
    (x,) = floats("erfcx", x)
    near = math.sqrt(2 / math.pi) / bind(prim.log_ndtr, -math.sqrt(2) * x, order=1)
    # Far out, only the asymptotic series has derivatives that do not cancel.
    r, one = 1 / x, basic.full(x._type, 1)
    series = functools.reduce(lambda rest, k: 1 - (k - 0.5) * r * r * rest, range(9, 0, -1), one)
    far = r * series / math.sqrt(math.pi)
    return where(x < 0, exp(x * x) * erfc(x), where(x > 20, far, near))


@op
def erfcinv(y: ArrayLike, /) -> Array:
    """The inverse of `erfc`."""
    return -math.sqrt(0.5) * ndtri(0.5 * floats("erfcinv", y)[0])


@op
def exprel(x: ArrayLike, /) -> Array:
    """`(exp(x) - 1) / x`, which is 1 at 0."""
    (x,) = floats("exprel", x)
    one = basic.full(x._type, 1)
    series = functools.reduce(lambda rest, k: 1 + x * rest * (1 / k), range(15, 1, -1), one)
    return where(abs(x) < 0.25, series, where(x == math.inf, x, expm1(x) / x))


@op
def boxcox(x: ArrayLike, lmbda: ArrayLike, /) -> Array:
    """`(x**lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""
    x, power = floats("boxcox", x, lmbda)
    exponent = where((power == 0) & isinf(log(x)), 0, power * log(x))
    return where(abs(exponent) > 1, (x**power - 1) / power, log(x) * exprel(exponent))


@op
def rel_entr(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log(x / y)`: 0 where `x` is 0, and `inf` where either is negative."""
    x, y = floats("rel_entr", x, y)
    logarithm = where(abs(x - y) < 0.5 * y, log1p((x - y) / y), log(x) - log(y))
    inside = where((x == 0) & (y == y), 0, x * logarithm)
    return where(minimum(x, y) < 0, math.inf, inside)


@op
def kl_div(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`rel_entr(x, y) - x + y`."""
    x, y = floats("kl_div", x, y)
    return where(minimum(x, y) < 0, math.inf, rel_entr(x, y) + (y - x))


@op
def huber(delta: ArrayLike, r: ArrayLike, /) -> Array:
    """`r**2 / 2` within `delta` of zero, and linear beyond."""
    delta, r = floats("huber", delta, r)
    return where(
        delta < 0, math.inf, where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    )


@op
def pseudo_huber(delta: ArrayLike, r: ArrayLike, /) -> Array:
    """`delta**2 * (sqrt(1 + (r / delta)**2) - 1)`."""
    delta, r = floats("pseudo_huber", delta, r)
    smooth = delta * r * (r / (bind(prim.hypot, delta, r) + delta))
    return where(delta == 0, 0, where((delta < 0) | isinf(r), math.inf, smooth))


def _elliptic(m: Array) -> tuple[Array, Array]:
    """Both complete integrals, by Gauss's arithmetic-geometric mean."""
    a, b, deficit = basic.full(m._type, 1), sqrt(1 - m), 0.5 * m
    for step in range(_MEAN_STEPS):
        a, b, deficit = 0.5 * (a + b), sqrt(a * b), deficit + 2.0**step * (0.5 * (a - b)) ** 2
    first = 0.5 * math.pi / a
    return first, first * (1 - deficit)


@op
def ellipk(m: ArrayLike, /) -> Array:
    """The complete elliptic integral of the first kind, of the parameter `m`."""
    (m,) = floats("ellipk", m)
    return where(m == 1, math.inf, _elliptic(m)[0])


@op
def ellipe(m: ArrayLike, /) -> Array:
    """The complete elliptic integral of the second kind, of the parameter `m`."""
    (m,) = floats("ellipe", m)
    return where(m == 1, 1, where(m == -math.inf, math.inf, _elliptic(m)[1]))
