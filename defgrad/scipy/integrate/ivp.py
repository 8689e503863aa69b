"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import dataclasses
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import prim
from defgrad.ir.types import is_complex
from defgrad.ops import isfinite, maximum, minimum, where
from defgrad.ops.core import basic
from defgrad.ops.core.capacities import Room, require_room, room_for
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.core.padded import with_lengths
from defgrad.ops.linalg.matrices import nan_where
from defgrad.scipy.binding import overloads, unsupported
from defgrad.scipy.integrate.adjoint import differentiable, moving
from defgrad.scipy.integrate.dense_output import OdeSolution
from defgrad.scipy.integrate.events import Event, Events, occurrences
from defgrad.scipy.integrate.explicit import Explicit
from defgrad.scipy.integrate.problem import Method, Problem
from defgrad.scipy.integrate.radau import SMALL, Radau
from defgrad.scipy.integrate.stepping import FAILED, FINISHED, STOPPED, Progress, Stepper
from defgrad.scipy.integrate.switching import Switching
from defgrad.scipy.solvers.complex_numbers import as_complex, as_real, restored
from defgrad.scipy.solvers.results import message, result
from defgrad.scipy.solvers.staged import (
    Staged,
    in_full_precision,
    is_differentiated,
    random_direction,
    scalar,
    with_arguments,
)
from defgrad.source import user_callers
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind

_EXPLICIT, _STIFF = ("RK23", "RK45", "DOP853"), ("Radau", "BDF", "LSODA")
#: These only help SciPy to a Jacobian, or bound the effort. Our Jacobians are exact.
_NEEDLESS = frozenset({"jac", "jac_sparsity", "lband", "uband", "min_step"})
_MESSAGES = {
    FINISHED: "The end of the interval was reached.",
    STOPPED: "A terminal event ended the run.",
    FAILED: "The step size fell below the spacing between numbers.",
}
_RESULT = vars(sys.modules[inspect.unwrap(integrate.solve_ivp).__module__])["OdeResult"]


def _unchanged(y: Array) -> Array:
    return y


def _method(method: Any, f: Staged, size: int) -> Method:
    name = next((x for x in _EXPLICIT + _STIFF if method in (x, getattr(integrate, x))), None)
    if name is None and isinstance(method, type):
        unsupported(integrate.solve_ivp, f"method={method.__name__}", "Name one of SciPy's own.")
    if name is None:
        raise ArgumentError(f"`method` is one of {', '.join(_EXPLICIT + _STIFF)}, not {method!r}.")
    if name in _EXPLICIT:
        return Explicit(getattr(integrate, name), f)
    # For a small equation, an implicit step is cheap, and a second method would slow the first call.
    return Switching(f) if name == "LSODA" and size > SMALL else Radau(f)


def _right_side(fun: Callable[..., Any], t: Array, y0: Array) -> Staged:
    def slope(t: Array, y: Array) -> Array:
        given = basic.operand(fun(t, restored(y, y0._type)))
        if given.size not in (1, len(y0)):
            raise ShapeError(f"The state has {len(y0)} elements, but its slope is {given._type}.")
        if is_complex(given.dtype) and not is_complex(y0.dtype):
            raise ArgumentError("The slope is complex, but `y0` is real. Pass `y0 + 0j`.")
        whole = basic.broadcast(basic.cast(basic.flat(given), y0.dtype), y0.shape)
        return as_real(whole)

    return Staged.of(slope, [t, as_real(y0)], "the right-hand side")


def _problem(f: Staged, y0: Array, rtol: Any, atol: Any) -> Problem:
    def tolerance(value: Any, name: str) -> Array:
        x = basic.stop_grad(basic.operand(value, y0.real.dtype))
        if x.shape not in ((), y0.shape):
            raise ShapeError(f"`{name}` is one number, or one for each of `y0`, not {x._type}.")
        require(x >= 0, ArgumentError, f"`{name}` must not be negative, but is {{}}.", x)
        return basic.concatenate([x, x]) if x.ndim and is_complex(y0.dtype) else x

    frozen, least = f.frozen(), 100 * float(np.finfo(y0.dtype).eps)
    direction = frozen.probe() if is_differentiated() else None
    rtol = maximum(tolerance(rtol, "rtol"), least)
    return Problem(frozen, direction, rtol, tolerance(atol, "atol"), is_complex(y0.dtype))


