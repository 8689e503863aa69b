"""Determinants, and the cofactors that are their derivative even at a singular matrix."""

from __future__ import annotations

import math
from typing import NamedTuple

from defgrad.ir import prim
from defgrad.ops import basic, elementwise, logic, reductions
from defgrad.ops.composites import expands
from defgrad.ops.define import op
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.matrices import by_column, by_matrix, by_row
from defgrad.ops.linalg.solving import factorised
from defgrad.ops.linalg.spectra import thin_svd
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import ArrayLike


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@op
def det(x: ArrayLike, /) -> Array:
    """The determinant. Its first two derivatives are right at singular matrices too."""
    a = matrices.intake("det", x, square=True)
    return bind(prim.det, a, *factorised(a))


@op
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of the determinant and the log of its size: 0 and -inf for a singular matrix."""
    a = matrices.intake("slogdet", x, square=True)
    return SlogdetResult(*bind_all(prim.slogdet, [a, *factorised(a)], {}))


@expands(prim.slogdet)
def _slogdet(a: Array, packed: Array, order: Array, parity: Array) -> list[Array]:
    pivots = matrices.diagonal_of(packed)
    sign = basic.cast(parity, a.dtype) * reductions.prod(elementwise.sign(pivots), -1)
    log_size = reductions.sum(elementwise.log(abs(pivots)), -1)
    singular = _is_singular(a, pivots)
    return [logic.where(singular, 0, sign), logic.where(singular, -math.inf, log_size)]


def _is_singular(a: Array, pivots: Array) -> Array:
    # On some devices, the pivots after a zero one are NaN.
    return reductions.any(pivots == 0, -1) & reductions.all(logic.isfinite(a), (-2, -1))


@expands(prim.det)
def _det(a: Array, packed: Array, order: Array, parity: Array) -> Array:
    product = basic.cast(parity, a.dtype) * reductions.prod(matrices.diagonal_of(packed), -1)
    sign, log_size = _slogdet(a, packed, order, parity)
    # The product is more accurate, but a part of it may overflow where the whole does not.
    in_range = logic.isfinite(product) & (product != 0)
    return logic.where(in_range, product, sign * elementwise.exp(log_size))


class Diagonalised(NamedTuple):
    """A matrix as `u @ diag(s) @ adjoint(v)`, in which form minors need no division."""

    u: Array
    s: Array
    v: Array

    def _product_without(self, count: int) -> Array:
        """The products of the singular values but for each one, or but for each two."""

        def others(x: Array) -> Array:
            rest = reductions.sum(x, -1, x.dtype, keepdims=True) - x
            return rest if count == 1 else by_row(rest) - by_column(x)

        zero = self.s == 0
        logs = elementwise.log(logic.where(zero, 1, self.s))
        return basic.keep(others(basic.cast(zero, logs.dtype)) == 0, elementwise.exp(others(logs)))

    def _restored(self, cofactors: Array) -> Array:
        phase = slogdet(self.u @ matrices.adjoint(self.v)).sign
        return by_matrix(phase) * (basic.conj(self.u) @ cofactors @ matrices.transposed(self.v))

    def cofactors(self) -> Array:
        return self._restored(matrices.diagonal_matrix(self._product_without(1)))

    def cofactor_change(self, direction: Array) -> Array:
        e = matrices.adjoint(self.u) @ direction @ self.v
        pairs = basic.keep(matrices.offsets(e.shape) != 0, self._product_without(2))
        along = reductions.sum(pairs * by_column(matrices.diagonal_of(e)), -1)
        return self._restored(matrices.diagonal_matrix(along) - pairs * matrices.transposed(e))


def _small_cofactors(a: Array) -> Array:
    n = a.shape[-1]

    def shifted(down: int, across: int) -> Array:
        x = basic.concatenate([matrices.rows(a, down, n), matrices.rows(a, 0, down)], a.ndim - 2)
        parts = [matrices.columns(x, across, n), matrices.columns(x, 0, across)]
        return basic.concatenate(parts, a.ndim - 1)

    if n == 3:
        return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)
    if n == 2:
        return basic.select(matrices.offsets(a.shape) == 0, shifted(1, 1), -shifted(1, 1))
    return basic.full(a._type, 1)


def cofactors(a: Array, *factors: Array) -> Array:
    return _small_cofactors(a) if a.shape[-1] <= 3 else bind(prim.cofactors, a, *factors)


@expands(prim.cofactors)
def _cofactors(a: Array, packed: Array, order: Array, parity: Array) -> Array:
    # From one factorisation, the determinant times the inverse is accurate however ill-conditioned
    # the matrix is (Stewart, "On the adjugate matrix", 1998). Only zero and overflow defeat it.
    determinant = by_matrix(_det(a, packed, order, parity))
    inverse = _inverse(a, packed, order)
    quick = determinant * matrices.transposed(inverse)
    usable = reductions.all(logic.isfinite(quick) & (determinant != 0), (-2, -1), keepdims=True)

    def careful() -> list[Array]:
        return [basic.select(usable, quick, Diagonalised(*thin_svd(a)).cofactors())]

    return staging.branch(reductions.all(usable), [careful, lambda: [quick]])[0]


def _inverse(a: Array, packed: Array, order: Array) -> Array:
    return bind(prim.solve, a, matrices.identity_like(a), packed, order, adjoint=False)


@expands(prim.unknown_slope)
def _unknown_slope(x: Array) -> Array:
    return basic.zeros_like(x)
