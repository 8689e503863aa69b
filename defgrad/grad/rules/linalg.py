"""Derivatives of norms, solves, determinants and matrix functions."""

from __future__ import annotations

import functools
import math
from typing import Any

from defgrad.grad.registry import LINEAR, Call, jvp, mixes, partials, self_adjoint, vjp
from defgrad.ir import prim
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic, logic, reductions
from defgrad.ops.linalg import determinants, matrices, norms
from defgrad.ops.linalg.matrices import adjoint, by_column, by_matrix, by_row, transposed
from defgrad.ops.linalg.solving import inv, solve
from defgrad.ops.linalg.spectra import thin_svd
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_Maybe = list[Array | None]


def sum_of(*terms: Array | None) -> Array:
    """The sum of the terms that are not `None`, the symbolic zero."""
    return functools.reduce(Array.__add__, [x for x in terms if x is not None])


partials(prim.unknown_slope, lambda g, x, out: g * math.nan)


def _direction(call: Call, axes: tuple[int, ...]) -> Array:
    x, size = call.inputs[0], call.out
    # At the origin, dividing by infinity makes this gradient, and all its derivatives, zero.
    divisor = logic.where(size == 0, math.inf, matrices.nan_where(size == math.inf, size))
    return norms.relative(x, divisor, axes)


@vjp(prim.euclidean_norm)
def _norm_vjp(g: Array, call: Call, *, axes: tuple[int, ...]) -> list[Array]:
    return [basic.unreduce(g, call.inputs[0].shape, axes) * _direction(call, axes)]


@jvp(prim.euclidean_norm)
def _norm_jvp(tangents: list[Array], call: Call, *, axes: tuple[int, ...]) -> Array:
    return basic.total(matrices.real_part(basic.conj(_direction(call, axes)) * tangents[0]), axes)


mixes(prim.euclidean_norm, lambda axes: axes)


def _solved(call: Call, b: Array, **changes: Any) -> Array:
    """The same solve for another right-hand side."""
    a, _, *factors = call.inputs
    return bind(call.node.op, a, b, *factors, **{**call.node.attrs, **changes})


def _part_read(da: Array, lower: bool | None = None, unit: bool = False) -> Array:
    return da if lower is None else matrices.triangle(da, lower=lower, strict=unit)


for _op in (prim.solve, prim.triangular_solve):

    @vjp(_op)
    def _solve_vjp(g: Array, call: Call, *, adjoint: bool, **part: Any) -> _Maybe:
        of_b = _solved(call, g, adjoint=not adjoint)
        if not call.wanted[0]:
            return [None, of_b]
        left, right = (call.out, -of_b) if adjoint else (-of_b, call.out)
        return [_part_read(left @ matrices.adjoint(right), **part), of_b]

    @jvp(_op)
    def _solve_jvp(tangents: _Maybe, call: Call, *, adjoint: bool, **part: Any) -> Array:
        da, db = tangents[:2]
        if da is None:
            return _solved(call, sum_of(db))
        da = _part_read(da, **part)
        return _solved(call, sum_of(db, -((matrices.adjoint(da) if adjoint else da) @ call.out)))


class _PseudoInverse:
    """The derivative of `pinv(a) @ b` at constant rank (Golub and Pereyra, 1973)."""

    def __init__(self, call: Call) -> None:
        self.a, b, self.u, self.s, self.v, self.kept = call.inputs
        self.rank = by_matrix(reductions.sum(self.kept, -1))
        # At full rank, this and `in_kernel` would be rounding error, which is then magnified.
        self.residual = basic.keep(self.rank < self.a.shape[-2], b - self.a @ call.out)

    def times(self, b: Array) -> Array:
        return bind(prim.least_squares, self.a, b, self.u, self.s, self.v, self.kept)

    def adjoint_times(self, b: Array) -> Array:
        return bind(prim.least_squares, adjoint(self.a), b, self.v, self.s, self.u, self.kept)

    def in_kernel(self, x: Array) -> Array:
        return basic.keep(self.rank < self.a.shape[-1], x - self.times(self.a @ x))

    def truncated(self, da: Array) -> Array:
        """The derivative of the truncation of `a` to its kept singular values. It is self-adjoint."""
        s_i, s_j, kept_i = by_row(self.s), by_column(self.s), by_row(self.kept)
        mixed = kept_i != by_column(self.kept)
        large, small = logic.where(kept_i, s_i, s_j), logic.where(kept_i, s_j, s_i)
        p = adjoint(self.u) @ da @ self.v
        stretch = matrices.hermitian_part(p) * basic.keep(mixed, small / (large - small))
        twist = matrices.skew_part(p) * basic.keep(mixed, small / (large + small))
        return da + self.u @ (stretch - twist) @ adjoint(self.v)


