"""Matrices that are made from vectors or blocks, and Toeplitz systems."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.linalg

from defgrad import ops
from defgrad.compiler.transforms.implicit import root
from defgrad.errors import ShapeError
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.scipy.bands import shifted
from defgrad.scipy.binding import overloads
from defgrad.scipy.linalg.arguments import over_stacks, side_axes, taken
from defgrad.tracer import staging
from defgrad.tracer.array import Array


def _stacked_alike(arrays: list[Array], axes: int) -> list[Array]:
    """The arrays in one dtype, and broadcast on all but their last `axes` axes."""
    batch = basic.common_shape(*[x.shape[:-axes] for x in arrays])
    return [basic.broadcast(x, batch + x.shape[-axes:]) for x in basic.promote(*arrays)]


def _windows(first: Any, second: Any, rows: int, columns: int) -> Array:
    """The matrix whose `(i, j)` is element `i + j` of two vectors, one after the other."""
    line = ops.concatenate(_stacked_alike([first, second], 1), axis=-1)
    if not (rows and columns):
        return ops.zeros((*line.shape[:-1], rows, columns), line.dtype)
    places = basic.iota((rows, columns), 0) + basic.iota((rows, columns), 1)
    return ops.moveaxis(basic.rows_at(ops.moveaxis(line, -1, 0), places), (0, 1), (-2, -1))


@overloads(scipy.linalg.toeplitz)
def _toeplitz(c: Any, r: Any) -> Array:
    c = ops.atleast_1d(c)
    r = basic.conj(c) if r is None else ops.atleast_1d(r)
    return _windows(c[..., ::-1], r[..., 1:], c.shape[-1], r.shape[-1])[..., ::-1, :]


@overloads(scipy.linalg.circulant)
def _circulant(c: Any) -> Array:
    c = ops.atleast_1d(c)
    return _toeplitz(c, ops.roll(c[..., ::-1], 1, -1))


@overloads(scipy.linalg.hankel)
def _hankel(c: Any, r: Any) -> Array:
    c = ops.ravel(c)
    r = basic.zeros_like(c) if r is None else ops.ravel(r)
    return _windows(c, r[1:], len(c), len(r))


@overloads(scipy.linalg.block_diag)
def _block_diag(arrs: tuple[Any, ...]) -> Array:
    blocks = _stacked_alike([ops.atleast_2d(x) for x in arrs], 2)
    edges = [0, *itertools.accumulate(x.shape[-1] for x in blocks)]
    rows = [
        basic.padded(x, [*[(0, 0, 0)] * (x.ndim - 1), (start, edges[-1] - stop, 0)])
        for x, (start, stop) in zip(blocks, itertools.pairwise(edges), strict=True)
    ]
    return ops.concatenate(rows, axis=-2)


def _levinson(c: Array, r: Array, b: Array) -> tuple[Array, Array]:
    """The solution, and the divisors on the way to it, in quadratic time and linear memory.

    Each step extends the solution for a leading block, and the first and last columns of that
    block's inverse, by one row.
    """

    def extend(carry: list[Array], rows: list[Array]) -> list[Array]:
        (x, first, last, row), (entering, side) = carry, rows
        row, last = basic.concatenate([entering[None], row[:-1]]), shifted(last, -1)
        below, above = (row * first).sum(), (r * last).sum()
        divisor = 1 - below * above
        first, last = (first - below * last) / divisor, (last - above * first) / divisor
        return [x + last[:, None] * (side - (row[:, None] * x).sum(0)), first, last, row, divisor]

    unit = (basic.iota(c.shape, 0) == 0) / c[0]
    start = [unit[:, None] * b[0], unit, unit, basic.keep(unit != 0, c)]
    if len(c) == 1:
        return start[0], c
    x, *_, divisors = staging.scan(extend, start, [c[1:], b[1:]], len(c) - 1)
    return x, basic.concatenate([c[:1], divisors])


def _toeplitz_solve(c: Array, r: Array, b: Array) -> Array:
    n, sides = len(c), b.reshape(len(b), -1)
    r = basic.concatenate([c[:1], r[1:]])
    x, divisors = _levinson(*map(basic.stop_grad, (c, r, sides)))
    message = "A leading block of the Toeplitz matrix is singular. Use `solve(toeplitz(c, r), b)`."
    require(divisors != 0, np.linalg.LinAlgError, message)

    def residual(x: Array) -> Array:
        # The matrix is a corner of a circulant one, whose product is a circular convolution.
        spectrum = ops.fft.fft(basic.concatenate([c, r[:0:-1]]))[:, None]
        image = ops.fft.ifft(spectrum * ops.fft.fft(x, 2 * n - 1, axis=0), axis=0)[:n]
        return (image if is_complex(x.dtype) else image.real) - sides

    def again(matvec: Matvec, sides: Array, adjoint: bool) -> Array:
        pair = (basic.conj(r), basic.conj(c)) if adjoint else (c, r)
        return _levinson(*map(basic.stop_grad, (*pair, sides)))[0]

    return root(x, residual, again).reshape(b.shape)


@overloads(scipy.linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: Any) -> Array:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, ops.conj(c_or_cr))
    # SciPy works in double precision.
    c, r, b, _ = taken(c, r, b, basic.operand(0.0), check_finite=check_finite)
    if not c.ndim or c.shape[-1:] != r.shape[-1:]:
        raise ShapeError(f"`c` and `r` must be vectors of one length, not {c._type} and {r._type}.")
    axes = side_axes("solve_toeplitz", b, c.shape[-1])
    return over_stacks(_toeplitz_solve, [c, r, b], [1, 1, axes]) if b.size else b  # type: ignore[no-any-return]
