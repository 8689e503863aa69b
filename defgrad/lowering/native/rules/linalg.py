"""Small factorisations and triangular solves, one matrix at a time."""

from __future__ import annotations

import math
from typing import Any

from defgrad.ir import prim
from defgrad.ir.types import INT32
from defgrad.lowering.native.emitter import Frame, native
from defgrad.lowering.native.loops import Cell, Position, count, each_rolled, when
from defgrad.lowering.native.scalars import Affine, ComplexPair, constant, convert, select
from defgrad.lowering.native.tensors import Tensor, View, full, row


def _conjugate(z: Any) -> Any:
    return ComplexPair(z.real, -z.imag) if isinstance(z, ComplexPair) else z


def _less_products(first: Any, start: Affine, stop: Any, product: Any) -> Any:
    rest = Cell.holding(first)
    count(start, stop, lambda k: rest.set(rest.get() - product(k)))
    return rest.get()


@native(prim.cholesky)
def _cholesky(frame: Frame, a: Tensor) -> View:
    """NaN in the whole lower triangle, if the matrix is not positive definite."""
    zero, n, a = constant(frame.code, 0), a.shape[-1], frame.addressable(a)
    result = frame.output().filled(full(a.code, a.type, 0))
    nan = constant(
        a.code, complex(math.nan, math.nan) if a.dtype.kind == "c" else math.nan, a.dtype
    )

    def factorise(batch: Position) -> None:
        matrix, low, is_definite = row(a, *batch), row(result, *batch), Cell.holding(zero < 1)

        def reduced(i: Affine, j: Affine) -> Any:
            return _less_products(
                matrix.at((i, j)), zero, j, lambda k: low.at((i, k)) * _conjugate(low.at((j, k)))
            )

        def column(j: Affine) -> None:
            pivot = reduced(j, j)
            pivot = pivot.real if isinstance(pivot, ComplexPair) else pivot
            is_definite.set(is_definite.get() & (pivot > 0))
            low.put((j, j), root := convert(pivot.intrinsic("sqrt"), a.dtype))
            count(j + 1, n, lambda i: low.put((i, j), reduced(i, j) / root))

        count(zero, n, column)
        with when(~is_definite.get(), is_rare=True):
            count(zero, n, lambda i: count(zero, i + 1, lambda j: low.put((i, j), nan)))

    each_rolled(frame.code, a.shape[:-2], factorise)
    return result


@native(prim.triangular_solve)
def _triangular_solve(
    frame: Frame, a: Tensor, b: Tensor, *, lower: bool, unit: bool, adjoint: bool
) -> View:
    zero, (n, columns), a = constant(frame.code, 0), b.shape[-2:], frame.addressable(a)
    result = frame.output().filled(b)

    def solve(batch: Position) -> None:
        matrix, x = row(a, *batch), row(result, *batch)

        def entry(i: Affine, k: Affine) -> Any:
            return _conjugate(matrix.at((k, i))) if adjoint else matrix.at((i, k))

        def unknown(step: Affine, j: Affine) -> None:
            i = step if lower != adjoint else n - 1 - step
            start, stop = (zero, i) if lower != adjoint else (i + 1, n)
            rest = _less_products(x.at((i, j)), start, stop, lambda k: entry(i, k) * x.at((k, j)))
            x.put((i, j), rest if unit else rest / entry(i, i))

        count(zero, n, lambda step: count(zero, columns, lambda j: unknown(step, j)))

    each_rolled(frame.code, b.shape[:-2], solve)
    return result


def _magnitude(z: Any) -> Any:
    return abs(z.real) + abs(z.imag) if isinstance(z, ComplexPair) else abs(z)


def _swap(x: View, first: Position, second: Position) -> None:
    values = x.at(first), x.at(second)
    x.put(first, values[1])
    x.put(second, values[0])


@native(prim.lu)
def _lu(frame: Frame, a: Tensor) -> list[View]:
    """With partial pivoting. A zero pivot leaves its column as it is."""
    zero, (m, n) = constant(frame.code, 0), a.shape[-2:]
    packed, orders, parities = frame.output(0).filled(a), frame.output(1), frame.output(2)

    def factorise(batch: Position) -> None:
        lu, order, parity = row(packed, *batch), row(orders, *batch), Cell.holding(zero + 1)
        count(zero, m, lambda i: order.put((i,), convert(i, INT32)))

        def eliminate(k: Affine) -> None:
            best, size = Cell.holding(k), Cell.holding(_magnitude(lu.at((k, k))))

            def compare(i: Affine) -> None:
                with when((own := _magnitude(lu.at((i, k)))) > size.get()):
                    best.set(i)
                    size.set(own)

            count(k + 1, m, compare)
            with when((p := best.get()).differs(k)):
                count(zero, n, lambda j: _swap(lu, (k, j), (p, j)))
                _swap(order, (k,), (p,))
                parity.set(-parity.get())
            pivot = select(lu.at((k, k)).equals(0), 1, lu.at((k, k)))

            def update(i: Affine) -> None:
                lu.put((i, k), factor := lu.at((i, k)) / pivot)
                count(k + 1, n, lambda j: lu.put((i, j), lu.at((i, j)) - factor * lu.at((k, j))))

            count(k + 1, m, update)

        count(zero, min(m, n), eliminate)
        parities.put(batch, convert(parity.get(), INT32))

    each_rolled(frame.code, a.shape[:-2], factorise)
    return [packed, orders, parities]
