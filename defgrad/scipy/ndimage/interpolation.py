"""Resampling an array at new coordinates, which are float64 whatever the array is."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.special

from defgrad import ops
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir import Shape
from defgrad.ir.types import FLOAT64, is_complex, is_integer
from defgrad.ops.core import basic, effects
from defgrad.ops.core.static_values import foreknown
from defgrad.scipy.binding import fixed, is_buffer, overloads
from defgrad.scipy.ndimage.arguments import delivered, for_each, output_dtype, working_dtype
from defgrad.scipy.ndimage.splines import GridSpline, prefiltered
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.lifting import as_traced


def _order(order: Any, least: int = 0) -> int:
    if not least <= (degree := operator.index(order)) <= 5:
        raise RuntimeError(f"A spline's `order` is from {least} to 5, not {degree}.")
    return degree


def _coordinates(x: Any) -> Array:
    if is_complex((array := fixed(x)).dtype):
        raise DTypeError(f"Coordinates are real, not {array._type}.")
    return basic.cast(array, FLOAT64)


def _resampled(
    x: Array,
    positions: Sequence[Array],
    output: Any,
    order: Any,
    mode: str,
    cval: Any,
    prefilter: Any,
    *,
    is_grid: bool,
) -> Array:
    """The spline through the leading axes of `x`, at `positions`, in the dtype of `output`."""
    if not (x.size and positions):
        raise RuntimeError(f"There is nothing to interpolate in {x._type}.")
    dtype = output_dtype(output, x)
    x = basic.cast(x, working_dtype(x, dtype))
    fill = basic.cast(basic.operand(cval), x.dtype)
    spline = GridSpline(x, len(positions), _order(order), mode, fill, bool(prefilter))
    values = spline.on_grid(positions) if is_grid else spline.at_points(positions)
    if is_integer(dtype):
        values = ops.clip(values + ops.copysign(0.5, values), *map(float, basic.extremes(dtype)))
    return basic.cast(ops.trunc(values) if dtype.kind == "b" else values, dtype)


@overloads(scipy.ndimage.map_coordinates)
def map_coordinates(
    input: Any, coordinates: Any, output: Any, order: Any, mode: str, cval: Any, prefilter: Any
) -> Array:
    x, points = fixed(input), _coordinates(coordinates)
    if points.ndim < 2 or len(points) != x.ndim:
        raise RuntimeError(
            f"`coordinates` needs an array of positions for each axis of {x._type}, but is "
            f"{points._type}."
        )
    result = _resampled(x, list(points), output, order, mode, cval, prefilter, is_grid=False)
    return delivered(result, output)


@overloads(scipy.ndimage.shift)
def shift(
    input: Any, shift: Any, output: Any, order: Any, mode: str, cval: Any, prefilter: Any
) -> Array:
    x = fixed(input)
    pairs = zip(x.shape, for_each(shift, x.ndim, "shift"), strict=True)
    positions = [ops.arange(n) - _coordinates(distance) for n, distance in pairs]
    result = _resampled(x, positions, output, order, mode, cval, prefilter, is_grid=True)
    return delivered(result, output)


@overloads(scipy.ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any,
    order: Any,
    mode: str,
    cval: Any,
    prefilter: Any,
    grid_mode: Any,
) -> Array:
    x, by_cells, positions = fixed(input), bool(grid_mode), list[Any]()
    way_out = "Name its argument in `static=`, or use `affine_transform` with an `output_shape`."
    factors = foreknown(for_each(zoom, x.ndim, "zoom"), "`zoom`, which decides a shape,", way_out)
    if (factors == 1).all() and prefilter:
        return delivered(basic.cast(x, output_dtype(output, x)), output)
    if by_cells and mode in ("constant", "wrap"):
        warnings.warn(f"With `grid_mode`, the mode 'grid-{mode}' suits better.", stacklevel=2)
    for n, factor in zip(x.shape, factors, strict=True):
        (count,) = basic.natural_shape(round(n * factor))
        if by_cells:
            positions.append((np.arange(count) + 0.5) * (n / max(count, 1)) - 0.5)
        else:
            positions.append(np.arange(count) * ((n - 1) / max(count - 1, 1)))
    grid = list(map(basic.operand, positions))
    return delivered(
        _resampled(x, grid, output, order, mode, cval, prefilter, is_grid=True), output
    )


def _mapped(matrix: Array, offset: Array, shape: Shape) -> list[Array]:
    """The coordinates of `matrix @ index + offset`, for each index of an array of `shape`."""
    indices = [basic.iota(shape, axis, FLOAT64) for axis in range(len(shape))]
    return [
        sum(map(operator.mul, row, indices), start)
        for row, start in zip(as_traced(matrix), offset, strict=True)
    ]


@overloads(scipy.ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any,
    output_shape: Any,
    output: Any,
    order: Any,
    mode: str,
    cval: Any,
    prefilter: Any,
) -> Array:
    x, linear = fixed(input), _coordinates(matrix)
    if output_shape is None:
        output_shape = output.shape if is_buffer(output) else x.shape
    shape, rank = basic.natural_shape(output_shape), x.ndim
    if linear.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        message = f"The last row of a homogeneous `matrix` must be {[0] * rank + [1]}."
        effects.require(linear[rank:] == np.eye(rank + 1)[rank], ValueError, message)
        linear, offset = linear[:rank, :rank], linear[:rank, rank]
    start = _coordinates(for_each(offset, rank, "offset"))
    is_diagonal = linear.shape == (rank,) == (len(shape),)
    if is_diagonal:
        positions = [ops.arange(n) * linear[i] + start[i] for i, n in enumerate(shape)]
    elif linear.shape == (rank, len(shape)):
        positions = _mapped(linear, start, shape)
    else:
        raise RuntimeError(
            f"`matrix` needs the shape {(rank, len(shape))}, or to be that matrix's diagonal or its "
            f"homogeneous form, but is {linear._type}."
        )
    result = _resampled(x, positions, output, order, mode, cval, prefilter, is_grid=is_diagonal)
    return delivered(result, output)


def _rotation(degrees: Array) -> Array:
    """The matrix of a rotation. A quarter turn is exact, so that it loses no row at an edge."""
    if not is_traced(degrees):
        cos, sin = scipy.special.cosdg(float(degrees)), scipy.special.sindg(float(degrees))
        return basic.operand(np.array([[cos, sin], [-sin, cos]]))
    quarters = ops.round(degrees / 90)
    rest = ops.radians(degrees - 90 * quarters)
    cosines = basic.stack([ops.cos(rest), -ops.sin(rest), -ops.cos(rest), ops.sin(rest)])
    return ops.take(cosines, quarters.astype(int) + np.array([[0, -1], [1, 0]]), mode="wrap")


@overloads(scipy.ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    axes: Any,
    reshape: Any,
    output: Any,
    order: Any,
    mode: str,
    cval: Any,
    prefilter: Any,
) -> Array:
    x = fixed(input)
    if x.ndim < 2:
        raise ShapeError(f"A rotation needs two axes, but the input is {x._type}.")
    if len(plane := sorted(basic.many_axes(axes, x.ndim))) != 2:
        raise ArgumentError(f"`axes` names the two axes of a plane, not {len(plane)}.")
    if reshape:
        angle = foreknown(angle, "`angle`, which decides a shape,", "Pass `reshape=False`.")
    permutation = [*plane, *basic.other_axes(x.ndim, plane)]
    x, matrix = basic.transpose(x, permutation), _rotation(_coordinates(angle))
    old = np.array(x.shape[:2])
    new = (abs(np.asarray(matrix)) @ old + 0.5).astype(int) if reshape else old
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    positions = _mapped(matrix, offset, basic.as_shape(new))
    result = _resampled(x, positions, output, order, mode, cval, prefilter, is_grid=False)
    return delivered(basic.transpose(result, basic.inverse_permutation(permutation)), output)


def _coefficients(x: Array, order: int, axes: Sequence[int], output: Any, mode: str) -> Array:
    dtype = output_dtype(output, x)
    for axis in axes if order > 1 else ():
        x = basic.cast(
            prefiltered(basic.cast(x, working_dtype(x, dtype)), order, axis, mode), dtype
        )
    return delivered(basic.cast(x, dtype), output)


@overloads(scipy.ndimage.spline_filter)
def spline_filter(input: Any, order: Any, output: Any, mode: str) -> Array:
    x = fixed(input)
    return _coefficients(x, _order(order, 2), range(x.ndim), output, mode)


@overloads(scipy.ndimage.spline_filter1d)
def spline_filter1d(input: Any, order: Any, axis: Any, output: Any, mode: str) -> Array:
    x = fixed(input)
    return _coefficients(x, _order(order), [basic.one_axis(axis, x.ndim)], output, mode)
