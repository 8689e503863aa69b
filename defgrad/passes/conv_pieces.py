"""Computing a convolution a few examples, or a few rows, at a time, to bound its scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from defgrad.ir import prim
from defgrad.ops import basic, sliding
from defgrad.passes.conv_forms import Conv
from defgrad.passes.fusion import stored
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

#: More scratch than this leaves the cache, and soon is page-faulted afresh at each call.
MOST_SCRATCH = 12 << 20


def _window(x: Array, axis: int, start: Array, size: int) -> Array:
    if size == x.shape[axis]:
        return x
    return bind(prim.dynamic_slice, x, start, axes=(axis,), sizes=(size,))


class Pieces(NamedTuple):
    """A convolution, cut along the examples (axis 0) or the layer's rows of results (axis 1)."""

    conv: Conv
    axis: int
    length: int
    size: int

    @staticmethod
    def size_for(length: int, most: int) -> int:
        """At most `most`, and a divisor of `length` if one is over half of that."""
        most = min(max(most, 1), length)
        return next((n for n in range(most, most // 2, -1) if length % n == 0), most)

    @staticmethod
    def of(conv: Conv, axis: int, most: int) -> Pieces:
        length = len(conv.x)
        if axis == 1:
            length, first = conv.layer[0].windows(conv.lengths[0]), conv.slides[0]
            x = stored(sliding.padded_for(conv.x, [1], (first,)))
            conv = conv._replace(x=x, slides=(first.unpadded(), *conv.slides[1:]))
        return Pieces(conv, axis, length, Pieces.size_for(length, most))

    def at(self, start: Array, size: int) -> Conv:
        conv, slides = self.conv, self.conv.slides
        kernel = _window(conv.kernel, self.axis, start, size) if conv.summing else conv.kernel
        if self.axis == 0:
            return conv._replace(x=_window(conv.x, 0, start, size), kernel=kernel)
        rows = conv.layer[0]
        x = _window(conv.x, 1, start * rows.stride, (size - 1) * rows.stride + rows.span)
        if conv.summing:
            slides = (slides[0]._replace(size=size), *slides[1:])
        return conv._replace(x=x, kernel=kernel, slides=slides)

    def fold(self, step: Callable[[Array, Conv, Array], Array], total: Array) -> Array:
        """Apply `step(total, piece, start)` to the whole pieces, in one loop."""
        count = self.length // self.size
        if count == 1:
            return step(total, self.at(basic.operand(0), self.size), basic.operand(0))

        def body(carry: list[Array], starts: list[Array]) -> list[Array]:
            return [step(carry[0], self.at(starts[0], self.size), starts[0])]

        return staging.scan(body, [total], [basic.iota((count,), 0) * self.size], count)[0]

    def remainder(self) -> list[tuple[Conv, Array]]:
        """What the whole pieces leave, if anything, and its start."""
        size = self.length % self.size
        start = basic.operand(self.length - size)
        return [(self.at(start, size), start)] if size else []


def in_pieces(
    conv: Conv, compute: Callable[[Conv], Array], scratch: Callable[[Conv], int]
) -> Array:
    """`compute(conv)`, which takes `scratch(conv)` bytes, without taking many at once."""
    needed = scratch(conv)
    length = conv.layer[0].windows(conv.lengths[0]) if conv.slides else 1
    axis, length = (0, len(conv.x)) if len(conv.x) > 1 else (1, length)
    if needed <= MOST_SCRATCH or length == 1:
        return compute(conv)
    pieces = Pieces.of(conv, axis, length * MOST_SCRATCH // (2 * needed))

    def step(total: Array, piece: Conv, start: Array) -> Array:
        part = in_pieces(piece, compute, scratch) if axis == 0 else compute(piece)
        if conv.summing:
            return total + part
        return bind(prim.dynamic_update_slice, total, part, start, axes=(axis,))

    total = pieces.fold(step, basic.zeros(conv.type))
    for piece, start in pieces.remainder():
        total = step(total, piece, start)
    return total
