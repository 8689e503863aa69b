"""Padding and cropping the last axes, with the widths in PyTorch's order."""

from __future__ import annotations

from collections.abc import Sequence

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.types import extremes, is_complex, is_integer
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.nn.arguments import one_of
from defgrad.ops.numpy import padding
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.lifting import constant_value

__all__ = ["pad"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _widths(x: Array, pad: Sequence[int]) -> list[tuple[int, int]]:
    """A (before, after) for each axis of `x`, from the first axis on."""
    if isinstance(pad, list | tuple) and any(isinstance(item, list | tuple) for item in pad):
        raise ArgumentError(
            f"`pad` is a flat sequence that starts at the last axis, not {pad}. For a pair for "
            "each axis, use `dg.pad`."
        )
    flat = basic.as_shape(pad)
    if len(flat) % 2 or len(flat) > 2 * x.ndim:
        raise ShapeError(
            f"`pad` holds two widths, before and after, for each of up to {x.ndim} last axes of "
            f"{x._type}, but is {flat}."
        )
    pairs = list(zip(flat[::2], flat[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


def _require_room(x: Array, axis: int, low: int, high: int, mode: str) -> None:
    size = x.shape[axis]
    # These two modes add their margins before they crop, so a crop may reach into a margin.
    crops_last = mode in ("reflect", "replicate")
    left = size + (low + high if crops_last else min(low, 0) + min(high, 0))
    where = f"axis {axis} of {x._type}"
    if left < 0:
        raise ShapeError(f"The widths {low, high} crop more than the {size} elements of {where}.")
    widest = {"reflect": max(size - 1, 0), "circular": left}.get(mode)
    if widest is not None and max(low, high) > widest:
        raise ShapeError(
            f"The mode {mode!r} can add at most {widest} elements at each end of {where}, but the "
            f"widths are {low, high}. `dg.pad` takes wider margins."
        )


def _fill(value: ArrayLike | None, x: Array, mode: str) -> Array:
    fill = basic.weak_operand(0 if value is None else value)
    if fill.shape or (is_complex(fill.dtype) and not is_complex(x.dtype)):
        raise ArgumentError(f"`value` must be one number that fits {x._type}, not {fill._type}.")
    number = constant_value(fill)
    if mode != "constant" and number != 0:
        raise ArgumentError(f'Only the mode "constant" takes a `value`, and {mode!r} does not.')
    lowest, highest = extremes(x.dtype)
    if is_integer(x.dtype) and number is not None and not lowest <= number <= highest:
        raise ArgumentError(
            f"The `value` {number} does not fit in {x.dtype.name}. Cast the input to a dtype that "
            "holds it."
        )
    return basic.operand(fill, x.dtype)


@op
def pad(
    input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: ArrayLike | None = None
) -> Array:
    """Add margins to the last axes of `input`. A negative width crops.

    Args:
        pad: The widths before and after the last axis, then those of the axis before it, and so
            on: `(left, right, top, bottom)` for images.
        mode: "constant" fills with `value`. "reflect" mirrors about the first and last elements,
            and "replicate" repeats them. "circular" wraps around what cropping has left.
        value: By default 0. It is cast to the dtype of `input`, and has a gradient too.

    >>> dg.nn.pad([[1, 2, 3]], (2, -1), "reflect")
    Array([[3, 2, 1, 2]])
    """
    one_of("mode", mode, ("constant", *_NUMPY_MODES))
    x = basic.operand(input)
    widths, fill = _widths(x, pad), _fill(value, x, mode)
    for axis, (low, high) in enumerate(widths):
        _require_room(x, axis, low, high, mode)
    if mode == "constant":
        return basic.padded(x, [(low, high, 0) for low, high in widths], fill)
    margins = [(max(low, 0), max(high, 0)) for low, high in widths]
    crops = [(min(low, 0), min(high, 0), 0) for low, high in widths]
    if mode == "circular":
        return padding.pad(basic.padded(x, crops), margins, "wrap")
    return basic.padded(padding.pad(x, margins, _NUMPY_MODES[mode]), crops)
