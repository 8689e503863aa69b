"""Resizing signals, images and volumes, one axis at a time. 16-bit floats are mixed in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.types import FLOAT64
from defgrad.ops.core import basic, sliding
from defgrad.ops.core.basic import ShapeLike
from defgrad.ops.core.define import op
from defgrad.ops.core.static_values import known
from defgrad.ops.nn.arguments import one_of, real_floats
from defgrad.ops.nn.filters import cubic, lanczos, triangle
from defgrad.ops.nn.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from defgrad.ops.nn.taps import Taps, picked, resampled
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["interpolate"]


class _Filter(NamedTuple):
    """A mode that mixes elements: its number of axes, and its weight at a distance below `radius`."""

    rank: int
    radius: int
    weight: Callable[[NDArray[Any]], NDArray[Any]]


_FILTERS = {
    "linear": _Filter(1, 1, triangle),
    "bilinear": _Filter(2, 1, triangle),
    "trilinear": _Filter(3, 1, triangle),
    "bicubic": _Filter(2, 2, cubic),
    "lanczos": _Filter(2, 3, lanczos),
}
_AREAS = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)


class _Resize(NamedTuple):
    """An axis goes from `length` elements to `size`, which lie `step` of the old ones apart."""

    length: int
    size: int
    step: float


def _factors(scale_factor: float | Sequence[float], rank: int) -> list[float]:
    if basic.weak_operand(scale_factor).dtype.kind in "bc":
        raise ArgumentError(f"`scale_factor` takes real numbers, not {scale_factor}.")
    # Whatever the default float is: in float32, 0.7 times 10 elements would round down to 6.
    factors = basic.operand(scale_factor, FLOAT64)
    given = known(factors, "interpolate", "Make `scale_factor` a static argument.")
    if given.shape not in ((), (1,), (rank,)):
        raise ShapeError(
            f"`scale_factor` is {scale_factor}, but it takes one number, or one for each of {rank} "
            "axes."
        )
    if not (np.isfinite(given) & (given > 0)).all():
        raise ArgumentError(f"`scale_factor` must be positive and finite, not {scale_factor}.")
    return [float(factor) for factor in np.broadcast_to(given, rank)]


def _resizes(
    x: Array,
    size: ShapeLike | None,
    scale_factor: float | Sequence[float] | None,
    recompute: bool | None,
) -> list[_Resize]:
    lengths = x.shape[2:]
    if (size is None) == (scale_factor is None):
        raise ArgumentError("`interpolate` takes exactly one of `size` and `scale_factor`.")
    if scale_factor is None:
        if recompute:
            raise ArgumentError("`recompute_scale_factor` goes with `scale_factor`, not `size`.")
        counts = sliding.per_axis(size, len(lengths), "size")
        return [_Resize(n, count, n / count) for n, count in zip(lengths, counts, strict=True)]
    resizes = []
    for n, factor in zip(lengths, _factors(scale_factor, len(lengths)), strict=True):
        if not (count := math.floor(n * factor)):
            raise ShapeError(
                f"The scale factor {factor} leaves nothing of an axis of length {n} in {x._type}. "
                "Pass `size` instead."
            )
        resizes.append(_Resize(n, count, n / count if recompute else 1 / factor))
    return resizes


def _nearest(resize: _Resize, exact: bool) -> NDArray[Any]:
    length, count, step = resize
    # A position on the border of two elements picks the one that it does in PyTorch only if it is
    # rounded to float32 as there. On a very long axis, that would move it by whole elements.
    rounding = np.float32 if max(length, count) < 2**22 else np.float64
    positions = np.multiply(np.arange(count) + exact / 2, step, dtype=rounding)
    return np.asarray(np.minimum(positions.astype(np.int64), length - 1))


def _corner_step(resize: _Resize) -> float:
    return (resize.length - 1) / (resize.size - 1) if resize.size > 1 else 0.0


def _interpolating(resize: _Resize, filter: _Filter, align_corners: bool) -> Taps:
    """The filter at its own width. Beyond an end of the axis, the last element repeats."""
    results = np.arange(resize.size)[:, None]
    if align_corners:
        positions = results * (resize.length - 1) / max(resize.size - 1, 1)
    else:
        positions = (results + 0.5) * resize.step - 0.5
    indices = np.floor(positions).astype(np.int64) + np.arange(1 - filter.radius, 1 + filter.radius)
    return Taps(indices.clip(0, resize.length - 1), filter.weight(abs(indices - positions)))


def _antialiasing(resize: _Resize, filter: _Filter, align_corners: bool) -> Taps:
    """The filter, stretched to the results' spacing. Taps beyond an end of the axis are dropped."""
    step = _corner_step(resize) if align_corners else resize.step
    stretch = max(step, 1)
    reach = filter.radius * stretch
    positions = (np.arange(resize.size)[:, None] + 0.5) * step - 0.5
    first = np.maximum(np.floor(positions - reach).astype(np.int64) + 1, 0)
    indices = first + np.arange(min(math.ceil(2 * reach), resize.length))
    distances = abs(indices - positions) / stretch
    # Antialiased resizing follows Pillow, whose cubic is Catmull and Rom's.
    weights = cubic(distances, -0.5) if filter.weight is cubic else filter.weight(distances)
    weights = np.where((distances < filter.radius) & (indices < resize.length), weights, 0)
    return Taps(indices.clip(0, resize.length - 1), weights / weights.sum(1, keepdims=True))


