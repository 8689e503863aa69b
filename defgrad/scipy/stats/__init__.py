"""Overloads of `scipy.stats`.

`continuous` and `discrete` have the formulas of each standard distribution, and `univariate` adds
`loc`, `scale` and the edges to them all. `multivariate` has the distributions of vectors, and
`summaries` the statistics of a sample. `frozen` holds traced parameters.
"""

from __future__ import annotations

import functools
import sys

import scipy.stats

from defgrad.flow.overloads.draws import refuse_draws
from defgrad.flow.overloads.refusals import naming
from defgrad.flow.overloads.registry import converting, find, reaches_traced, register, when_traced
from defgrad.scipy.stats import multivariate, summaries, univariate

__all__ = ["multivariate", "summaries", "univariate"]

refuse_draws(
    method
    for name, module in list(sys.modules.items())
    if name.startswith("scipy.stats.")
    for cls in vars(module).values()
    if isinstance(cls, type)
    for method in map(vars(cls).get, ("rvs", "sample"))
    if callable(method)
)

# Other statistics work on our arrays through the Array API, but share a wrapper that branches on NaN.
for _function in vars(scipy.stats).values():
    if getattr(_function, "__code__", None) is scipy.stats.skew.__code__ and not find(_function):
        _converted = functools.partial(naming, _function, converting(_function))
        register(_function, when_traced(_function, _converted, reaches_traced))
