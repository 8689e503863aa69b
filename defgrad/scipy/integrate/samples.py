"""Integrals of tabulated values."""

from __future__ import annotations

from typing import Any

from scipy import integrate

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.binding import overloads
from defgrad.tracer.array import Array


@overloads(integrate.trapezoid)
def trapezoid(y: Any, x: Any, dx: Any, axis: Any) -> Array:
    return ops.trapezoid(y, x, dx, axis)


def _along_last(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Array, Array]:
    """The samples and the widths between them, with `axis` last."""
    heights = ops.moveaxis(basic.floating(y)[0], axis, -1)
    if x is None:
        return heights, dx * ops.ones_like(heights[(0,) * (heights.ndim - 1)].real)[1:]
    (places,) = basic.floating(x)
    if places.ndim not in (1, heights.ndim):
        raise ShapeError(f"`x` must be a vector or be shaped like `y`, not {places._type}.")
    places = places if places.ndim == 1 else ops.moveaxis(places, axis, -1)
    counts = places.shape[-1], heights.shape[-1]
    require(basic.operand(counts[0] == counts[1]), ShapeError, "`x` and `y` differ in length.")
    return heights, ops.diff(places)


@overloads(integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any, dx: Any, axis: Any, initial: Any) -> Array:
    if initial is not None and initial != 0:
        raise ArgumentError("`initial` is `None` or 0. Add any other constant to the result.")
    heights, widths = _along_last(y, x, dx, axis)
    sums = ops.cumsum(widths * (heights[..., 1:] + heights[..., :-1]) / 2, axis=-1)
    if initial is not None:
        sums = ops.concatenate([ops.zeros_like(heights[..., :1], dtype=sums.dtype), sums], axis=-1)
    return ops.moveaxis(sums, -1, axis)


def _ratio(a: Array, b: Array) -> Array:
    return ops.where(b == 0, 0, a / b)


@overloads(integrate.simpson)
def simpson(y: Any, x: Any, dx: Any, axis: Any) -> Array:
    """Parabolas through pairs of intervals. One that is left over lies on the last three points."""
    f, h = _along_last(y, x, dx, axis)
    count = len(ops.moveaxis(f, -1, 0))
    if count < 3:
        return (h * (f[..., 1:] + f[..., :-1]) / 2).sum(-1)
    end = count - 1 + count % 2
    left, right = h[..., 0 : end - 1 : 2], h[..., 1 : end - 1 : 2]
    both = left + right
    first, middle, last = f[..., 0 : end - 2 : 2], f[..., 1 : end - 1 : 2], f[..., 2:end:2]
    ends = first * (2 - _ratio(right, left)) + last * (2 - _ratio(left, right))
    total = (both / 6 * (ends + middle * _ratio(both * both, left * right))).sum(-1)
    if count % 2:
        return total
    left, right = h[..., -2], h[..., -1]
    rise, earlier = f[..., -1] - f[..., -2], f[..., -2] - f[..., -3]
    bend = _ratio(right * (rise - earlier * _ratio(right, left)), left + right)
    return total + right * (f[..., -2] + rise / 2 - bend / 6)
