"""`cg`, `bicgstab` and `gmres` (Barrett and others, Templates for the Solution of Linear Systems).

The derivative of a solution is another system, which the same method solves.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import linalg

from defgrad.compiler.transforms.implicit import root
from defgrad.errors import GradError, ShapeError
from defgrad.ops import isfinite, maximum, minimum, vdot, where
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.linalg import norm
from defgrad.ops.linalg.matrix_free import Matvec, correction
from defgrad.scipy.binding import overloads
from defgrad.scipy.solvers.complex_numbers import as_real, restored
from defgrad.scipy.solvers.loops import iterate
from defgrad.scipy.solvers.staged import Staged
from defgrad.scipy.sparse_linalg.operators import as_operator
from defgrad.tracer.array import Array


class _Approach(NamedTuple):
    x: Array
    residual: Array
    #: What the method keeps besides.
    memory: tuple[Array, ...]
    count: Any


class _System(NamedTuple):
    matvec: Matvec
    precondition: Matvec
    b: Array
    goal: Array


#: From the system and the first residual to the first memory, and the step.
_Method = Callable[[_System, Array], tuple[tuple[Array, ...], Callable[[_Approach], _Approach]]]


def _cg(system: _System, first: Array) -> Any:
    def step(s: _Approach) -> _Approach:
        z = system.precondition(s.residual)
        rho = vdot(s.residual, z)
        direction = z + rho / s.memory[1] * s.memory[0]
        image = system.matvec(direction)
        length = rho / vdot(direction, image)
        return _Approach(
            s.x + length * direction, s.residual - length * image, (direction, rho), s.count + 1
        )

    return (basic.zeros_like(first), basic.operand(1, first.dtype)), step


def _bicgstab(system: _System, first: Array) -> Any:
    def step(s: _Approach) -> _Approach:
        rest, factor, shadow = s.memory
        # Where the residual has become orthogonal to the shadow, the method starts again.
        is_broken = abs(vdot(shadow, s.residual)) <= 1e-15 * norm(shadow) * norm(s.residual)
        shadow = where(is_broken, s.residual, shadow)
        rho = vdot(shadow, s.residual)
        direction = s.residual + basic.keep(~is_broken, rho * factor * rest)
        image = system.matvec(p := system.precondition(direction))
        alpha = rho / vdot(shadow, image)
        half = s.residual - alpha * image
        t = system.matvec(q := system.precondition(half))
        omega = basic.keep(norm(t) > 0, vdot(t, half) / vdot(t, t))
        memory = direction - omega * image, alpha / (omega * rho), shadow
        return _Approach(s.x + alpha * p + omega * q, half - omega * t, memory, s.count + 1)

    return (basic.zeros_like(first), basic.operand(0, first.dtype), first), step


def _gmres(restart: int, system: _System, first: Array) -> Any:
    def step(s: _Approach) -> _Approach:
        def product(v: Array) -> Array:
            return as_real(system.matvec(system.precondition(restored(v, first._type))))

        length = restart * (len(real := as_real(s.residual)) // len(first))
        x = s.x + system.precondition(
            restored(correction(product, real, system.goal, length), first._type)
        )
        return _Approach(x, system.b - system.matvec(x), (), s.count + 1)

    return (), step


def _iterated(method: _Method, system: _System, x: Array, most: Any) -> _Approach:
    residual = system.b - system.matvec(x)
    memory, step = method(system, residual)
    start = _Approach(x, residual, memory, 0)
    return iterate(lambda s: (norm(s.residual) > system.goal) & (s.count < most), step, start)


def _solve(
    method: _Method, A: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, M: Any
) -> tuple[Array, Array]:
    matrix, (b,) = as_operator(A), basic.floating(b)
    if matrix.shape != (b.size, b.size):
        raise ShapeError(
            f"A square operator and a vector are needed, not {matrix.shape} and {b._type}."
        )
    b = basic.promote(basic.flat(b), basic.operand(1, matrix.dtype))[0]
    product = Staged.of(lambda v: basic.cast(matrix.matvec(v), b.dtype), [b], "the operator")
    inverse = (lambda v: v) if M is None else as_operator(M).matvec
    guess = Staged.of(lambda v: basic.cast(inverse(v), b.dtype), [b], "the preconditioner").frozen()
    fixed, most = basic.stop_grad(b), 10 * len(b) if maxiter is None else maxiter
    start = basic.zeros_like(b) if x0 is None else basic.operand(x0, b.dtype)
    start = basic.keep(norm(fixed) > 0, basic.stop_grad(basic.flat(start)))
    goal = basic.stop_grad(maximum(atol, rtol * norm(fixed)))
    last = _iterated(method, _System(product.frozen(), guess, fixed, goal), start, most)
    has_converged = norm(last.residual) <= goal

    def solver(matvec: Matvec, b: Array, adjoint: bool) -> Array:
        def precondition(v: Array) -> Array:
            is_turned = adjoint and method is not _cg
            return (
                guess.pulled([basic.zeros_like(v)], [v], [True])[0]
                if is_turned
                else guess.silent()(v)
            )

        # `atol` is in the units of the first system. The share that it stood for there serves here.
        share = where(rtol > 0, rtol, minimum(goal / norm(fixed), 1e-5))
        aim = basic.stop_grad(maximum(share, 10 * float(np.finfo(b.dtype).eps)) * norm(b))
        system = _System(matvec, precondition, b, aim)
        end = _iterated(method, system, basic.zeros_like(b), maximum(2 * most, 1000))
        text = (
            "The derivative's iteration did not converge. If the matrix is singular, fix the free "
            "part of the solution, as with `x - x.mean()`. Otherwise use a better `M`, or `spsolve`."
        )
        require((norm(end.residual) <= aim) | ~isfinite(aim), GradError, text)
        return where(isfinite(aim), end.x, aim)

    x = root(last.x, lambda x: product.silent()(x) - b, solver, has_converged)
    return x, where(has_converged, 0, where(isfinite(last.x).all(), maximum(last.count, 1), -10))


overloads(linalg.cg)(functools.partial(_solve, _cg))
overloads(linalg.bicgstab)(functools.partial(_solve, _bicgstab))


@overloads(linalg.gmres, ignoring=["callback_type"])
def gmres(
    A: Any, b: Any, x0: Any, rtol: Any, atol: Any, restart: Any, maxiter: Any, M: Any
) -> tuple[Array, Array]:
    method = functools.partial(_gmres, basic.as_shape(20 if restart is None else restart)[0])
    return _solve(method, A, b, x0, rtol, atol, maxiter, M)
