"""The methods of univariate distributions: `loc`, `scale`, the support, and invalid parameters."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import scipy.stats

from defgrad.flow.mutation import snapshots
from defgrad.flow.overloads.refusals import naming
from defgrad.flow.overloads.registry import reaches_traced, register
from defgrad.ops import floor, isinf, log, sqrt, where
from defgrad.ops.core import basic
from defgrad.ops.core.constancy import stop_grad
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.lengths import rules
from defgrad.scipy.binding import COVERED
from defgrad.scipy.stats import continuous, discrete
from defgrad.scipy.stats.family import Family, constant_if_infinite
from defgrad.scipy.stats.frozen import FrozenDistribution, real
from defgrad.tracer.array import Array
from defgrad.upcalls import runtime

FAMILIES = continuous.FAMILIES | discrete.FAMILIES
#: A distribution function's values below the support and above it.
_TAILS = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-math.inf, 0), "logsf": (0, -math.inf)}
_OF_A_POINT = ("pdf", "logpdf", "pmf", "logpmf", *_TAILS, "ppf", "isf", "interval")
_METHODS = (*_OF_A_POINT, "mean", "var", "std", "median", "entropy", "support")


def _standardised(family: Family, x: Array, loc: Array, scale: Array) -> Array:
    if isinstance(family, discrete.Discrete):
        return stop_grad(x - loc)
    return (x - loc) / scale


def _density(method: str, family: Family, z: Array, scale: Array) -> Array:
    low, high = family.support()
    outside = (z <= low) | (z >= high) if family.is_open else (z < low) | (z > high)
    outside |= isinf(z)
    if isinstance(family, discrete.Discrete):
        outside |= floor(z) < z
    if method.startswith("log"):
        return where(outside, -math.inf, family.logpdf(z) - log(scale))
    return where(outside, 0, constant_if_infinite(family.pdf(z)) / scale)


def _tail(method: str, family: Family, z: Array) -> Array:
    (low, high), (below, above) = family.support(), _TAILS[method]
    if isinstance(family, discrete.Discrete):
        z, low = floor(z), low - 1
    return where(z <= low, below, where(z >= high, above, getattr(family, method)(z)))


def _quantile(method: str, family: Family, q: Array) -> Array:
    low, high = family.support()
    if isinstance(family, discrete.Discrete):
        low -= 1
    first, last = (low, high) if method == "ppf" else (high, low)
    inside = where((q > 0) & (q < 1), getattr(family, method)(q), math.nan)
    return where(q == 0, first, where(q == 1, last, inside))


def _moment(method: str, family: Family, loc: Array, scale: Array) -> Array:
    standard = basic.operand(getattr(family, method.replace("std", "var"))(), scale.dtype)
    if method == "mean":
        return loc + scale * standard
    if method == "entropy":
        return standard + log(scale)
    return scale * sqrt(standard) if method == "std" else scale**2 * standard


@op
def evaluated(method: str, kind: type[Family], point: Any, *parameters: Any) -> Array:
    """`parameters` are the shapes, `loc` and `scale`. They are not broadcast until they must be."""
    # What depends on concrete data alone, such as `gammaln(k + 1)`, is computed while tracing.
    operands = [real(y) for y in (point, *parameters)]
    x, *shapes, loc, scale = (basic.cast(y, basic.common_dtype(*operands)) for y in operands)
    shape = basic.common_shape(*(y.shape for y in (x, *shapes, loc, scale)))
    family = kind(*shapes)
    valid, scale = family.is_valid() & (scale > 0) & (loc == loc), scale * family.unit
    if method in ("ppf", "isf"):
        result = loc + scale * _quantile(method, family, x)
    elif method in _OF_A_POINT:
        z = _standardised(family, x, loc, scale)
        valid = valid & (z == z)
        result = (
            _tail(method, family, z) if method in _TAILS else _density(method, family, z, scale)
        )
    else:
        result = _moment(method, family, loc, scale)
    return basic.broadcast(where(valid, constant_if_infinite(result), math.nan), shape)


rules.rule(evaluated)(rules.elementwise)


def _called(method: str, kind: type[Family], point: Any, *parameters: Any) -> Any:
    def ppf(q: Any) -> Array:
        return evaluated("ppf", kind, q, *parameters)

    if method == "interval":
        mass = real(point)
        message = "The `confidence` of an interval must be between 0 and 1, not {}."
        require(~((mass < 0) | (mass > 1)), ValueError, message, mass)
        return ppf((1 - mass) / 2), ppf((1 + mass) / 2)
    if method == "support":
        return ppf(0) + issubclass(kind, discrete.Discrete), ppf(1)
    return ppf(0.5) if method == "median" else evaluated(method, kind, point, *parameters)


def _signature(dist: Any, leading: list[str]) -> inspect.Signature:
    """SciPy declares the parameters as `*args` and `**kwds`."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = [*leading, *(dist.shapes or "").replace(",", " ").split()]
    optional = {"loc": 0} | ({"scale": 1} if isinstance(dist, scipy.stats.rv_continuous) else {})
    return inspect.Signature(
        [inspect.Parameter(name, kind) for name in required]
        + [inspect.Parameter(name, kind, default=x) for name, x in optional.items()]
    )


