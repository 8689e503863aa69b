"""Radau IIA of order 5, for stiff equations (Hairer and Wanner, Solving ODEs II, section IV.8).

The changes `z` at three points of the step solve `z = h * A @ f(y + z)`. Newton's method for that uses
one Jacobian for all three. In the eigenvectors of `A`, its system splits into a real and a complex one.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from defgrad.compiler.transforms.implicit import by_gmres, root
from defgrad.ir.types import complex_dtype
from defgrad.ops import clip, isfinite, maximum, sqrt, where
from defgrad.ops.core import basic
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.scipy.integrate.explicit import combined
from defgrad.scipy.integrate.problem import Attempt, Problem
from defgrad.scipy.solvers.jacobians import Jacobians, jacobians_of
from defgrad.scipy.solvers.loops import chosen, iterate, mapped, when
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer import tree
from defgrad.tracer.array import Array

_ROOT_6 = math.sqrt(6)
_C = np.array([(4 - _ROOT_6) / 10, (4 + _ROOT_6) / 10, 1])
_POWERS = np.arange(1, 4)
#: From `z` to the coefficients of the polynomial through it.
_INTERPOLANT = np.linalg.inv(_C[:, None] ** _POWERS)
#: From `z` to `h` times the slopes of that polynomial. This is the inverse of `A`.
_SLOPES = (_POWERS * _C[:, None] ** (_POWERS - 1)) @ _INTERPOLANT
_ERROR = np.array([-13 - 7 * _ROOT_6, -13 + 7 * _ROOT_6, -1]) / 3
_values, _vectors = np.linalg.eig(_SLOPES)
_REAL, _COMPLEX = np.argsort(_values.imag)[1:]
_SHIFTS = float(_values[_REAL].real), complex(_values[_COMPLEX])
_INTO, _BACK = np.linalg.inv(_vectors), _vectors.T

_MOST_ITERATIONS = 7
#: Up to this many unknowns, the derivative of a step solves with the exact matrix of all three points.
#: Beyond, it uses GMRES, with Newton's matrix as the preconditioner.
SMALL = 32


class _Memory(NamedTuple):
    jacobian: Array
    factors: Any
    #: The step that the factors are for.
    h: Array
    #: Whether the next attempt needs a new Jacobian, and the time of the one that is there.
    is_stale: Any
    jacobian_time: Array
    #: The last step that converged, from which the next one is guessed.
    start: Array
    length: Array
    coefficients: Array
    iterations: Any
    counts: Array


class _Newton(NamedTuple):
    z: Array
    change: Array
    rate: Array
    count: Any
    has_converged: Any
    has_failed: Any


def _factors(jacobians: Jacobians, jacobian: Array, h: Array) -> list[Any]:
    return [jacobians.factorised(-h * jacobian, shift) for shift in _SHIFTS]


def _correction(jacobians: Jacobians, factors: Any, b: Array, adjoint: bool = False) -> Array:
    """Solve Newton's system, whose right side has the three points as its first axis."""
    into, back = (_BACK.conj(), _INTO.conj()) if adjoint else (_INTO, _BACK)
    real = jacobians.solved(factors[0], combined(into[_REAL].real, b), adjoint)
    other = combined(into[_COMPLEX], basic.cast(b, complex_dtype(b.dtype)))
    other = jacobians.solved(factors[1], other, adjoint)
    weights = np.array([back[_REAL].real, 2 * back[_COMPLEX].real, -2 * back[_COMPLEX].imag]).T
    return combined(weights, basic.stack([real, other.real, other.imag]))


def _defect(f: Any, t: Array, h: Array, y: Array, z: Array) -> Array:
    times = t + h * basic.operand(_C, t.dtype)
    return h * mapped(f, times, y + z) - combined(_SLOPES, z)  # type: ignore[no-any-return]


def _polynomial(y: Array, z: Array) -> Array:
    return basic.concatenate([y[None], combined(_INTERPOLANT, z)])


