"""Steering XLA's CPU fusion, for rewrites that turn windows into elementwise work."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from defgrad.ir import Type, prim
from defgrad.ir.slide import Slides
from defgrad.ir.types import INT64
from defgrad.ops import basic
from defgrad.passes.driver import node_of
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind

_IN_MEMORY = (prim.param, prim.get, prim.scatter, prim.conv, prim.dot)


def stored(x: Array) -> Array:
    """`x`, computed once into memory in row-major order, and not again in each loop that reads it.

    Older XLAs drop a barrier before they fuse, and newer ones let a transposed layout through it.
    But none fuses a scatter into its readers, and one that writes nothing is free. It needs two
    points, since XLA turns a scatter of one into an update that does fuse.
    """
    if not is_traced(x):
        return x
    node = node_of(x)
    while node.op is prim.reshape:
        node = node.inputs[0]
    if node.op in _IN_MEMORY:
        return x
    beyond = [basic.full(Type((2,), INT64), size) for size in x.shape]
    where = {"axes": tuple(range(x.ndim)), "in_bounds": False, "combine": "set"}
    return bind(prim.scatter, x, basic.zeros(Type((2,), x.dtype)), *beyond, **where)


def added(terms: Sequence[Array]) -> Array:
    return functools.reduce(Array.__add__, terms)


def with_tap_axes(x: Array, axes: Sequence[int], slides: Slides) -> tuple[Array, list[int]]:
    """The windows of the padded `x`, with a new axis of taps before each of `axes`; and those axes.

    Copies of an axis that are laid end to end, and read back in rows one dilation longer, start one
    tap later in each row. That is only index arithmetic, so it is one loop however many the taps.
    """
    for axis, slide in zip(reversed(axes), reversed(slides), strict=True):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        row, count = length + slide.dilation, slide.unpadded().windows(length)
        copies = -(-slide.size * row // length)
        x = basic.unreduce(x, (*before, copies, length, *after), [axis])
        x = basic.reshape(x, (*before, copies * length, *after))
        x = basic.slice_axis(x, axis, 0, slide.size * row)
        x = basic.reshape(x, (*before, slide.size, row, *after))
        x = basic.slice_axis(x, axis + 1, 0, (count - 1) * slide.stride + 1, slide.stride)
    return x, [axis + i for i, axis in enumerate(axes)]
