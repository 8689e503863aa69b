"""Least squares within bounds, by Levenberg and Marquardt's method on the free variables.

The damping follows Nielsen (1999), and the variables are scaled by the Jacobian's columns (Moré, 1978).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from defgrad.ops import clip, isfinite, maximum, sqrt, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.optimize.dogleg import norm
from defgrad.scipy.optimize.optimum import Limits
from defgrad.scipy.solvers.jacobians import Jacobians
from defgrad.scipy.solvers.loops import chosen, iterate, when
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array

#: From the residuals to the cost, and to the weight of each square in its gradient.
Loss = Callable[[Array], tuple[Array, Array]]


class _Linearised(NamedTuple):
    #: Weighted, in units of `scale`, and with zeros for the pinned variables.
    jacobian: Array
    gradient: Array
    scale: Array
    is_free: Array


class Fit(NamedTuple):
    x: Array
    residuals: Array
    model: _Linearised
    has_moved: Any
    damping: Array
    growth: Array
    #: SciPy's number for the test that has passed, or 0.
    status: Any
    is_over: Any
    evaluations: Any
    jacobians: Any


def fitted(
    f: Staged,
    jacobians: Jacobians,
    loss: Loss,
    x: Array,
    limits: Limits,
    tolerances: list[Any],
    most: Any,
) -> Fit:
    """`tolerances` are for the gradient, the cost and `x`. They set the status, but do not end the run.

    A derivative is only as accurate as the fit, so that goes on until the steps are far shorter.
    """
    (gtol, ftol, xtol), eps = tolerances, float(np.finfo(x.dtype).eps)

    def modelled(s: Fit) -> _Linearised:
        jacobian, roots = jacobians.at(f, s.x), sqrt(loss(s.residuals)[1])
        gradient = jacobians.matrix(jacobian).T @ (roots**2 * s.residuals)
        scale = maximum(s.model.scale, jacobians.column_norms(jacobian))
        is_free = ~limits.pinned(s.x, gradient) & (scale > 0)
        scaled = jacobians.scaled(jacobian, roots, basic.keep(is_free, 1 / scale))
        return _Linearised(scaled, gradient, scale, is_free)

    def advance(s: Fit) -> Fit:
        model = when(s.has_moved, lambda: modelled(s), s.model)
        downhill = basic.keep(model.is_free, -model.gradient / model.scale)
        step = jacobians.damped(model.jacobian, s.damping, downhill)
        x = limits.clipped(s.x + basic.keep(model.is_free, step / model.scale))
        is_clipped, step = (
            (x != s.x + basic.keep(model.is_free, step / model.scale)).any(),
            (x - s.x) * model.scale,
        )
        residuals, cost = f(x), loss(s.residuals)[0]
        gain = cost - loss(residuals)[0]
        promise = downhill @ step - norm(jacobians.matrix(model.jacobian) @ step) ** 2 / 2
        # Where the costs differ by rounding alone, the model is the better judge.
        is_level = (abs(gain) <= 100 * eps * cost) & (abs(promise) <= 100 * eps * cost)
        ratio = where(is_level, 0.5, where(promise > 0, gain / promise, 0))
        is_better = ratio > 1e-4
        eased = s.damping * clip(1 - (2 * ratio - 1) ** 3, 0.1, 2)
        damping = where(is_better, maximum(eased, 10 * eps), s.damping * s.growth)

        length, size = norm(step), norm(s.x * model.scale)
        is_flat = abs(basic.keep(model.is_free, model.gradient)).max() <= gtol
        is_settled, is_short = (
            (ratio > 0.25) & (gain <= ftol * cost),
            length <= xtol * (xtol + size),
        )
        status = where(is_settled, 2 + 2 * is_short, 3 * is_short)
        status = where(is_flat, 1, where((status > 0) & ~is_clipped, status, s.status))
        level_steps = where(is_level & is_better, s.growth, 2)
        is_over = (length <= 1e-4 * xtol * size) | (level_steps > 2**8) | (damping > 1 / eps**2)
        is_finite = isfinite(model.gradient).all()
        return Fit(
            *chosen(is_better, (x, residuals), (s.x, s.residuals)),
            model,
            is_better,
            damping,
            where(is_better & ~is_level, 2, 2 * s.growth),
            where(is_finite, where(is_over & (status == 0), 3, status), 0),
            is_over | ~is_finite,
            s.evaluations + 1,
            s.jacobians + s.has_moved,
        )

    zeros, one = basic.zeros_like(x), basic.operand(1, x.dtype)
    nothing = _Linearised(jacobians.zeros(), zeros, zeros, zeros == 0)
    start = Fit(x, f(x), nothing, True, 1e-3 * one, 2 * one, 0, False, 1, 0)
    text = "The residuals are not finite at the first guess."
    require(isfinite(start.residuals), ValueError, text)
    return iterate(lambda s: ~s.is_over & (s.evaluations < most), advance, start)
