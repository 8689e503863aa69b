"""Cubic interpolants. Each chooses the slopes at the knots, which with the values fix the pieces."""

from __future__ import annotations

import operator
from typing import Any

from scipy import interpolate

from defgrad import ops
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy import bands
from defgrad.scipy.binding import overloads, require_finite
from defgrad.scipy.interpolate import holders
from defgrad.scipy.interpolate.holders import against
from defgrad.scipy.interpolate.piecewise import Piecewise
from defgrad.tracer.array import Array

#: The order of the derivative that each of these conditions makes zero.
ZERO_DERIVATIVES = {"clamped": 1, "natural": 2}


class _Samples:
    def __init__(self, x: Any, y: Any, axis: Any) -> None:
        self.x = holders.abscissas(x, 2)
        self.y, self.axis = holders.ordinates("y", holders.data(y), axis, len(self.x))
        require_finite(self.y)
        self.widths = ops.diff(self.x)
        self.secants = ops.diff(self.y, axis=0) / against(self.widths, self.y)

    def with_slopes(self, like: type, slopes: Array, extrapolate: bool | str) -> Piecewise:
        h, start = against(self.widths, self.y), slopes[:-1]
        cubic = (start + slopes[1:] - 2 * self.secants) / h
        c = ops.stack([cubic / h, (self.secants - start) / h - cubic, start, self.y[:-1]])
        return Piecewise(like, c, self.x, extrapolate, self.axis)


@overloads(interpolate.CubicHermiteSpline)
def _hermite(x: Any, y: Any, dydx: Any, axis: Any, extrapolate: Any) -> Piecewise:
    samples = _Samples(x, y, axis)
    slopes, _ = holders.ordinates("dydx", holders.data(dydx), axis, len(samples.x))
    if slopes.shape != samples.y.shape:
        raise ShapeError("`y` and `dydx` must have one shape.")
    require_finite(slopes)
    mode = holders.extrapolation(extrapolate, True)
    return samples.with_slopes(interpolate.CubicHermiteSpline, slopes, mode)


def _monotone_end(h: Array, m: Array) -> Array:
    """The slope of the parabola through three points, limited so that the piece stays monotone."""
    slope = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
    overshoots = (ops.sign(m[0]) != ops.sign(m[1])) & (abs(slope) > 3 * abs(m[0]))
    return ops.where(ops.sign(slope) != ops.sign(m[0]), 0, ops.where(overshoots, 3 * m[0], slope))


@overloads(interpolate.PchipInterpolator)
def _pchip(x: Any, y: Any, axis: Any, extrapolate: Any) -> Piecewise:
    samples = _Samples(x, y, axis)
    h, m = against(samples.widths, samples.y), samples.secants
    if is_complex(m.dtype):
        raise DTypeError("`PchipInterpolator` takes real values. Interpolate each part by itself.")
    if len(m) == 1:
        slopes = basic.concatenate([m, m])
    else:
        # A weighted harmonic mean of the secants, or zero at an extremum (Fritsch and Butland, 1984).
        monotone = ops.sign(m[:-1]) * ops.sign(m[1:]) > 0
        before, after = ops.where(monotone, m[:-1], 1), ops.where(monotone, m[1:], 1)
        early, late = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
        inner = basic.keep(
            monotone, before * ((early + late) * after / (early * after + late * before))
        )
        first, last = _monotone_end(h, m), _monotone_end(h[::-1], m[::-1])
        slopes = basic.concatenate([first[None], inner, last[None]])
    mode = holders.extrapolation(extrapolate, True)
    return samples.with_slopes(interpolate.PchipInterpolator, slopes, mode)


def _continuity(h: Array, m: Array) -> tuple[Array, Array]:
    """The equations in the slopes that make the second derivative continuous at the inner knots."""
    before, after = h[:-1], h[1:]
    sides = 3 * (against(after, m) * m[:-1] + against(before, m) * m[1:])
    return basic.stack([after, 2 * (before + after), before], 1), sides


def _end(
    condition: Any, h: Array, m: Array, inwards: int, is_parabola: bool
) -> tuple[Array, Array]:
    """The weights of an end's slope and of its neighbour's, and the right side of their equation.

    `h` and `m` are the widths and the secants, counted from that end.
    """
    if isinstance(condition, str):
        if condition in ZERO_DERIVATIVES:
            condition = ZERO_DERIVATIVES[condition], basic.zeros_like(m[0])
        elif condition != "not-a-knot":
            raise ArgumentError(f"{condition!r} is not a condition for one end of a spline.")
        elif len(h) == 1:
            condition = 1, m[0]
        elif is_parabola:
            return ops.stack([h[0], h[0]]), 2 * h[0] * m[0]
        else:
            span = h[0] + h[1]
            side = ((h[0] + 2 * span) * h[1] * m[0] + h[0] ** 2 * m[1]) / span
            return ops.stack([h[1], span]), side
    order, value = operator.index(condition[0]), holders.data(condition[1])
    if value.shape != m.shape[1:]:
        raise ShapeError(
            f"A derivative in `bc_type` needs the shape {m.shape[1:]}, not {value.shape}."
        )
    if order == 1:
        return ops.stack([h[0], 0]), h[0] * value
    if order != 2:
        raise ArgumentError(f"A derivative in `bc_type` has the order 1 or 2, not {order}.")
    return ops.stack([2 * h[0], h[0]]), 3 * h[0] * m[0] - inwards * value * h[0] ** 2 / 2


def require_periodic(y: Array, rtol: float) -> None:
    message = "For a periodic spline, the first and the last of `y` must be equal."
    require(abs(y[0] - y[-1]) <= 1e-15 + rtol * abs(y[-1]), ValueError, message)


@overloads(interpolate.CubicSpline)
def _cubic_spline(x: Any, y: Any, axis: Any, bc_type: Any, extrapolate: Any) -> Piecewise:
    samples = _Samples(x, y, axis)
    h, m = samples.widths, samples.secants
    periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if periodic:
        require_periodic(samples.y, 1e-15)
        band, sides = _continuity(*[basic.concatenate([z[-1:], z]) for z in (h, m)])
        slopes = bands.solve_cyclic(band, 1, sides)
        slopes = basic.concatenate([slopes, slopes[:1]])
    else:
        ends = (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
        if len(ends) != 2:
            raise ArgumentError("`bc_type` is a name, or a condition for each of the two ends.")
        # With three points, the two not-a-knot conditions would be the same one.
        is_parabola = len(h) == 2 and all(isinstance(z, str) and z == "not-a-knot" for z in ends)
        top, first = _end(ends[0], h, m, 1, is_parabola)
        bottom, last = _end(ends[1], h[::-1], m[::-1], -1, is_parabola)
        band, sides = _continuity(h, m)
        band = ops.vstack([ops.pad(top, (1, 0)), band, ops.pad(bottom[::-1], (0, 1))])
        slopes = bands.solve(band, 1, ops.concatenate([first[None], sides, last[None]]))
    mode = holders.extrapolation(extrapolate, "periodic" if periodic else True)
    return samples.with_slopes(interpolate.CubicSpline, slopes, mode)
