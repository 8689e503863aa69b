"""Dense systems, inverses, least squares, determinants and norms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from defgrad import ops
from defgrad.errors import ArgumentError
from defgrad.ir import prim
from defgrad.ops import linalg
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.matrices import adjoint, diagonal_of
from defgrad.ops.linalg.solving import factorised
from defgrad.ops.linalg.spectra import thin_svd
from defgrad.scipy.bands import SINGULAR
from defgrad.scipy.binding import overloads, require_finite
from defgrad.scipy.linalg.arguments import matrix, side_axes, taken
from defgrad.scipy.linalg.factors import lower_factor, solve_factored
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

#: For each structure, the offsets of the lowest and the highest diagonal that are read.
_DIAGONALS = {
    "diagonal": (0, 0),
    "tridiagonal": (-1, 1),
    "upper triangular": (0, np.inf),
    "lower triangular": (-np.inf, 0),
}


def _as_assumed(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes `a` for. What it does not read has no gradient."""
    above = matrices.offsets(a.shape)
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("her", "hermitian"):
        return matrices.mirrored(a, lower=lower)
    if assume_a in ("sym", "symmetric"):
        return basic.select(above < 0 if lower else above > 0, a, matrices.transposed(a))
    if assume_a not in _DIAGONALS:
        raise ArgumentError(f"`assume_a={assume_a!r}` is not a structure that SciPy knows.")
    low, high = _DIAGONALS[assume_a]
    return basic.keep((above >= low) & (above <= high), a)


def regular_solve(a: Array, b: Array) -> Array:
    """`solve`, with SciPy's error for a singular matrix and its warning for a nearly singular one."""
    pivots = abs(diagonal_of(factorised(a)[0]))
    require(pivots != 0, np.linalg.LinAlgError, SINGULAR)
    negligible = pivots < matrices.epsilon(a) / 2 * pivots.max(-1, keepdims=True, initial=0)
    message = "The matrix is ill-conditioned, so the solution may be inaccurate."
    warn_unless(~negligible, scipy.linalg.LinAlgWarning, message)
    return linalg.solve(a, b)


def _structured_solve(
    a: Array, b: Array, assume_a: str | None, lower: Any, is_finite: Any
) -> Array:
    if assume_a in ("pos", "positive definite"):
        return solve_factored(lower_factor(a, lower, is_finite), b)
    return regular_solve(_as_assumed(a, assume_a, bool(lower)), b)


@overloads(scipy.linalg.solve)
def _solve(
    a: Any, b: Any, lower: Any, check_finite: Any, assume_a: str | None, transposed: Any
) -> Array:
    a, b = taken(ops.atleast_2d(a), ops.atleast_1d(b), check_finite=check_finite)
    matrices.require_matrices("solve", a, square=True)
    if a.size == 1 and b.shape[-min(b.ndim, 2)] != 1:
        # SciPy lets a single number divide any right-hand side.
        return regular_solve(a.reshape(1, 1), b.reshape(1, -1)).reshape(b.shape)
    if transposed and assume_a not in ("pos", "positive definite"):
        a, assume_a = matrices.transposed(_as_assumed(a, assume_a, bool(lower))), None
    elif transposed:
        a = basic.conj(a)
    return _structured_solve(a, b, assume_a, lower, check_finite)


@overloads(scipy.linalg.inv)
def _inv(a: Any, check_finite: Any, assume_a: str | None = None, lower: Any = False) -> Array:
    a = matrix("inv", a, check_finite)
    return _structured_solve(a, matrices.identity_like(a), assume_a, lower, check_finite)


@overloads(scipy.linalg.solve_triangular)
def _solve_triangular(
    a: Any, b: Any, trans: Any, lower: Any, unit_diagonal: Any, check_finite: Any
) -> Array:
    a, b = taken(a, b, check_finite=check_finite)
    matrices.require_matrices("solve_triangular", a, square=True)
    if not unit_diagonal:
        require(diagonal_of(a) != 0, np.linalg.LinAlgError, SINGULAR)
    trans = trans if isinstance(trans, str) else basic.as_shape([trans])[0]
    return linalg.solve_triangular(a, b, lower=lower, trans=trans, unit_diagonal=unit_diagonal)


