"""Resampling one axis: each result is a weighted sum of a few elements, its taps.

The taps are known while tracing. They form a sparse matrix, which is never made dense: that would
cost a whole row for each result, and its zeros would spread a NaN or an infinity along the row.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.ir import prim
from defgrad.ir.types import INT32
from defgrad.ops.core import basic, lanes
from defgrad.ops.indexing.gathering import repeat
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

#: Up to this many taps are written out one by one, so that they fuse into one elementwise loop.
_UNROLLED = 12


class Taps(NamedTuple):
    """Result `i` is `sum(weights[i] * x[indices[i]])`. A tap of weight zero contributes nothing."""

    indices: NDArray[Any]
    weights: NDArray[Any]


def _gathered(x: Array, axis: int, indices: NDArray[Any]) -> Array:
    """The axes of `indices` come first."""
    positions = basic.operand(indices.astype(INT32) if x.shape[axis] < 2**31 else indices)
    return bind(prim.gather, x, positions, axes=(axis,), in_bounds=True)


def picked(x: Array, axis: int, indices: NDArray[Any]) -> Array:
    """The elements at `indices`, which ascend. Evenly repeated or spaced ones need no gather."""
    count, length, first = len(indices), x.shape[axis], int(indices[0])
    if count % length == 0 and np.array_equal(indices, np.arange(count) // (count // length)):
        return x if count == length else repeat(x, count // length, axis)
    step = int(indices[1]) - first if count > 1 else 1
    if step and (np.diff(indices) == step).all():
        return basic.slice_axis(x, axis, first, int(indices[-1]) + 1, step)
    return basic.move_axis(_gathered(x, axis, indices), 0, axis)


def _weighted(x: Array, weights: NDArray[Any], first: int) -> Array:
    """`x` times `weights`, whose axes are those of `x` from `first` on."""
    axes = range(first, first + weights.ndim)
    factor = basic.promote(basic.operand(weights.astype(x.dtype)), x)[0]
    if not weights.all():
        x = basic.gate(basic.expand(factor != 0, x.shape, axes), x)
    return x * basic.expand(factor, x.shape, axes)


def _by_slices(x: Array, axis: int, taps: Taps) -> Array | None:
    """The polyphase form, for lengths in a simple ratio: neither a gather nor a scatter.

    The axis is cut into blocks, each of which turns `step` elements into `phases` results. All the
    taps of a block lie in one short window, so one strided slice holds a tap of every block.
    """
    count, length = len(taps.indices), x.shape[axis]
    blocks = math.gcd(count, length)
    phases, step = count // blocks, length // blocks
    results, columns = np.nonzero(taps.weights)
    offsets = taps.indices[results, columns] - results // phases * step
    low, high = int(offsets.min()), int(offsets.max())
    if high - low >= min(_UNROLLED, 2 * taps.indices.shape[1]):
        return None
    weights = np.zeros((high - low + 1, count))
    np.add.at(weights, (offsets - low, results), taps.weights[results, columns])
    margins = (-low, high + 1 - step, 0)
    wide = basic.padded(x, [margins if i == axis else (0, 0, 0) for i in range(x.ndim)])
    shape = (*x.shape[:axis], blocks, phases, *x.shape[axis + 1 :])
    terms = []
    for start, row in enumerate(weights):
        tap = basic.slice_axis(wide, axis, start, start + (blocks - 1) * step + 1, step)
        spread = basic.unreduce(tap, shape, [axis + 1])
        terms.append(_weighted(spread, row.reshape(blocks, phases), axis))
    return basic.reshape(functools.reduce(operator.add, terms), lanes.resized(x.shape, axis, count))


def _by_gathers(x: Array, axis: int, taps: Taps) -> Array:
    """With the axis in front, a tap is one contiguous row, to read and for the gradient to add to."""
    rows = basic.move_axis(x, axis, 0)
    if taps.indices.shape[1] > _UNROLLED:
        y = basic.total(_weighted(_gathered(rows, 0, taps.indices), taps.weights, 0), [1])
    else:
        columns = zip(taps.indices.T, taps.weights.T, strict=True)
        terms = [_weighted(_gathered(rows, 0, at), weights, 0) for at, weights in columns]
        y = functools.reduce(operator.add, terms)
    return basic.move_axis(y, 0, axis)


def resampled(x: Array, axis: int, taps: Taps) -> Array:
    """Apply `taps` along `axis`."""
    y = _by_slices(x, axis, taps)
    return _by_gathers(x, axis, taps) if y is None else y
