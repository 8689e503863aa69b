"""Eigenvalues, singular values and their vectors."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

from defgrad.ir import prim
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic, logic, reductions
from defgrad.ops.core.define import op
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.factors import completed
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import ArrayLike

#: A vector's phase is fixed by its first component above this. Smaller ones have noisy phases.
_SMALLEST_ANCHOR = 1e-3


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _turn_to_real(vectors: Array, preference: Array) -> Array:
    """For each column, the phase that makes its most preferred component real.

    The primitives leave phases free. Fixing them with ordinary ops makes each vector a true
    function of the matrix, so that its derivative is right even where the phase is used.
    """
    axis = vectors.ndim - 2
    anchor = reductions.argmax(preference, axis, keepdims=True)
    chosen = basic.keep(basic.iota(vectors.shape, axis) == anchor, vectors)
    component = reductions.sum(chosen, axis, keepdims=True)
    size = abs(component)
    return basic.conj(component) / logic.where(component.real < 0, -size, size)


def _first_real(vectors: Array) -> Array:
    return _turn_to_real(vectors, abs(vectors) > _SMALLEST_ANCHOR)


def _has_phases(vectors: Array) -> bool:
    return is_complex(vectors.dtype) and vectors.size > 0


def largest_real(vectors: Array) -> Array:
    """The columns in LAPACK's phase for `eig`, which makes the largest component real."""
    if not _has_phases(vectors):
        return vectors
    # Of equally large components, the one that is real already stays so.
    return vectors * _turn_to_real(vectors, abs(vectors) + 1e-3 * abs(vectors.real))


@op
def eigh(x: ArrayLike, /, UPLO: str | None = None) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    It reads the triangle `UPLO` ("L" or "U"), or by default the Hermitian part of `x`, which makes
    the gradient Hermitian. Eigenvalues always have a gradient. That of an eigenvector whose
    eigenvalue is repeated is NaN, and does no harm if the vector is not used.
    """
    values, vectors = bind_all(prim.eigh, [matrices.hermitian("eigh", x, UPLO)], {})
    return EighResult(values, vectors * _first_real(vectors) if _has_phases(vectors) else vectors)


@op
def eigvalsh(x: ArrayLike, /, UPLO: str | None = None) -> Array:
    """The eigenvalues that `eigh` gives."""
    return bind_all(prim.eigh, [matrices.hermitian("eigvalsh", x, UPLO)], {})[0]


@op
def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues, and unit eigenvectors as columns. Both are always complex.

    A matrix without a full set of eigenvectors has NaN derivatives. TPUs cannot run this.
    """
    values, vectors = bind_all(prim.eig, [matrices.intake("eig", x, square=True)], {})
    return EigResult(values, largest_real(vectors))


@op
def eigvals(x: ArrayLike, /) -> Array:
    """The eigenvalues that `eig` gives."""
    return bind_all(prim.eig, [matrices.intake("eigvals", x, square=True)], {})[0]


def thin_svd(a: Array) -> list[Array]:
    """U, S and V, in any phases."""
    return bind_all(prim.svd, [a], {"full": False})[:3]


@overload
def svd(
    x: ArrayLike,
    /,
    full_matrices: bool = ...,
    compute_uv: Literal[True] = ...,
    hermitian: bool = ...,
) -> SVDResult: ...
@overload
def svd(
    x: ArrayLike, /, full_matrices: bool = ..., *, compute_uv: Literal[False], hermitian: bool = ...
) -> Array: ...
@op
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Array:
    """`U`, the descending singular values `S`, and `Vh`. With `hermitian`, the lower triangle is read.

    Singular values always have a gradient; for their vectors, see `eigh`. Unless it is one real
    vector, what `full_matrices` adds is an arbitrary basis: a function of its span has a gradient,
    and its other derivatives are NaN.
    """
    a = matrices.hermitian("svd", x, "L") if hermitian else matrices.intake("svd", x)
    if not compute_uv:
        return svdvals(a)
    m, n = a.shape[-2:]
    u, s, v, rest = bind_all(prim.svd, [a], {"full": bool(full_matrices) and m != n})
    if _has_phases(a):
        turn = _first_real(v if m >= n else u)
        u, v = u * turn, v * turn
    u, v = (completed(u, rest), v) if m > n else (u, completed(v, rest))
    return SVDResult(u, s, matrices.adjoint(v))


@op
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, descending."""
    return bind(prim.singular_values, matrices.intake("svdvals", x))