class Radau:
    #: The notes are `z`.
    error_order, terms, note_count = 4, 4, 3

    def __init__(self, f: Staged) -> None:
        self._jacobians = jacobians_of(f)
        # Large factors cost several steps, so they are kept while the iteration and the step will do.
        is_small = f.graph.in_types[-1].size <= SMALL
        self._slow_rate, self._least_growth = (1e-3, 1.2) if is_small else (0.03, 3.0)

    def memory(self, problem: Problem, t: Array, state: Array) -> _Memory:
        jacobian, nan = self._jacobians.zeros(), t * math.nan
        factors = tree.map(basic.zeros_like, _factors(self._jacobians, jacobian, t))
        coefficients = basic.zeros(state._type.with_shape((3, *state.shape)))
        counts = basic.operand([2, 0, 0])
        return _Memory(jacobian, factors, nan, True, nan, t, nan, coefficients, 0, counts)

    def _prepared(self, problem: Problem, t: Array, h: Array, y: Array, m: _Memory) -> _Memory:
        is_renewed = m.is_stale & (m.jacobian_time != t)
        jacobian, time = when(
            is_renewed,
            lambda: (self._jacobians.at(problem.f, t, y), t),
            (m.jacobian, m.jacobian_time),
        )
        # Rounding in `t + h` changes a step that was meant to be kept.
        is_refactored = is_renewed | ~(abs(h - m.h) <= 1e-6 * abs(h))
        factors, h = when(
            is_refactored, lambda: (_factors(self._jacobians, jacobian, h), h), (m.factors, m.h)
        )
        counts = m.counts + basic.operand([0, is_renewed, 2 * is_refactored])
        return m._replace(
            jacobian=jacobian, jacobian_time=time, factors=factors, h=h, counts=counts
        )

    def _newton(
        self, problem: Problem, t: Array, h: Array, state: Array, m: _Memory, heeded: Array
    ) -> _Newton:
        scale, rtol = problem.scale(state), problem.rtol.min()
        goal = maximum(10 * float(np.finfo(t.dtype).eps) / rtol, clip(sqrt(rtol), 0, 0.03))

        def improved(s: _Newton) -> _Newton:
            defect = _defect(problem.slopes, t, h, state, s.z)
            step = _correction(self._jacobians, m.factors, defect)
            change = basic.keep(heeded, problem.norms(step, scale)).max()
            rate = change / s.change
            # What is left after this iteration, and what would be after all that are allowed.
            left = rate / (1 - rate) * change
            is_hopeless = (rate >= 1) | (left * rate ** (_MOST_ITERATIONS - 1 - s.count) > goal)
            has_converged = (change <= 1e-4 * goal) | ((rate < 1) & (left < goal))
            has_failed = is_hopeless | ~isfinite(change)
            return _Newton(s.z + step, change, rate, s.count + 1, has_converged, has_failed)

        shares = (t - m.start + h * basic.operand(np.r_[0, _C], t.dtype)) / m.length
        powers = basic.stack([shares, shares**2, shares**3], 1)
        guess = combined(powers[1:] - powers[0], m.coefficients)
        nan = t * math.nan
        start = _Newton(basic.keep(isfinite(guess), guess), nan, nan, 0, False, False)
        return iterate(lambda s: ~(s.has_converged | s.has_failed), improved, start)

    def attempt(
        self, problem: Problem, t: Array, h: Array, state: Array, memory: _Memory, heeded: Array
    ) -> Attempt:
        m = self._prepared(problem, t, h, state[0], memory)
        newton = self._newton(problem, t, h, state, m, heeded)
        z, new = newton.z, state + newton.z[2]
        scale, bend = problem.scale(state, new), combined(_ERROR, z)

        def estimated(s: tuple[Any, Array]) -> tuple[Any, Array]:
            """The second estimate starts from the first, which is too high for stiff components."""
            b = h * problem.slopes(t, state + s[1]) + bend
            return s[0] + 1, self._jacobians.solved(m.factors[0], b)

        def goes_on(s: tuple[Any, Array]) -> Array:
            is_retry = (m.start == t) & (problem.norms(s[1], scale).max() > 1)
            return (s[0] == 0) | ((s[0] == 1) & is_retry)  # type: ignore[no-any-return]

        estimates, error = iterate(goes_on, estimated, (basic.operand(0), basic.zeros_like(state)))
        errors = where(newton.has_converged, problem.norms(error, scale), math.inf)

        is_slow = (newton.count > 2) & (newton.rate > self._slow_rate)
        start, length, coefficients = chosen(
            newton.has_converged,
            (t, h, combined(_INTERPOLANT, z)),
            (m.start, m.length, m.coefficients),
        )
        m = m._replace(
            is_stale=is_slow | ~newton.has_converged,
            start=start,
            length=length,
            coefficients=coefficients,
            iterations=where(
                newton.has_converged, newton.count, where(m.jacobian_time == t, 0, -1)
            ),
            counts=m.counts + basic.operand([3 * newton.count + estimates, 0, 0]),
        )
        return Attempt(new, errors, _polynomial(state[0], z[:, 0]), z[:, 0], m)

    def resized(self, factor: Array, memory: _Memory) -> Array:
        """`iterations` is 0 if they failed with a new Jacobian, and -1 if with an old one."""
        count = memory.iterations
        factor = factor * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + count)
        is_kept = ~memory.is_stale & (factor > 0.9) & (factor < self._least_growth)
        return where(count == 0, 0.5, where((count < 0) | is_kept, 1, factor))

    def counts(self, memory: _Memory, attempts: Array) -> tuple[Any, Any, Any]:
        return memory.counts[0], memory.counts[1], memory.counts[2]

    def replayed(self, f: Staged, t: Array, h: Array, y: Array, notes: Array) -> list[Array]:
        def residual(z: Array) -> Array:
            return basic.flat(_defect(f, t, h, y, basic.reshape(z, (3, len(y)))))

        def solver(matvec: Matvec, b: Array, adjoint: bool) -> Array:
            jacobian = self._jacobians.at(f, t + _C[1].item() * h, y + notes[1])
            factors = _factors(self._jacobians, jacobian, h)

            def guessed(v: Array) -> Array:
                rows = basic.reshape(v, (3, 1, len(y)))
                return basic.flat(_correction(self._jacobians, factors, rows, adjoint))

            return by_gmres(lambda v: guessed(matvec(v)), guessed(b))

        flat = root(basic.flat(notes), residual, None if len(y) <= SMALL else solver)
        z = basic.reshape(flat, (3, len(y)))
        return [y + z[2], _polynomial(y, z)]
