"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import prim
from defgrad.ops.core import basic, reductions
from defgrad.ops.core.composites import expands
from defgrad.ops.core.define import op
from defgrad.ops.linalg import matrices
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import ArrayLike


def factorised(a: Array) -> list[Array]:
    """The results of `prim.lu`, as constants."""
    return bind_all(prim.lu, [basic.stop_grad(a)], {})


def substitute(
    a: Array, b: Array, *, lower: bool, unit: bool = False, adjoint: bool = False
) -> Array:
    """`inv(a) @ b` for a triangle of `a`, or for its adjoint."""
    return bind(prim.triangular_solve, a, b, lower=lower, unit=unit, adjoint=adjoint)


def substitute_right(
    b: Array, a: Array, *, lower: bool, unit: bool = False, adjoint: bool = False
) -> Array:
    """`b @ inv(a)`, likewise."""
    x = substitute(a, matrices.adjoint(b), lower=lower, unit=unit, adjoint=not adjoint)
    return matrices.adjoint(x)


@expands(prim.solve)
def _solve(a: Array, b: Array, packed: Array, order: Array, *, adjoint: bool) -> Array:
    if adjoint:
        y = substitute(packed, b, lower=False, adjoint=True)
        x = matrices.unpermuted(substitute(packed, y, lower=True, unit=True, adjoint=True), order)
    else:
        y = substitute(packed, matrices.permuted(b, order), lower=True, unit=True)
        x = substitute(packed, y, lower=False)
    singular = matrices.by_matrix(reductions.any(matrices.diagonal_of(packed) == 0, -1))
    return basic.select(singular, basic.full(x._type, math.nan), x)


@expands(prim.cholesky_solve)
def _cholesky_solve(a: Array, b: Array, factor: Array, *, lower: bool) -> Array:
    return substitute(factor, substitute(factor, b, lower=True), lower=True, adjoint=True)


def _broadcast_solve(
    name: str, solver: Callable[..., Array], a: Array, b: Array, factors: Sequence[Array] = ()
) -> Array:
    """`solver(a, b, *factors)` for a vector `b`, or for matrices that broadcast against `a`."""
    if b.ndim == 0 or b.shape[max(b.ndim - 2, 0)] != a.shape[-1]:
        raise ShapeError(
            f"`{name}` needs a right-hand side with {a.shape[-1]} rows to go with {a._type}, but "
            f"got {b._type}. Only a 1-D array is a vector; for a stack of them, pass `b[..., None]`."
        )
    sides = matrices.by_row(b) if b.ndim == 1 else b
    batch = basic.common_shape(a.shape[:-2], sides.shape[:-2])
    sides = basic.broadcast(sides, batch + sides.shape[-2:])
    own = a.ndim - 2
    extra = len(batch) - own
    a, *rest = [basic.broadcast(x, batch[extra:] + x.shape[own:]) for x in (a, *factors)]
    x = matrices.as_columns(lambda sides: solver(a, sides, *rest), sides, extra)
    return basic.reshape(x, x.shape[:-1]) if b.ndim == 1 else x


@op
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The `x` with `x1 @ x == x2`, or NaN if `x1` is singular. `x2` is a vector only if it is 1-D.

    >>> dg.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [4.0, 5.0]).tolist()
    [2.0, 3.0]
    """
    a, b = basic.floating(x1, x2)
    a = matrices.intake("solve", a, square=True)
    return _broadcast_solve(
        "solve", lambda *xs: bind(prim.solve, *xs, adjoint=False), a, b, factorised(a)[:2]
    )


@op
def inv(x: ArrayLike, /) -> Array:
    """The inverse, or NaN for a singular matrix."""
    a = matrices.intake("inv", x, square=True)
    return solve(a, matrices.identity_like(a))


@op
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    *,
    lower: bool = False,
    left: bool = True,
    trans: str | int = "N",
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `op(a) @ x == b`, or without `left`, with `x @ op(a) == b`.

    Only one triangle of `a` is read, and with `unit_diagonal` not its diagonal. `trans` makes `op`
    nothing ("N" or 0), the transpose ("T" or 1) or the conjugate transpose ("C" or 2).
    """
    if trans not in ("N", "T", "C", 0, 1, 2):
        raise ArgumentError(f"`trans` is 'N', 'T' or 'C', not {trans!r}.")
    matrix, sides = basic.floating(a, b)
    matrix = matrices.intake("solve_triangular", matrix, square=True)
    if not left and sides.shape[-1:] != matrix.shape[-1:]:
        raise ShapeError(
            f"`solve_triangular` with `left=False` needs `b` to have {matrix.shape[-1]} columns to "
            f"go with {matrix._type}, but got {sides._type}."
        )
    # Transposing both sides turns a solve on the right into one on the left.
    flipped = (trans not in ("N", 0)) == bool(left)
    if flipped != (trans in ("C", 2)):
        matrix = basic.conj(matrix)
    turn = matrices.transposed if not left and sides.ndim > 1 else lambda x: x

    def solver(a: Array, b: Array) -> Array:
        return substitute(a, b, lower=bool(lower), unit=bool(unit_diagonal), adjoint=flipped)

    return turn(_broadcast_solve("solve_triangular", solver, matrix, turn(sides)))


@op
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, after `axes` of `a` have moved to the end."""
    x, y = basic.operand(a), basic.operand(b)
    if axes is not None:
        last = basic.many_axes(axes, x.ndim)
        x = basic.transpose(x, basic.other_axes(x.ndim, last) + last)
    shape = x.shape[y.ndim :]
    if x.size != y.size**2 or math.prod(shape) != y.size:
        raise ShapeError(f"`tensorsolve` needs a square system, but got {x._type} and {y._type}.")
    solution = solve(basic.reshape(x, (y.size, y.size)), basic.flat(y))
    return basic.reshape(solution, shape)


@op
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    x = basic.operand(a)
    if ind <= 0:
        raise ArgumentError(f"`ind` must be positive, not {ind}.")
    first, last = x.shape[:ind], x.shape[ind:]
    matrix = basic.reshape(x, (math.prod(first), math.prod(last)))
    return basic.reshape(inv(matrices.intake("tensorinv", matrix, square=True)), last + first)
