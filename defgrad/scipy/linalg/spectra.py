"""Eigenvalue problems, the singular value decomposition and the polar one."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops import linalg
from defgrad.ops.core import basic
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.matrices import adjoint, product
from defgrad.ops.linalg.spectra import largest_real
from defgrad.scipy.binding import overloads
from defgrad.scipy.linalg.arguments import matrix, taken
from defgrad.scipy.linalg.factors import lower_factor
from defgrad.scipy.linalg.solving import regular_solve
from defgrad.tracer.array import Array


@overloads(scipy.linalg.svd, ignoring=["lapack_driver"])
def _svd(a: Any, full_matrices: Any, compute_uv: Any, check_finite: Any) -> Any:
    a = matrix("svd", a, check_finite, square=False)
    return tuple(linalg.svd(a, full_matrices)) if compute_uv else linalg.svdvals(a)


@overloads(scipy.linalg.svdvals)
def _svdvals(a: Any, check_finite: Any) -> Array:
    return linalg.svdvals(matrix("svdvals", a, check_finite, square=False))


@overloads(scipy.linalg.polar)
def _polar(a: Any, side: str) -> tuple[Array, Array]:
    return linalg.polar(matrix("polar", a, True, square=False), side)


def _pencil(name: str, a: Any, b: Any, check_finite: Any) -> list[Array]:
    pair = taken(a, b, check_finite=check_finite)
    matrices.require_matrices(name, pair[0], square=True)
    if pair[0].shape[-2:] != pair[1].shape[-2:]:
        raise ShapeError(
            f"`{name}` needs matrices of one size, but got {pair[0]._type} and {pair[1]._type}."
        )
    return basic.broadcast_together(pair)


@overloads(scipy.linalg.eig)
def _eig(a: Any, b: Any, left: Any, right: Any, check_finite: Any) -> Any:
    if b is None:
        a = matrix("eig", a, check_finite)
    else:
        a, b = _pencil("eig", a, b, check_finite)
        a = regular_solve(b, a)
    if not (left or right):
        return linalg.eigvals(a)
    values, vectors = linalg.eig(a)
    if not left:
        return values, vectors
    duals = adjoint(linalg.inv(vectors if b is None else b @ vectors))
    duals = largest_real(duals / linalg.vector_norm(duals, axis=-2, keepdims=True))
    return (values, duals, vectors) if right else (values, duals)


@overloads(scipy.linalg.eigvals)
def _eigvals(a: Any, b: Any, check_finite: Any) -> Any:
    return _eig(a, b, False, False, check_finite)


def index_range(name: str, bounds: Any, n: int) -> slice:
    """The eigenvalues from one index to another, both included."""
    low, high = (0, n - 1) if bounds is None else basic.as_shape(bounds)
    if bounds is not None and not 0 <= low <= high < n:
        raise ArgumentError(f"`{name}` must ascend within [0, {n - 1}], but is [{low}, {high}].")
    return slice(low, high + 1)


@overloads(scipy.linalg.eigh, ignoring=["driver"])
def _eigh(
    a: Any,
    b: Any,
    lower: Any,
    eigvals_only: Any,
    type: Any,
    check_finite: Any,
    subset_by_index: Any,
) -> Any:
    (kind,) = basic.as_shape([type])
    if b is None:
        a = matrices.mirrored(matrix("eigh", a, check_finite), lower=bool(lower))
    elif kind not in (1, 2, 3):
        raise ArgumentError(f"The `type` of `eigh` is 1, 2 or 3, not {kind}.")
    else:
        a, b = _pencil("eigh", a, b, check_finite)
        a, factor = matrices.mirrored(a, lower=bool(lower)), lower_factor(b, lower, check_finite)
        if kind == 1:
            half = linalg.solve_triangular(factor, a, lower=True)
            a = linalg.solve_triangular(factor, adjoint(half), lower=True)
        else:
            a = product(adjoint(factor), product(a, factor))
    chosen = index_range("subset_by_index", subset_by_index, a.shape[-1])
    if eigvals_only:
        return linalg.eigvalsh(a)[..., chosen]
    values, vectors = (x[..., chosen] for x in linalg.eigh(a))
    if b is None:
        return values, vectors
    if kind == 3:
        return values, product(factor, vectors)
    return values, linalg.solve_triangular(factor, vectors, lower=True, trans="C")


@overloads(scipy.linalg.eigvalsh, ignoring=["driver"])
def _eigvalsh(
    a: Any, b: Any, lower: Any, type: Any, check_finite: Any, subset_by_index: Any
) -> Any:
    return _eigh(a, b, lower, True, type, check_finite, subset_by_index)
