"""`minimize` and `minimize_scalar`.

A derivative is only as accurate as the minimum, so both go on well beyond the tolerance that is asked.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import optimize

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops import isfinite, linalg, maximum, minimum, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.binding import known_options, overloads, unsupported
from defgrad.scipy.optimize.descent import descended, steepness
from defgrad.scipy.optimize.line_minimum import GOLDEN, bracketed, narrowed
from defgrad.scipy.optimize.optimum import Limits, optimum
from defgrad.scipy.solvers.brackets import Point
from defgrad.scipy.solvers.results import message, result
from defgrad.scipy.solvers.staged import Staged, in_full_precision, scalar, with_arguments
from defgrad.tracer.array import Array

_UNBOUNDED = ("bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_BOUNDED = ("l-bfgs-b", "tnc", "slsqp", "nelder-mead", "powell", "trust-constr", "cobyla", "cobyqa")
#: Options that tune an iteration which is not ours.
_TUNING = {"adaptive", "c1", "c2", "disp", "eps", "fatol", "finite_diff_rel_step", "ftol", "iprint"}
_TUNING |= {"maxcor", "maxfev", "maxfun", "maxls", "norm", "verbose", "xatol", "xrtol", "xtol"}
_MESSAGES = {
    0: "A minimum was found.",
    1: "The limit on iterations was reached.",
    2: "The descent stopped on a slope. The function may have a kink, or no minimum.",
    3: "The function is not finite.",
}
#: The descent aims at this share of the gradient that is asked.
_BEYOND = 1e-7
#: The most variables for which a result has the inverse of the Hessian.
_MOST_INVERTED = 100


def _box(bounds: Any, x: Array) -> Limits:
    if bounds is None:
        return Limits.around(x)
    if hasattr(bounds, "lb"):
        return Limits.around(x, bounds.lb, bounds.ub)
    if len(bounds) not in (1, len(x)):
        raise ShapeError(f"There are {len(x)} variables, but {len(bounds)} pairs of bounds.")
    low = [-math.inf if pair[0] is None else pair[0] for pair in bounds]
    return Limits.around(x, low, [math.inf if pair[1] is None else pair[1] for pair in bounds])


@overloads(optimize.minimize, ignoring=["hess", "hessp"])
def minimize(
    fun: Any,
    x0: Any,
    args: Any,
    method: Any,
    jac: Any,
    bounds: Any,
    constraints: Any,
    tol: Any,
    options: Any,
) -> Any:
    if constraints:
        way_out = "Use `bounds` or a change of variables, or solve the KKT conditions with `root`."
        unsupported(optimize.minimize, "constraints", way_out)
    if callable(method):
        unsupported(optimize.minimize, "method=<a function>", "Name one of SciPy's own.")
    method = (method or ("bfgs" if bounds is None else "l-bfgs-b")).lower()
    if method not in _UNBOUNDED + _BOUNDED:
        raise ArgumentError(f"`minimize` has no method {method!r}.")
    if bounds is not None and method in _UNBOUNDED:
        unsupported(
            optimize.minimize, "bounds", f"SciPy's {method!r} ignores them. Use 'L-BFGS-B'."
        )
    given = known_options(optimize.minimize, options, ("gtol", "maxiter"), _TUNING)
    start, function = basic.stop_grad(in_full_precision(x0)), with_arguments(fun, args)
    if start.ndim > 1:
        raise ShapeError(f"`x0` must be a vector, not {start._type}. Flatten it with `ravel`.")

    def objective(x: Array) -> Array:
        return scalar(function(x)[0] if jac is True else function(x), "The objective")

    start = basic.flat(start)
    has_inverse = method == "bfgs" and len(start) <= _MOST_INVERTED
    f, limits = Staged.of(objective, [start], "the objective", 1 + has_inverse), _box(bounds, start)
    gtol = basic.operand(given.get("gtol", 1e-5 if tol is None else tol))
    most = given.get("maxiter", max(15_000, 200 * len(start)))
    last, first_slope = descended(
        f.frozen(), start, limits.frozen(), _BEYOND * minimum(gtol, 1e-5), most
    )
    place, slope = last.place, steepness(last.place, limits.frozen())
    is_tired, is_finite = last.iterations >= most, isfinite(place.value) & isfinite(slope)
    # Rounding may keep the gradient of a large function above any fixed tolerance.
    is_flat = (slope <= gtol) | (
        ~is_tired & (slope <= np.finfo(start.dtype).eps ** 0.5 * first_slope)
    )
    status = where(is_finite, where(is_flat, 0, where(is_tired, 1, 2)), 3)
    x, value = optimum(f, place.x, place.gradient, limits, status == 0)
    f.store_at([x])
    slopes = Staged.built(lambda x: [f.silent().gradient(x)], [x])
    return result(
        message=message(status, _MESSAGES),
        success=status == 0,
        status=status,
        fun=value,
        x=x,
        nit=last.iterations,
        jac=slopes(x),
        **({"hess_inv": linalg.inv(slopes.jacobian(x))} if has_inverse else {}),
        nfev=last.evaluations,
        njev=last.evaluations,
    )


def _start(f: Any, bracket: Any, bounds: Any) -> tuple[Array, Point, Array, Array]:
    """Two ends, a point between them, and whether a minimum is known to be there."""
    given = bounds if bounds is not None else (0.0, 1.0) if bracket is None else bracket
    ends = [basic.stop_grad(scalar(x, "An end of the interval")) for x in given]
    if bounds is None and len(ends) == 2:
        return bracketed(f, *ends)
    if len(ends) != 2 + (bounds is None):
        raise ArgumentError("`bounds` has two numbers, and `bracket` has two or three.")
    low, high = minimum(ends[0], ends[-1]), maximum(ends[0], ends[-1])
    require(isfinite(high - low), ArgumentError, "The ends of the interval must be finite.")
    x = ends[1] if bounds is None else low + GOLDEN * (high - low)
    inner = Point(x, f(x))
    if bounds is None:
        is_valid = (low < x) & (x < high) & (inner.value < minimum(f(low), f(high)))
        require(is_valid, ArgumentError, "The middle of `bracket` must have its lowest value.")
    return low, inner, high, basic.operand(True)


@overloads(optimize.minimize_scalar)
def minimize_scalar(
    fun: Any, bracket: Any, bounds: Any, args: Any, method: Any, tol: Any, options: Any
) -> Any:
    if callable(method):
        unsupported(optimize.minimize_scalar, "method=<a function>", "Name one of SciPy's own.")
    method = (method or ("brent" if bounds is None else "bounded")).lower()
    if method not in (("brent", "golden") if bounds is None else ("bounded",)):
        raise ArgumentError(
            f"`method` is 'bounded' with `bounds`, and else 'brent' or 'golden', not {method!r}."
        )
    given = known_options(optimize.minimize_scalar, options, ("xatol", "xtol", "maxiter"), ["disp"])
    start = basic.flat(in_full_precision(0.0))
    f = Staged.of(
        lambda x: scalar(with_arguments(fun, args)(x[0]), "The objective"),
        [start],
        "the objective",
        1,
    )
    limits, constant = Limits.around(start, *(() if bounds is None else bounds)), f.frozen()

    def along(x: Array) -> Array:
        return constant(x[None])

    low, inner, high, is_bracketed = _start(along, bracket, bounds)
    xatol, xrtol = 3e-11, given.get("xtol", tol or 0.0)
    if bounds is not None:
        xatol, xrtol = given.get("xatol", tol or 1e-5), 0.0
    most = where(is_bracketed, given.get("maxiter", 500), 0)
    found, is_narrow = narrowed(along, low, inner, high, xatol, xrtol, most)
    success = is_bracketed & is_narrow

    # Values find a minimum to half the digits, and never reach a bound. Slopes do the rest.
    margin = found.high - found.low
    near = Limits(
        *(limits.frozen().clipped(x[None]) for x in (found.low - margin, found.high + margin))
    )
    last, first_slope = descended(
        constant, found.best.x[None], near, 0 * low, where(success, 20, 0)
    )
    slope, place = steepness(last.place, limits.frozen()), last.place
    is_flat = (slope <= 1e-3 * first_slope) | (
        slope * maximum(margin, 1e-3 * abs(place.x[0])) <= 1e-12 * abs(place.value)
    )
    x, value = optimum(f, place.x, place.gradient, limits, success & is_flat)
    f.store_at([x])
    status = where(success, 0, where(is_bracketed & isfinite(value), 1, 2))
    texts = {0: _MESSAGES[0], 1: _MESSAGES[1], 2: "No finite minimum could be bracketed."}
    return result(
        message=message(status, texts),
        success=success,
        status=status,
        fun=value,
        x=x[0],
        nit=found.iterations,
        nfev=1 + found.iterations + last.evaluations,
    )
