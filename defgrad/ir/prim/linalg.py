"""Factorisations and solves. Matrices are the last two axes; all operands share the others.

A composite here takes a matrix and then factors of it. Its expansion may use the factors, and its
derivative goes only to the matrix, so every order of derivative reuses one factorisation.
"""

from __future__ import annotations

from collections.abc import Sequence

from defgrad.ir.prim.declare import pointwise, primitive, require, require_kind, without
from defgrad.ir.types import INT32, Type, complex_dtype, real_dtype


def _each(a: Type, *shape: int) -> Type:
    """The type of one array of `shape` for each matrix of `a`."""
    return a.with_shape((*a.shape[:-2], *shape))


def _real(x: Type) -> Type:
    return x.with_dtype(real_dtype(x.dtype))


def _order(a: Type) -> int:
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], f"Expected square matrices, not {a}.")
    return a.shape[-1]


def _solution(a: Type, b: Type) -> Type:
    require(a.shape[:-1] == b.shape[:-1] and a.dtype == b.dtype, f"Cannot solve {a} for {b}.")
    return _each(a, a.shape[-1], b.shape[-1])


@primitive(composite=True)
def euclidean_norm(x: Type, *, axes: tuple[int, ...]) -> Type:
    require_kind("norm", x.dtype, "fc")
    return _real(x.with_shape(without(x.shape, axes)))


@primitive()
def cholesky(a: Type) -> Type:
    """The lower factor of the Hermitian matrix that the lower triangle stands for."""
    return _each(a, _order(a), _order(a))


@primitive(multiple=True)
def lu(a: Type) -> Sequence[Type]:
    """L and U in one matrix, the order of rows with `a[order] = L U`, and that order's sign."""
    rows = _each(a, a.shape[-2]).with_dtype(INT32)
    return a, rows, _each(a).with_dtype(INT32)


@primitive(multiple=True)
def qr(a: Type, *, full: bool) -> Sequence[Type]:
    """The thin Q and R, and the columns that complete Q, which are constant and need `full`."""
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    return _each(a, m, k), _each(a, k, n), _each(a, m, (m - k) * full)


@primitive(multiple=True)
def eigh(a: Type) -> Sequence[Type]:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors in any phase."""
    return _real(_each(a, _order(a))), a


@primitive(multiple=True)
def eig(a: Type) -> Sequence[Type]:
    """The eigenvalues, and unit eigenvectors in any phase."""
    vectors = a.with_dtype(complex_dtype(a.dtype))
    return _each(vectors, _order(a)), vectors


@primitive(multiple=True)
def svd(a: Type, *, full: bool) -> Sequence[Type]:
    """The thin U, S and V (not its adjoint), and as for `qr` the rest of the taller of U and V."""
    (m, n), k, most = a.shape[-2:], min(a.shape[-2:]), max(a.shape[-2:])
    return _each(a, m, k), _real(_each(a, k)), _each(a, n, k), _each(a, most, (most - k) * full)


@primitive()
def singular_values(a: Type) -> Type:
    return _real(_each(a, min(a.shape[-2:])))


@primitive(composite=True)
def complement(basis: Type, rest: Type, *, arbitrary: bool) -> Type:
    """`rest`, as orthonormal columns that move so as to stay orthogonal to `basis`.

    With `arbitrary`, only their span is determined, and whatever depends on more has no derivative.
    """
    return rest


@primitive()
def triangular_solve(a: Type, b: Type, *, lower: bool, unit: bool, adjoint: bool) -> Type:
    """Solve with one triangle of `a`, or with that triangle's adjoint."""
    _order(a)
    return _solution(a, b)


@primitive(composite=True)
def solve(a: Type, b: Type, packed: Type, order: Type, *, adjoint: bool) -> Type:
    _order(a)
    return _solution(a, b)


@primitive(composite=True)
def cholesky_solve(a: Type, b: Type, factor: Type, *, lower: bool) -> Type:
    """`solve` for the matrix that a triangle of `a` stands for, given its lower Cholesky factor."""
    _order(a)
    return _solution(a, b)


@primitive(composite=True)
def cholesky_diagonal(a: Type, factor: Type, *, lower: bool) -> Type:
    """The diagonal of that factor."""
    return _each(a, _order(a))


@primitive(composite=True)
def least_squares(a: Type, b: Type, u: Type, s: Type, v: Type, kept: Type) -> Type:
    """`pinv(a) @ b`, from the singular values that `kept` flags."""
    return _solution(a, b)


@primitive(composite=True)
def det(a: Type, packed: Type, order: Type, parity: Type) -> Type:
    return _each(a)


@primitive(composite=True, multiple=True)
def slogdet(a: Type, packed: Type, order: Type, parity: Type) -> Sequence[Type]:
    return _each(a), _real(_each(a))


@primitive(composite=True)
def cofactors(a: Type, packed: Type, order: Type, parity: Type) -> Type:
    """The partial derivatives of the determinant."""
    return a


@primitive(composite=True)
def sqrtm(a: Type, roots: Type, vectors: Type) -> Type:
    """The root of a Hermitian matrix, given the roots of its eigenvalues."""
    return a


@primitive(composite=True)
def lyapunov(a: Type, c: Type, values: Type, vectors: Type) -> Type:
    """The `x` with `a x + x a = c`, for a Hermitian `a`."""
    return c


@primitive(composite=True)
def polar_factor(a: Type, u: Type, s: Type, v: Type) -> Type:
    """The nearest matrix with orthonormal columns."""
    return a


#: Zero, with a NaN derivative. It stands for a dependence that a rule cannot follow.
unknown_slope = pointwise("unknown_slope", "fc", composite=True)