def _check_mode(x: Array, mode: str, align_corners: bool | None, antialias: bool) -> None:
    one_of("mode", mode, ("nearest", "nearest-exact", "area", *_FILTERS))
    if mode not in _FILTERS:
        if align_corners is not None or antialias:
            name = "antialias" if antialias else "align_corners"
            raise ArgumentError(
                f"The mode {mode!r} takes no `{name}`. Leave it out, or use a linear or cubic mode."
            )
    elif _FILTERS[mode].rank != x.ndim - 2:
        fitting = next(name for name, filter in _FILTERS.items() if filter.rank == x.ndim - 2)
        raise ShapeError(
            f"The mode {mode!r} takes an input of {_FILTERS[mode].rank + 2} axes, with the batch and "
            f"the channels first, but got {x._type}. Add or drop an axis, or use {fitting!r}."
        )
    elif mode == "lanczos" and (align_corners or not antialias):
        raise ArgumentError('The mode "lanczos" needs `antialias=True`, and no `align_corners`.')


@op
def interpolate(
    input: ArrayLike,
    size: ShapeLike | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the one to three spatial axes of `input`, (batch, channels, ...).

    A NaN or an infinity reaches only the results that give it a weight. The nearest modes keep any
    dtype. The others turn integers into the default float.

    Args:
        size: The new length of all the spatial axes, or of each.
        scale_factor: Instead of `size`, a factor for all the lengths or for each. They round down.
        mode: "nearest" takes the element at a result's start, and "nearest-exact" that at its
            centre. "linear", "bilinear" and "trilinear" are for one, two and three axes, and
            "bicubic" and "lanczos" for two. "area" is adaptive average pooling.
        align_corners: Whether the centres of the first and last elements stay in place, and not
            their outer edges. It is for the linear and cubic modes.
        recompute_scale_factor: Whether to space the results by the ratio of the rounded lengths,
            and not by `scale_factor`.
        antialias: Whether to widen the filter of an axis that shrinks, so that every element
            counts. It is for the linear and cubic modes, and "lanczos" needs it.

    >>> dg.nn.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear")
    Array([[[0., 1., 3., 4.]]])
    """
    x = basic.operand(input)
    if x.ndim not in (3, 4, 5) or 0 in x.shape[2:]:
        raise ShapeError(
            "`interpolate` takes an input (batch, channels, ...) with one to three spatial axes that "
            f"are not empty, but got {x._type}. Add a missing axis with `input[None]`."
        )
    _check_mode(x, mode, align_corners, antialias)
    resizes = _resizes(x, size, scale_factor, recompute_scale_factor)
    # The axes that shrink most go first, which leaves the others less to do.
    ordered = sorted(enumerate(resizes, 2), key=lambda item: item[1].size / item[1].length)
    if mode.startswith("nearest"):
        for axis, resize in ordered:
            x = picked(x, axis, _nearest(resize, mode == "nearest-exact"))
        return x
    (x,) = real_floats("interpolate", *basic.floating(x))
    if mode == "area":
        return _AREAS[x.ndim - 3](x, [resize.size for resize in resizes])
    y, taps = basic.widened(x), _antialiasing if antialias else _interpolating
    # A factor such as 1.05 may round to the same length. PyTorch then leaves the axis as it is,
    # except in the mode "bicubic" without antialiasing.
    shifts = mode == "bicubic" and not (antialias or align_corners)
    for axis, resize in ordered:
        if resize.size != resize.length or (shifts and resize.step != 1):
            y = resampled(y, axis, taps(resize, _FILTERS[mode], bool(align_corners)))
    return basic.cast(y, x.dtype)
