"""Small windows as elementwise work on one strided slice for each tap.

XLA's CPU loop for a window is scalar, and so is the scatter of max pooling's gradient. These forms
vectorise, and fuse with their neighbours.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from defgrad.ir import DType, Shape, prim
from defgrad.ir.slide import Slide, Slides
from defgrad.ops import basic, sliding
from defgrad.ops.regrouping import interleaved
from defgrad.passes.driver import Rewrite, Site
from defgrad.passes.fusion import added, stored
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_Axes = tuple[int, ...]
window_taps = Rewrite()

#: Under this many elements, a larger graph costs more than it saves.
LEAST_SIZE = 1 << 10
_MOST_TAPS = 32
_COMBINE = {prim.window_sum: prim.add, prim.window_max: prim.maximum, prim.window_min: prim.minimum}


def _tap_count(slides: Slides) -> int:
    return math.prod(slide.size for slide in slides)


def _is_large(site: Site, x: Array) -> bool:
    sizes = x.size, site.node.type.size
    return min(sizes) > 0 and max(sizes) >= LEAST_SIZE


def _taps(x: Array, axes: Sequence[int], slides: Slides, fill: float) -> list[Array]:
    padded = sliding.padded_for(x, axes, slides, fill)
    if padded is not x or any(slide.span > slide.stride for slide in slides):
        padded = stored(padded)
    return [sliding.tap_of(padded, axes, slides, tap) for tap in sliding.all_taps(slides)]


def _repeated(x: Array, axes: Sequence[int], counts: Sequence[int]) -> Array:
    """`x` with a new axis of copies after each of `axes`."""
    extra = dict(zip(axes, counts, strict=True))
    shape: list[int] = []
    kept = []
    for axis, size in enumerate(x.shape):
        kept.append(len(shape))
        shape += [size, extra[axis]] if axis in extra else [size]
    return basic.expand(x, tuple(shape), kept)


def _scaled(shape: Shape, axes: Sequence[int], factors: Sequence[int]) -> Shape:
    by_axis = dict(zip(axes, factors, strict=True))
    return tuple(size * by_axis.get(axis, 1) for axis, size in enumerate(shape))


def _spread_sum(x: Array, axis: int, slide: Slide) -> Array:
    """Sums over a spaced-out axis, as in average pooling's gradient, without adding its zeros."""
    length = x.shape[axis]
    if slide.size == slide.spacing and slide.dilation == 1:
        copies = _repeated(x, [axis], [slide.size])
        copies = basic.reshape(copies, _scaled(x.shape, [axis], [slide.size]))
        ends = Slide(1, 1, slide.low - slide.size + 1, slide.high - slide.size + 1)
        return sliding.padded_for(copies, [axis], (ends,))
    parts = []
    for taps, dense in slide.phases(length):
        part = added(_taps(x, [axis], (dense,), 0))
        parts.append(part if taps else basic.zeros_like(part))
    return basic.slice_axis(interleaved(parts, axis), axis, 0, slide.windows(length))


@window_taps.on(*_COMBINE)
def _reduce(site: Site, x: Array, *, axes: _Axes, slides: Slides) -> Array | None:
    op = site.node.op
    is_narrow_sum = op is prim.window_sum and x.itemsize < 4
    if not _is_large(site, x) or is_narrow_sum or max(s.size for s in slides) > _MOST_TAPS:
        return None
    lowest, highest = basic.extremes(x.dtype)
    fill = {prim.window_max: lowest, prim.window_min: highest}.get(op, 0)

    def along(x: Array, axes: Sequence[int], slides: Slides) -> Array:
        return functools.reduce(functools.partial(bind, _COMBINE[op]), _taps(x, axes, slides, fill))

    if _tap_count(slides) <= 9 and all(slide.spacing == 1 for slide in slides):
        return along(x, axes, slides)
    for axis, slide in zip(axes, slides, strict=True):
        spreads = op is prim.window_sum and 1 < slide.spacing <= _MOST_TAPS and slide.stride == 1
        x = _spread_sum(x, axis, slide) if spreads else along(x, [axis], (slide,))
    return x


