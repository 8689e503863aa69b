"""Solving `matvec(x) == b` for a real vector, where `matvec` is a linear function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from defgrad.ops.core import basic
from defgrad.ops.linalg.solving import solve, solve_triangular
from defgrad.tracer import staging
from defgrad.tracer.array import Array

Matvec: TypeAlias = Callable[[Array], Array]

#: GMRES keeps this many directions, and stops once a restart gains less than this share.
_RESTART, _LEAST_GAIN = 64, 0.01


def _norm(x: Array) -> Array:
    return (x @ x) ** 0.5


def _unit(i: Array, length: int, like: Array) -> Array:
    return basic.cast(basic.iota((length,), 0) == i, like.dtype)


def by_columns(matvec: Matvec, b: Array) -> Array:
    """Build the matrix and factorise it. The result is NaN if it is singular."""

    def column(carry: list[Array], i: list[Array]) -> list[Array]:
        return [matvec(_unit(i[0], len(b), b))]

    (columns,) = staging.scan(column, [], [basic.iota(b.shape, 0)], len(b))
    return solve(columns.T, b)


def correction(matvec: Matvec, residual: Array, goal: Array, restart: int = _RESTART) -> Array:
    """One cycle of GMRES. `turn` is the product of the rotations that keep `upper` triangular."""
    count, size = min(restart, len(residual)), _norm(residual)
    eye = basic.operand(np.eye(count + 1), residual.dtype)

    def goes_on(state: list[Array]) -> Array:
        k, _, turn, _ = state
        return (k < count) & (size * abs(basic.row(turn, k)[0]) > goal)

    def step(state: list[Array]) -> list[Array]:
        k, basis, turn, upper = state
        new = matvec(basic.row(basis, k))
        shares = basis @ new
        new = new - shares @ basis
        # A second pass makes Gram and Schmidt's method as accurate as reflections.
        rest = basis @ new
        new = new - rest @ basis
        column, below = turn @ (shares + rest), _norm(new)
        corner = basic.row(column, k)
        length = (corner * corner + below * below) ** 0.5
        cos, sin = corner / length, below / length
        first, second = basic.row(turn, k), basic.row(turn, k + 1)
        turn = basic.with_row(turn, k, cos * first + sin * second)
        return [
            k + 1,
            basic.with_row(basis, k + 1, basic.keep(below > 0, new / below)),
            basic.with_row(turn, k + 1, cos * second - sin * first),
            basic.with_row(upper, k, basic.with_row(column, k, length)),
        ]

    basis = basic.padded((residual / size)[None], [(0, count, 0), (0, 0, 0)])
    k, basis, turn, upper = staging.loop_while(goes_on, step, [basic.operand(0), basis, eye, eye])
    reached = basic.keep(basic.iota((count + 1,), 0) < k, size * turn[:, 0])
    return solve_triangular(upper.T, reached) @ basis


def gmres(matvec: Matvec, b: Array, tolerance: float) -> tuple[Array, Array]:
    """A solution, and its residual relative to `b`. That is over `tolerance` if progress has ended."""
    largest = abs(b).max()
    b = basic.keep(largest != 0, b / largest)
    size = _norm(b)

    def goes_on(state: list[Array]) -> Array:
        _, residual, before = state
        return (_norm(residual) > tolerance * size) & (_norm(residual) < (1 - _LEAST_GAIN) * before)

    def restart(state: list[Array]) -> list[Array]:
        x = state[0] + correction(matvec, state[1], tolerance * size)
        return [x, b - matvec(x), _norm(state[1])]

    x, residual, _ = staging.loop_while(goes_on, restart, [basic.zeros_like(b), b, 2 * size])
    return x * largest, basic.keep(size != 0, _norm(residual) / size)
