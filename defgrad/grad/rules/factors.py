"""Derivatives of the triangular factorisations."""

from __future__ import annotations

from defgrad.grad.registry import Call, jvp, vjp
from defgrad.grad.rules.linalg import sum_of
from defgrad.ir import prim
from defgrad.ops.core import basic
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.factors import unpacked
from defgrad.ops.linalg.matrices import adjoint, columns, rows, triangle
from defgrad.ops.linalg.solving import substitute, substitute_right
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_Maybe = list[Array | None]
#: Below this order, halving a matrix costs more in copies than it saves.
_LARGEST_BLOCK = 256


def _lower_half(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return basic.select(matrices.offsets(x.shape) == 0, 0.5 * x, triangle(x, lower=True))


def _folded(twice: Array, lower: bool) -> Array:
    """The cotangent of a triangle, given `g + adjoint(g)` for the matrix that it stands for."""
    diagonal = basic.cast(0.5 * matrices.real_part(twice), twice.dtype)
    return basic.select(matrices.offsets(twice.shape) == 0, diagonal, triangle(twice, lower=lower))


def _whitened(factor: Array, da: Array, lower: bool) -> Array:
    """`inv(factor) @ change @ adjoint(inv(factor))`, for the change that a triangle stands for."""
    left = substitute(factor, matrices.mirrored(da, lower=lower), lower=True)
    return substitute_right(left, factor, lower=True, adjoint=True)


@jvp(prim.cholesky)
def _cholesky_jvp(tangents: list[Array], call: Call) -> Array:
    return call.out @ _lower_half(_whitened(call.out, tangents[0], True))


@vjp(prim.cholesky)
def _cholesky_vjp(g: Array, call: Call) -> list[Array]:
    factor = call.out
    middle = _lower_half(adjoint(factor) @ triangle(g, lower=True))
    left = substitute(factor, middle, lower=True, adjoint=True)
    whole = substitute_right(left, factor, lower=True)
    return [_folded(whole + adjoint(whole), True)]


@jvp(prim.cholesky_solve)
def _cholesky_solve_jvp(tangents: _Maybe, call: Call, *, lower: bool) -> Array:
    (a, _, factor), (da, db) = call.inputs, tangents[:2]
    moved = None if da is None else -(matrices.mirrored(da, lower=lower) @ call.out)
    return bind(prim.cholesky_solve, a, sum_of(db, moved), factor, lower=lower)


@vjp(prim.cholesky_solve)
def _cholesky_solve_vjp(g: Array, call: Call, *, lower: bool) -> _Maybe:
    (a, _, factor), x = call.inputs, call.out
    of_b = bind(prim.cholesky_solve, a, g, factor, lower=lower)
    if not call.wanted[0]:
        return [None, of_b]
    # A second product costs less than transposing the first.
    left, right = (basic.concatenate(pair, x.ndim - 1) for pair in ([of_b, x], [x, of_b]))
    return [_folded(-left @ adjoint(right), lower), of_b]


def _weighted_inverse(factor: Array, weights: Array) -> Array:
    """`adjoint(inv(factor)) @ diag(weights) @ inv(factor)`, for real weights.

    Working by halves skips the zeros of the triangles, which saves over two thirds of the operations.
    """
    n = factor.shape[-1]
    if n <= _LARGEST_BLOCK:
        inverse = substitute(factor, matrices.identity_like(factor), lower=True)
        return adjoint(inverse) @ (matrices.by_row(weights) * inverse)
    half = n // 2
    top, bottom = columns(rows(factor, 0, half), 0, half), rows(factor, half, n)
    last = _weighted_inverse(columns(bottom, half, n), columns(weights, half, n))
    coupling = substitute_right(columns(bottom, 0, half), top, lower=True)
    below = -(last @ coupling)
    first = _weighted_inverse(top, columns(weights, 0, half)) - adjoint(coupling) @ below
    halves = [first, adjoint(below)], [below, last]
    return basic.concatenate(
        [basic.concatenate(x, factor.ndim - 1) for x in halves], factor.ndim - 2
    )


@jvp(prim.cholesky_diagonal)
def _cholesky_diagonal_jvp(tangents: _Maybe, call: Call, *, lower: bool) -> Array:
    change = matrices.diagonal_of(_whitened(call.inputs[1], sum_of(tangents[0]), lower))
    return call.out * matrices.real_part(change) / 2


@vjp(prim.cholesky_diagonal)
def _cholesky_diagonal_vjp(g: Array, call: Call, *, lower: bool) -> list[Array]:
    return [_folded(_weighted_inverse(call.inputs[1], matrices.real_part(g * call.out)), lower)]


def _blocks(x: Array) -> tuple[Array, Array]:
    """The leading square of a matrix, and what lies below it or beside it."""
    m, n = x.shape[-2:]
    return (rows(x, 0, n), rows(x, n, m)) if m > n else (columns(x, 0, m), columns(x, m, n))


@jvp(prim.lu)
def _lu_jvp(tangents: list[Array], call: Call) -> list[Array]:
    packed, order, _ = call.outs
    m, n = packed.shape[-2:]
    square, rest = _blocks(packed)
    lower, upper = unpacked(square)
    d_square, d_rest = _blocks(matrices.permuted(tangents[0], order))
    f = substitute_right(substitute(square, d_square, lower=True, unit=True), square, lower=False)
    d_lower = lower @ triangle(f, lower=True, strict=True)
    d_upper = triangle(f, lower=False) @ upper
    if m == n:
        return [d_lower + d_upper]
    if m > n:
        d_rest = substitute_right(d_rest - rest @ d_upper, square, lower=False)
    else:
        d_rest = substitute(square, d_rest - d_lower @ rest, lower=True, unit=True)
    return [basic.concatenate([d_lower + d_upper, d_rest], packed.ndim - 1 - (m > n))]


@vjp(prim.lu)
def _lu_vjp(g: list[Array], call: Call) -> list[Array]:
    packed, order, _ = call.outs
    m, n = packed.shape[-2:]
    square, rest = _blocks(packed)
    lower, upper = unpacked(square)
    of_lower, of_rest = _blocks(g[0])
    of_upper = of_lower
    if m > n:
        of_rest = substitute_right(of_rest, square, lower=False, adjoint=True)
        of_upper = of_upper - adjoint(rest) @ of_rest
    elif m < n:
        of_rest = substitute(square, of_rest, lower=True, unit=True, adjoint=True)
        of_lower = of_lower - of_rest @ adjoint(rest)
    below = matrices.offsets(square.shape) < 0
    f = basic.select(below, adjoint(lower) @ of_lower, of_upper @ adjoint(upper))
    f = substitute(square, f, lower=True, unit=True, adjoint=True)
    of_a = substitute_right(f, square, lower=False, adjoint=True)
    if m != n:
        of_a = basic.concatenate([of_a, of_rest], packed.ndim - 1 - (m > n))
    return [matrices.unpermuted(of_a, order)]


@jvp(prim.qr)
def _qr_jvp(tangents: list[Array], call: Call, *, full: bool) -> list[Array]:
    (a,), (da,), (q, r, _) = call.inputs, tangents, call.outs
    k, n = r.shape[-2:]
    square = columns(r, 0, k)
    scaled = substitute_right(columns(da, 0, k), square, lower=False)
    c = adjoint(q) @ scaled
    stretch = adjoint(_lower_half(c + adjoint(c)))
    dq, dr = scaled - q @ stretch, stretch @ square
    if k < n:
        beside = adjoint(dq) @ columns(a, k, n) + adjoint(q) @ columns(da, k, n)
        dr = basic.concatenate([dr, beside], r.ndim - 1)
    return [dq, dr]


@vjp(prim.qr)
def _qr_vjp(g: _Maybe, call: Call, *, full: bool) -> list[Array]:
    (a,), (of_q, of_r, _), (q, r, _) = call.inputs, g, call.outs
    k, n = r.shape[-2:]
    square = columns(r, 0, k)
    of_r = basic.zeros_like(r) if of_r is None else triangle(of_r, lower=False)
    if k < n:
        of_q = sum_of(of_q, columns(a, k, n) @ adjoint(columns(of_r, k, n)))
    of_stretch = columns(of_r, 0, k) @ adjoint(square)
    if of_q is not None:
        of_stretch = of_stretch - adjoint(q) @ of_q
    of_scaled = sum_of(of_q, q @ matrices.mirrored(of_stretch, lower=False))
    of_a = substitute_right(of_scaled, square, lower=False, adjoint=True)
    return [basic.concatenate([of_a, q @ columns(of_r, k, n)], a.ndim - 1) if k < n else of_a]