def _flat(coordinates: Sequence[Array], lengths: Shape) -> Array:
    """The position of each point of the grid that has these coordinates along its axes."""
    grid = tuple(map(len, coordinates))
    return added(
        [
            basic.expand(z * math.prod(lengths[i + 1 :]), grid, [i])
            for i, z in enumerate(coordinates)
        ]
    )


def _starts(slide: Slide, length: int, dtype: DType) -> Array:
    return basic.iota((slide.windows(length),), 0, dtype) * slide.stride - slide.low


def _first_inside(slides: Slides, lengths: Shape, dtype: DType) -> Array:
    """The position of each window's first element that is not padding, or -1."""
    firsts, exists = [], []
    for slide, length in zip(slides, lengths, strict=True):
        starts = _starts(slide, length, dtype)
        firsts.append(basic.select(starts < 0, starts % slide.dilation, starts))
        exists.append((firsts[-1] < length) & (starts + slide.span > 0))
    positions = _flat(firsts, lengths)
    for i, inside in enumerate(exists):
        inside = basic.expand(inside, positions.shape, [i])
        positions = basic.select(inside, positions, basic.full(positions._type, -1))
    return positions


@window_taps.on(prim.window_position)
def _position(site: Site, x: Array, *, axes: _Axes, slides: Slides, largest: bool) -> Array | None:
    if not _is_large(site, x) or _tap_count(slides) > 2 * _MOST_TAPS:
        return None
    result, lengths = site.node.type, tuple(x.shape[axis] for axis in axes)
    corners = _flat(
        [_starts(s, n, result.dtype) for s, n in zip(slides, lengths, strict=True)], lengths
    )
    # A window of nothing but the worst value keeps this offset, since no tap beats the padding.
    offset = basic.expand(
        stored(_first_inside(slides, lengths, result.dtype) - corners), result.shape, axes
    )
    worst = basic.extremes(x.dtype)[not largest]
    best = basic.full(result.with_dtype(x.dtype), worst)
    steps = [slide.dilation * math.prod(lengths[i + 1 :]) for i, slide in enumerate(slides)]
    for tap, value in zip(sliding.all_taps(slides), _taps(x, axes, slides, worst), strict=True):
        wins = (value > best if largest else value < best) | (value != value)
        here = sum(k * step for k, step in zip(tap, steps, strict=True))
        offset = basic.select(wins, basic.full(result, here), offset)
        best = basic.select(wins, value, best)
    return stored(basic.expand(corners, result.shape, axes) + offset)


@window_taps.on(prim.window_put)
def _put(
    site: Site, values: Array, positions: Array, *, axes: _Axes, slides: Slides, lengths: Shape
) -> Array | None:
    """Each element asks the few windows that hold it whether they chose it."""
    strides = [slide.stride for slide in slides]
    overlaps = tuple(Slide(m := -(-s.span // s.stride), 1, m - 1, m - 1) for s in slides)
    if not _is_large(site, values) or _tap_count(overlaps) > 9:
        return None
    pairs = zip(
        _taps(stored(values), axes, overlaps, 0), _taps(positions, axes, overlaps, -1), strict=True
    )
    terms = []
    for value, chosen in pairs:
        shape = _scaled(value.shape, axes, strides)
        own = _flat(
            [
                basic.iota((shape[axis],), 0, chosen.dtype) - s.low
                for axis, s in zip(axes, slides, strict=True)
            ],
            lengths,
        )
        value, chosen = _repeated(value, axes, strides), _repeated(chosen, axes, strides)
        places = [axis + i + j for i, axis in enumerate(axes) for j in (0, 1)]
        own = basic.reshape(own, [value.shape[axis] for axis in places])
        terms.append(basic.keep(chosen == basic.expand(own, value.shape, places), value))
    crops = tuple(
        Slide(1, 1, -slide.low, length + slide.low - shape[axis])
        for axis, slide, length in zip(axes, slides, lengths, strict=True)
    )
    return sliding.padded_for(stored(basic.reshape(added(terms), shape)), axes, crops)