def _room(method: Method, y: Array) -> Room:
    row_bytes = y.nbytes * (1 + method.note_count + method.terms)
    return room_for((user_callers(), "steps"), 0, min(max(2**25 // max(row_bytes, 1), 256), 2048))


@dataclasses.dataclass
class _Solved:
    run: Progress
    method: Method
    direction: Array
    #: At the ends of the steps.
    times: Array
    states: Array
    solution: OdeSolution

    def at(self, times: Array) -> Array:
        """The states as rows, with NaN for the times that a failed run did not reach."""
        is_lost = (self.run.status == FAILED) & (self.direction * (times - self.run.t) > 0)
        rows = where(self.run.steps == 0, self.states[0], self.solution.rows(times))
        return self.solution.unpacked(nan_where(is_lost[:, None], rows))  # type: ignore[no-any-return]


def _solve(
    fun: Callable[..., Any],
    span: list[Array],
    y0: Array,
    method: Any,
    outputs: Array | None,
    needs_steps: bool,
    events: Events,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = math.inf,
    first_step: Any = None,
) -> _Solved:
    """Keep the pieces that hold `outputs`, or else all."""
    f, y = _right_side(fun, span[0], y0), as_real(y0)
    method, problem = _method(method, f, len(y)), _problem(f, y0, rtol, atol)
    start, end, most, fixed = map(basic.stop_grad, (*span, scalar(max_step, "`max_step`"), y))
    require(most > 0, ArgumentError, "`max_step` must be positive, but is {}.", most)
    if first_step is not None:
        first_step = basic.stop_grad(scalar(first_step, "`first_step`"))
        fits = (first_step > 0) & (first_step <= abs(end - start))
        require(fits, ArgumentError, "`first_step` must be positive, and fit the interval.")

    wanted = None if outputs is None else basic.stop_grad(outputs)
    stepper = Stepper(problem, method, start, end, most, events, wanted)
    room, is_recorded = _room(method, y), needs_steps or outputs is None or is_differentiated()
    state = basic.stack([fixed, random_direction(fixed, 0)] if is_differentiated() else [fixed])
    pieces = room.capacity if outputs is None else len(outputs)
    run = stepper.run(state, first_step, room.capacity if is_recorded else 1, pieces)
    if is_recorded:
        require_room(room, run.steps)

    states, polynomials = differentiable(run, method, f, span, y)
    bounds = run.record.bounds
    bounds = basic.stack([moving(bounds[:, 0], span[0]), moving(bounds[:, 1], span[1])], 1)
    unpacked = as_complex if is_complex(y0.dtype) else _unchanged
    solution = OdeSolution(bounds, polynomials, run.pieces, moving(run.t, span[1]), unpacked)
    times = basic.concatenate([span[0][None], moving(run.record.times[1:], span[1])])
    last = outputs[-1] if outputs is not None and len(outputs) else solution.end
    f.store_at([last, solution.rows(last[None])[0]])
    return _Solved(run, method, stepper.direction, times, states, solution)


def _output_times(t_eval: Any, span: list[Array]) -> Array:
    times = in_full_precision(t_eval)
    if times.ndim != 1:
        raise ShapeError(f"`t_eval` must be a vector, not {times._type}.")
    is_outside = (times < minimum(*span)) | (times > maximum(*span))
    require(~is_outside, ArgumentError, "The time {} of `t_eval` is not within `t_span`.", times)
    is_sorted = (times[1:] - times[:-1]) * (span[1] - span[0]) > 0
    text = "`t_eval` must be sorted strictly in the direction of `t_span`, but has {} too soon."
    require(is_sorted | (span[0] == span[1]), ArgumentError, text, times[:-1])
    return times


def _events(events: Any, args: tuple[Any, ...], t: Array, y0: Array) -> Events:
    def staged(event: Any) -> Staged:
        def value(t: Array, y: Array) -> Array:
            state = restored(y, y0._type)
            return scalar(with_arguments(event, args)(t, state), "The value of an event")

        return Staged.of(value, [t, as_real(y0)], "an event")

    listed = [events] if callable(events) else events or ()
    return Events([Event.of(event, staged(event)) for event in listed])


@overloads(integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any,
    t_eval: Any,
    dense_output: Any,
    events: Any,
    vectorized: Any,
    args: Any,
    options: dict[str, Any],
) -> Any:
    options = {name: x for name, x in options.items() if name not in _NEEDLESS}
    for name in options.keys() - {"rtol", "atol", "max_step", "first_step"}:
        unsupported(integrate.solve_ivp, name, "Leave it out.")
    try:
        args = () if args is None else tuple(args)
    except TypeError:
        raise TypeError("`args` must be a tuple, as in `args=(k,)`.") from None
    t0, tf = t_span
    span, y0 = [scalar(t, "An end of `t_span`") for t in (t0, tf)], in_full_precision(y0)
    if y0.ndim != 1:
        raise ShapeError(f"`y0` must be a vector, not {y0._type}. Flatten it with `ravel`.")
    require(isfinite(y0), ArgumentError, "`y0` must be finite, but has {}.", y0.real)
    times = None if t_eval is None else _output_times(t_eval, span)
    watched, slope = _events(events, args, span[0], y0), with_arguments(fun, args)

    outputs = None if dense_output or watched.events else y0.real[:0] if times is None else times
    single = (lambda t, y: slope(t, y[:, None])) if vectorized else slope
    solved = _solve(single, span, y0, method, outputs, times is None, watched, **options)
    run, solution, can_stop = solved.run, solved.solution, any(x.terminal for x in watched.events)
    t_events, y_events, end = occurrences(watched, run.record.crossings, solution, solved.direction)

    if times is None:
        t, y, count = solved.times, solved.states, run.steps + 1
        if can_stop:
            is_last = (basic.iota(t.shape, 0) == run.steps) & (run.status == STOPPED)
            t, y = where(is_last, end, t), where(is_last[:, None], solution.rows(end[None]), y)
        # Where a failed run ends is no smooth function of anything.
        has_failed = (basic.iota(t.shape, 0) == run.steps) & (run.status == FAILED)
        unknown = bind(prim.unknown_slope, basic.row(y, run.steps).sum())
        t, y = where(has_failed, t + unknown, t), where(has_failed[:, None], y + unknown, y)
        y = solution.unpacked(y)
    else:
        t, y = times, solved.at(times)
        count = (solved.direction * (t - end) <= 0).sum() if can_stop else len(t)
    nfev, njev, nlu = solved.method.counts(run.memory, run.attempts)
    t = with_lengths(t, [count])
    return result(
        _RESULT,
        t=t if is_traced(t) else np.array(t),
        y=with_lengths(y.T, [len(y0), count])._detached(),
        sol=dataclasses.replace(solution, end=end) if dense_output else None,
        t_events=None if events is None else t_events,
        y_events=None if events is None else y_events,
        nfev=nfev,
        njev=njev,
        nlu=nlu,
        status=run.status,
        message=message(run.status, _MESSAGES),
        success=run.status != FAILED,
    )


_EFFORT = ("Dfun", "col_deriv", "ml", "mu", "tcrit", "hmin", "mxstep", "mxhnil", "mxordn", "mxords")


@overloads(integrate.odeint, ignoring=_EFFORT)
def odeint(
    func: Any, y0: Any, t: Any, args: Any, rtol: Any, atol: Any, h0: Any, hmax: Any, tfirst: Any
) -> Array:
    y0, times, slope = in_full_precision(y0), in_full_precision(t), with_arguments(func, args)
    if y0.ndim > 1 or times.ndim != 1 or is_complex(y0.dtype):
        raise ShapeError(
            f"`odeint` takes real vectors as `y0` and `t`, not {y0._type} and {times._type}."
        )
    gaps = times[1:] - times[:-1]
    require((gaps >= 0).all() | (gaps <= 0).all(), ArgumentError, "`t` must be monotonic.")
    solved = _solve(
        slope if tfirst else lambda t, y: slope(y, t),
        [times[0], times[-1]],
        basic.flat(y0),
        "LSODA",
        times,
        False,
        Events([]),
        rtol=1.49012e-8 if rtol is None else rtol,
        atol=1.49012e-8 if atol is None else atol,
        max_step=where(basic.operand(hmax) == 0, math.inf, hmax),
        first_step=abs(h0) if is_traced(h0) or h0 else None,
    )
    text = f"`odeint` failed, and gives NaN from there on. {_MESSAGES[FAILED]}"
    warn_unless(solved.run.status != FAILED, integrate.ODEintWarning, text)
    return solved.at(times)
