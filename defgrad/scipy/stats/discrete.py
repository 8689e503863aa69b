"""The discrete distributions. Here `pdf` is the probability of an integer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from defgrad.errors import ArgumentError
from defgrad.ops import exp, floor, isfinite, log, log1p, maximum, minimum, special, sqrt, where
from defgrad.ops.core import basic, effects
from defgrad.ops.special import betaln, gammaln, hosted, xlog1py, xlogy
from defgrad.scipy.stats.family import Family
from defgrad.tracer import staging
from defgrad.tracer.array import Array

#: A sum over the support takes this many terms in each trip of its loop, and so many at most.
_TERMS, _MOST_TERMS = 64, 10**8


def _power_at_zero(mass: Array, base: Array, exponent: Array, log_factor: Array) -> Array:
    """`mass` is `base**exponent * exp(log_factor)`. At `base == 0`, only this form has a slope."""
    return where(base == 0, base**exponent * exp(minimum(log_factor, 80)), mass)


class Discrete(Family):
    #: SciPy's name for it.
    name: str

    def support(self) -> tuple[Any, Any]:
        return 0.0, math.inf

    def _quantile(self, method: str, q: Array) -> Array:
        """It has no derivative, and SciPy's search settles the ties."""
        operands = map(basic.stop_grad, (q, *vars(self).values()))
        return hosted.call(f"scipy.stats:{self.name}.{method}", *operands)

    def ppf(self, q: Array) -> Array:
        return self._quantile("ppf", q)

    def isf(self, q: Array) -> Array:
        return self._quantile("isf", q)

    def expectation(self, f: Callable[[Array], Array]) -> Array:
        """The mean of `f(k)`. `k` has a leading axis besides those of the parameters."""
        mean, var = basic.aligned(basic.stop_grad(self.mean()), basic.stop_grad(self.var()))
        # Past this, a tail is lost to rounding. A geometric one falls by e over `var / mean`.
        reach = 10 * sqrt(var) + 40 * where(var > mean, var / mean, 1)
        first = floor(maximum(mean - reach, 0))
        span = mean + reach - first
        count = where(self.is_valid() & isfinite(span), span, 0).max(initial=0)
        message = f"The entropy of `{self.name}` is a sum, and would have {{:.1e}} terms here."
        effects.limit(count < _MOST_TERMS, ArgumentError, message, count)
        offsets = basic.iota((_TERMS, *[1] * mean.ndim), 0, mean.dtype)

        def add_terms(carry: list[Array]) -> list[Array]:
            done, total = carry
            k = first + done + offsets
            mass = where(k <= self.support()[1], self.pdf(k), 0)
            return [done + _TERMS, total + where(mass != 0, mass * f(k), 0).sum(0)]

        start = [basic.zeros_like(count), basic.zeros_like(mean)]
        return staging.loop_while(lambda carry: carry[0] <= count, add_terms, start)[1]

    def entropy(self) -> Any:
        return self.expectation(lambda k: -self.logpdf(k))


@dataclass
class Poisson(Discrete):
    mu: Array
    name = "poisson"

    def is_valid(self) -> Any:
        return self.mu >= 0

    def logpdf(self, x: Array) -> Array:
        return xlogy(x, self.mu) - gammaln(x + 1) - self.mu

    def pdf(self, x: Array) -> Array:
        return _power_at_zero(super().pdf(x), self.mu, x, -gammaln(x + 1) - self.mu)

    def cdf(self, x: Array) -> Array:
        return special.gammaincc(x + 1, self.mu)

    def sf(self, x: Array) -> Array:
        return special.gammainc(x + 1, self.mu)

    def mean(self) -> Any:
        return self.mu

    var = mean


@dataclass
class Binomial(Discrete):
    n: Array
    p: Array
    name = "binom"

    def __post_init__(self) -> None:
        self.n = basic.stop_grad(self.n)

    def is_valid(self) -> Any:
        return (self.n >= 0) & (self.n == floor(self.n)) & (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, self.n

    def _log_ways(self, x: Array) -> Array:
        ways = -log1p(self.n) - betaln(self.n - x + 1, x + 1)
        return where((x == 0) | (x == self.n), 0, ways)

    def logpdf(self, x: Array) -> Array:
        return self._log_ways(x) + xlogy(x, self.p) + xlog1py(self.n - x, -self.p)

    def pdf(self, x: Array) -> Array:
        rarer, count = minimum(self.p, 1 - self.p), where(self.p < 0.5, x, self.n - x)
        rest = self._log_ways(x) + (self.n - count) * log1p(-rarer)
        return _power_at_zero(super().pdf(x), rarer, count, rest)

    def cdf(self, x: Array) -> Array:
        return special.betaincc(x + 1, self.n - x, self.p)

    def sf(self, x: Array) -> Array:
        return special.betainc(x + 1, self.n - x, self.p)

    def mean(self) -> Any:
        return self.n * self.p

    def var(self) -> Any:
        return self.n * self.p * (1 - self.p)


@dataclass
class NegativeBinomial(Discrete):
    n: Array
    p: Array
    name = "nbinom"

    def is_valid(self) -> Any:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def _log_factor(self, x: Array) -> Array:
        ways = where(x == 0, 0, -log(self.n + x) - betaln(self.n, x + 1))
        return ways + self.n * log(self.p)

    def logpdf(self, x: Array) -> Array:
        return self._log_factor(x) + xlog1py(x, -self.p)

    def pdf(self, x: Array) -> Array:
        return _power_at_zero(super().pdf(x), 1 - self.p, x, self._log_factor(x))

    def cdf(self, x: Array) -> Array:
        return special.betainc(self.n, x + 1, self.p)

    def sf(self, x: Array) -> Array:
        return special.betaincc(self.n, x + 1, self.p)

    def mean(self) -> Any:
        return self.n * (1 - self.p) / self.p

    def var(self) -> Any:
        return self.mean() / self.p


@dataclass
class Bernoulli(Discrete):
    p: Array
    name = "bernoulli"

    def is_valid(self) -> Any:
        return (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Array) -> Array:
        return where(x == 0, log1p(-self.p), log(self.p))

    def pdf(self, x: Array) -> Array:
        return where(x == 0, 1 - self.p, self.p)

    def cdf(self, x: Array) -> Array:
        return 1 - self.p

    def sf(self, x: Array) -> Array:
        return self.p

    def mean(self) -> Any:
        return self.p

    def var(self) -> Any:
        return self.p * (1 - self.p)

    def entropy(self) -> Any:
        return special.entr(self.p) - xlog1py(1 - self.p, -self.p)


FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Bernoulli, Binomial, NegativeBinomial, Poisson)
}
