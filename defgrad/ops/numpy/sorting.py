"""Sorting, and searching what is sorted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from defgrad.errors import ArgumentError, AxisError, ShapeError
from defgrad.ir import Type, prim
from defgrad.ir.types import BOOL, INT32, INT64, is_complex, is_inexact, is_integer
from defgrad.ops.core import basic, lanes, logic
from defgrad.ops.core.define import new_in_numpy, numpy_form, op
from defgrad.ops.core.effects import require
from defgrad.ops.indexing.gathering import take
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind_all
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "argpartition", "argsort", "digitize", "isin", "lexsort", "partition", "searchsorted", "sort",
    "top_k",
]  # fmt: skip

#: Up to this many entries, comparing with all of them beats a binary search.
_FEW = 32


def _sorted(x: ArrayLike, axis: int | None, descending: bool) -> list[Array]:
    array, axis = lanes.along(x, axis)
    return bind_all(prim.sort, [array], {"axis": axis, "descending": bool(descending)})


@op
def sort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The elements in order along `axis`. It is always stable, and NaN comes last.

    >>> dg.sort(dg.asarray([3.0, dg.nan, 1.0]), descending=True)
    Array([ 3.,  1., nan])
    """
    if axis is not None:
        basic.one_axis(axis, basic.operand(x).ndim)
    return _sorted(x, axis, descending)[0]


@op
def argsort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The indices along `axis` that `sort` takes its elements from."""
    return _sorted(x, axis, descending)[1]


def _with_numpy_options(function: Any) -> Any:
    def form(
        a: ArrayLike,
        axis: int | None = -1,
        kind: str | None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
    ) -> Any:
        return function(a, axis, descending=bool(descending))

    return form


numpy_form(np.sort)(_with_numpy_options(sort))
numpy_form(np.argsort)(_with_numpy_options(argsort))


def _require_ranks(a: ArrayLike, kth: ArrayLike, axis: int | None) -> None:
    array, axis = lanes.along(a, axis)
    size, ranks = array.shape[axis], basic.operand(kth)
    message = f"`kth` is {{}}, but the axis has {size} elements."
    require((ranks >= -size) & (ranks < size), ArgumentError, message, ranks)


def partition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> Array:
    """`a` with its `kth` smallest element in place, and no larger one before it. It sorts."""
    _require_ranks(a, kth, axis)
    return sort(a, axis)


def argpartition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> Array:
    """The indices along `axis` that `partition` takes its elements from."""
    _require_ranks(a, kth, axis)
    return argsort(a, axis)


def _with_numpy_ranks(function: Any) -> Any:
    def form(
        a: ArrayLike,
        kth: ArrayLike,
        axis: int | None = -1,
        kind: str | None = None,
        *,
        descending: bool | None = None,
    ) -> Any:
        _require_ranks(a, kth, axis)
        return function(a, axis, descending=bool(descending))

    return form


numpy_form(np.partition)(_with_numpy_ranks(sort))
numpy_form(np.argpartition)(_with_numpy_ranks(argsort))


@op
def lexsort(keys: Sequence[ArrayLike] | ArrayLike, axis: int = -1) -> Array:
    """The indices that sort by the last key, and its ties by the key before it, and so on."""
    columns = [basic.operand(key) for key in keys]
    if len(shapes := dict.fromkeys(key.shape for key in columns)) != 1:
        raise ShapeError(f"`lexsort` needs keys of one shape, not {list(shapes)}.")
    axis = basic.one_axis(axis, columns[0].ndim)
    order = argsort(columns[0], axis)
    for key in columns[1:]:
        order = lanes.picked(order, argsort(lanes.picked(key, order, axis), axis), axis)
    return order


@op
def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, the largest first, and their indices.

    Of equal elements the first is taken first. NaN counts as the largest, as it does for `max`.
    """
    x, (k,) = basic.operand(operand), basic.as_shape(k)
    attrs = {"axis": basic.one_axis(axis, x.ndim), "k": k}
    values, order = bind_all(prim.top_k, [basic.cast(x, INT32) if x.dtype == BOOL else x], attrs)
    return basic.cast(values, x.dtype), order


