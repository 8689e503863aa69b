"""Keep a transposed convolution from multiplying by the zeros that space its input out.

Every `spacing`th output meets the input with the same taps, so each such *phase* is an ordinary
convolution with a part of the kernel.
"""

from __future__ import annotations

import math

from defgrad.ir.slide import Slide
from defgrad.ops import basic
from defgrad.ops.regrouping import interleaved, merge_into, split_off
from defgrad.passes.conv_forms import Conv, conv_rewrite
from defgrad.tracer.array import Array

#: Each phase that has a convolution of its own makes the graph larger.
_MOST_PHASES = 16


def _with(conv: Conv, i: int, slide: Slide, kernel: Array) -> Conv:
    return conv._replace(kernel=kernel, slides=(*conv.slides[:i], slide, *conv.slides[i + 1 :]))


def _has_equal_phases(conv: Conv, slide: Slide) -> bool:
    return slide.size % slide.spacing == 0 and slide.dilation == 1 and conv.depth > 1


def _phases_as_channels(conv: Conv, i: int) -> Array:
    """One convolution for all the phases of an axis, which have equally many taps."""
    slide, length = conv.slides[i], conv.lengths[i]
    step, count = slide.spacing, slide.windows(length)
    # After this much more padding, the phases all start at the same element of the input.
    early = (-1 - slide.low) % step
    rounds = -(-(count + early) // step)
    dense = Slide(slide.size // step, low=(slide.low + early + 1) // step - 1)
    by_phase = basic.reverse(split_off(conv.kernel, i, step, dense.size), [0])
    kernel = merge_into(by_phase, conv.x.ndim - 1, conv.groups)
    y = _by_phases(_with(conv, i, dense.fitted(length, rounds), kernel))
    y = merge_into(split_off(y, y.ndim - 1, step, conv.groups), i + 1, rounds)
    return basic.slice_axis(y, i + 1, early, early + count)


def _phases_apart(conv: Conv, i: int) -> Array:
    slide, length = conv.slides[i], conv.lengths[i]
    parts = []
    for taps, dense in slide.phases(length):
        if taps:
            kernel = basic.slice_axis(conv.kernel, i, taps.start, taps.stop, taps.step)
            parts.append(_by_phases(_with(conv, i, dense, kernel)))
        else:
            shape = list(conv.type.shape)
            shape[i + 1] = dense.windows(length)
            parts.append(basic.zeros(conv.type.with_shape(tuple(shape))))
    return basic.slice_axis(interleaved(parts, i + 1), i + 1, 0, slide.windows(length))


def _by_phases(conv: Conv) -> Array:
    for i, slide in enumerate(conv.slides):
        if slide.spacing > 1 and slide.stride == 1:
            return (_phases_as_channels if _has_equal_phases(conv, slide) else _phases_apart)(
                conv, i
            )
    return conv.emit()


def _commuted(conv: Conv) -> Array:
    """The summing form with its operands exchanged: the spacing of one becomes a dilation."""
    slides = []
    for slide, length in zip(conv.slides, conv.lengths, strict=True):
        count = slide.windows(length)
        low = (count - 1) * slide.stride - slide.low
        swapped = Slide(length, slide.stride, low, 0, slide.spacing, slide.dilation)
        slides.append(swapped.fitted(slide.size, count))
    y = conv._replace(x=conv.kernel, kernel=conv.x, slides=tuple(slides)).emit()
    rank = len(slides)
    taps = y.shape[:rank]
    y = basic.reshape(basic.reverse(y, range(rank)), (*taps, conv.width, conv.groups, conv.depth))
    y = basic.transpose(y, [*range(rank), rank + 2, rank + 1, rank])
    return basic.reshape(y, conv.type.shape)


@conv_rewrite
def split_phases(conv: Conv) -> Array | None:
    spacing = math.prod(slide.spacing for slide in conv.slides)
    if conv.summing:
        return _commuted(conv) if spacing > math.prod(s.dilation for s in conv.slides) else None
    apart = math.prod(s.spacing for s in conv.slides if not _has_equal_phases(conv, s))
    return _by_phases(conv) if spacing > 1 and apart <= _MOST_PHASES else None
