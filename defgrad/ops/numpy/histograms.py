"""Counting by bins. The counts are differentiable in their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from defgrad.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from defgrad.ir import Type, prim
from defgrad.ir.types import INT64, is_inexact
from defgrad.ops.core import basic, logic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.reductions import accumulator
from defgrad.ops.core.static_values import known
from defgrad.ops.numpy.creation import linspace
from defgrad.ops.numpy.cumulative import diff
from defgrad.ops.numpy.sorting import searchsorted
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges"]


def _tally(bins: Sequence[Array], sizes: Sequence[int], weights: ArrayLike | None) -> Array:
    """The total weight in each cell. An item whose bin is past the end is left out."""
    amounts = basic.full(bins[0]._type, 1) if weights is None else accumulator(weights, None)
    if amounts.shape != bins[0].shape:
        raise ShapeError(f"The weights {amounts._type} need the data's shape, {bins[0].shape}.")
    empty, axes = basic.zeros(Type(tuple(sizes), amounts.dtype)), tuple(range(len(sizes)))
    return bind(prim.scatter, empty, amounts, *bins, axes=axes, in_bounds=False, combine="add")


@op
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """How often each of 0, 1, 2, ... occurs in `x`, or the total of its `weights`.

    For a traced `x` and a known `minlength`, the result has just that many elements, and a value
    beyond them raises. Without `minlength`, its length depends on the data.
    """
    values, (length,) = basic.operand(x), basic.natural_shape(minlength)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "biu"):
        raise DTypeError(f"`bincount` counts a vector of integers, not {values._type}.")
    values = basic.cast(values, INT64)
    require(values >= 0, ArgumentError, "`bincount` cannot count the negative number {}.", values)
    if is_traced(values) and length:
        message = f"A traced `bincount` has only its `minlength` of {length} bins: none for {{}}."
        require(values < length, BoundsError, message, values)
    else:
        way_out = "Give the number of bins as `minlength`."
        length = max(length, int(known(values, "bincount", way_out).max(initial=-1)) + 1)
    return _tally([values], [length], weights)


def _span(x: Array, limits: Any) -> tuple[Array, Array]:
    if limits is None:
        limits = (x.min(), x.max()) if x.size else (0, 1)
    dtype = basic.common_dtype(*limits, x, 1.0)
    low, high = (basic.operand(limit, dtype) for limit in limits)
    message = "The range of a histogram must be finite and ascend, but it is from {} to {}."
    require((low <= high) & (high - low < math.inf), ArgumentError, message, low, high)
    flat = low == high
    return logic.where(flat, low - 0.5, low), logic.where(flat, high + 0.5, high)


@op
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None) -> Array:
    """The edges of the bins of `histogram`."""
    x = basic.operand(a)
    if isinstance(bins, str):
        data = known(x, "histogram", "Give `bins` as a number, or as the edges.")
        limits = None if range is None else (float(range[0]), float(range[1]))
        return basic.operand(np.histogram_bin_edges(data, bins, limits))
    edges = basic.operand(bins)
    if edges.ndim == 0:
        (count,) = basic.as_shape(bins)
        if count < 1:
            raise ArgumentError(f"A histogram needs at least one bin, not {count}.")
        return linspace(*_span(x, range), count + 1)  # type: ignore[no-any-return]
    if edges.ndim > 1 or edges.size == 0:
        raise ShapeError(f"The edges of the bins must be a vector, not {edges._type}.")
    require(edges[:-1] <= edges[1:], ArgumentError, "The edges of the bins must ascend.")
    return edges


def _bins_of(x: Array, edges: Array) -> Array:
    """The bin of each element, or the index past the end for none. The last bin is closed."""
    count = edges.size - 1
    index = searchsorted(edges, x, "right") - 1
    return logic.where(x == edges[-1], max(count - 1, 0), logic.where(index < 0, count, index))


@op
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The count in each bin, and the edges. `bins` is a number of equal bins, or the edges."""
    x = basic.operand(a)
    edges = histogram_bin_edges(x, bins, range)
    counts = _tally([_bins_of(x, edges)], [edges.size - 1], weights)
    if weights is not None:
        counts = basic.cast(counts, basic.operand(weights).dtype)
    return counts / diff(edges) / counts.sum() if density else counts, edges


@op
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """The count in each cell of a grid, and its edges along `x` and along `y`."""
    data = [basic.flat(values) for values in (x, y)]
    if data[0].shape != data[1].shape:
        raise ShapeError(f"{data[0]._type} and {data[1]._type} are not coordinates of one length.")
    several = isinstance(bins, list | tuple) or basic.operand(bins).ndim
    each = bins if several and len(bins) == 2 else (bins, bins)
    limits = (None, None) if range is None else range
    counts, (rows, columns) = histogram_of(data, each, limits, density, weights)
    return counts, rows, columns


def histogram_of(
    data: Sequence[Array], bins: Any, limits: Any, density: Any, weights: ArrayLike | None
) -> tuple[Array, list[Array]]:
    """The counts on a grid and its edges, given the bins and the limits of each coordinate."""
    edges = list(map(histogram_bin_edges, data, bins, limits))
    counts = _tally(list(map(_bins_of, data, edges)), [x.size - 1 for x in edges], weights)
    counts = counts if is_inexact(counts.dtype) else counts * 1.0
    if density:
        total = counts.sum()
        for later, along in enumerate(reversed(edges)):
            counts = counts / diff(along)[(..., *[None] * later)]
        counts = counts / total
    return counts, edges
