"""`RegularGridInterpolator` and `interpn`.

Every method is a weighted sum over a small box of a table. On each axis, the box's indices and weights
are those of a one-dimensional interpolant.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import interpolate

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import prim
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded, with_lengths
from defgrad.scipy.binding import overloads, unsupported
from defgrad.scipy.interpolate import holders
from defgrad.scipy.interpolate.bsplines import basis, interpolating
from defgrad.scipy.interpolate.holders import against, doubles
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
#: A knot vector for each axis, and the coefficients.
_TensorSpline = tuple[tuple[Any, ...], Any]


def _degree(method: str) -> int | None:
    if method in ("linear", "nearest"):
        return None
    if method in ("pchip", "splinef2d"):
        way_out = "Use 'linear', 'nearest', 'slinear', 'cubic' or 'quintic'."
        unsupported(interpolate.RegularGridInterpolator, f"method={method!r}", way_out)
    if method.removesuffix("_legacy") not in _DEGREES:
        raise ArgumentError(f"There is no method {method!r} of interpolating on a grid.")
    return _DEGREES[method.removesuffix("_legacy")]


def _fitted(grid: tuple[Any, ...], values: Any, method: str) -> _TensorSpline | None:
    """The tensor product of not-a-knot splines, which is fitted one axis at a time."""
    if (k := _degree(method)) is None:
        return None
    knots, c = [], doubles(values)
    for axis, x in enumerate(grid):
        t, c = interpolating(doubles(x), basic.move_axis(c, axis, 0), k)
        knots.append(t)
        c = basic.move_axis(c, 0, axis)
    return tuple(knots), c


def _neighbours(axis: Array, x: Array, nearest: bool) -> tuple[Array, Array]:
    one = ops.ones((1, len(x)), x.dtype)
    if len(axis) == 1:
        return ops.zeros(one.shape, int), one
    index = holders.interval_of(axis, x)
    low, high = basic.rows_at(axis, index), basic.rows_at(axis, index + 1)
    fraction = (x - low) / (high - low)
    if nearest:
        return (index + (fraction > 0.5))[None], one
    return basic.stack([index, index + 1]), basic.stack([1 - fraction, fraction])


def _weighted_sum(table: Array, stencils: list[tuple[Array, Array]]) -> Array:
    box = (*[len(indices) for indices, _ in stencils], stencils[0][0].shape[1])
    count = len(stencils)

    def spread(x: Array, axis: int) -> Array:
        return basic.expand(x, box, (axis, count))

    indices = [spread(x, axis) for axis, (x, _) in enumerate(stencils)]
    weights = math.prod([spread(x, axis) for axis, (_, x) in enumerate(stencils)], start=1)
    terms = bind(prim.gather, table, *indices, axes=tuple(range(count)), in_bounds=True)
    return (against(basic.operand(weights), terms) * terms).sum(tuple(range(count)))


def _coordinates(xi: Any, count: int) -> Array:
    """The points, with their coordinates along the last axis."""
    if isinstance(xi, tuple) and len(xi) > 1:
        xi = ops.stack(ops.broadcast_arrays(*xi), axis=-1)
    else:
        xi = basic.operand(xi[0] if isinstance(xi, tuple) else xi)
        if xi.ndim == 1:
            xi = xi[:, None] if count == 1 else xi.reshape(-1, count)
    if xi.ndim == 0 or xi.shape[-1] != count:
        raise ShapeError(f"On this grid a point has {count} coordinates, but `xi` is {xi._type}.")
    return xi  # type: ignore[no-any-return]


@dataclasses.dataclass(eq=False)
class Grid(holders.Holder):
    """Each axis of `grid` ascends."""

    DATA = ("grid", "values", "spline", "fill_value")
    FITTED = "spline"
    grid: tuple[Any, ...]
    values: Any
    spline: _TensorSpline | None
    fill_value: Any
    method: str
    bounds_error: bool

    @classmethod
    def of(cls, theirs: Any) -> Grid:
        spline = theirs._spline and (tuple(theirs._spline.t), theirs._spline.c)
        fill = None if theirs.fill_value is None else np.asarray(theirs.fill_value)
        options = theirs.method, bool(theirs.bounds_error)
        return cls(type(theirs), tuple(theirs.grid), theirs.values, spline, fill, *options)

    def to_scipy(self) -> Any:
        return self.like(self.grid, self.values, self.method, self.bounds_error, self.fill_value)

    def _at(self, points: Array, method: str, nu: Any) -> Array:
        grid, k = [doubles(x) for x in self.grid], _degree(method)
        columns = [points[:, axis] for axis in range(len(grid))]
        if k is None:
            if nu is not None:
                raise ArgumentError(f"`nu` needs a spline, which the method {method!r} is not.")
            table = basic.floating(self.values)[0]
            stencils = [
                _neighbours(*x, method == "nearest") for x in zip(grid, columns, strict=True)
            ]
        else:
            spline = self.spline if method == self.method else None
            knots, table = spline or _fitted(self.grid, self.values, method)  # type: ignore[misc]
            orders = (0,) * len(grid) if nu is None else basic.natural_shape(nu)
            triples = zip(knots, columns, orders, strict=True)
            stencils = [basis(doubles(t), k, x, order) for t, x, order in triples]
        return _weighted_sum(basic.operand(table), stencils)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        count = len(self.grid)
        xi = _coordinates(xi, count)
        low, high = (ops.stack([doubles(x)[end] for x in self.grid]) for end in (0, -1))
        if self.bounds_error:
            message = "{} is outside the grid, {} to {}. " + holders.FILL_INSTEAD
            require((xi >= low) & (xi <= high), ValueError, message, xi, low, high)
        given = holders.reals(xi.data if isinstance(xi, Padded) else xi)
        points = given.reshape(-1, count)
        values = self._at(points, method or self.method, nu)
        if not self.bounds_error and self.fill_value is not None:
            outside = against(((points < low) | (points > high)).any(1), values)
            values = ops.where(outside, basic.operand(self.fill_value, values.dtype), values)
        values = holders.nan_unless((points == points).all(1), values)
        result = basic.reshape(values, given.shape[:-1] + values.shape[1:])
        if isinstance(xi, Padded):
            return with_lengths(result, [*xi.lengths[:-1], *values.shape[1:]])
        return result


holders.stands_for(Grid, [interpolate.RegularGridInterpolator], ["__call__"])


@overloads(interpolate.RegularGridInterpolator, ignoring=["solver", "solver_args"])
def _regular_grid(
    points: Any, values: Any, method: str, bounds_error: Any, fill_value: Any
) -> Grid:
    axes, table = [holders.reals(x) for x in points], holders.data(values)
    if [x.shape for x in axes] != [(size,) for size in table.shape[: len(axes)]]:
        raise ShapeError(
            f"`points` must be a vector for each leading axis of the values {table._type}, but has "
            f"the shapes {[x.shape for x in axes]}."
        )
    grid = []
    for axis, x in enumerate(axes):
        descends = x[-1] < x[0]
        grid.append(x := ops.where(descends, x[::-1], x))
        require(
            x[1:] > x[:-1], ValueError, f"Axis {axis} of the grid must strictly ascend or descend."
        )
        table = ops.where(descends, ops.flip(table, axis), table)
    fill = None if fill_value is None else holders.data(fill_value)
    spline, like = _fitted(tuple(grid), table, method), interpolate.RegularGridInterpolator
    return Grid(like, tuple(grid), table, spline, fill, method, bool(bounds_error))


@overloads(interpolate.interpn)
def _interpn(
    points: Any, values: Any, xi: Any, method: str, bounds_error: Any, fill_value: Any
) -> Array:
    return _regular_grid(points, values, method, bounds_error, fill_value)(xi)