@numpy_form(*new_in_numpy("top_k"))
def _top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """NumPy takes NaN last."""
    if mode not in ("largest", "smallest"):
        raise ArgumentError(f'`mode` is "largest" or "smallest", not {mode!r}.')
    (array, axis), (k,) = lanes.along(a, axis), basic.as_shape(k)
    if not 0 <= k <= array.shape[axis]:
        raise ArgumentError(f"`k` is {k}, but the axis has {array.shape[axis]} elements.")
    values, order = (
        basic.slice_axis(x, axis, 0, k) for x in _sorted(array, axis, mode == "largest")
    )
    return values, order


def _precedes(a: Array, b: Array) -> Array:
    """`a < b` in the order of `sort`."""
    if is_complex(a.dtype):
        return _precedes(a.real, b.real) | ((a.real == b.real) & _precedes(a.imag, b.imag))
    return (a < b) | ((b != b) & (a == a)) if is_inexact(a.dtype) else a < b


def _comparable(*xs: ArrayLike) -> list[Array]:
    """The operands in one dtype. A Python int keeps its value, even beside narrower integers."""
    dtype = basic.common_dtype(*xs)
    if is_integer(dtype) and dtype.itemsize < 8 and any(basic.weak_operand(x)._weak for x in xs):
        dtype = INT64
    return [basic.stop_grad(basic.operand(x, dtype)) for x in xs]


def _insertion_points(table: Array, values: Array, right: bool) -> Array:
    def is_before(entry: Array, value: Array) -> Array:
        return ~_precedes(value, entry) if right else _precedes(entry, value)

    size = table.size
    if size <= _FEW:
        before = is_before(table, basic.reshape(values, (*values.shape, 1)))
        return basic.total(basic.cast(before, INT64), [values.ndim])

    def narrowed(carry: list[Array], _: list[Array]) -> list[Array]:
        count, stride = carry
        trial = count + stride
        last = basic.pointwise(prim.minimum, trial, size) - 1
        entry = basic.rows_at(table, last)
        return [basic.select((trial <= size) & is_before(entry, values), trial, count), stride >> 1]

    steps = size.bit_length()
    start = [basic.zeros(Type(values.shape, INT64)), basic.operand(1 << (steps - 1))]
    return staging.scan(narrowed, start, [], steps)[0]


@op
def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike | None = None
) -> Array:
    """Where to insert each of `x2` into the ascending vector `x1` to keep it in order."""
    if side not in ("left", "right"):
        raise ArgumentError(f"`side` is 'left' or 'right', not {side!r}.")
    table, values = _comparable(basic.operand(x1), x2)
    if table.ndim != 1:
        raise AxisError(f"`searchsorted` searches a vector, not {table._type}.")
    if sorter is not None:
        if basic.operand(sorter).shape != table.shape:
            raise ShapeError(f"`sorter` needs one index for each element of {table._type}.")
        table = take(table, sorter)
    if not (is_traced(table) or is_traced(values)) and table.dtype.kind != "V":
        return basic.operand(np.searchsorted(np.asarray(table), np.asarray(values), side))  # type: ignore[call-overload]
    return _insertion_points(table, values, side == "right")


@numpy_form(np.searchsorted)
def _numpy_searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
) -> Array:
    return searchsorted(a, basic.operand(v), side, sorter)


@op
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The index of the bin that holds each of `x`. The edges `bins` ascend or descend."""
    edges, side = basic.operand(bins), "left" if right else "right"
    if edges.ndim != 1:
        raise ShapeError(f"The edges of the bins must be a vector, not {edges._type}.")
    ascends = (edges[:-1] <= edges[1:]).all()
    monotonic = ascends | (edges[:-1] >= edges[1:]).all()
    require(monotonic, ArgumentError, "The edges of the bins must ascend or descend.")
    found = searchsorted(logic.where(ascends, edges, edges[::-1]), basic.operand(x), side)
    return logic.where(ascends, found, edges.size - found)


@op
def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals any element of `x2`."""
    values, table = _comparable(x1, x2)
    table = basic.flat(table)
    if table.size <= _FEW:
        found = (basic.reshape(values, (*values.shape, 1)) == table).any(-1)
    else:
        table = sort(table)
        found = take(table, searchsorted(table, values), mode="clip") == values
    return found != invert


@numpy_form(np.isin)
def _numpy_isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Array:
    return isin(basic.operand(element), basic.operand(test_elements), invert=invert)