@vjp(prim.least_squares)
def _least_squares_vjp(g: Array, call: Call) -> _Maybe:
    inverse, x = _PseudoInverse(call), call.out
    of_b = inverse.adjoint_times(g)
    if not call.wanted[0]:
        return [None, of_b]
    of_a = (
        inverse.residual @ adjoint(inverse.times(of_b))
        + inverse.adjoint_times(x) @ adjoint(inverse.in_kernel(g))
        - of_b @ adjoint(x)
    )
    return [inverse.truncated(of_a), of_b]


@jvp(prim.least_squares)
def _least_squares_jvp(tangents: _Maybe, call: Call) -> Array:
    inverse, x = _PseudoInverse(call), call.out
    da, db = tangents[:2]
    if da is None:
        return inverse.times(sum_of(db))
    da = inverse.truncated(da)
    moved = sum_of(db, inverse.adjoint_times(adjoint(da) @ inverse.residual) - da @ x)
    return inverse.times(moved) + inverse.in_kernel(adjoint(da) @ inverse.adjoint_times(x))


@vjp(prim.det)
def _det_vjp(g: Array, call: Call) -> list[Array]:
    return [by_matrix(g) * basic.conj(determinants.cofactors(*call.inputs))]


@jvp(prim.det)
def _det_jvp(tangents: list[Array], call: Call) -> Array:
    return reductions.sum(determinants.cofactors(*call.inputs) * tangents[0], (-2, -1))


def _cofactor_change(a: Array, direction: Array) -> Array:
    """The second derivative of the determinant, a symmetric map, applied to `direction`.

    The formula with the inverse can be differentiated further, but cancels near a singular matrix.
    There the singular values take over, and a third derivative is NaN.
    """
    form = determinants.Diagonalised(*thin_svd(basic.stop_grad(a)))
    regular = by_matrix(form.s[..., -1] > form.s[..., 0] * matrices.epsilon(a) ** (1 / 3))
    safe = basic.select(regular, a, matrices.identity_like(a))
    inverse = inv(safe)
    ratio = inverse @ direction
    trace = by_matrix(reductions.sum(matrices.diagonal_of(ratio), -1))
    smooth = by_matrix(determinants.det(safe)) * transposed(trace * inverse - ratio @ inverse)
    unknown = reductions.sum(bind(prim.unknown_slope, a), (-2, -1), keepdims=True)
    return basic.select(regular, smooth, form.cofactor_change(direction) * (1 + unknown))


@vjp(prim.cofactors)
def _cofactors_vjp(g: Array, call: Call) -> list[Array]:
    return [basic.conj(_cofactor_change(call.inputs[0], basic.conj(g)))]


@jvp(prim.cofactors)
def _cofactors_jvp(tangents: list[Array], call: Call) -> Array:
    return _cofactor_change(call.inputs[0], tangents[0])


def _log_det_gradient(call: Call) -> Array:
    return adjoint(determinants.inverse_from_lu(*call.inputs[:3]))


@vjp(prim.slogdet)
def _slogdet_vjp(g: _Maybe, call: Call) -> _Maybe:
    (of_sign, weight), sign = g, call.outs[0]
    if of_sign is not None and is_complex(sign.dtype):
        weight = sum_of(weight, 1j * (basic.conj(sign) * of_sign).imag)
    return [None if weight is None else by_matrix(weight) * _log_det_gradient(call)]


@jvp(prim.slogdet)
def _slogdet_jvp(tangents: list[Array], call: Call) -> _Maybe:
    change = reductions.sum(basic.conj(_log_det_gradient(call)) * tangents[0], (-2, -1))
    if not is_complex(change.dtype):
        return [None, change]
    return [1j * change.imag * call.outs[0], matrices.real_part(change)]


@self_adjoint(prim.sqrtm)
def _sqrtm(g: Array, call: Call) -> Array:
    return bind(prim.lyapunov, call.out, g, *call.inputs[1:])


@vjp(prim.lyapunov)
def _lyapunov_vjp(g: Array, call: Call) -> _Maybe:
    of_c, x = _solved(call, g), adjoint(call.out)
    return [-(of_c @ x + x @ of_c) if call.wanted[0] else None, of_c]


@jvp(prim.lyapunov)
def _lyapunov_jvp(tangents: _Maybe, call: Call) -> Array:
    (da, dc), x = tangents[:2], call.out
    return _solved(call, sum_of(dc, None if da is None else -(da @ x + x @ da)))


@self_adjoint(prim.polar_factor)
def _polar_factor(da: Array, call: Call) -> Array:
    (a, _, s, v), q = call.inputs, call.out
    p = matrices.hermitian_part(adjoint(q) @ a)
    within = adjoint(q) @ da
    change = q @ bind(prim.lyapunov, p, within - adjoint(within), s, v)
    if a.shape[-2] == a.shape[-1]:
        return change
    return change + adjoint(solve(p, adjoint(da - q @ within)))


for _op in (
    prim.solve,
    prim.cholesky_solve,
    prim.triangular_solve,
    prim.least_squares,
    prim.lyapunov,
):
    LINEAR[_op] = lambda node: [[1]]
