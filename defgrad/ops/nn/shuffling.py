"""Moving elements between the channels and the pixels of an image."""

from __future__ import annotations

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["pixel_shuffle", "pixel_unshuffle"]


def _images(name: str, input: ArrayLike) -> Array:
    x = basic.operand(input)
    if x.ndim < 3:
        raise ShapeError(f"`{name}` takes an input (..., channels, height, width), not {x._type}.")
    return x


def _factor(name: str, value: int) -> int:
    (factor,) = basic.as_shape([value])
    if factor < 1:
        raise ArgumentError(f"`{name}` must be at least 1, but it is {factor}.")
    return factor


def _rearranged(x: Array, split: tuple[int, ...], order: tuple[int, ...]) -> Array:
    """Reshape the last three axes to `split`, and put those in `order`."""
    batch = x.ndim - 3
    parts = basic.reshape(x, (*x.shape[:batch], *split))
    return basic.transpose(parts, [*range(batch), *(batch + axis for axis in order)])


@op
def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Array:
    """Turn each `r * r` channels into a square of pixels, where `r` is `upscale_factor`.

    The shape (..., channels * r * r, height, width) becomes (..., channels, height * r, width * r).

    >>> dg.nn.pixel_shuffle(dg.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x = _images("pixel_shuffle", input)
    r = _factor("upscale_factor", upscale_factor)
    *batch, stacked, height, width = x.shape
    channels, rest = divmod(stacked, r * r)
    if rest:
        raise ShapeError(
            f"`upscale_factor={r}` needs a multiple of {r * r} channels, but {x._type} has {stacked}."
        )
    y = _rearranged(x, (channels, r, r, height, width), (0, 3, 1, 4, 2))
    return basic.reshape(y, (*batch, channels, height * r, width * r))


@op
def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Array:
    """The inverse of `pixel_shuffle`: each square of pixels, `downscale_factor` wide, to channels."""
    x = _images("pixel_unshuffle", input)
    r = _factor("downscale_factor", downscale_factor)
    *batch, channels, height, width = x.shape
    if height % r or width % r:
        raise ShapeError(
            f"`downscale_factor={r}` must divide the height and the width of {x._type}. Pad or crop "
            "it first."
        )
    y = _rearranged(x, (channels, height // r, r, width // r, r), (0, 2, 4, 1, 3))
    return basic.reshape(y, (*batch, channels * r * r, height // r, width // r))
