"""Statistics of a sample."""

from __future__ import annotations

import math
from typing import Any

import scipy.stats

from defgrad import ops
from defgrad.errors import ArgumentError
from defgrad.ops import exp, isnan, log, special, sqrt, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.binding import overloads
from defgrad.tracer.array import Array


class _Sample:
    """Paired arrays, and sums along `axis` of the elements that `nan_policy` keeps."""

    def __init__(self, axis: Any, nan_policy: str, *arrays: Any) -> None:
        if nan_policy not in ("propagate", "omit", "raise"):
            raise ArgumentError(
                f"`nan_policy` must be 'propagate', 'omit' or 'raise', not {nan_policy!r}."
            )
        floats = [ops.atleast_1d(x) for x in basic.floating(*arrays)]
        self.arrays = ops.broadcast_arrays(*floats) if len(floats) > 1 else floats
        self.axis, self._omits = axis, nan_policy == "omit"
        self._kept = ~isnan(self.arrays[0]) & ~isnan(self.arrays[-1])
        if nan_policy == "raise":
            require(self._kept, ValueError, "The input contains NaN, and `nan_policy` is 'raise'.")

    def total(self, x: Array) -> Array:
        return (where(self._kept, x, 0) if self._omits else x).sum(self.axis, keepdims=True)

    def count(self) -> Array:
        return self.total(ops.ones_like(self.arrays[0]))

    def mean(self, x: Array) -> Array:
        return self.total(x) / self.count()

    def deviations(self) -> tuple[Array, Array, Array]:
        """From the mean. Then their mean square, and whether that is only the mean's rounding error."""
        centre = self.mean(self.arrays[0])
        deviations = self.arrays[0] - centre
        variance = self.mean(abs(deviations) ** 2)
        return deviations, variance, variance <= abs(ops.finfo(centre).eps * centre) ** 2

    def result(self, x: Array, keepdims: Any) -> Array:
        return x if keepdims else ops.squeeze(x, self.axis)


@overloads(scipy.stats.zscore)
def _zscore(a: Any, axis: Any, ddof: Any, nan_policy: str) -> Array:
    sample = _Sample(axis, nan_policy, a)
    (deviations, variance, is_flat), n = sample.deviations(), sample.count()
    return where(is_flat | (n <= ddof), math.nan, deviations / sqrt(variance * n / (n - ddof)))


@overloads(scipy.stats.skew)
def _skew(a: Any, axis: Any, bias: Any, nan_policy: str, keepdims: Any) -> Array:
    sample = _Sample(axis, nan_policy, a)
    (deviations, variance, is_flat), n = sample.deviations(), sample.count()
    skew = sample.mean(deviations**3) / variance**1.5
    if not bias:
        skew = where(n > 2, sqrt(n * (n - 1)) / (n - 2) * skew, skew)
    return sample.result(where(is_flat, math.nan, skew), keepdims)


@overloads(scipy.stats.kurtosis)
def _kurtosis(a: Any, axis: Any, fisher: Any, bias: Any, nan_policy: str, keepdims: Any) -> Array:
    sample = _Sample(axis, nan_policy, a)
    (deviations, variance, is_flat), n = sample.deviations(), sample.count()
    excess = sample.mean(deviations**4) / variance**2 - 3
    if not bias:
        excess = where(n > 3, (n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * excess + 6), excess)
    return sample.result(where(is_flat, math.nan, excess if fisher else excess + 3), keepdims)


@overloads(scipy.stats.entropy)
def _entropy(pk: Any, qk: Any, base: Any, axis: Any, nan_policy: str, keepdims: Any) -> Array:
    sample = _Sample(axis, nan_policy, pk, *([] if qk is None else [qk]))
    p, *q = (x / sample.total(x) for x in sample.arrays)
    # The infinite slope at an empty bin would reach every other through the normalisation.
    terms = special.rel_entr(p, *q) if q else where(p == 0, 0, special.entr(p))
    result = sample.total(terms)
    if base is not None:
        base = basic.operand(base, result.dtype)
        require(base > 0, ValueError, "`base` must be positive or `None`, not {}.", base)
        result /= log(base)
    return sample.result(result, keepdims)


@overloads(scipy.stats.gmean)
def _gmean(a: Any, axis: Any, dtype: Any, weights: Any, nan_policy: str, keepdims: Any) -> Array:
    given = [ops.asarray(x, dtype) for x in (a, weights) if x is not None]
    sample = _Sample(axis, nan_policy, *given)
    logs = log(sample.arrays[0])
    shares = ops.ones_like(logs) if weights is None else sample.arrays[1]
    return sample.result(exp(sample.total(shares * logs) / sample.total(shares)), keepdims)
