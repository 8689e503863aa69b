"""The continuous distributions, in their standard forms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from defgrad.ir import prim
from defgrad.ops import (
    arctan2,
    exp,
    expm1,
    hypot,
    isinf,
    log,
    log1p,
    logaddexp,
    maximum,
    minimum,
    special,
    tan,
    where,
    zeros_like,
)
from defgrad.ops.core import basic
from defgrad.ops.core.constancy import stop_grad
from defgrad.ops.special import betaln, digamma, gammaln, log_ndtr, ndtr, xlog1py, xlogy
from defgrad.scipy.stats.family import (
    LOG_ROOT_TWO_PI,
    LOG_TWO,
    Family,
    constant_if_infinite,
    log_complement,
)
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

#: This many deviations further out, the normal density is nothing beside any float.
_FAR = 40


def _digamma_step(x: Any, h: Any) -> Array:
    """`digamma(x + h) - digamma(x)`, without cancellation."""
    return bind(prim.polygamma_step, *basic.aligned(x, h), order=0)


class _Symmetric(Family):
    def sf(self, x: Array) -> Array:
        return self.cdf(-x)

    def logsf(self, x: Array) -> Array:
        return self.logcdf(-x)

    def isf(self, q: Array) -> Array:
        return -self.ppf(q)

    def mean(self) -> Any:
        return 0.0


class _Positive(Family):
    def support(self) -> tuple[Any, Any]:
        return 0.0, math.inf


class Normal(_Symmetric):
    def cdf(self, x: Array) -> Array:
        return ndtr(x)

    def logcdf(self, x: Array) -> Array:
        return log_ndtr(x)

    def ppf(self, q: Array) -> Array:
        return special.ndtri(q)

    def logpdf(self, x: Array) -> Array:
        return -0.5 * x * x - LOG_ROOT_TWO_PI

    def var(self) -> Any:
        return 1.0

    def entropy(self) -> Any:
        return LOG_ROOT_TWO_PI + 0.5


@dataclass
class Student(_Symmetric):
    df: Array

    def _or_normal(self, value: Any, normal: Any) -> Array:
        return where(self.df == math.inf, normal, value)

    def _log_norm(self) -> Array:
        return betaln(self.df / 2, 0.5) + log(self.df) / 2

    def logpdf(self, x: Array) -> Array:
        own = -(self.df + 1) / 2 * log1p(x * x / self.df) - self._log_norm()
        return self._or_normal(own, Normal().logpdf(x))

    def cdf(self, x: Array) -> Array:
        return self._or_normal(special.stdtr(self.df, x), ndtr(x))

    def logcdf(self, x: Array) -> Array:
        return self._or_normal(super().logcdf(x), log_ndtr(x))

    def ppf(self, q: Array) -> Array:
        x = special.stdtrit(self.df, q)
        # Where it overflows, `stdtrit` may have the wrong sign.
        return self._or_normal(where(isinf(x), (q - 0.5) * math.inf, x), special.ndtri(q))

    def mean(self) -> Any:
        return where(self.df > 1, zeros_like(self.df), math.inf)

    def var(self) -> Any:
        return where(self.df > 2, 1 + 2 / (self.df - 2), where(self.df > 1, math.inf, math.nan))

    def entropy(self) -> Any:
        own = (self.df + 1) / 2 * _digamma_step(self.df / 2, 0.5) + self._log_norm()
        return self._or_normal(own, Normal().entropy())


class Laplace(_Symmetric):
    def logpdf(self, x: Array) -> Array:
        return -abs(x) - LOG_TWO

    def logcdf(self, x: Array) -> Array:
        return where(x > 0, log1p(-0.5 * exp(-x)), x - LOG_TWO)

    def ppf(self, q: Array) -> Array:
        return where(q > 0.5, -log(2 * (1 - q)), log(2 * q))

    def var(self) -> Any:
        return 2.0

    def entropy(self) -> Any:
        return LOG_TWO + 1


class Cauchy(_Symmetric):
    def logpdf(self, x: Array) -> Array:
        return -2 * log(hypot(1.0, x)) - math.log(math.pi)

    def cdf(self, x: Array) -> Array:
        return arctan2(1.0, -x) / math.pi

    def ppf(self, q: Array) -> Array:
        tail = 1 / tan(math.pi * where(q < 0.5, -q, 1 - q))
        return where(abs(q - 0.5) < 0.25, tan(math.pi * (q - 0.5)), tail)

    def mean(self) -> Any:
        return math.nan

    var = mean

    def entropy(self) -> Any:
        return math.log(4 * math.pi)


class Logistic(_Symmetric):
    def cdf(self, x: Array) -> Array:
        return special.expit(x)

    def logcdf(self, x: Array) -> Array:
        return special.log_expit(x)

    def ppf(self, q: Array) -> Array:
        return special.logit(q)

    def logpdf(self, x: Array) -> Array:
        return self.logcdf(x) + self.logsf(x)

    def var(self) -> Any:
        return math.pi**2 / 3

    def entropy(self) -> Any:
        return 2.0


class Gumbel(Family):
    def logpdf(self, x: Array) -> Array:
        return -x - exp(-x)

    def logcdf(self, x: Array) -> Array:
        return -exp(-x)

    def logsf(self, x: Array) -> Array:
        return where(x > 40, -x, log_complement(constant_if_infinite(self.logcdf(x))))

    def sf(self, x: Array) -> Array:
        return -expm1(constant_if_infinite(self.logcdf(x)))

    def ppf(self, q: Array) -> Array:
        return -log(-log(q))

    def isf(self, q: Array) -> Array:
        return -log(-log1p(-q))

    def mean(self) -> Any:
        return np.euler_gamma

    def var(self) -> Any:
        return math.pi**2 / 6

    def entropy(self) -> Any:
        return np.euler_gamma + 1


class Uniform(Family):
    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Array) -> Array:
        return zeros_like(x)

    def cdf(self, x: Array) -> Array:
        return x

    def sf(self, x: Array) -> Array:
        return 1 - x

    ppf, isf = cdf, sf  # type: ignore[assignment]

    def mean(self) -> Any:
        return 0.5

    def var(self) -> Any:
        return 1 / 12

    def entropy(self) -> Any:
        return 0.0


class Exponential(_Positive):
    def logsf(self, x: Array) -> Array:
        return -x

    logpdf = logsf

    def cdf(self, x: Array) -> Array:
        return -expm1(constant_if_infinite(self.logsf(x)))

    def logcdf(self, x: Array) -> Array:
        return log_complement(constant_if_infinite(self.logsf(x)))

    def ppf(self, q: Array) -> Array:
        return -log1p(-q)

    def isf(self, q: Array) -> Array:
        return -log(q)

    def mean(self) -> Any:
        return 1.0

    var = entropy = mean


@dataclass
class Weibull(Exponential):
    c: Array

    def logsf(self, x: Array) -> Array:
        return -(x**self.c)

    def logpdf(self, x: Array) -> Array:
        return log(self.c) + xlogy(self.c - 1, x) + self.logsf(x)

    def ppf(self, q: Array) -> Array:
        return super().ppf(q) ** (1 / self.c)

    def isf(self, q: Array) -> Array:
        return super().isf(q) ** (1 / self.c)

    def mean(self) -> Any:
        return special.gamma(1 + 1 / self.c)

    def var(self) -> Any:
        return special.gamma(1 + 2 / self.c) - self.mean() ** 2

    def entropy(self) -> Any:
        return np.euler_gamma * (1 - 1 / self.c) - log(self.c) + 1


@dataclass
class Gamma(_Positive):
    a: Array

    def logpdf(self, x: Array) -> Array:
        return xlogy(self.a - 1, x) - x - gammaln(self.a)

    def cdf(self, x: Array) -> Array:
        return special.gammainc(self.a, x)

    def sf(self, x: Array) -> Array:
        return special.gammaincc(self.a, x)

    def ppf(self, q: Array) -> Array:
        return special.gammaincinv(self.a, q)

    def isf(self, q: Array) -> Array:
        return special.gammainccinv(self.a, q)

    def mean(self) -> Any:
        return self.a

    var = mean

    def entropy(self) -> Any:
        # For a large `a` the closed form cancels, and Stirling's series does not.
        a, r = self.a, 1 / self.a
        series = log(a) / 2 - r * (1 / 3 + r * (1 / 12 + r * (1 / 90 - r / 120)))
        closed = a + gammaln(a) + (1 - a) * digamma(a)
        return where(a > 200, Normal().entropy() + series, closed)


class ChiSquared(Gamma):
    unit = 2

    def __init__(self, df: Array) -> None:
        super().__init__(df / 2)


@dataclass
class InverseGamma(_Positive):
    a: Array
    is_open = True

    def logpdf(self, x: Array) -> Array:
        return -(self.a + 1) * log(x) - 1 / x - gammaln(self.a)

    def cdf(self, x: Array) -> Array:
        return special.gammaincc(self.a, 1 / x)

    def sf(self, x: Array) -> Array:
        return special.gammainc(self.a, 1 / x)

    def ppf(self, q: Array) -> Array:
        return 1 / special.gammainccinv(self.a, q)

    def isf(self, q: Array) -> Array:
        return 1 / special.gammaincinv(self.a, q)

    def mean(self) -> Any:
        return where(self.a > 1, 1 / (self.a - 1), math.inf)

    def var(self) -> Any:
        return where(self.a > 2, 1 / ((self.a - 1) ** 2 * (self.a - 2)), math.inf)

    def entropy(self) -> Any:
        return Gamma(self.a).entropy() - 2 * digamma(self.a)


@dataclass
class Beta(Family):
    a: Array
    b: Array

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Array) -> Array:
        return xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - betaln(self.a, self.b)

    def cdf(self, x: Array) -> Array:
        return special.betainc(self.a, self.b, x)

    def sf(self, x: Array) -> Array:
        return special.betaincc(self.a, self.b, x)

    def ppf(self, q: Array) -> Array:
        return special.betaincinv(self.a, self.b, q)

    def isf(self, q: Array) -> Array:
        return special.betainccinv(self.a, self.b, q)

    def mean(self) -> Any:
        return self.a / (self.a + self.b)

    def var(self) -> Any:
        total = self.a + self.b
        return self.a * self.b / (total**2 * (total + 1))

    def entropy(self) -> Any:
        a, b = self.a, self.b
        return betaln(a, b) + (a - 1) * _digamma_step(a, b) + (b - 1) * _digamma_step(b, a)


@dataclass
class LogNormal(_Positive):
    s: Array
    is_open = True

    def logpdf(self, x: Array) -> Array:
        return Normal().logpdf(log(x) / self.s) - log(x) - log(self.s)

    def cdf(self, x: Array) -> Array:
        return ndtr(log(x) / self.s)

    def sf(self, x: Array) -> Array:
        return ndtr(-log(x) / self.s)

    def logcdf(self, x: Array) -> Array:
        return log_ndtr(log(x) / self.s)

    def logsf(self, x: Array) -> Array:
        return log_ndtr(-log(x) / self.s)

    def ppf(self, q: Array) -> Array:
        return exp(self.s * special.ndtri(q))

    def isf(self, q: Array) -> Array:
        return exp(-self.s * special.ndtri(q))

    def mean(self) -> Any:
        return exp(self.s**2 / 2)

    def var(self) -> Any:
        return exp(self.s**2) * expm1(self.s**2)

    def entropy(self) -> Any:
        return Normal().entropy() + log(self.s)


def _finite_ends(a: Array, b: Array) -> tuple[Array, Array]:
    """An interval with the same normal mass, at whose ends no derivative is zero times infinity."""
    low = where(a == -math.inf, stop_grad(minimum(b, 0)) - _FAR, a)
    return low, where(b == math.inf, stop_grad(maximum(a, 0)) + _FAR, b)


def _log_mass(a: Array, b: Array) -> Array:
    """`log(ndtr(b) - ndtr(a))`."""
    a, b = _finite_ends(a, b)
    # `log_ndtr` keeps the digits of the left tail.
    a, b = where(a > -b, -b, a), where(a > -b, -a, b)
    in_tail = log_ndtr(b) + log_complement(log_ndtr(a) - log_ndtr(b))
    outside = ndtr(a) + ndtr(-b)
    inside = (special.erf(b * math.sqrt(0.5)) - special.erf(a * math.sqrt(0.5))) / 2
    return where(b < -0.5, in_tail, where(outside < 0.5, log1p(-outside), log(inside)))


@dataclass
class TruncatedNormal(Family):
    a: Array
    b: Array

    def is_valid(self) -> Any:
        return self.a < self.b

    def support(self) -> tuple[Any, Any]:
        return self.a, self.b

    def logpdf(self, x: Array) -> Array:
        return Normal().logpdf(x) - _log_mass(self.a, self.b)

    def _log_tails(self, x: Array) -> tuple[Array, Array]:
        whole = _log_mass(self.a, self.b)
        return _log_mass(self.a, x) - whole, _log_mass(x, self.b) - whole

    def logcdf(self, x: Array) -> Array:
        below, above = self._log_tails(x)
        return where(below < above, below, log1p(-exp(above)))

    def logsf(self, x: Array) -> Array:
        below, above = self._log_tails(x)
        return where(above < below, above, log1p(-exp(below)))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        (a, b), whole = _finite_ends(self.a, self.b), _log_mass(self.a, self.b)
        left = logaddexp(log_ndtr(a), log_below + whole)
        right = logaddexp(log_ndtr(-b), log_above + whole)
        x = bind(prim.ndtri_exp, where(left < right, left, right))
        return where(left < right, x, -x)

    def ppf(self, q: Array) -> Array:
        return self._quantile(log(q), log1p(-q))

    def isf(self, q: Array) -> Array:
        return self._quantile(log1p(-q), log(q))

    def _boundary_term(self, centre: Any) -> Array:
        a, b = _finite_ends(self.a, self.b)
        return (a - centre) * self.pdf(a) - (b - centre) * self.pdf(b)  # type: ignore[no-any-return]

    def mean(self) -> Any:
        a, b = _finite_ends(self.a, self.b)
        return self.pdf(a) - self.pdf(b)

    def var(self) -> Any:
        return 1 + self._boundary_term(self.mean())

    def entropy(self) -> Any:
        return Normal().entropy() + _log_mass(self.a, self.b) + self._boundary_term(0) / 2


FAMILIES: dict[str, type[Family]] = {
    "beta": Beta,
    "cauchy": Cauchy,
    "chi2": ChiSquared,
    "expon": Exponential,
    "gamma": Gamma,
    "gumbel_r": Gumbel,
    "invgamma": InverseGamma,
    "laplace": Laplace,
    "logistic": Logistic,
    "lognorm": LogNormal,
    "norm": Normal,
    "t": Student,
    "truncnorm": TruncatedNormal,
    "uniform": Uniform,
    "weibull_min": Weibull,
}
