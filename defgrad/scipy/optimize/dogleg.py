"""Square systems of equations, by Powell's dogleg in a trust region (Nocedal and Wright, 11.2)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from defgrad.ops import isfinite, maximum, minimum, sqrt, where
from defgrad.ops.core import basic
from defgrad.scipy.solvers.jacobians import Jacobians
from defgrad.scipy.solvers.loops import chosen, iterate, when
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array

RUNNING, CONVERGED, TIRED, STALLED = 0, 1, 2, 5
#: It gives up after so many steps in a row that gain less than a thousandth.
_PATIENCE = 40


class _Model(NamedTuple):
    """What is known at the current point. Steps are in units of `scale`."""

    jacobian: Array
    scale: Array
    newton: Array
    cauchy: Array


class Search(NamedTuple):
    x: Array
    value: Array
    model: _Model
    has_moved: Any
    radius: Array
    status: Any
    slow_steps: Any
    evaluations: Any
    jacobians: Any


def norm(x: Array) -> Array:
    largest = abs(x).max()
    return where(largest == 0, 0, largest * sqrt(((x / largest) ** 2).sum()))


def _model(jacobians: Jacobians, f: Staged, s: Search) -> _Model:
    jacobian = jacobians.at(f, s.x)
    scale, matrix = (
        maximum(s.model.scale, jacobians.column_norms(jacobian)),
        jacobians.matrix(jacobian),
    )
    scale = where(scale == 0, 1, scale)
    newton = -scale * jacobians.solved(jacobians.factorised(jacobian), s.value[None])[0]
    downhill = -(matrix.T @ s.value) / scale
    cauchy = downhill * (norm(downhill) / norm(matrix @ (downhill / scale))) ** 2
    return _Model(jacobian, scale, newton, basic.keep(isfinite(cauchy), cauchy))


def _step(model: _Model, radius: Array) -> Array:
    """Along the path from here to the Cauchy point and on to Newton's, as far as `radius`."""
    cauchy, leg = model.cauchy, model.newton - model.cauchy
    leg, length = leg / norm(leg), norm(cauchy)
    along = cauchy @ leg
    bent = cauchy + leg * (sqrt(along**2 + (radius - length) * (radius + length)) - along)
    straight = cauchy * minimum(1, radius / length)
    is_bent = (length < radius) & isfinite(leg).all()
    return where(norm(model.newton) <= radius, model.newton, where(is_bent, bent, straight))


def solved(f: Staged, jacobians: Jacobians, x: Array, xtol: Any, most: Any, factor: Any) -> Search:
    """Search from `x`, in a region that is at first `factor` times its size."""
    eps = float(np.finfo(x.dtype).eps)

    def advance(s: Search) -> Search:
        model = when(s.has_moved, lambda: _model(jacobians, f, s), s.model)
        size = norm(model.scale * s.x)
        radius = where(s.evaluations == 1, factor * where(size == 0, 1, size), s.radius)
        step = _step(model, radius)
        x, before = s.x + step / model.scale, norm(s.value)
        value = f(x)
        foreseen = s.value + jacobians.matrix(model.jacobian) @ (step / model.scale)
        gain, promise = (1 - (norm(y) / before) ** 2 for y in (value, foreseen))
        ratio, length = where(promise > 0, gain / promise, 0), norm(step)
        radius = where(
            ratio >= 0.1,
            where(ratio >= 0.5, maximum(radius, 2 * length), radius),
            minimum(radius, length) / 2,
        )
        is_better = ratio >= 1e-4
        x, value = chosen(is_better, (x, value), (s.x, s.value))

        # Only a short Newton step shows that a root is near. A small region shows a dead end.
        newton = norm(model.newton)
        is_near = (newton <= xtol * size) & (
            is_better | (newton <= 1e3 * eps * size) | (radius < eps * size)
        )
        has_converged = (norm(value) == 0) | is_near | (norm(value) <= eps**2 * first_norm)
        slow_steps = where(gain > 1e-3, 0, s.slow_steps + 1)
        has_stalled = (slow_steps >= _PATIENCE) | ~(radius > 0)
        status = where(has_stalled, STALLED, where(s.evaluations + 1 >= most, TIRED, RUNNING))
        status = where(has_converged, CONVERGED, status)
        counts = s.evaluations + 1, s.jacobians + s.has_moved
        return Search(x, value, model, is_better, radius, status, slow_steps, *counts)

    value, zeros = f(x), basic.zeros_like(x)
    first_norm, nothing = norm(value), _Model(jacobians.zeros(), zeros, zeros, zeros)
    status = where(first_norm == 0, CONVERGED, where(first_norm < math.inf, RUNNING, STALLED))
    start = Search(x, value, nothing, True, first_norm, status, 0, 1, 0)
    return iterate(lambda s: s.status == RUNNING, advance, start)
