"""What happens when Python asks a traced array for a value that it does not have yet."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from defgrad.errors import TraceError
from defgrad.ir import Expr, prim
from defgrad.ir.dataflow import bits, sources
from defgrad.source import user_source
from defgrad.tracer.retracing import NeedsIndices, Reason, Retrace
from defgrad.tracer.scope import Scope, state, traced_state

if TYPE_CHECKING:
    from defgrad.tracer.array import Array

_NUMBER = "Keep it as an array, or name the argument that it comes from in `static=`."
_ADVICE = {
    "bool": (
        "Python needs True or False here, because this code was not converted: its source is "
        "missing, it belongs to an installed library or is called by one, or it "
        "decides what a generator or a comprehension yields. Use the explicit forms:\n"
        "    dg.cond(x > 0, lambda: a, lambda: b)      instead of  a if x > 0 else b\n"
        "    dg.while_loop(lambda x: x < 1, step, x)   instead of  while x < 1: x = step(x)"
    ),
    "index": (
        "Shapes, axes and indices of Python lists must be known while tracing. Index an array "
        "instead (`dg.asarray(items)[i]`), keep a fixed shape and mask it with `dg.where`, or name "
        "the argument that it comes from in `static=`."
    ),
    "numpy": (
        "It is being converted to a NumPy array, which would lose its gradient. For a list of traced "
        "values, use `dg.stack`. For a library's function, give it a stand-in with `dg.overload`, or "
        "run it on the host with `dg.callback`."
    ),
}
_REFUSAL = "__defgrad_refusal__"
#: What to call in the place of a function of SciPy's that has no overload.
_EQUIVALENTS = {
    "integrate.ode": "integrate.solve_ivp",
    "integrate.nquad": "integrate.quad",
    "interpolate.Akima1DInterpolator": "interpolate.PchipInterpolator",
    "interpolate.InterpolatedUnivariateSpline": "interpolate.make_interp_spline",
    "interpolate.RectBivariateSpline": "interpolate.RegularGridInterpolator",
    "interpolate.splrep": "interpolate.make_interp_spline",
    "linalg.eig_banded": "linalg.eigh",
    "optimize.broyden1": "optimize.root",
    "optimize.fmin": "optimize.minimize",
    "optimize.fmin_bfgs": "optimize.minimize",
    "optimize.fmin_l_bfgs_b": "optimize.minimize",
    "optimize.fminbound": "optimize.minimize_scalar",
    "optimize.leastsq": "optimize.least_squares",
    "optimize.lsq_linear": "optimize.least_squares",
    "optimize.newton_krylov": "optimize.root",
    "optimize.nnls": "optimize.least_squares",
    "sparse.linalg.lgmres": "sparse.linalg.gmres",
    "sparse.linalg.minres": "sparse.linalg.gmres",
    "sparse.linalg.spilu": "sparse.linalg.splu",
    "sparse.linalg.spsolve_triangular": "sparse.linalg.spsolve",
}


class IntegerArguments(dict[Expr, Reason]):
    """The parameters that stand for Python ints and bools, each with the reason to give that up."""


class IndexArguments(dict[Expr, NeedsIndices]):
    """The parameters that are arrays of integers or bools, likewise."""


def leaked(x: Array) -> TraceError:
    source = x._value.source
    made = f" It was made at {source.quote()}" if source else ""
    assert x._scope is not None
    return TraceError(
        f"A traced {x._type} is used outside {x._scope.label}, where it was traced. Return it from "
        f"there, or store it in a variable, an attribute, a list or a dict.{made}"
    )


def require_visible(x: Array) -> Scope:
    """The scope of the traced `x`, which must enclose the running code."""
    scope, current = x._scope, state.scope
    if scope is None or scope.closed or current is None or scope.trace is not current.trace:
        raise leaked(x)
    return scope


def _deciding_inputs(node: Expr) -> Sequence[Expr]:
    if node.op is not prim.get:
        return node.inputs
    whole = node.inputs[0]
    return [whole.inputs[i] for i in bits(sources(whole)[node.attrs["index"]])]


def specialise_on(x: Array) -> None:
    """If Python int and bool arguments alone decide `x`, trace again with their values."""
    now = x._now()
    if (
        now._scope is None
        or state.scope is None
        or not (integers := traced_state(IntegerArguments))
    ):
        return
    needed = []
    seen, pending = {now._value}, collections.deque([(now._scope, now._value)])
    while pending:
        scope, node = pending.popleft()
        inputs = _deciding_inputs(node)
        if node in scope.captures:
            outside = scope.captures[node]
            if outside._scope is not None:
                scope, inputs = outside._scope, [outside._value]
        elif node in integers:
            needed.append(dataclasses.replace(integers[node], source=user_source()))
        elif node.op is prim.param:
            return
        pending += [(scope, operand) for operand in inputs if operand not in seen]
        seen.update(inputs)
    if needed:
        raise Retrace(*needed)


def refuse(x: Array, use: str) -> NoReturn:
    require_visible(x)
    specialise_on(x)
    error = TraceError(
        f"The value of a traced {x._type} is not known until the program runs. "
        + _ADVICE.get(use, f"`{use}` needs it now. {_NUMBER}")
    )
    vars(error)[_REFUSAL] = True
    raise error


def is_refusal(error: BaseException) -> bool:
    """Whether `error` says that a traced array was asked for its value."""
    return _REFUSAL in vars(error)


def public_name(function: Any) -> str:
    """What users call a function, a ufunc or a method of SciPy or NumPy, such as `scipy.special.j0`."""
    owner = function.__self__ if isinstance(function, types.MethodType) else None
    name = getattr(function, "__name__", type(function).__name__)
    modules = [
        x for x in sys.modules if x.partition(".")[0] in ("numpy", "scipy") and "._" not in x
    ]
    # A frozen distribution holds a copy of the public one.
    copied = type(getattr(owner, "dist", None) or getattr(owner, "_dist", None))

    def is_form_of(x: Any, target: Any) -> bool:
        if target is copied:
            return x is not None and type(x) is copied
        return x is target or (isinstance(x, types.FunctionType) and inspect.unwrap(x) is target)

    for target in [function] if owner is None else [owner, copied, type(owner)]:
        for module in sorted(modules, key=lambda x: (x.count("."), x)):
            items = getattr(sys.modules[module], "__dict__", {}).items()
            if found := [key for key, x in items if key[0] != "_" and is_form_of(x, target)]:
                whole = f"{module}.{name if name in found else found[0]}"
                return whole if owner is None or name == "__call__" else f"{whole}.{name}"
    return name


def no_overload(function: Any) -> str:
    """The message for a library's `function` that cannot take traced values."""
    name = public_name(function)
    equivalent = _EQUIVALENTS.get(name.removeprefix("scipy."))
    first = f"Use `scipy.{equivalent}`, which can. Or write" if equivalent else "Write"
    return (
        f"`{name}` cannot take traced values, because defgrad has no overload for it. {first} a "
        "stand-in and register it with `dg.overload`. To run the original on the host, call it through "
        "`dg.callback`, and give it a derivative with `dg.custom_grad`."
    )
