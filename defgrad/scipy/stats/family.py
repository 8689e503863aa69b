"""What a univariate distribution must define, and the formulas that several share."""

from __future__ import annotations

import math
from typing import Any

from defgrad.ops import exp, expm1, isinf, log, log1p, where
from defgrad.ops.core.constancy import stop_grad
from defgrad.tracer.array import Array

LOG_TWO = math.log(2)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def constant_if_infinite(x: Array) -> Array:
    """`x`, whose derivative is masked where it is infinite. The next step would make that NaN."""
    return where(isinf(x), stop_grad(x), x)


def log_complement(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    return where(x > -LOG_TWO, log(-expm1(x)), log1p(-exp(x)))


def _log_of(tail: Array, other: Array) -> Array:
    return where(tail < 0.5, log(tail), log1p(-other))


class Family:
    """A distribution with `loc=0` and `scale=1`, as a dataclass of its shape parameters.

    A formula need only hold for valid parameters, inside the support. Of each function and its
    logarithm, a family defines at least one.
    """

    #: Whether the density is zero at the ends of the support, whatever its formula gives.
    is_open = False
    #: What SciPy's `scale=1` is in the units of the formulas.
    unit = 1

    def is_valid(self) -> Any:
        valid: Any = True
        for parameter in vars(self).values():
            valid = valid & (parameter > 0)
        return valid

    def support(self) -> tuple[Any, Any]:
        return -math.inf, math.inf

    def logpdf(self, x: Array) -> Array:
        raise NotImplementedError

    def pdf(self, x: Array) -> Array:
        return exp(constant_if_infinite(self.logpdf(x)))

    def cdf(self, x: Array) -> Array:
        return exp(constant_if_infinite(self.logcdf(x)))

    def sf(self, x: Array) -> Array:
        return exp(constant_if_infinite(self.logsf(x)))

    def logcdf(self, x: Array) -> Array:
        return _log_of(self.cdf(x), self.sf(x))

    def logsf(self, x: Array) -> Array:
        return _log_of(self.sf(x), self.cdf(x))

    def ppf(self, q: Array) -> Array:
        raise NotImplementedError

    def isf(self, q: Array) -> Array:
        raise NotImplementedError

    def mean(self) -> Any:
        raise NotImplementedError

    def var(self) -> Any:
        raise NotImplementedError

    def entropy(self) -> Any:
        raise NotImplementedError
