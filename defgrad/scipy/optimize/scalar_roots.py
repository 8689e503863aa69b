"""Roots of scalar functions, one or many at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from defgrad.compiler.transforms.implicit import by_division, root
from defgrad.errors import ArgumentError
from defgrad.ops import isfinite, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.scipy.binding import overloads
from defgrad.scipy.solvers.brackets import Point, bracketed_root
from defgrad.scipy.solvers.complex_numbers import root_of_any
from defgrad.scipy.solvers.loops import iterate
from defgrad.scipy.solvers.results import message, result
from defgrad.scipy.solvers.staged import (
    Staged,
    in_full_precision,
    is_differentiated,
    scalar,
    with_arguments,
)
from defgrad.tracer.array import Array

_BRACKETING = ("brentq", "brenth", "ridder", "toms748", "bisect")
_FLAGS = {1: "converged", 0: "convergence error"}


def _report(x: Array, converged: Array, iterations: Array, calls: Array, method: str) -> Any:
    flag = message(basic.cast(converged, iterations.dtype), _FLAGS)
    fields = {"iterations": iterations, "function_calls": calls, "converged": converged}
    return result(optimize.RootResults, root=x, **fields, flag=flag, method=method)


def _require_convergence(converged: Array, method: str, iterations: Array, x: Array) -> None:
    text = f"`{method}` has not converged after {{}} iterations, and is at {{}}."
    require(converged, RuntimeError, text, iterations, x.real)


def _in_bracket(
    method: str,
    f: Any,
    a: Any,
    b: Any,
    args: Any,
    xtol: Any = 2e-12,
    rtol: Any = 0.0,
    maxiter: Any = 100,
    full_output: Any = True,
    disp: Any = False,
) -> Any:
    ends = [basic.stop_grad(scalar(x, "An end of the bracket")) for x in (a, b)]
    staged = Staged.of(
        lambda x: scalar(with_arguments(f, args)(x), "The function's value"),
        ends[:1],
        "the function",
    )
    require(basic.operand(xtol) > 0, ArgumentError, "`xtol` must be positive.")
    constant = staged.frozen()
    first, last = (Point(x, constant(x)) for x in ends)
    is_one_side = ((first.value > 0) & (last.value > 0)) | ((first.value < 0) & (last.value < 0))
    text = "f(a) and f(b) must have different signs, but they are {} and {}. Widen the bracket."
    require(~is_one_side, ValueError, text, first.value, last.value)
    rtol = where(rtol < (least := 4 * float(np.finfo(first.x.dtype).eps)), least, rtol)
    best, converged, count = bracketed_root(
        constant, (first, last), xtol, rtol, maxiter, method != "bisect"
    )
    x, value = (basic.stack(column) for column in zip(first, last, best, strict=True))
    require(value == value, ValueError, "The function's value at x={} is NaN.", x)
    if disp:
        _require_convergence(converged, method, count, best.x)
    x, equation = best.x, staged.silent()
    if is_differentiated():
        # The sign may also change at a jump or a pole.
        slope, size = abs(equation.frozen().gradient(x)), abs(best.value)
        is_root = (size <= 100 * (xtol + rtol * abs(x)) * slope) | (
            size <= 1e-9 * abs(value[:2]).max()
        )
        x = root(x[None], lambda x: equation(x[0])[None], by_division, converged & is_root)[0]
    staged.store_at([x])
    return (x, _report(x, converged, count, count + 2, method)) if full_output else x


for _name in _BRACKETING:
    _stand_in = functools.partial(_in_bracket, _name)
    overloads(getattr(optimize, _name), ignoring=["k"])(_stand_in)


class _Iterate(NamedTuple):
    x: Array
    #: The point before, and its value.
    earlier: Array
    value: Array
    has_converged: Array
    is_stuck: Array
    iterations: Any


def _elementwise(function: Any, args: Any, x0: Array, label: str) -> Staged:
    def values(x: Array) -> Array:
        y = in_full_precision(with_arguments(function, args)(x))
        return y if x.ndim else scalar(y, f"The value of {label}")

    return Staged.of(values, [x0], label)


def _matched(function: Any, args: Any, x0: Any, label: str) -> tuple[Staged, Array]:
    """`function`, and `x0` with the shape and dtype of its values."""
    x = basic.stop_grad(in_full_precision(x0))
    staged = _elementwise(function, args, x, label)
    wider = basic.aligned(x, basic.zeros(staged.graph.out_types[0]))[0]
    return (
        (staged, x)
        if wider._type == x._type
        else (_elementwise(function, args, wider, label), wider)
    )


def _iterated(
    update: Callable[[_Iterate], tuple[Array, Array]],
    first: tuple[Array, Array, Array],
    is_close: Callable[[Array, Array], Array],
    most: Any,
) -> _Iterate:
    """Move each element by the step that `update` gives with its value, until that is small."""

    def advance(s: _Iterate) -> _Iterate:
        step, value = update(s)
        step = basic.keep((value != 0) & ~(s.has_converged | s.is_stuck), step)
        is_stuck = s.is_stuck | ~isfinite(step)
        x = s.x + basic.keep(~is_stuck, step)
        return _Iterate(x, s.x, value, is_close(x, s.x) & ~is_stuck, is_stuck, s.iterations + 1)

    def goes_on(s: _Iterate) -> Array:
        return (~(s.has_converged | s.is_stuck)).any() & (s.iterations < most)  # type: ignore[no-any-return]

    nowhere = basic.zeros_like(first[0]) != 0
    return iterate(goes_on, advance, _Iterate(*first, nowhere, nowhere, 0))


def _open_root(
    func: Any,
    x0: Any,
    fprime: Any,
    args: Any,
    tol: Any,
    maxiter: Any,
    fprime2: Any,
    x1: Any,
    rtol: Any,
) -> tuple[Array, _Iterate]:
    """By the secant method without `fprime`, and else by Newton's or Halley's."""
    staged, x = _matched(func, args, x0, "the function")
    f = staged.frozen()
    if fprime is True:
        slopes = [lambda x: f.silent().pushed([x], [basic.full(x._type, 1)])[1][0]]
    else:
        given = [g for g in (fprime, fprime and fprime2) if g is not None]
        slopes = [_elementwise(g, args, x, "a derivative").frozen() for g in given]

    def update(s: _Iterate) -> tuple[Array, Array]:
        value = f(s.x)
        if not slopes:
            return value * (s.earlier - s.x) / (value - s.value), value
        slope = slopes[0](s.x)
        bend = value * slopes[1](s.x) / (2 * slope**2) if slopes[1:] else basic.zeros_like(value)
        return -value / slope / (1 - basic.keep(abs(bend) < 1, bend)), value

    first = x, x, basic.zeros_like(x)
    if not slopes:
        near = x * (1 + 1e-4) + where(x.real >= 0, 1e-4, -1e-4) if x1 is None else x1
        near = basic.stop_grad(basic.broadcast(basic.operand(near, x.dtype), x.shape))
        require(near != x, ArgumentError, "`x0` and `x1` must differ.")
        first = near, x, f(x)
    require(basic.operand(tol) > 0, ArgumentError, "The tolerance must be positive.")
    last = _iterated(update, first, lambda a, b: abs(a - b) <= tol + rtol * abs(b), maxiter)
    x = root_of_any(last.x, staged.silent(), last.has_converged)
    staged.store_at([x])
    return x, last


def _method_name(fprime: Any, fprime2: Any) -> str:
    return "secant" if fprime is None else "newton" if fprime2 is None else "halley"


class _Roots(NamedTuple):
    root: Array
    converged: Array
    zero_der: Array


@overloads(optimize.newton)
def newton(
    func: Any,
    x0: Any,
    fprime: Any,
    args: Any,
    tol: Any,
    maxiter: Any,
    fprime2: Any,
    x1: Any,
    rtol: Any,
    full_output: Any,
    disp: Any,
) -> Any:
    x, last = _open_root(func, x0, fprime, tuple(args), tol, maxiter, fprime2, x1, rtol)
    if x.size > 1:
        _require_convergence(last.has_converged.any(), "newton", last.iterations, basic.flat(x)[0])
        warn_unless(
            last.has_converged, RuntimeWarning, "Some of `newton`'s roots did not converge."
        )
        return _Roots(x, last.has_converged, last.is_stuck) if full_output else x
    text = "`newton` cannot go on: the derivative was zero, or a value was not finite."
    if disp:
        require(~last.is_stuck, RuntimeError, text)
        _require_convergence(last.has_converged, "newton", last.iterations, x)
    else:
        warn_unless(~last.is_stuck, RuntimeWarning, text)
    count, method = last.iterations, _method_name(fprime, fprime2)
    return (x, _report(x, last.has_converged, count, count + 1, method)) if full_output else x


@overloads(optimize.root_scalar)
def root_scalar(
    f: Any,
    args: Any,
    method: Any,
    bracket: Any,
    fprime: Any,
    fprime2: Any,
    x0: Any,
    x1: Any,
    xtol: Any,
    rtol: Any,
    maxiter: Any,
    options: Any,
) -> Any:
    given = {**(options or {}), "xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    limits = {k: x if x is not None else (options or {}).get(k) for k, x in given.items()}
    limits = {k: x for k, x in limits.items() if k in ("xtol", "rtol", "maxiter") and x is not None}
    function = with_arguments(f, args)
    value = (lambda x: function(x)[0]) if fprime is True or fprime2 is True else function
    if not method:
        is_secant = x1 is not None and not fprime
        method = "brentq" if bracket is not None else "secant" if is_secant else "newton"
        method = "halley" if method == "newton" and fprime2 else method
    if (method := method.lower()) in _BRACKETING:
        if bracket is None:
            raise ArgumentError(f"The method {method!r} needs a `bracket`.")
        return _in_bracket(method, value, bracket[0], bracket[1], (), **limits)[1]
    if method not in ("secant", "newton", "halley") or x0 is None:
        raise ArgumentError(
            f"`root_scalar` needs a `bracket`, or `x0`, and a known method, not {method!r}."
        )

    def derivative(given: Any, order: int) -> Any:
        if callable(given):
            return with_arguments(given, args)
        return (lambda x: function(x)[order]) if given or fprime2 is True else None

    first = None if method == "secant" else derivative(fprime, 1) or True
    second = derivative(fprime2, 2) if method == "halley" else None
    tol, most = limits.get("xtol", 1.48e-8), limits.get("maxiter", 50)
    x, last = _open_root(value, x0, first, (), tol, most, second, x1, limits.get("rtol", 0.0))
    return _report(x, last.has_converged, last.iterations, last.iterations + 1, method)


@overloads(optimize.fixed_point)
def fixed_point(func: Any, x0: Any, args: Any, xtol: Any, maxiter: Any, method: Any) -> Array:
    """By plain iteration or, for "del2", with Aitken's extrapolation after each two steps."""
    if method not in ("del2", "iteration"):
        raise ArgumentError(f"`method` is 'del2' or 'iteration', not {method!r}.")
    staged, start = _matched(func, tuple(args), x0, "the function")
    f = staged.frozen()

    def advance(s: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        x, new = s[0], f(s[0])
        if method == "del2":
            bend = (further := f(new)) - 2 * new + x
            new = where(bend == 0, further, x - (new - x) ** 2 / bend)
        return new, (abs(new - x) < xtol * where(x == 0, 1, abs(x))).all(), s[2] + 1

    first: tuple[Array, Any, Any] = start, False, 0
    x, converged, count = iterate(lambda s: ~s[1] & (s[2] < maxiter), advance, first)
    _require_convergence(converged, "fixed_point", count, basic.flat(x)[0])
    return root_of_any(x, lambda x: staged.silent()(x) - x)
