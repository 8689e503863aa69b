"""Lowering of factorisations and triangular solves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax.lax import linalg

from defgrad.ir import Primitive, Type, prim
from defgrad.lowering.emit import Value, lowers

_Results = Sequence[Value]


def _blank(op: Primitive, a: Value, **attrs: Any) -> list[Value]:
    return [jnp.zeros(*type) for type in op.infer(Type(a.shape, a.dtype), **attrs)]


def _blank_with_basis(op: Primitive, a: Value, full: bool) -> _Results:
    """The factors of an empty matrix. Its basis is empty, so the completion is the identity."""
    *factors, rest = _blank(op, a, full=full)
    return [*factors, rest + jnp.eye(rest.shape[-2], rest.shape[-1], dtype=rest.dtype)]


def _if_finite(factorise: Callable[[Value], _Results], a: Value) -> _Results:
    """`factorise(a)`, but NaN for a matrix that is not finite, on which LAPACK might not terminate."""
    finite = jnp.isfinite(a).all((-2, -1))

    def chosen(x: Value, otherwise: float) -> Value:
        flags = jnp.expand_dims(finite, range(finite.ndim, x.ndim))
        return jnp.where(flags, x, x.dtype.type(otherwise))

    return [chosen(x, jnp.nan) for x in factorise(chosen(a, 0))]


@lowers(prim.cholesky)
def _cholesky(a: Value) -> Value:
    if not a.size:
        return a
    factor = linalg.cholesky(a, symmetrize_input=False)
    # A pivot that is NaN stops some builds of LAPACK. Others go on, so it reaches the last pivot.
    has_failed = jnp.isnan(factor[..., -1:, -1:]) & jnp.tri(a.shape[-1], dtype=bool)
    return jnp.where(has_failed, factor[..., -1:, -1:], factor)


@lowers(prim.lu)
def _lu(a: Value) -> _Results:
    if not a.size:
        packed, order, parity = _blank(prim.lu, a)
        return packed, order + jnp.arange(a.shape[-2], dtype=order.dtype), parity + 1
    packed, pivots, order = linalg.lu(a)
    swaps = (pivots != jnp.arange(pivots.shape[-1], dtype=pivots.dtype)).sum(-1, dtype=jnp.int32)
    return packed, order, 1 - 2 * (swaps & 1)


@lowers(prim.qr)
def _qr(a: Value, *, full: bool) -> _Results:
    if not a.size:
        return _blank_with_basis(prim.qr, a, full)
    k = min(a.shape[-2:])
    q, r = linalg.qr(a, full_matrices=full)
    return q[..., :k], r[..., :k, :], q[..., k:]


@lowers(prim.eigh)
def _eigh(a: Value) -> _Results:
    if not a.size:
        return _blank(prim.eigh, a)
    return _if_finite(lambda a: linalg.eigh(a, symmetrize_input=False)[::-1], a)


@lowers(prim.eig)
def _eig(a: Value) -> _Results:
    if not a.size:
        return _blank(prim.eig, a)
    return _if_finite(lambda a: linalg.eig(a, compute_left_eigenvectors=False), a)


@lowers(prim.svd)
def _svd(a: Value, *, full: bool) -> _Results:
    if not a.size:
        return _blank_with_basis(prim.svd, a, full)
    m, n = a.shape[-2:]
    k = min(m, n)
    u, s, vh = _if_finite(lambda a: linalg.svd(a, full_matrices=full, compute_uv=True), a)
    v = vh.mT.conj()
    return u[..., :k], s, v[..., :k], (u if m > n else v)[..., k:]


@lowers(prim.singular_values)
def _singular_values(a: Value) -> Value:
    if not a.size:
        return _blank(prim.svd, a, full=False)[1]
    return _if_finite(lambda a: [linalg.svd(a, full_matrices=False, compute_uv=False)], a)[0]


@lowers(prim.triangular_solve)
def _triangular_solve(a: Value, b: Value, *, lower: bool, unit: bool, adjoint: bool) -> Value:
    if not b.size:
        return b
    return linalg.triangular_solve(
        a,
        b,
        left_side=True,
        lower=lower,
        transpose_a=adjoint,
        conjugate_a=adjoint,
        unit_diagonal=unit,
    )