@overloads(scipy.linalg.det)
def _det(a: Any, check_finite: Any) -> Array:
    # SciPy's result is in double precision, in which a product of many pivots is still in range.
    return linalg.det(basic.promote(matrix("det", a, check_finite), basic.operand(0.0))[0])


@overloads(scipy.linalg.norm)
def _norm(a: Any, ord: Any, axis: Any, keepdims: Any, check_finite: Any) -> Array:
    if check_finite:
        require_finite(basic.operand(a))
    return linalg.norm(a, ord, axis, keepdims)


def _truncated_solve(a: Array, b: Array, atol: Any, rtol: Any, chosen: bool) -> tuple[Array, Array]:
    """`pinv(a) @ b` and the rank. See `ops.linalg.rank` for why only a `chosen` cutoff is followed."""
    u, s, v = thin_svd(a if chosen else basic.stop_grad(a))
    kept = ~(s <= atol + rtol * s[..., :1])
    return bind(prim.least_squares, a, b, u, s, v, kept), kept.sum(-1)


@overloads(scipy.linalg.lstsq)
def _lstsq(a: Any, b: Any, cond: Any, check_finite: Any, lapack_driver: Any) -> tuple[Any, ...]:
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ArgumentError(f"LAPACK has no least-squares driver {lapack_driver!r}.")
    a, b = taken(a, b, check_finite=check_finite)
    matrices.require_matrices("lstsq", a)
    m, n = a.shape[-2:]
    sides = b if side_axes("lstsq", b, m) == 2 else b[:, None]
    batch = basic.common_shape(a.shape[:-2], sides.shape[:-2])
    a, sides = (basic.broadcast(x, batch + x.shape[-2:]) for x in (a, sides))
    eps = matrices.epsilon(a)
    rtol = eps if cond is None else ops.where(cond < 0, eps / 2, cond)
    x, rank = _truncated_solve(a, sides, 0, rtol, cond is not None)
    residues = (abs(sides - matrices.product(a, x)) ** 2).sum(-2)
    if b.ndim == 1:
        x, residues = x[..., 0], residues[..., 0]
    if m <= n or lapack_driver == "gelsy":
        residues = ops.zeros((*batch, 0), residues.dtype)
    return x, residues, rank, None if lapack_driver == "gelsy" else thin_svd(a)[1]


def _pseudo_inverse(a: Array, atol: Any, rtol: Any, return_rank: Any) -> Any:
    chosen = not (atol is None and rtol is None)
    atol = 0.0 if atol is None else atol
    rtol = max(a.shape[-2:]) * matrices.epsilon(a) if rtol is None else rtol
    require(ops.minimum(atol, rtol) >= 0, ValueError, "`atol` and `rtol` must not be negative.")
    # The identity has the size of the shorter side.
    turn = adjoint if a.shape[-2] > a.shape[-1] else lambda x: x
    identity = matrices.identity_like(a, (min(a.shape[-2:]),) * 2)
    inverse, rank = _truncated_solve(turn(a), identity, atol, rtol, chosen)
    return (turn(inverse), rank) if return_rank else turn(inverse)


@overloads(scipy.linalg.pinv)
def _pinv(a: Any, atol: Any, rtol: Any, return_rank: Any, check_finite: Any) -> Any:
    return _pseudo_inverse(matrix("pinv", a, check_finite, square=False), atol, rtol, return_rank)


@overloads(scipy.linalg.pinvh)
def _pinvh(a: Any, atol: Any, rtol: Any, lower: Any, return_rank: Any, check_finite: Any) -> Any:
    whole = matrices.mirrored(matrix("pinvh", a, check_finite), lower=bool(lower))
    return _pseudo_inverse(whole, atol, rtol, return_rank)
