"""Bounds, and the derivatives of a minimum and of its place."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from scipy import optimize

from defgrad.compiler.transforms.implicit import if_converged, root
from defgrad.errors import ArgumentError
from defgrad.flow.custom import custom_grad
from defgrad.ops import maximum, minimum, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.binding import overloads
from defgrad.scipy.solvers.staged import Staged, is_differentiated
from defgrad.tracer.array import Array


class Limits(NamedTuple):
    low: Array
    high: Array

    @staticmethod
    def around(x: Array, low: Any = -math.inf, high: Any = math.inf) -> Limits:
        limits = Limits(
            *(basic.broadcast(basic.operand(end, x.dtype), x.shape) for end in (low, high))
        )
        text = "A lower bound, {}, is above its upper bound, {}."
        require(limits.low <= limits.high, ArgumentError, text, *limits)
        return limits

    def frozen(self) -> Limits:
        return Limits(*map(basic.stop_grad, self))

    def clipped(self, x: Array) -> Array:
        return minimum(maximum(x, self.low), self.high)

    def pinned(self, x: Array, gradient: Array) -> Array:
        """Which variables are at a bound that the gradient presses them against."""
        return (
            ((x <= self.low) & (gradient > 0))
            | ((x >= self.high) & (gradient < 0))
            | (self.low == self.high)
        )


class _Bounds(NamedTuple):
    lb: Any
    ub: Any


@overloads(optimize.Bounds, ignoring=["keep_feasible"])
def _bounds(lb: Any, ub: Any) -> _Bounds:
    return _Bounds(basic.flat(lb), basic.flat(ub))


def optimum(
    f: Staged, x: Array, gradient: Array, limits: Limits, converged: Array
) -> tuple[Array, Array]:
    """The place `x` of a minimum of `f`, and the value there, with their derivatives.

    The place solves `gradient == 0` for the free variables, and the others follow their bounds. The
    value's derivative is that of `f` at a fixed place. It needs no Hessian, which may be singular.
    """
    f = f.silent()
    value = f.frozen()(x)
    if not is_differentiated():
        return x, value
    is_pinned = limits.frozen().pinned(x, gradient)
    bound = basic.keep(is_pinned, where(gradient > 0, limits.low, limits.high))
    x = root(x, lambda x: where(is_pinned, x - bound, f.gradient(x)), None, converged)

    def backward(g: Array) -> list[Array]:
        *of_parameters, of_x = f.pulled([x], [g], [True], True)
        return if_converged(converged, g != 0, [basic.keep(is_pinned, of_x), *of_parameters])

    def forward(of_bound: Array, *of_parameters: Array) -> Array:
        return if_converged(converged, ~converged, f.pushed([x], [of_bound], of_parameters)[1])[0]

    return x, custom_grad(value, [bound, *f.parameters], backward, jvp=forward)
