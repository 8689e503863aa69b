"""`interp1d`."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np
from scipy import interpolate

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded
from defgrad.scipy.binding import overloads
from defgrad.scipy.interpolate import holders
from defgrad.scipy.interpolate.bsplines import Spline, interpolating
from defgrad.scipy.interpolate.holders import against
from defgrad.tracer.array import Array

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_LOCAL = ("linear", "nearest", "nearest-up", "previous", "next")


def _fitted(x: Any, y: Any, kind: str | int) -> tuple[Array, Array] | None:
    if isinstance(kind, str):
        return None
    t, c = interpolating(holders.abscissas(x, 1), holders.data(y), kind)
    return t, ops.where(ops.isnan(y).any(), np.nan, c) if kind > 1 else c


@dataclasses.dataclass(eq=False)
class Samples(holders.Holder):
    """`x` is sorted. `kind` is one of `_LOCAL`, or the degree of the spline `tc`."""

    DATA = ("x", "y", "tc", "fills")
    FITTED = "tc"
    x: Any
    y: Any
    tc: tuple[Any, Any] | None
    #: The values below and above the range of `x`, or `None` to extrapolate.
    fills: tuple[Any, Any] | None
    kind: str | int
    axis: int
    bounds_error: bool

    @classmethod
    def of(cls, theirs: Any) -> Samples:
        kind, tc, fills = theirs._kind, None, None
        if kind == "spline":
            # SciPy fits ones in the place of data with a NaN, and then gives NaN everywhere.
            t, c, kind = theirs._spline.tck
            is_lost = kind > 1 and (np.isnan(theirs.x).any() or np.isnan(theirs.y).any())
            tc = (
                t,
                c.reshape(np.moveaxis(theirs.y, theirs.axis, 0).shape) * (np.nan if is_lost else 1),
            )
        if not theirs._extrapolate:
            given = theirs.fill_value
            fills = tuple(map(np.asarray, given if isinstance(given, tuple) else (given, given)))
        options = kind, theirs.axis, bool(theirs.bounds_error)
        return cls(type(theirs), theirs.x, theirs.y, tc, fills, *options)  # type: ignore[arg-type]

    def to_scipy(self) -> Any:
        options = {"bounds_error": self.bounds_error, "fill_value": self.fill_value}
        return self.like(self.x, self.y, self.kind, self.axis, assume_sorted=True, **options)

    @property
    def fill_value(self) -> Any:
        return "extrapolate" if self.fills is None else self.fills

    def _within(self, x: Array, y: Array, points: Array) -> Array:
        if (tc := self.tc or _fitted(x, y, self.kind)) is not None:
            return Spline(interpolate.BSpline, tc[0], tc[1], int(self.kind), True, 0)(points)
        if self.kind == "linear" and len(x) > 1:
            index = holders.interval_of(x, points)
            x0, x1, y0, y1 = (basic.rows_at(z, index + i) for z in (x, y) for i in (0, 1))
            width = ops.where(x1 == x0, 1, x1 - x0)
            line = y0 + against((points - x0) / width, y0) * (y1 - y0)
            # At a sample, a neighbour that is not finite must not matter.
            exact = ops.where(against(points == x1, y0), y1, y0)
            is_exact = against((points == x0) | (points == x1), y0)
            is_regular = ops.isfinite(y1 - y0) & against(x1 != x0, y0)
            return ops.where(is_exact & ~is_regular, exact, line)
        if self.kind == "previous":
            index = ops.searchsorted(x, points, "right") - 1
        elif self.kind == "next":
            index = ops.searchsorted(x, points, "left")
        else:
            side = "right" if self.kind == "nearest-up" else "left"
            index = ops.searchsorted(x[1:] / 2 + x[:-1] / 2, points, side)
        return basic.rows_at(y, ops.clip(index, 0, len(x) - 1))

    def __call__(self, x: Any) -> Array:
        knots, y = basic.operand(self.x), basic.move_axis(basic.operand(self.y), self.axis, 0)
        if self.bounds_error:
            x = basic.operand(x)
            message = "{} is outside the range of `interp1d`, {} to {}. " + holders.FILL_INSTEAD
            require(
                ~((x < knots[0]) | (x > knots[-1])), ValueError, message, x, knots[0], knots[-1]
            )

        def evaluate(points: Array) -> Array:
            sites, points = basic.promote(knots, points, inexact=True)
            values = self._within(sites, y, points)
            below = np.nan if self.kind == "previous" else None
            above = np.nan if self.kind == "next" else None
            outside = points < knots[0], points > knots[-1]
            for where, fill in zip(outside, self.fills or (below, above), strict=True):
                if fill is not None and not self.bounds_error:
                    fill = basic.operand(fill, values.dtype)
                    values = ops.where(against(where, values), fill, values)
            return values

        return holders.at_points(evaluate, x, self.axis)


holders.stands_for(Samples, [interpolate.interp1d], ["__call__"])


@overloads(interpolate.interp1d, ignoring=["copy"])
def _interp1d(
    x: Any, y: Any, kind: Any, axis: Any, bounds_error: Any, fill_value: Any, assume_sorted: Any
) -> Samples:
    kind = _DEGREES.get(kind, kind) if isinstance(kind, str) else operator.index(kind)
    if isinstance(kind, str) and kind not in _LOCAL:
        raise NotImplementedError(f"`interp1d` has no kind {kind!r}.")
    (x,), (y,) = basic.floating(x), basic.floating(y)
    for given in (x, y):
        if isinstance(given, Padded):
            given.refuse("interp1d")
    if x.ndim != 1 or not x.size:
        raise ShapeError(f"`x` must be a vector, and not empty, but is {x._type}.")
    y, axis = holders.ordinates("y", y, axis, len(x))
    if not assume_sorted:
        order = ops.argsort(x)
        x, y = basic.rows_at(x, order), basic.rows_at(y, order)
    tc = _fitted(x, y, kind)
    if isinstance(fill_value, str):
        if fill_value != "extrapolate" or bounds_error:
            raise ArgumentError("A `fill_value` of 'extrapolate' cannot go with `bounds_error`.")
        fills = None
    else:
        pair = fill_value if isinstance(fill_value, tuple) and len(fill_value) == 2 else None
        below, above = (holders.data(z) for z in pair or (fill_value, fill_value))
        for fill in (below, above):
            basic.broadcast(fill, y.shape[1:] or (1,))
        fills = below, above
    raises = fills is not None and (bounds_error is None or bool(bounds_error))
    y = basic.move_axis(y, 0, axis)._detached()
    return Samples(interpolate.interp1d, x._detached(), y, tc, fills, kind, axis, raises)
