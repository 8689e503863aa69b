"""Banded and tridiagonal matrices, in LAPACK's storage by diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from defgrad import ops
from defgrad.compiler.transforms.implicit import root
from defgrad.compiler.transforms.vmap import vmap
from defgrad.errors import DTypeError, ShapeError
from defgrad.flow.custom import custom_grad
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.scipy import bands
from defgrad.scipy.binding import overloads, unsupported
from defgrad.scipy.linalg.arguments import over_stacks, side_axes, taken
from defgrad.scipy.linalg.factors import NOT_POSITIVE
from defgrad.scipy.linalg.hosted import on_host
from defgrad.scipy.linalg.spectra import index_range
from defgrad.tracer.array import Array


def _sheared(x: Array, first: int) -> Array:
    """`x[j, i + first + j]` at `(i, j)`, or zero. Reading rows one element longer shears them."""
    width, n = x.shape
    left = max(-first, 0)
    padded = ops.pad(x, ((0, 1), (left, width + max(first, 0))))
    length = padded.shape[1] + 1
    rows = padded.ravel()[: width * length].reshape(width, length)
    return rows[:, left + first : left + first + n].T


def _by_rows(ab: Array, below: int) -> Array:
    """The band that `bands` takes."""
    return _sheared(ab[::-1], -below)


def _triangles(ab: Array, lower: bool) -> tuple[Array, Array]:
    """The bands of the lower triangle and of the upper, where `ab` is one and the other its adjoint."""
    given = _by_rows(ab, len(ab) - 1 if lower else 0)
    # A column of `ab` is a column of the matrix, and so a row of its adjoint.
    other = basic.conj(ab.T)
    return (given, other) if lower else (other, given)


def _hermitian(ab: Array, lower: bool) -> tuple[Array, bands.Factors]:
    """The whole band of a positive definite matrix, and its factors as constants."""
    left, right = _triangles(ab, lower)
    band = basic.concatenate([left[:, :-1], right[:, :1].real.astype(ab.dtype), right[:, 1:]], 1)
    factors = bands.factorise(basic.stop_grad(band), len(ab) - 1, pivoting=False)
    require(~(factors.upper[:, 0].real <= 0), np.linalg.LinAlgError, NOT_POSITIVE)
    return band, factors


def _systems(name: str, solve: Any, ab: Any, b: Any, check_finite: Any) -> Array:
    ab, b = taken(ab, b, check_finite=check_finite)
    axes = side_axes(name, b, ab.shape[-1] if ab.ndim else 0)
    return over_stacks(solve, [ab, b], [2, axes]) if b.size else b  # type: ignore[no-any-return]


@overloads(scipy.linalg.solve_banded)
def _solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: Any) -> Array:
    below, above = basic.natural_shape(l_and_u)

    def solve(ab: Array, b: Array) -> Array:
        if len(ab) != below + above + 1:
            raise ShapeError(
                f"With {below} diagonals below the main one and {above} above, `ab` needs "
                f"{below + above + 1} rows, but is {ab._type}."
            )
        return bands.solve(_by_rows(ab, below), below, b)

    return _systems("solve_banded", solve, ab, b, check_finite)


@overloads(scipy.linalg.solveh_banded)
def _solveh_banded(ab: Any, b: Any, lower: Any, check_finite: Any) -> Array:
    lower = bool(lower)

    def solve(ab: Array, b: Array) -> Array:
        band, factors = _hermitian(ab, lower)
        return bands.solve(band, len(ab) - 1, b, factors)

    return _systems("solveh_banded", solve, ab, b, check_finite)


@overloads(scipy.linalg.cholesky_banded)
def _cholesky_banded(ab: Any, lower: Any, check_finite: Any) -> Array:
    lower = bool(lower)

    def factor(ab: Array) -> Array:
        (width, n), band = ab.shape, _hermitian(ab, lower)[0]
        upper = bands.factorise(band, width - 1, pivoting=False).upper[:, :width]
        rows = (upper / ops.sqrt(upper[:, :1].real)).T
        # LAPACK leaves the places outside the matrix as they were.
        down, across = np.indices(ab.shape)
        if lower:
            return ops.where(down + across < n, basic.conj(rows), ab)
        return ops.where(down + across >= width - 1, _sheared(rows[::-1], 1 - width).T, ab)

    return over_stacks(factor, taken(ab, check_finite=check_finite), [2])  # type: ignore[no-any-return]


@overloads(scipy.linalg.cho_solve_banded)
def _cho_solve_banded(cb_and_lower: Any, b: Any, check_finite: Any) -> Array:
    cb, lower = cb_and_lower[0], bool(cb_and_lower[1])

    def solve(cb: Array, b: Array) -> Array:
        left, right = _triangles(cb, lower)
        return bands.solve(right, 0, bands.solve(left, len(cb) - 1, b))

    return _systems("cho_solve_banded", solve, cb, b, check_finite)


def _tridiagonal_times(d: Array, e: Array, x: Array) -> Array:
    return bands.times(basic.stack([ops.pad(e, (1, 0)), d, ops.pad(e, (0, 1))], 1), 1, x)


def _bordered_solve(d: Array, e: Array, value: Array, vector: Array, side: Array) -> Array:
    """The `(y, m)` with `(T - value) y - m vector = side[:-1]` and `-vector . y = side[-1]`.

    `T - value` is singular. Nelson's method (1976) fixes the component of `y` at which `vector` is
    largest, solves for the others, and then adds the multiple of `vector` that is needed.
    """
    change = -(vector * side[:-1]).sum()
    free = basic.iota(d.shape, 0) != ops.argmax(abs(vector))
    e = basic.keep(free[1:] & free[:-1], e)
    band = basic.stack([ops.pad(e, (1, 0)), ops.where(free, d - value, 1), ops.pad(e, (0, 1))], 1)
    y = bands.factorise(band, 1).solve(basic.keep(free, side[:-1] + change * vector)[:, None])[:, 0]
    return ops.append(y - (side[-1] + (vector * y).sum()) * vector, change)


def _eigenpairs(d: Array, e: Array, chosen: slice) -> tuple[Array, Array]:
    """SciPy's eigenpairs. The derivative of each takes linear time."""
    n, count = len(d), chosen.stop - chosen.start
    which = {} if count == n else {"select": "i", "select_range": (chosen.start, chosen.stop - 1)}

    def eigh_tridiagonal(d: NDArray[Any], e: NDArray[Any]) -> Any:
        return scipy.linalg.eigh_tridiagonal(d, e, **which)

    types = [d._type.with_shape((count,)), d._type.with_shape((n, count))]
    values, found = on_host(eigh_tridiagonal, types, d, e)

    def residual(pairs: Array) -> Array:
        x, scale = pairs[:-1], pairs[-1:]
        length = (1 - (x * x).sum(0, keepdims=True)) / 2
        return basic.concatenate([_tridiagonal_times(d, e, x) - scale * x, length])

    def again(matvec: Matvec, sides: Array, adjoint: bool) -> Array:
        given = map(basic.stop_grad, (d, e, values, found, sides))
        return vmap(_bordered_solve, (None, None, 0, 1, 1), 1)(*given)  # type: ignore[no-any-return]

    vectors = root(basic.concatenate([found, values[None]]), residual, again)[:-1]

    # A value's derivative needs no vector's, so repeated eigenvalues do it no harm.
    def forward(dd: Array, de: Array) -> Array:
        return (vectors * _tridiagonal_times(dd, de, vectors)).sum(0)

    def backward(g: Array) -> list[Array]:
        return [(g * vectors**2).sum(1), 2 * (g * vectors[1:] * vectors[:-1]).sum(1)]

    return custom_grad(values, [d, e], backward, jvp=forward), vectors


