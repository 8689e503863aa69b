"""B-splines on a grid: the coefficients that interpolate an array, and their value at a point."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from defgrad import ops
from defgrad.ir import prim
from defgrad.ir.types import INT64
from defgrad.ops.core import basic
from defgrad.scipy.stencils import extended, on_axes, require_mode, slid
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.lifting import as_traced

#: For each order, how far the prefilter's response reaches before it is below rounding.
_REACH = {2: 22, 3: 29, 4: 38, 5: 46}
#: An axis up to this long is prefiltered by a matrix.
_LONGEST_MATRIX = 128
#: Before it prefilters in these modes, SciPy adds this margin.
_MARGINS = {"nearest": 12, "grid-constant": 12}
#: How the coefficients continue past the edge, where that is not as in a mirror.
_SYMMETRIES = {
    "reflect": "reflect",
    "grid-mirror": "reflect",
    "nearest": "reflect",
    "grid-wrap": "wrap",
}


def prefiltered(x: Array, order: int, axis: int, mode: str) -> Array:
    """The coefficients of the spline through `x` along `axis`.

    The filter is linear, so SciPy's own gives its weights. Unlike its recursion, they are applied
    to all the elements at once.
    """
    n, reach = x.shape[axis], _REACH[order]
    if n <= _LONGEST_MATRIX:
        matrix = scipy.ndimage.spline_filter1d(np.eye(n), order, 0, mode=mode).astype(x.dtype)
        return basic.move_axis(ops.tensordot(x, matrix, ([axis], [1])), x.ndim - 1, axis)
    require_mode(mode)
    response = scipy.ndimage.spline_filter1d(np.eye(1, 4 * reach + 1, 2 * reach)[0], order)
    weights = on_axes(basic.operand(response[reach:-reach], x.dtype), (axis,), x.ndim)
    return slid(extended(x, {axis: (reach, reach)}, _SYMMETRIES.get(mode, "mirror")), weights)


def _basis(fraction: Array, order: int) -> Array:
    """The `order + 1` B-splines that are not zero at a point, by Cox and de Boor's recurrence."""
    splines: list[Any] = [1]
    for degree in range(1, order + 1):
        rising = [0, *((fraction + (degree - 1 - j)) * b for j, b in enumerate(splines))]
        falling = [*((j + 1 - fraction) * b for j, b in enumerate(splines)), 0]
        splines = [(up + down) * (1 / degree) for up, down in zip(rising, falling, strict=True)]
    return basic.stack(splines)


def _period(n: int, mode: str) -> int:
    return max({"mirror": 2 * n - 2, "reflect": 2 * n, "wrap": n}[mode], 1)


class _Taps(NamedTuple):
    """What points read along one axis. The taps are the first axis of `indices` and `weights`."""

    indices: Array
    #: At order 0 there are none.
    weights: Array | None
    #: Where this is false, the result is `cval`.
    inside: Array


def _taps(position: Array, n: int, order: int, mode: str) -> _Taps:
    symmetry = _SYMMETRIES.get(mode, "mirror")
    period, is_clamped = _period(n, symmetry), mode in _MARGINS
    if is_clamped:
        inside = basic.operand(True)
        position = ops.clip(position, -order - 1, n + order)
    else:
        inside = (
            (position >= 0) & (position <= n - 1) if mode == "constant" else ops.isfinite(position)
        )
        position = basic.keep(inside, position)
    if mode == "wrap":
        # The first and last samples coincide. A point there belongs to the side that it came from.
        span = max(n - 1, 1)
        position = ops.where(
            position < 0,
            span - -position % span,
            ops.where(position > span, position % span, position),
        )
    elif order == 0 and mode != "constant" and not is_clamped and symmetry != "wrap":
        # A tie is rounded up after the reflection.
        turn = ops.where(position < 0, n - 1, n) if symmetry == "mirror" else n
        position = (abs(position) if symmetry == "mirror" else position) % period
        position = ops.where(position < turn, position, period - (symmetry == "reflect") - position)
    centred = position if order % 2 else position + 0.5
    cell = ops.floor(centred)
    if order == 1 and mode in ("constant", "wrap"):
        # The last sample takes the slope of the cell before it, since none comes after.
        cell = ops.minimum(cell, n - 2)
    first = basic.cast(ops.where(ops.isnan(cell), -1, cell), INT64) - order // 2
    indices = first + basic.iota((order + 1, *first.shape), 0)
    if is_clamped:
        indices = ops.clip(indices, 0, n - 1)
    else:
        if mode not in ("constant", "wrap") or n <= order + 1:
            indices = indices % period
        elif symmetry == "mirror":
            indices = abs(indices)
        indices = ops.where(indices < n, indices, period - (symmetry == "reflect") - indices)
    return _Taps(indices, _basis(centred - cell, order) if order else None, inside)


