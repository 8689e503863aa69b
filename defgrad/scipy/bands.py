"""Banded linear systems in linear time and memory. The splines and `scipy.linalg` share this.

A band is stored by rows: `band[i, below + j - i]` is the matrix's entry `(i, j)`. Places that fall
outside the matrix are ignored.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from defgrad import ops
from defgrad.compiler.transforms.implicit import root
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.tracer import staging
from defgrad.tracer.array import Array

SINGULAR = "The matrix is singular. Check it for dependent rows, or use `scipy.linalg.lstsq`."


def shifted(x: Array, by: int) -> Array:
    """The rows `x[i + by]`, with zeros where there are none."""
    n = len(x)
    kept = basic.slice_axis(x, 0, min(max(by, 0), n), max(min(n + by, n), 0))
    gap = n - len(kept)
    return basic.padded(kept, [(gap, 0, 0) if by < 0 else (0, gap, 0), *[(0, 0, 0)] * (x.ndim - 1)])


def _exchanged(window: Array, pivot: Array) -> Array:
    """`window`, with its first row and the row `pivot` exchanged."""
    place = basic.iota((len(window), 1), 0)
    return ops.where(
        place == 0, basic.row(window, pivot), ops.where(place == pivot, window[0], window)
    )


def _joined(window: Array, row: Array) -> Array:
    return basic.concatenate([window, row[None]])


class Factors(NamedTuple):
    """Gaussian elimination, a row for each column that it cleared."""

    #: The row of U, from the diagonal on. Exchanges make it as wide as the whole band.
    upper: Array
    #: The multiples of that row that were taken from those below.
    multipliers: Array
    #: How far below the diagonal the pivot was.
    pivots: Array

    def solve(self, b: Array) -> Array:
        (n, width), below = self.upper.shape, self.multipliers.shape[1]

        def eliminate(carry: list[Array], rows: list[Array]) -> list[Array]:
            multipliers, pivot, entering = rows
            window = _exchanged(_joined(carry[0], entering), pivot)
            return [window[1:] - multipliers[:, None] * window[0], window[0]]

        def substitute(carry: list[Array], rows: list[Array]) -> list[Array]:
            (later,), (upper, y) = carry, rows
            x = (y - (upper[1:, None] * later).sum(0)) / upper[0]
            return [basic.concatenate([x[None], later[:-1]]), x]

        b = ops.pad(b, ((0, below), (0, 0)))
        y = staging.scan(eliminate, [b[:below]], [self.multipliers, self.pivots, b[below:]], n)[1]
        start = ops.zeros((width - 1, b.shape[1]), b.dtype)
        return staging.scan(substitute, [start], [self.upper, y], n, reverse=True)[1]

    def solve_adjoint(self, b: Array) -> Array:
        """The steps of `solve`, each transposed, in the opposite order."""
        (n, width), below = self.upper.shape, self.multipliers.shape[1]

        def substitute(carry: list[Array], rows: list[Array]) -> list[Array]:
            (pending,), (upper, side) = carry, rows
            y = (side - pending[0]) / upper[0]
            return [shifted(pending, 1) + upper[1:, None] * y, y]

        def eliminate(carry: list[Array], rows: list[Array]) -> list[Array]:
            (rest,), (multipliers, pivot, y) = carry, rows
            top = y - (multipliers[:, None] * rest).sum(0)
            window = _exchanged(basic.concatenate([top[None], rest]), pivot)
            return [window[:-1], window[-1]]

        start = ops.zeros((width - 1, b.shape[1]), b.dtype)
        y = staging.scan(substitute, [start], [basic.conj(self.upper), b], n)[1]
        rows = [basic.conj(self.multipliers), self.pivots, y]
        return basic.concatenate(staging.scan(eliminate, [start[:below]], rows, n, reverse=True))[
            :n
        ]


def _within(band: Array, below: int) -> Array:
    columns = basic.iota(band.shape, 0) + basic.iota(band.shape, 1) - below
    return basic.keep((columns >= 0) & (columns < len(band)), band)


def factorise(band: Array, below: int, *, pivoting: bool = True) -> Factors:
    """The LU factors. The carry is the few rows that reach into the column being cleared."""
    band = _within(band, below)
    if below == 0:
        band, below = ops.pad(band, ((0, 0), (1, 0))), 1
    n, band = len(band), ops.pad(band, ((0, below), (0, 0)))

    def clear(carry: list[Array], rows: list[Array]) -> list[Array]:
        window = _joined(carry[0], rows[0])
        pivot = ops.argmax(abs(window[:, 0])) if pivoting else basic.operand(0)
        window = _exchanged(window, pivot) if pivoting else window
        multipliers = window[1:, 0] / window[0, 0]
        rest = window[1:, 1:] - multipliers[:, None] * window[0, 1:]
        return [ops.pad(rest, ((0, 0), (0, 1))), window[0], multipliers, pivot]

    # The first rows begin left of the matrix, and are moved to begin at its first column.
    down, across = np.indices((below, band.shape[1]))
    start = ops.pad(band[:below], ((0, 0), (0, below)))[down, across + below - down]
    return Factors(*staging.scan(clear, [start], [band[below:]], n)[1:])


def times(band: Array, below: int, x: Array) -> Array:
    """The product with the matrix `x`."""
    n, width = band.shape
    padded = ops.pad(x, ((below, width - 1 - below), (0, 0)))
    band = _within(band, below)
    terms = [band[:, j, None] * padded[j : j + n] for j in range(width)]
    return sum(terms[1:], terms[0])


def solve(band: Array, below: int, b: Array, factors: Factors | None = None) -> Array:
    """The solution for each column of `b`, which may have any number of axes.

    Every derivative solves again with the same factors. Without `factors`, a singular matrix raises.
    """
    band, b = basic.promote(band, b)
    if not b.size:
        return b
    if factors is None:
        factors = factorise(basic.stop_grad(band), below)
        require(factors.upper[:, 0] != 0, np.linalg.LinAlgError, SINGULAR)
    sides = b.reshape(len(b), -1)

    def again(matvec: Matvec, sides: Array, adjoint: bool) -> Array:
        return (factors.solve_adjoint if adjoint else factors.solve)(basic.stop_grad(sides))

    solution = factors.solve(basic.stop_grad(sides))
    return root(solution, lambda x: times(band, below, x) - sides, again).reshape(b.shape)


def from_entries(values: Array, columns: Array, reach: int) -> Array:
    """The band, `reach` wide on each side, whose rows have `values` at `columns`. Duplicates add."""
    offsets = columns - basic.iota(columns.shape, 0)
    return ops.where(offsets[..., None] == np.arange(-reach, reach + 1), values[..., None], 0).sum(
        1
    )


def solve_cyclic(band: Array, below: int, b: Array) -> Array:
    """`solve` for a band that wraps round into the corners of the matrix.

    In the order 0, n - 1, 1, n - 2, ..., neighbours on the cycle are at most two apart. So the
    matrix becomes a plain band of twice the width.
    """
    n, width = band.shape
    steps = np.arange(n)
    order = np.where(steps % 2, n - 1 - steps // 2, steps // 2)
    place = np.argsort(order)
    columns = place[(order[:, None] + np.arange(width) - below) % n]
    reach = 2 * max(below, width - 1 - below)
    return solve(from_entries(band[order], basic.operand(columns), reach), reach, b[order])[place]
