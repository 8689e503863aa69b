"""B-splines on a grid: the coefficients that interpolate an array, and their value at a point."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from defgrad import ops
from defgrad.ir.types import INT64, real_dtype
from defgrad.ops.core import basic
from defgrad.scipy.blocks import by_blocks
from defgrad.scipy.stencils import extended, on_axes, require_mode, slid
from defgrad.tracer.array import Array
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
    splines = [ops.ones_like(fraction)]
    for degree in range(1, order + 1):
        rising: list[Any] = [0, *((fraction + (degree - 1 - j)) * b for j, b in enumerate(splines))]
        falling: list[Any] = [*((j + 1 - fraction) * b for j, b in enumerate(splines)), 0]
        splines = [(up + down) * (1 / degree) for up, down in zip(rising, falling, strict=True)]
    return basic.stack(splines)


def _folded(position: Array, n: int, mode: str) -> Array:
    """The position between -1 and `n` where a periodic mode has the same value."""
    span = max(n - 1, 1)
    if mode == "wrap":
        # The first and last samples coincide. A point there belongs to the side that it came from.
        beyond = ops.where(position > span, position % span, position)
        return ops.where(position < 0, span - -position % span, beyond)
    if mode == "grid-wrap":
        return position % n
    # Order 0 rounds a tie up after the reflection, so it matters where exactly that begins.
    if mode == "mirror":
        turn, position = ops.where(position < 0, span, n), abs(position) % (2 * span)
        return ops.where(position < turn, position, 2 * span - position)
    position = position % (2 * n)
    return ops.where(position < n, position, 2 * n - 1 - position)


class GridSpline:
    """The spline through `x` along its first `rank` axes. Any others are a batch."""

    def __init__(
        self, x: Array, rank: int, order: int, mode: str, cval: Array, prefilter: bool
    ) -> None:
        require_mode(mode)
        self.order, self.mode, self.cval = order, mode, cval
        x, axes = as_traced(x), range(rank)
        self.margin = _MARGINS.get(mode, 0) if prefilter and order > 1 else 0
        x = extended(x, dict.fromkeys(axes, (self.margin, self.margin)), mode, cval)
        for axis in axes if prefilter and order > 1 else ():
            x = prefiltered(x, order, axis, mode)
        self.lengths = x.shape[:rank]
        # With this border, the taps of each point are consecutive and in bounds.
        self.border = order + 2
        beyond = mode if mode in _MARGINS else _SYMMETRIES.get(mode, "mirror")
        self.coefficients = extended(x, dict.fromkeys(axes, (self.border,) * 2), beyond, cval)

    def _inside(self, position: Array, n: int) -> Array:
        """Where this is false, the result is `cval`."""
        if self.mode == "constant":
            return (position >= 0) & (position <= n - 1)
        return ops.isfinite(position) | (self.mode in _MARGINS)

    def _taps(self, position: Array, n: int) -> tuple[Array, Array]:
        """The first of the `order + 1` coefficients that each point reads, and their weights."""
        order, mode = self.order, self.mode
        position = basic.keep(self._inside(position, n), position)
        if mode in _MARGINS:
            position = ops.clip(position + self.margin, -(order // 2) - 2, n + order // 2)
        elif mode != "constant":
            position = _folded(position, n, mode)
        centred = position if order % 2 else position + 0.5
        cell = ops.floor(centred)
        if order == 1 and mode in ("constant", "wrap"):
            # The last sample takes the slope of the cell before it, since none comes after.
            cell = ops.minimum(cell, n - 2)
        first = basic.cast(ops.where(ops.isnan(cell), -1, cell), INT64) + (self.border - order // 2)
        return first, _basis(basic.cast(centred - cell, real_dtype(self.cval.dtype)), order)

    def _sampled(self, x: Array, positions: Sequence[Array], lengths: Sequence[int]) -> Array:
        """Interpolate along the leading axes of the coefficients `x`, at vectors of positions."""
        rank = len(positions)
        table = basic.reshape(x, (math.prod(x.shape[:rank]), *x.shape[rank:]))
        strides = [math.prod(x.shape[axis + 1 : rank]) for axis in range(rank)]
        offsets = np.tensordot(strides, np.indices((self.order + 1,) * rank), 1)[..., None]

        def at_block(block: list[Array]) -> Array:
            firsts, weights = zip(*map(self._taps, block, lengths), strict=True)
            start = sum(map(operator.mul, firsts, strides))
            values = basic.rows_at(table, basic.operand(offsets) + start)
            for axis, weight in enumerate(weights):
                values = ops.sum(values * basic.expand(weight, values.shape, [0, rank - axis]), 0)
            return values

        return by_blocks(at_block, positions, offsets.size * math.prod(x.shape[rank:]))

    def at_points(self, positions: Sequence[Array]) -> Array:
        """The values at points, whose coordinates along each axis are arrays of one shape."""
        points = list(map(basic.flat, positions))
        values = self._sampled(self.coefficients, points, self.lengths)
        inside = functools.reduce(operator.and_, map(self._inside, points, self.lengths))
        values = ops.where(on_axes(inside, (0,), values.ndim), values, self.cval)
        return basic.reshape(values, positions[0].shape + values.shape[1:])

    def on_grid(self, positions: Sequence[Array]) -> Array:
        """The values at each combination of `positions`, one vector an axis. It goes axis by axis."""
        values = self.coefficients
        for points, n in zip(positions, self.lengths, strict=True):
            values = basic.move_axis(self._sampled(values, [points], [n]), 0, values.ndim - 1)
        for axis, inside in enumerate(map(self._inside, positions, self.lengths)):
            values = ops.where(on_axes(inside, (axis,), values.ndim), values, self.cval)
        return values
