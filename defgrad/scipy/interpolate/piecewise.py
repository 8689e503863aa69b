"""`PPoly`: polynomials between breakpoints, which is what every cubic interpolant is."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.binding import overloads
from defgrad.scipy.interpolate import holders
from defgrad.scipy.interpolate.holders import against, doubles
from defgrad.tracer.array import Array


def _differentiated(c: Array, nu: int) -> Array:
    if nu >= len(c):
        return basic.zeros_like(c[:1])
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[: len(c) - nu] * against(basic.operand(factors, c.dtype), c) if nu else c


def _integrated(c: Array) -> Array:
    """The antiderivatives that are zero where their intervals begin."""
    powers = against(basic.operand(np.arange(len(c), 0, -1), c.dtype), c)
    return basic.concatenate([c / powers, basic.zeros_like(c[:1])])


def _horner(c: Array, offset: Array) -> Array:
    total, offset = c[0], against(offset, c[0])
    for k in range(1, len(c)):
        total = total * offset + c[k]
    return total


def _on_piece(c: Array, x: Array, index: Array, points: Array) -> Array:
    rows = basic.rows_at(basic.move_axis(c, 1, 0), index)
    return _horner(basic.move_axis(rows, index.ndim, 0), points - basic.rows_at(x, index))


@dataclasses.dataclass(eq=False)
class Piecewise(holders.Holder):
    """`c[k, i]` multiplies the `k`th highest power of the distance from `x[i]`."""

    DATA = ("c", "x")
    c: Any
    x: Any
    extrapolate: bool | str
    axis: int

    @classmethod
    def of(cls, theirs: Any) -> Piecewise:
        extrapolate = holders.extrapolation(theirs.extrapolate, True)
        return cls(type(theirs), theirs.c, theirs.x, extrapolate, int(theirs.axis))

    def to_scipy(self) -> Any:
        if self.x.ndim != 1:
            raise ValueError
        return self.like.construct_fast(self.c, self.x, self.extrapolate, self.axis)  # type: ignore[attr-defined]

    def _located(self, x: Array, points: Array) -> tuple[Array, Array]:
        """The interval of each point, and whether it is inside."""
        if not issubclass(self.like, interpolate.CubicHermiteSpline):
            # Only a plain `PPoly` may have breakpoints that descend.
            direction = ops.where(x[-1] < x[0], -1.0, 1.0)
            x, points = x * direction, points * direction
        return holders.interval_of(x, points), (points >= x[0]) & (points <= x[-1])

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
        mode = holders.extrapolation(extrapolate, self.extrapolate)
        if (nu := operator.index(nu)) < 0:
            raise ArgumentError("`nu` must not be negative. Use `.antiderivative()`.")
        c, knots = _differentiated(doubles(self.c), nu), doubles(self.x)

        def evaluate(points: Array) -> Array:
            points = holders.reals(points)
            if mode == "periodic":
                points = holders.wrapped(points, knots[0], knots[-1])
            index, inside = self._located(knots, points)
            values = _on_piece(c, knots, index, points)
            return holders.nan_unless(points == points if mode else inside, values)

        return holders.at_points(evaluate, x, self.axis)

    def derivative(self, nu: Any = 1) -> Piecewise:
        if (nu := operator.index(nu)) < 0:
            return self.antiderivative(-nu)
        return dataclasses.replace(self, c=_differentiated(doubles(self.c), nu))

    def antiderivative(self, nu: Any = 1) -> Piecewise:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        c, widths = doubles(self.c), ops.diff(doubles(self.x))
        for _ in range(nu):
            c = _integrated(c)
            starts = ops.cumulative_sum(_horner(c, widths)[:-1], axis=0, include_initial=True)
            c = basic.concatenate([c[:-1], starts[None]])
        # The antiderivative of a periodic function need not be periodic.
        return dataclasses.replace(self, c=c, extrapolate=self.extrapolate is True)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        mode = holders.extrapolation(extrapolate, self.extrapolate)
        c, x = _integrated(doubles(self.c)), doubles(self.x)
        areas = _horner(c, ops.diff(x))
        pieces = against(basic.iota((len(areas),), 0), areas)

        def integral(a: Array, b: Array) -> Array:
            ends = basic.stack([a, b])
            index, inside = self._located(x, ends)
            # Only the pieces in between are summed, so a small tail keeps its digits.
            between = basic.keep((pieces < index[0]) != (pieces < index[1]), areas).sum(0)
            parts = _on_piece(c, x, index, ends)
            total = ops.where(index[0] <= index[1], between, -between) + (parts[1] - parts[0])
            return total if mode else holders.nan_unless(inside.all(), total)

        a, b = (holders.reals(end).reshape(()) for end in (a, b))
        if mode == "periodic":
            return holders.periodic_integral(integral, a, b, x[0], x[-1])
        return integral(a, b)


holders.stands_for(
    Piecewise,
    [
        *(interpolate.PPoly, interpolate.CubicHermiteSpline, interpolate.CubicSpline),
        *(interpolate.PchipInterpolator, interpolate.Akima1DInterpolator),
    ],
    ["__call__", "integrate"],
)


@overloads(interpolate.PPoly)
def _ppoly(c: Any, x: Any, extrapolate: Any, axis: Any) -> Piecewise:
    c, x = holders.data(c), holders.reals(x)
    axis = basic.one_axis(axis, c.ndim - 1)
    c = ops.moveaxis(c, (axis, axis + 1), (0, 1))
    if x.shape != (c.shape[1] + 1,) or 0 in c.shape[:2]:
        raise ShapeError(
            f"`PPoly` needs one more breakpoint than pieces, but got {c._type} and {x._type}."
        )
    steps = ops.diff(x)
    require((steps >= 0).all() | (steps <= 0).all(), ValueError, "`x` must ascend or descend.")
    return Piecewise(interpolate.PPoly, c, x, holders.extrapolation(extrapolate, True), axis)