@overloads(scipy.linalg.eigh_tridiagonal, ignoring=["tol", "lapack_driver"])
def _eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: Any, select: Any, select_range: Any, check_finite: Any
) -> Any:
    d, e = taken(d, e, check_finite=check_finite)
    if is_complex(d.dtype):
        raise DTypeError("`eigh_tridiagonal` takes real diagonals. Use `eigh` for complex ones.")
    if not (d.ndim and e.ndim) or d.shape[-1] != e.shape[-1] + 1:
        raise ShapeError(f"`d` must be one longer than `e`, but they are {d._type} and {e._type}.")
    kind = select.lower() if isinstance(select, str) else basic.as_shape([select])[0]
    if kind not in ("a", "all", 0, "i", "index", 2):
        way_out = "The number of results would depend on the data. Use `select='i'`."
        unsupported("scipy.linalg.eigh_tridiagonal", f"select={select!r}", way_out)
    bounds = None if kind in ("a", "all", 0) else select_range
    chosen = index_range("select_range", bounds, d.shape[-1])
    values, vectors = over_stacks(lambda d, e: _eigenpairs(d, e, chosen), [d, e], [1, 1])
    return values if eigvals_only else (values, vectors)


@overloads(scipy.linalg.eigvalsh_tridiagonal, ignoring=["tol", "lapack_driver"])
def _eigvalsh_tridiagonal(d: Any, e: Any, select: Any, select_range: Any, check_finite: Any) -> Any:
    return _eigh_tridiagonal(d, e, True, select, select_range, check_finite)
