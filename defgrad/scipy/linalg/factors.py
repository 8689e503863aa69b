"""Cholesky, LU and QR factorisations, and the solves that take their results."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import prim
from defgrad.ir.types import INT32
from defgrad.ops import linalg
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.factors import unpacked
from defgrad.ops.linalg.matrices import adjoint, diagonal_of
from defgrad.scipy.binding import overloads
from defgrad.scipy.linalg.arguments import either, matrix, over_stacks, side_axes, taken
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all

NOT_POSITIVE = (
    "The matrix is not positive definite. If only rounding makes it so, add a small multiple of the "
    "identity."
)


def lower_factor(a: Array, lower: Any, is_finite: Any) -> Array:
    """The lower Cholesky factor of the matrix that one triangle of `a` stands for."""
    a = a if lower else adjoint(a)
    # The check comes before the factor that is differentiated, so that after a caught error no
    # derivative meets NaN. The optimiser merges the two.
    holds = diagonal_of(bind(prim.cholesky, basic.stop_grad(a))).real > 0
    if not is_finite:
        holds = holds | ops.isnan(matrices.triangle(a, lower=True)).any((-2, -1))[..., None]
    require(holds, np.linalg.LinAlgError, NOT_POSITIVE)
    return bind(prim.cholesky, a)


def solve_factored(factor: Array, b: Array) -> Array:
    """The solution, given the lower Cholesky factor."""
    half = linalg.solve_triangular(factor, b, lower=True)
    if b.ndim == 1 < half.ndim:
        return linalg.solve_triangular(factor, half[..., None], lower=True, trans="C")[..., 0]
    return linalg.solve_triangular(factor, half, lower=True, trans="C")


@overloads(scipy.linalg.cholesky)
def _cholesky(a: Any, lower: Any, check_finite: Any) -> Array:
    a = matrix("cholesky", ops.atleast_2d(a), check_finite)
    factor = lower_factor(a, lower, check_finite)
    return factor if lower else adjoint(factor)


@overloads(scipy.linalg.cho_factor)
def _cho_factor(a: Any, lower: Any, check_finite: Any) -> tuple[Array, Any]:
    factor = _cholesky(a, lower, check_finite)
    return factor, np.full(factor.shape[:-2], bool(lower)) if factor.ndim > 2 else bool(lower)


@overloads(scipy.linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, check_finite: Any) -> Array:
    c, lower = c_and_lower
    c, b = taken(c, b, check_finite=check_finite)
    matrices.require_matrices("cho_solve", c, square=True)
    side_axes("cho_solve", b, c.shape[-1])
    return solve_factored(either(lower, c, adjoint(c)), b)


@overloads(scipy.linalg.lu)
def _lu(a: Any, permute_l: Any, check_finite: Any, p_indices: Any) -> tuple[Array, ...]:
    a = matrix("lu", a, check_finite, square=False)
    if not (permute_l or p_indices):
        return linalg.lu(a)
    packed, order, _ = bind_all(prim.lu, [a], {})
    lower, upper = unpacked(packed)
    if permute_l:
        return matrices.unpermuted(lower, order), upper
    return basic.cast(ops.argsort(order, axis=-1), INT32), lower, upper


def _exchanges(order: Array, count: int) -> Array:
    """LAPACK's pivots: for each row in turn, the row to exchange it with to arrive at `order`."""

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        (row_at, place_of), (i, wanted) = carry, rows
        pivot, displaced = basic.row(place_of, wanted), basic.row(row_at, i)
        moved = basic.with_row(row_at, pivot, displaced), basic.with_row(place_of, displaced, pivot)
        return [*moved, pivot]

    identity = basic.iota(order.shape, 0, INT32)
    return staging.scan(step, [identity, identity], [identity[:count], order[:count]], count)[2]


def _order(pivots: Array) -> Array:
    """The inverse of `_exchanges`."""

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        (row_at,), (i, pivot) = carry, rows
        return [basic.with_row(row_at, pivot, basic.row(row_at, i)), basic.row(row_at, pivot)]

    identity = basic.iota(pivots.shape, 0, INT32)
    return staging.scan(step, [identity], [identity, pivots], len(pivots))[1]


@overloads(scipy.linalg.lu_factor)
def _lu_factor(a: Any, check_finite: Any) -> tuple[Array, Array]:
    a = matrix("lu_factor", a, check_finite, square=False)
    packed, order, _ = bind_all(prim.lu, [a], {})
    if not a.size:
        return packed, order[..., :0]
    message = "A pivot of `lu_factor` is exactly zero, so the matrix is singular."
    warn_unless(diagonal_of(packed) != 0, scipy.linalg.LinAlgWarning, message)
    return packed, over_stacks(lambda order: _exchanges(order, min(a.shape[-2:])), [order], [1])


@overloads(scipy.linalg.lu_solve)
def _lu_solve(lu_and_piv: Any, b: Any, trans: Any, check_finite: Any) -> Array:
    packed, pivots = lu_and_piv
    packed, b = taken(packed, taken(b, check_finite=check_finite)[0])
    pivots, (trans,) = basic.operand(pivots, INT32), basic.as_shape([trans])
    matrices.require_matrices("lu_solve", packed, square=True)
    n = packed.shape[-1]
    axes = side_axes("lu_solve", b, n)
    if pivots.shape[-1:] != (n,):
        raise ShapeError(f"`lu_solve` needs {n} pivots for {packed._type}, not {pivots._type}.")
    if not n:
        return basic.operand(b)
    valid = (pivots >= np.arange(n)) & (pivots < n)
    require(valid, ValueError, "These pivots are not those of `lu_factor`, which count from zero.")

    def solve(packed: Array, pivots: Array, b: Array) -> Array:
        def by(b: Array, lower: bool) -> Array:
            return linalg.solve_triangular(packed, b, lower=lower, trans=trans, unit_diagonal=lower)

        if trans == 0:
            return by(by(matrices.permuted(b, _order(pivots)), True), False)
        return matrices.unpermuted(by(by(b, False), True), _order(pivots))

    return over_stacks(solve, [packed, pivots, b], [2, 1, axes])  # type: ignore[no-any-return]


@overloads(scipy.linalg.qr, ignoring=["lwork"])
def _qr(a: Any, mode: str, check_finite: Any) -> tuple[Array, ...]:
    a = matrix("qr", a, check_finite, square=False)
    if mode == "r":
        r = linalg.qr(a, "r")
        return (ops.pad(r, [*[(0, 0)] * (a.ndim - 2), (0, a.shape[-2] - r.shape[-2]), (0, 0)]),)
    if mode not in ("full", "qr", "economic"):
        raise ArgumentError(
            f"With traced values, the `mode` of `qr` is 'full', 'economic' or 'r', not {mode!r}."
        )
    return tuple(linalg.qr(a, "reduced" if mode == "economic" else "complete"))
