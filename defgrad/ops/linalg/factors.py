"""The triangular factorisations: Cholesky, LU and QR."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

from defgrad.errors import ArgumentError
from defgrad.ir import prim
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.composites import expands
from defgrad.ops.core.define import op, with_length_rule
from defgrad.ops.linalg import matrices
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import ArrayLike


class QRResult(NamedTuple):
    Q: Array
    R: Array


@with_length_rule
def cholesky_factor(x: ArrayLike, upper: bool, uplo: str | None) -> Array:
    a = matrices.intake("cholesky", x, square=True)
    if uplo is None:
        a = matrices.hermitian_part(a)
    else:
        # The selection masks the derivative of the other triangle, which may hold anything.
        a = matrices.triangle(a if uplo == "L" else matrices.adjoint(a), lower=True)
    factor = bind(prim.cholesky, a)
    return matrices.adjoint(factor) if upper else factor


@op
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular `l` with `l @ l.mT.conj() == x`, or with `upper` its adjoint.

    It factorises the Hermitian part of `x`, so the gradient is Hermitian. If that is not positive
    definite, or holds a NaN, the whole triangle is NaN.
    """
    return cholesky_factor(x, upper, None)


@expands(prim.cholesky_diagonal)
def _cholesky_diagonal(a: Array, factor: Array, *, lower: bool) -> Array:
    return matrices.diagonal_of(factor)


def unpacked(packed: Array) -> tuple[Array, Array]:
    """L and U from the matrix that holds both."""
    k = min(packed.shape[-2:])
    lower = matrices.triangle(matrices.columns(packed, 0, k), lower=True, strict=True)
    upper = matrices.triangle(matrices.rows(packed, 0, k), lower=False)
    return lower + matrices.identity_like(lower), upper


@op
def lu(a: ArrayLike) -> tuple[Array, Array, Array]:
    """A permutation matrix, a unit lower and an upper triangular one, with `p @ l @ u == a`."""
    x = matrices.intake("lu", a)
    packed, order, _ = bind_all(prim.lu, [x], {})
    places = basic.iota((x.shape[-2], 1), 0, order.dtype)
    return basic.cast(places == matrices.by_column(order), x.real.dtype), *unpacked(packed)


def completed(basis: Array, rest: Array) -> Array:
    """The orthonormal columns `basis`, followed by `rest`, which completes them to a square."""
    if not rest.shape[-1]:
        return basis
    arbitrary = rest.shape[-1] > 1 or is_complex(rest.dtype)
    rest = bind(prim.complement, basis, basic.stop_grad(rest), arbitrary=arbitrary)
    return basic.concatenate([basis, rest], basis.ndim - 1)


@expands(prim.complement)
def _complement(basis: Array, rest: Array, *, arbitrary: bool) -> Array:
    return rest


@overload
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = ...) -> QRResult: ...
@overload
def qr(x: ArrayLike, /, mode: Literal["r"]) -> Array: ...
@op
def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult | Array:
    """Orthonormal columns `Q` and an upper triangular `R` with `Q @ R == x`.

    `mode` is "reduced", "complete" for a square `Q`, or "r" for `R` alone. The derivative needs the
    leading columns of `x` to be independent. For the columns that "complete" adds, see `svd`.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"`mode` is 'reduced', 'complete' or 'r', not {mode!r}.")
    q, r, rest = bind_all(prim.qr, [matrices.intake("qr", x)], {"full": mode == "complete"})
    if mode == "r":
        return r
    widths = [(0, rest.shape[-1] * (axis == r.ndim - 2), 0) for axis in range(r.ndim)]
    return QRResult(completed(q, rest), basic.padded(r, widths))