def _combined(values: Array, weights: Array | None, axes: Sequence[int]) -> Array:
    """Sum over the taps, which are the first axis of `values`. `weights` lie along `axes`."""
    if weights is None:
        return values[0]
    return basic.total(
        values * basic.expand(basic.cast(weights, values.dtype), values.shape, axes), [0]
    )


class Spline(NamedTuple):
    """A spline along the leading axes of `coefficients`. Any others are a batch."""

    coefficients: Array
    order: int
    mode: str
    cval: Array
    #: How many coefficients come before that of the first sample.
    margin: int

    @classmethod
    def through(
        cls, x: Array, rank: int, order: int, mode: str, cval: Array, prefilter: bool
    ) -> Spline:
        require_mode(mode)
        x, margin = as_traced(x), 0
        if prefilter and order > 1:
            margin = _MARGINS.get(mode, 0)
            x = extended(x, dict.fromkeys(range(rank), (margin, margin)), mode, cval)
            for axis in range(rank):
                x = prefiltered(x, order, axis, mode)
        if mode == "grid-constant":
            # With a border of `cval`, a tap outside can be clamped as in the mode "nearest".
            x, margin = extended(x, dict.fromkeys(range(rank), (1, 1)), mode, cval), margin + 1
        return cls(x, order, mode, cval, margin)

    def _taps(self, positions: Sequence[Array]) -> list[_Taps]:
        pairs = zip(positions, self.coefficients.shape, strict=False)
        return [_taps(as_traced(x) + self.margin, n, self.order, self.mode) for x, n in pairs]

    def at_points(self, positions: Sequence[Array]) -> Array:
        """The values at points, whose coordinates along each axis are arrays of one shape."""
        taps, rank, points = self._taps(positions), len(positions), positions[0].shape
        shape, trailing = (self.order + 1,) * rank + points, range(rank, rank + len(points))
        indices = [basic.expand(x.indices, shape, [i, *trailing]) for i, x in enumerate(taps)]
        values = bind(
            prim.gather, self.coefficients, *indices, axes=tuple(range(rank)), in_bounds=True
        )
        for done, along in enumerate(taps):
            values = _combined(values, along.weights, [0, *(axis - done for axis in trailing)])
        inside = functools.reduce(operator.and_, (x.inside for x in taps))
        return ops.where(basic.expand(inside, values.shape, range(inside.ndim)), values, self.cval)

    def on_grid(self, positions: Sequence[Array]) -> Array:
        """The values at each combination of `positions`, one vector an axis. It goes axis by axis."""
        values, taps = self.coefficients, self._taps(positions)
        for axis, along in enumerate(taps):
            picked = basic.move_axis(ops.take(values, along.indices, axis, mode="clip"), axis, 0)
            values = _combined(picked, along.weights, [0, axis + 1])
        for axis, along in enumerate(taps):
            inside = basic.expand(along.inside, values.shape, [axis] * along.inside.ndim)
            values = ops.where(inside, values, self.cval)
        return values
