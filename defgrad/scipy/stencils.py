"""What `signal` and `ndimage` share: continuing an array past its edges, and sliding weights over it.

The modes have `ndimage`'s names.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.ir import DType
from defgrad.ir.slide import Slide
from defgrad.ir.types import INT64, is_inexact, is_integer
from defgrad.ops.core import basic
from defgrad.ops.numpy.convolution import channels_first, convolved
from defgrad.tracer.array import Array, is_traced

#: Each mode's name in `pad`.
PAD_MODES = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
#: Up to this many known weights become a sum of slices, which fuses and can be in a native loop.
_MOST_SLICES = 9


def truncated(x: Array, dtype: DType) -> Array:
    """`x` as `dtype`. A narrow integer wraps around, where a direct cast would stop at its limits."""
    return basic.cast(basic.cast(x, INT64) if is_integer(dtype) else x, dtype)


def require_mode(mode: Any) -> None:
    if not isinstance(mode, str) or mode not in PAD_MODES:
        raise RuntimeError(f"`mode` is one of {', '.join(map(repr, PAD_MODES))}, not {mode!r}.")


def extended(x: Array, widths: Mapping[int, tuple[int, int]], mode: str, cval: Any = 0) -> Array:
    """`x` with margins of `(before, after)` on the axes in `widths`."""
    require_mode(mode)
    if PAD_MODES[mode] == "constant" or not x.size:
        return ops.pad(x, widths, constant_values=basic.cast(basic.operand(cval), x.dtype))
    return ops.pad(x, widths, PAD_MODES[mode])


def on_axes(weights: Array, axes: tuple[int, ...], ndim: int) -> Array:
    """`weights` with `ndim` axes, of which `axes`, in ascending order, are its own."""
    sizes = dict(zip(sorted(axes), weights.shape, strict=True))
    return basic.reshape(weights, [sizes.get(axis, 1) for axis in range(ndim)])


def valid_shape(x: Array, weights: Array) -> tuple[int, ...]:
    return tuple(n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True))


def is_small(weights: Array) -> bool:
    """Whether `slid` takes `weights` one by one."""
    return not is_traced(weights) and 0 < int(np.count_nonzero(np.asarray(weights))) <= _MOST_SLICES


def slid(x: Array, weights: Array, skip_zeros: bool = False) -> Array:
    """The sum of `weights * window` for each window that fits in `x`. They have one dtype and rank.

    With `skip_zeros`, small weights leave out their zeros, which then cannot pass on a NaN.
    """
    shape = valid_shape(x, weights)
    if not math.prod(shape):
        return basic.zeros(x._type.with_shape(shape))
    if is_small(weights) and (skip_zeros or weights.size <= _MOST_SLICES):
        terms: list[Array] = [
            weight * basic.sliced(x, [(i, i + n, 1) for i, n in zip(start, shape, strict=True)])
            for start, weight in np.ndenumerate(np.asarray(weights))
            if weight or not (skip_zeros and is_inexact(x.dtype))
        ]
        return functools.reduce(operator.add, terms)
    # The axes before the weights' first are the batch, and those after their last count as one.
    moving = [axis for axis, size in enumerate(weights.shape) if size > 1]
    if not moving:
        return x * weights
    start, stop = moving[0], moving[-1] + 1
    rest = [math.prod(x.shape[stop:])] if stop < x.ndim else []
    sizes = [*weights.shape[start:stop], *[1] * len(rest)]
    batch = basic.reshape(x, (math.prod(x.shape[:start]), 1, *x.shape[start:stop], *rest))
    kernel = basic.reshape(weights, (1, 1, *sizes))
    result = convolved(batch, kernel, channels_first(batch.ndim), tuple(map(Slide, sizes)))
    return basic.reshape(result, shape)