def _public(dist: Any) -> Any:
    """Freezing copies a distribution. This is its original in `scipy.stats`, if it has one."""
    found = getattr(scipy.stats, dist.name, dist)
    return found if type(found) is type(dist) and (found.a, found.b) == (dist.a, dist.b) else dist


def _method(original: Any, dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`original` is a method of all continuous or all discrete distributions."""
    method, public = original.__name__, _public(dist)
    kind = FAMILIES.get(dist.name) if public is getattr(scipy.stats, dist.name, None) else None
    if kind is None or not reaches_traced((args, kwargs)):
        # A subclass may have the user's code in it.
        snapshots.anything_may_change()
        return naming(original.__get__(public), original, dist, *args, **kwargs)
    leading = list(inspect.signature(original).parameters)[1:2] if method in _OF_A_POINT else []
    given = _signature(dist, leading).bind(*args, **kwargs)
    given.apply_defaults()
    point, scale = [] if leading else [0], [] if "scale" in given.arguments else [1]
    return _called(method, kind, *point, *given.args, *scale)


def _frozen_method(original: Any, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`original` is a method of SciPy's frozen distributions, and `frozen` may be one of ours."""
    point = inspect.signature(original).bind(frozen, *args, **kwargs).args[1:]
    method = runtime.callee(getattr(frozen.dist, original.__name__))
    return method(*point, *frozen.args, **frozen.kwds)


def _methods_of(*instances: Any) -> dict[str, list[Any]]:
    found = {name: [getattr(type(x), name, None) for x in instances] for name in _METHODS}
    return {name: list(filter(None, methods)) for name, methods in found.items()}


_FROZEN_METHODS = _methods_of(scipy.stats.norm(), scipy.stats.poisson(1))


class Univariate(FrozenDistribution):
    def __getattr__(self, name: str) -> Any:
        if name in _METHODS and hasattr(self.dist, name):
            return functools.partial(_frozen_method, _FROZEN_METHODS[name][0], self)
        return super().__getattr__(name)


def _freeze(dist: Any, /, *args: Any, **kwds: Any) -> Any:
    if not reaches_traced((args, kwds)):
        return dist.freeze(*args, **kwds)
    _signature(dist, []).bind(*args, **kwds)
    return Univariate(_public(dist), *args, **kwds)


register(scipy.stats.rv_continuous.__call__, _freeze)
register(scipy.stats.rv_continuous.freeze, _freeze)
for _name, _originals in _methods_of(scipy.stats.norm, scipy.stats.poisson).items():
    for _original in _originals:
        register(_original, functools.partial(_method, _original))
    for _original in _FROZEN_METHODS[_name]:
        register(_original, functools.partial(_frozen_method, _original))
COVERED.extend(f"scipy.stats.{name}" for name in FAMILIES)
