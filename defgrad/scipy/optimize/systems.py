"""`fsolve` and `root`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scipy import optimize

from defgrad.compiler.transforms import implicit
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import warn_unless
from defgrad.scipy.binding import known_options, overloads
from defgrad.scipy.optimize import dogleg
from defgrad.scipy.optimize.fitting import least_squares
from defgrad.scipy.solvers.complex_numbers import as_real, restored
from defgrad.scipy.solvers.jacobians import jacobians_of
from defgrad.scipy.solvers.results import message, result
from defgrad.scipy.solvers.staged import (
    Staged,
    in_full_precision,
    is_differentiated,
    with_arguments,
)
from defgrad.tracer.array import Array

#: These take `x` as a real vector. The others keep its shape and dtype.
_FLAT = ("hybr", "lm")
_METHODS: tuple[str, ...] = (
    *_FLAT,
    "broyden1",
    "broyden2",
    "anderson",
    "linearmixing",
    "diagbroyden",
)
_METHODS += ("excitingmixing", "krylov", "df-sane")
#: Options that tune an iteration which is not ours.
_TUNING = {"band", "col_deriv", "diag", "disp", "eps", "epsfcn", "fatol", "ftol", "gtol"}
_TUNING |= {"jac_options", "line_search", "xatol"}
_MESSAGES = {
    dogleg.CONVERGED: "The solution converged.",
    dogleg.TIRED: "The limit on evaluations of the function was reached.",
    dogleg.STALLED: "The iteration is not making good progress. Try another start.",
}


def _root(
    function: Callable[[Array], Any], x0: Array, xtol: Any, most: Any, factor: Any
) -> tuple[Array, Array, dogleg.Search]:
    def residual(x: Array) -> Array:
        value = in_full_precision(function(restored(x, x0._type)))
        if value.size != x0.size:
            raise ShapeError(
                f"There are {x0.size} unknowns, but the function gives {value._type}. For more "
                "equations than unknowns, use `least_squares`."
            )
        if is_complex(value.dtype) and not is_complex(x0.dtype):
            raise DTypeError("The function is complex. Return its real and imaginary parts.")
        return as_real(basic.cast(value, x0.dtype))

    start = basic.stop_grad(as_real(x0))
    f = Staged.of(residual, [start], "the function")
    jacobians = jacobians_of(f)
    most = most or 100 * (len(start) + 1)
    last = dogleg.solved(f.frozen(), jacobians, start, xtol, most, factor)
    solver = jacobians.solver(f, last.x) if is_differentiated() else None
    x = implicit.root(last.x, f.silent(), solver, last.status == dogleg.CONVERGED)
    f.store_at([x])
    return restored(x, x0._type), restored(last.value, x0._type), last


@overloads(optimize.fsolve, ignoring=["fprime", *_TUNING])
def fsolve(
    func: Any, x0: Any, args: Any, full_output: Any, xtol: Any, maxfev: Any, factor: Any
) -> Any:
    start = basic.flat(in_full_precision(x0))
    x, value, last = _root(with_arguments(func, args), start, xtol, maxfev, factor)
    if full_output:
        details = {"nfev": last.evaluations, "njev": last.jacobians, "fvec": value}
        return x, details, last.status, message(last.status, _MESSAGES)
    for status in (dogleg.TIRED, dogleg.STALLED):
        warn_unless(last.status != status, RuntimeWarning, f"`fsolve` failed. {_MESSAGES[status]}")
    return x


@overloads(optimize.root)
def root(fun: Any, x0: Any, args: Any, method: Any, jac: Any, tol: Any, options: Any) -> Any:
    if (method := method.lower()) not in _METHODS:
        raise ArgumentError(f"`root` has no method {method!r}.")
    given = known_options(optimize.root, options, ("xtol", "maxfev", "maxiter", "factor"), _TUNING)
    function, start = with_arguments(fun, args), in_full_precision(x0)
    value = (lambda x: function(x)[0]) if jac is True else function
    xtol = given.get("xtol", 1.49012e-8 if tol is None else tol)
    most = given.get("maxfev", given.get("maxiter"))
    if method == "lm":
        return least_squares(value, basic.flat(start), xtol=xtol, max_nfev=most or None)
    start = basic.flat(start) if method in _FLAT else start
    x, residual, last = _root(value, start, xtol, most, given.get("factor", 100))
    return result(
        x=x,
        success=last.status == dogleg.CONVERGED,
        status=last.status,
        method=method,
        fun=residual,
        nfev=last.evaluations,
        njev=last.jacobians,
        nit=last.jacobians,
        message=message(last.status, _MESSAGES),
    )
