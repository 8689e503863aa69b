"""A convolution with one input channel to a group, as a sum of shifted slices times taps.

It has no matrix product in it, and XLA's general loop for it is many times slower.
"""

from __future__ import annotations

from defgrad.ops import basic, sliding
from defgrad.ops.regrouping import merge_into
from defgrad.passes.conv_forms import Conv, conv_rewrite
from defgrad.passes.conv_pieces import Pieces, in_pieces
from defgrad.passes.fusion import added, stored, with_tap_axes
from defgrad.tracer.array import Array

_MOST_TAPS = 128
#: With more output channels to a group, a matrix product does better.
_MOST_WIDTH = 4
#: The running sums of the summing form are read and written at each step, so they stay in cache.
MOST_SUMS = 3 << 20


def _padded(conv: Conv) -> Conv:
    """The same convolution, of an input that is padded and has a channel for each output channel."""
    x = conv.x
    if conv.width > 1:
        copies = basic.unreduce(x, (conv.width, *x.shape), [0])
        x = merge_into(copies, x.ndim - 1, conv.groups)
    x = stored(sliding.padded_for(x, conv.spatial, conv.slides))
    return conv._replace(x=x, slides=tuple(s.unpadded() for s in conv.slides), groups=x.shape[-1])


def _sliding(conv: Conv) -> Array:
    conv = _padded(conv)
    weights = basic.reshape(stored(conv.kernel), (conv.taps, conv.groups))
    terms = []
    for k, tap in enumerate(sliding.all_taps(conv.slides)):
        seen = sliding.tap_of(conv.x, conv.spatial, conv.slides, tap)
        terms.append(seen * basic.broadcast(basic.slice_axis(weights, 0, k, k + 1), seen.shape))
    return added(terms)


def _summing(conv: Conv) -> Array:
    """XLA stores a product before it reduces it. So products are added up elementwise, over the
    examples and over bands of rows, and only those sums are reduced."""
    g = conv.kernel
    row_bytes = conv.taps * basic.count_along(g.shape, range(2, g.ndim)) * g.itemsize
    band = Pieces.size_for(g.shape[1], MOST_SUMS // row_bytes)

    def add_band(sums: Array, piece: Conv, start: Array) -> Array:
        windows, taps = with_tap_axes(piece.x, piece.spatial, piece.layer)
        return sums + windows * basic.unreduce(piece.kernel, windows.shape, taps)

    def add_example(sums: Array, example: Conv, start: Array) -> Array:
        return Pieces.of(_padded(example), 1, band).fold(add_band, sums)

    lengths = (band, *g.shape[2:-1])
    pairs = [
        n for slide, length in zip(conv.layer, lengths, strict=True) for n in (slide.size, length)
    ]
    zeros = basic.zeros(g._type.with_shape((1, *pairs, g.shape[-1])))
    sums = Pieces.of(conv, 0, 1).fold(add_example, zeros)
    total = basic.reshape(basic.total(sums, range(0, sums.ndim - 1, 2)), conv.type.shape)
    return added([total, *(_summing(rest) for rest, _ in Pieces.of(conv, 1, band).remainder())])


@conv_rewrite
def depthwise_as_slices(conv: Conv) -> Array | None:
    if conv.depth > 1 or conv.width > _MOST_WIDTH or not conv.slides:
        return None
    if conv.summing:
        return _summing(conv)
    if conv.taps > _MOST_TAPS:
        return None
    return stored(in_pieces(conv, _sliding, lambda part: 2 * part.width * part.x._type.nbytes))
