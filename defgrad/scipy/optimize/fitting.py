"""`least_squares` and `curve_fit`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from defgrad import ops
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.scipy.binding import known_options, overloads, require_finite, unsupported
from defgrad.scipy.optimize.marquardt import Loss, fitted
from defgrad.scipy.optimize.optimum import Limits, optimum
from defgrad.scipy.solvers.jacobians import jacobians_of
from defgrad.scipy.solvers.results import message, result
from defgrad.scipy.solvers.staged import Staged, in_full_precision, with_arguments
from defgrad.tracer.array import Array, is_traced

#: For a squared residual: the loss, and its first two derivatives.
_LOSSES: dict[str, Callable[[Array], tuple[Array, Array, Array]]] = {
    "linear": lambda z: (z, ops.ones_like(z), ops.zeros_like(z)),
    "soft_l1": lambda z: (2 * z / (ops.sqrt(1 + z) + 1), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5),
    "huber": lambda z: (
        ops.where(z <= 1, z, 2 * ops.sqrt(z) - 1),
        ops.where(z <= 1, 1, z**-0.5),
        ops.where(z <= 1, 0, -0.5 * z**-1.5),
    ),
    "cauchy": lambda z: (ops.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (ops.arctan(z), 1 / (1 + z * z), -2 * z / (1 + z * z) ** 2),
}
#: Options that tune an iteration which is not ours.
_TUNING: tuple[str, ...] = ("jac", "x_scale", "diff_step", "tr_solver", "tr_options", "verbose")
_TUNING += ("workers", "method", "epsfcn", "factor", "diag", "col_deriv")
_MESSAGES = {
    0: "The fit did not converge within the limit on evaluations.",
    1: "The gradient is within `gtol`.",
    2: "The change in the cost is within `ftol`.",
    3: "The step is within `xtol`.",
    4: "The change in the cost is within `ftol`, and the step within `xtol`.",
}


def _loss(name: Any, scale: Any) -> Loss:
    if callable(name):
        unsupported(
            optimize.least_squares, "loss=<a function>", f"Use one of {', '.join(_LOSSES)}."
        )
    if name not in _LOSSES:
        raise ArgumentError(f"`loss` is one of {', '.join(_LOSSES)}, not {name!r}.")

    def loss(residuals: Array) -> tuple[Array, Array]:
        values, weights, _ = _LOSSES[name]((residuals / scale) ** 2)
        return scale**2 / 2 * values.sum(), weights

    return loss


@overloads(optimize.least_squares, ignoring=_TUNING)
def least_squares(
    fun: Any,
    x0: Any,
    bounds: Any = (-math.inf, math.inf),
    ftol: Any = 1e-8,
    xtol: Any = 1e-8,
    gtol: Any = 1e-8,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    max_nfev: Any = None,
    args: Any = (),
    kwargs: Any = None,
    jac_sparsity: Any = None,
) -> Any:
    def residuals(x: Array) -> Array:
        values = in_full_precision(with_arguments(fun, tuple(args), kwargs)(x))
        if values.ndim > 1:
            raise ShapeError(f"The residuals must be a vector, not {values._type}. Use `ravel`.")
        if is_complex(values.dtype):
            raise DTypeError("The residuals are complex. Return their real and imaginary parts.")
        return basic.flat(values)

    start = basic.stop_grad(in_full_precision(x0))
    if start.ndim > 1 or is_complex(start.dtype):
        raise ShapeError(f"`x0` must be a real vector, not {start._type}.")
    start = basic.flat(start)
    limits = Limits.around(start, *((bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds))
    text = "The first guess {} is outside its bounds."
    require((start >= limits.low) & (start <= limits.high), ArgumentError, text, start)
    f, f_scale = Staged.of(residuals, [start], "the residuals", 1), in_full_precision(f_scale)
    jacobians, tolerances = jacobians_of(f), [0.0 if x is None else x for x in (gtol, ftol, xtol)]
    most = 200 * (len(start) + 1) if max_nfev is None else max_nfev
    fixed_loss = _loss(loss, basic.stop_grad(f_scale))
    fit = fitted(f.frozen(), jacobians, fixed_loss, start, limits.frozen(), tolerances, most)

    f = f.silent()
    cost = Staged.built(lambda x: [_loss(loss, f_scale)(f(x))[0]], [start])
    slope = cost.frozen().gradient(fit.x)
    x, value = optimum(cost, fit.x, slope, limits, fit.status > 0)
    f.store_at([x])
    values, jacobian, is_pinned = f(x), jacobians.at(f, x), limits.frozen().pinned(fit.x, slope)
    if loss != "linear":
        # As in SciPy, so that `jac.T @ jac` is near the Hessian of the cost.
        _, first, second = _LOSSES[loss](z := (values / f_scale) ** 2)
        weights = ops.maximum(first + 2 * z * second, float(np.finfo(z.dtype).eps))
        jacobian = jacobians.scaled(jacobian, ops.sqrt(weights), ops.ones_like(x))
    matrix = jacobians.matrix(jacobian)
    return result(
        message=message(fit.status, _MESSAGES),
        success=fit.status > 0,
        status=fit.status,
        fun=values,
        x=x,
        cost=value,
        jac=matrix if isinstance(matrix, Array) or jac_sparsity is not None else matrix.toarray(),
        grad=cost.gradient(x),
        optimality=abs(basic.keep(~is_pinned, slope)).max(),
        active_mask=ops.where(is_pinned, ops.where(slope > 0, -1, 1), 0),
        nfev=fit.evaluations,
        njev=fit.jacobians,
    )


def _first_guess(f: Any, bounds: Any) -> Array:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    count = sum(x.kind in kinds for x in inspect.signature(f).parameters.values()) - 1
    if count < 1:
        raise ArgumentError("The number of parameters is not clear from the function. Give `p0`.")
    ones = in_full_precision(np.ones(count))
    low, high = Limits.around(ones, *((bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds))
    one_sided = ops.where(ops.isfinite(low), low + 1, ops.where(ops.isfinite(high), high - 1, 1))
    return ops.where(ops.isfinite(high - low), (low + high) / 2, one_sided)


def _whitening(sigma: Any, count: int) -> Callable[[Array], Array]:
    spread = in_full_precision(1.0 if sigma is None else sigma)
    if spread.size == 1 or spread.shape == (count,):
        return lambda residuals: residuals / basic.flat(spread)
    if spread.shape != (count, count):
        raise ShapeError(f"For {count} points, `sigma` cannot be {spread._type}.")
    factor = ops.linalg.cholesky(spread)
    require(ops.isfinite(factor), ArgumentError, "`sigma` must be positive definite.")
    return lambda residuals: ops.linalg.solve_triangular(factor, residuals, lower=True)


@overloads(optimize.curve_fit, ignoring=_TUNING)
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any,
    sigma: Any,
    absolute_sigma: Any,
    check_finite: Any,
    bounds: Any,
    full_output: Any,
    kwargs: dict[str, Any],
) -> Any:
    used = ("ftol", "xtol", "gtol", "loss", "f_scale", "max_nfev", "maxfev")
    given = known_options(optimize.curve_fit, kwargs, used, _TUNING)
    given["max_nfev"] = given.pop("maxfev", None) or given.get("max_nfev")
    y = in_full_precision(ydata)
    if isinstance(xdata, list | tuple | np.ndarray | Array):
        xdata = in_full_precision(xdata)
        xdata = xdata if is_traced(xdata) else np.array(xdata)
    if check_finite is not False:
        require_finite(y, *([basic.operand(xdata)] if hasattr(xdata, "dtype") else []))
    whitened, model = _whitening(sigma, y.size), with_arguments(f, ())
    start = _first_guess(f, bounds) if p0 is None else p0
    fit = least_squares(lambda p: whitened(model(xdata, *p) - y), start, bounds, **given)
    text = "Optimal parameters not found. Give a better `p0`, or raise `maxfev`."
    require(fit.success, RuntimeError, text)

    jacobian, spare = fit.jac, len(fit.fun) - len(fit.x)
    # With columns of one size, only a true dependence among them makes this singular.
    sizes = basic.stop_grad(ops.linalg.norm(jacobian, axis=0))
    covariance = ops.linalg.inv((jacobian / sizes).T @ (jacobian / sizes)) / ops.outer(sizes, sizes)
    if not absolute_sigma:
        covariance = covariance * (2 * fit.cost / spare if spare > 0 else math.nan)
    is_known = ops.isfinite(covariance).all() & (ops.diagonal(covariance) >= 0).all()
    text = "The covariance of the parameters could not be estimated."
    warn_unless(is_known, optimize.OptimizeWarning, text)
    covariance = ops.where(is_known, covariance, math.inf)
    if full_output:
        return fit.x, covariance, {"nfev": fit.nfev, "fvec": fit.fun}, fit.message, fit.status
    return fit.x, covariance
