"""Explicit Runge-Kutta pairs, from the tableaus that SciPy's classes hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from defgrad.ops import sqrt
from defgrad.ops.core import basic
from defgrad.scipy.integrate.problem import Attempt, Problem
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer import staging
from defgrad.tracer.array import Array

#: The stages of an equation with up to this many numbers in all are unrolled, and stay in registers.
_MOST_UNROLLED = 400


def combined(weights: Any, rows: Array) -> Array:
    """The sums of `rows` that the last axis of `weights` gives."""
    weights = basic.operand(weights, rows.dtype)
    flat = weights @ basic.reshape(rows, (len(rows), rows.size // len(rows)))
    return basic.reshape(flat, weights.shape[:-1] + rows.shape[1:])


def _dop853_interpolant(tableau: Any, whole: NDArray[Any]) -> NDArray[Any]:
    """Hairer's, which is nested in `x` and `1 - x` by turns, in powers of `x` from the first."""
    first, last = np.eye(len(whole))[[0, tableau.n_stages]]
    nested = [whole, first - whole, 2 * whole - first - last, *tableau.D]
    x, powers = Polynomial([0, 1]), np.zeros((len(nested), len(whole)))
    for i, weights in enumerate(nested):
        factor: Any = x ** (i // 2 + 1) * (1 - x) ** ((i + 1) // 2)
        powers[: i + 1] += np.outer(factor.coef[1:], weights)
    return powers


class Explicit:
    """One of `RK23`, `RK45` and `DOP853`. The slope at the step's end counts as one more stage."""

    note_count = 0

    def __init__(self, tableau: Any, f: Staged) -> None:
        rows = [*tableau.A, tableau.B, *getattr(tableau, "A_EXTRA", ())]
        errors = [tableau.E5, tableau.E3] if hasattr(tableau, "E5") else [tableau.E]
        self._a, self._errors = (
            np.array([np.pad(row, (0, len(rows) - len(row))) for row in x]) for x in (rows, errors)
        )
        self._c = np.r_[tableau.C, 1, getattr(tableau, "C_EXTRA", ())]
        self._last, self._b = tableau.n_stages, self._a[tableau.n_stages]
        self._powers = tableau.P.T if len(errors) == 1 else _dop853_interpolant(tableau, self._b)
        size = sum(x.size for node in f.graph.walk() for x in node.types)
        self._is_unrolled = size * len(rows) <= _MOST_UNROLLED
        self.error_order, self.terms = tableau.error_estimator_order + 1, len(self._powers) + 1

    def _stages(self, f: Callable[[Array, Array], Array], t: Array, h: Array, y: Array) -> Array:
        """The slopes, times `h`. They are a loop, so that the graph holds `f` only once."""
        if self._is_unrolled:
            stages: list[Array] = []
            for row, share in zip(self._a.tolist(), self._c.tolist(), strict=True):
                terms = (weight * x for weight, x in zip(row, stages, strict=False) if weight)
                stages.append(h * f(t + share * h, sum(terms, y)))
            return basic.stack(stages)

        def stage(carry: list[Array], row: list[Array]) -> list[Array]:
            (slopes,), (i, weights, share) = carry, row
            return [basic.with_row(slopes, i, h * f(t + share * h, y + combined(weights, slopes)))]

        count = len(self._c)
        rows = [basic.iota((count,), 0), *(basic.operand(x, y.dtype) for x in (self._a, self._c))]
        return staging.scan(
            stage, [basic.zeros(y._type.with_shape((count, *y.shape)))], rows, count
        )[0]

    def _polynomial(self, y: Array, stages: Array) -> Array:
        return basic.concatenate([y[None], combined(self._powers, stages)])

    def memory(self, problem: Problem, t: Array, state: Array) -> Array:
        """For `RK45`, the last step times the largest rate of the equation, roughly."""
        return basic.zeros_like(t)

    def attempt(
        self, problem: Problem, t: Array, h: Array, state: Array, memory: Array, heeded: Array
    ) -> Attempt:
        stages = self._stages(problem.slopes, t, h, state)
        new = state + combined(self._b, stages)
        scale = problem.scale(state, new)
        errors, *coarse = (problem.norms(combined(x, stages), scale) for x in self._errors)
        if coarse:
            errors = basic.keep(errors != 0, errors**2 / sqrt(errors**2 + 0.01 * coarse[0] ** 2))
        # Two stages are at the end of the step. Their slopes differ by `h * J` times their states' gap.
        own, last = stages[:, 0], self._last
        gap = combined(self._a[last] - self._a[last - 1], own)
        stiffness = sqrt(((own[last] - own[last - 1]) ** 2).sum() / (gap**2).sum())
        return Attempt(new, errors, self._polynomial(state[0], own), state[:0], stiffness)

    def resized(self, factor: Array, memory: Array) -> Array:
        return factor

    def counts(self, memory: Array, attempts: Array) -> tuple[Any, Any, Any]:
        return 2 + attempts * len(self._c), 0, 0

    def replayed(self, f: Staged, t: Array, h: Array, y: Array, notes: Array) -> list[Array]:
        stages = self._stages(f, t, h, y)
        return [y + combined(self._b, stages), self._polynomial(y, stages)]
