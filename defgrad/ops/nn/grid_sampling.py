"""Reading images and volumes at positions that are data. 16-bit floats are mixed in float32."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

from defgrad.errors import ShapeError
from defgrad.ir.types import INT32, INT64
from defgrad.ops.core import basic, elementwise
from defgrad.ops.core.define import op
from defgrad.ops.core.logic import isnan, where
from defgrad.ops.nn.arguments import one_of, real_floats
from defgrad.ops.nn.filters import inner_cubic, outer_cubic
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["grid_sample"]

#: No filter reaches an element from this far beyond the end of an axis.
_OUT_OF_REACH = 3


class _Neighbour(NamedTuple):
    """For each point, an element along one axis. `at` is in range even where it is not `inside`."""

    at: Array
    inside: Array
    weight: Array


def _clamped(position: Array, low: int, high: int) -> Array:
    """Unlike `clip`, it passes no gradient at a bound."""
    return where(position <= low, low, where(position >= high, high, position))


def _reflected(position: Array, length: int, align_corners: bool) -> Array:
    """Mirror about the centres of the end elements, or without `align_corners` their outer edges."""
    start, span = (0.0, length - 1) if align_corners else (-0.5, length)
    if not span:
        return position
    phase = abs(position - start) % (2 * span)
    return where(phase > span, 2 * span - phase, phase) + start


def _neighbours(
    coordinate: Array, length: int, mode: str, padding_mode: str, align_corners: bool
) -> list[_Neighbour]:
    def padded(position: Array) -> Array:
        if padding_mode == "reflection":
            position = _reflected(position, length, align_corners)
        return position if padding_mode == "zeros" else _clamped(position, 0, length - 1)

    def neighbour(position: Array, weight: Array) -> _Neighbour:
        inside = (position >= 0) & (position < length)
        index = basic.cast(basic.keep(inside, position), INT32 if length < 2**31 else INT64)
        return _Neighbour(index, inside, weight)

    if align_corners:
        position = (coordinate + 1) * ((length - 1) / 2)
    else:
        position = (coordinate + 1) * (length / 2) - 0.5
    if padding_mode != "reflection":
        # An infinite position would have NaN for its fraction.
        position = _clamped(position, -_OUT_OF_REACH, length - 1 + _OUT_OF_REACH)
    # The cubic pads the elements that it reads, and the other filters the position itself.
    if mode != "bicubic":
        position = padded(position)
    if mode == "nearest":
        weight = where(isnan(position), math.nan, basic.full(position._type, 1))
        return [neighbour(elementwise.round(position), weight)]
    left = elementwise.floor(position)
    t = position - left
    if mode == "bilinear":
        return [neighbour(left, 1 - t), neighbour(left + 1, t)]
    weights = outer_cubic(1 + t), inner_cubic(t), inner_cubic(1 - t), outer_cubic(2 - t)
    return [neighbour(padded(left + k), weight) for k, weight in enumerate(weights, -1)]


def _mixed(x: Array, along_axes: list[list[_Neighbour]]) -> Array:
    """The weighted sum over every combination of one neighbour along each axis."""
    batch, channels, *lengths = x.shape
    points = along_axes[0][0].at.shape
    # With the channels last, an element is one contiguous row, to read and to add a gradient to.
    count = batch * math.prod(lengths)
    rows = basic.reshape(basic.move_axis(x, 1, x.ndim - 1), (count, channels))
    example = basic.iota(points, 0, INT32 if count < 2**31 else INT64)
    terms = []
    for corner in itertools.product(*along_axes):
        index = example
        for length, neighbour in zip(lengths, corner, strict=True):
            index = index * length + neighbour.at
        inside = functools.reduce(operator.and_, (each.inside for each in corner))
        weight = functools.reduce(operator.mul, (each.weight for each in corner))
        values = basic.rows_at(rows, index)
        values = basic.gate(basic.unreduce(inside, values.shape, [len(points)]), values)
        terms.append(values * basic.unreduce(weight, values.shape, [len(points)]))
    return basic.move_axis(functools.reduce(operator.add, terms), len(points), 1)


def _check_shapes(x: Array, grid: Array) -> None:
    if (
        x.ndim not in (4, 5)
        or grid.ndim != x.ndim
        or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2)
    ):
        raise ShapeError(
            "`grid_sample` takes an input (batch, channels, H, W) and a grid (batch, h, w, 2), or an "
            f"input (batch, channels, D, H, W) and a grid (batch, d, h, w, 3), but got {x._type} and "
            f"{grid._type}."
        )
    if 0 in x.shape[2:]:
        raise ShapeError(
            f"`grid_sample` has nothing to read: a spatial axis of {x._type} is empty."
        )


@op
def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """Interpolate `input` at the points of `grid`. Both have gradients.

    The result is (batch, channels, h, w), in the dtype of `input` or, for integers, the default
    float. A NaN point gives NaN, and so does an infinite one that is reflected.

    Args:
        input: Of the shape (batch, channels, H, W), or (batch, channels, D, H, W).
        grid: Of the shape (batch, h, w, 2), or (batch, d, h, w, 3). A point is (x, y) or (x, y, z):
            its first coordinate is along the last axis. Each goes from -1 to 1 across `input`.
        mode: "bilinear", "nearest" or "bicubic", also for volumes.
        padding_mode: What lies outside: "zeros", the nearest element ("border"), or a "reflection".
        align_corners: Whether -1 and 1 are the centres of the end elements, and not their outer
            edges.

    >>> dg.nn.grid_sample([[[[0.0, 4.0]]]], [[[[0.25, 0.0], [1.0, 0.0]]]])
    Array([[[[3., 2.]]]])
    """
    one_of("mode", mode, ("bilinear", "nearest", "bicubic"))
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    (given,) = real_floats("grid_sample", *basic.floating(input))
    x, points = map(basic.widened, real_floats("grid_sample", given, grid))
    _check_shapes(x, points)
    along_axes = [
        _neighbours(points[..., -1 - i], length, mode, padding_mode, bool(align_corners))
        for i, length in enumerate(x.shape[2:])
    ]
    return basic.cast(_mixed(x, along_axes), given.dtype)
