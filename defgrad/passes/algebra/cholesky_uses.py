"""Differentiate a solve with a Cholesky factor, and the factor's diagonal, in the matrix itself.

    factor = cholesky(k)
    y @ cho_solve((factor, True), y) + 2 * log(diag(factor)).sum()

A cotangent for the whole factor would take `4 n**3` operations to pull back. The solve needs only
an outer product, and the diagonal about one inverse.
"""

from __future__ import annotations

from typing import NamedTuple

from defgrad.ir import prim
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.passes.driver import Rewrite, Site, node_of, operands_of
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

bypass_cholesky = Rewrite(needs=prim.cholesky)


def _beneath_adjoints(x: Array) -> tuple[Array, bool]:
    """The matrix that `x` is, or is the adjoint of, and whether it is the adjoint."""
    swap = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    found, transposed, conjugated = x, False, False
    while True:
        if inner := operands_of(found, prim.conj):
            conjugated = not conjugated
        elif (inner := operands_of(found, prim.transpose)) and (
            node_of(found).attrs["permutation"] == swap
        ):
            transposed = not transposed
        else:
            return (
                (x, False)
                if is_complex(x.dtype) and transposed != conjugated
                else (found, transposed)
            )
        found = inner[0]


class _Factorisation(NamedTuple):
    matrix: Array
    reads_lower: bool
    factor: Array
    #: Whether what was used is the adjoint of `factor`.
    is_upper: bool


def _factorisation(x: Array) -> _Factorisation | None:
    factor, is_upper = _beneath_adjoints(x)
    if (inner := operands_of(factor, prim.cholesky)) is None:
        return None
    matrix, reads_upper = _beneath_adjoints(inner[0])
    return _Factorisation(matrix, not reads_upper, factor, is_upper)


@bypass_cholesky.on(prim.triangular_solve)
def _second_solve(
    site: Site, x: Array, half: Array, *, lower: bool, unit: bool, adjoint: bool
) -> Array | None:
    # A vector is made a column for each solve, and a vector again after it.
    shape = half.shape
    while inner := operands_of(half, prim.reshape):
        half = inner[0]
    found, first = _factorisation(x), operands_of(half, prim.triangular_solve)
    if found is None or first is None or (other := _factorisation(first[0])) is None:
        return None
    (matrix, reads_lower, factor, is_upper), attrs = found, node_of(half).attrs
    solves_lower = attrs == {"lower": not other.is_upper, "unit": False, "adjoint": other.is_upper}
    solves_upper = not unit and lower == adjoint != is_upper
    is_same = node_of(other.factor) is node_of(factor) and half.shape == shape
    if not (solves_lower and solves_upper and is_same):
        return None
    return bind(prim.cholesky_solve, matrix, first[1], basic.stop_grad(factor), lower=reads_lower)


@bypass_cholesky.on(prim.slice)
def _diagonal(site: Site, flat: Array, *, bounds: tuple[tuple[int, int, int], ...]) -> Array | None:
    whole = operands_of(flat, prim.reshape)
    if whole is None or (found := _factorisation(whole[0])) is None:
        return None
    *batch, n, _ = whole[0].shape
    diagonal = (*[(0, size, 1) for size in batch], (0, n * n, n + 1))
    if flat.shape != (*batch, n * n) or bounds != diagonal:
        return None
    return bind(prim.cholesky_diagonal, found.matrix, found.factor, lower=found.reads_lower)
