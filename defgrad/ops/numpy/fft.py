"""Discrete Fourier transforms.

A length (`n`, or `s` for several axes) is that of the signal: the input is cut, or padded with zeros,
to fit it. `norm` says which direction divides by the number of points: "backward" for the inverse,
"forward", or "ortho" for both by its root.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir import Shape, prim
from defgrad.ir.types import FLOAT32, complex_dtype, is_complex, kind
from defgrad.ops.core import basic, logic
from defgrad.ops.core.basic import Axes
from defgrad.ops.core.define import op
from defgrad.ops.core.placement import placed
from defgrad.ops.numpy.creation import dtype_or_default
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Ints = Sequence[int] | None

#: The power of the number of points that the forward transform divides by.
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
#: XLA transforms this many axes at once.
_MOST_AXES = 3


def forward_power(norm: str | None) -> float:
    if norm not in _FORWARD_POWERS:
        raise ArgumentError(f"`norm` is 'backward', 'ortho' or 'forward', not {norm!r}.")
    return _FORWARD_POWERS[norm]


def signal_lengths(x: Array, s: _Ints, axes: _Ints, half: bool) -> dict[int, int]:
    """The signal's length along each axis. With `half`, the last of them holds half a spectrum."""
    sizes = None if s is None else basic.as_shape(s)
    chosen = basic.many_axes(range(-len(sizes), 0) if axes is None and sizes else axes, x.ndim)
    lengths = {axis: x.shape[axis] for axis in chosen}
    if sizes is None:
        if half and chosen:
            lengths[chosen[-1]] = 2 * (lengths[chosen[-1]] - 1)
    elif len(sizes) != len(chosen):
        raise ShapeError(f"There are {len(sizes)} lengths, {sizes}, for the axes {chosen}.")
    else:
        lengths |= {axis: n for axis, n in zip(chosen, sizes, strict=True) if n != -1}
    if min(lengths.values(), default=1) < 1:
        raise ShapeError(
            f"A Fourier transform needs at least one point, but that of {x._type} along the axes "
            f"{chosen} would have {tuple(lengths.values())}."
        )
    return lengths


def fitted(x: Array, sizes: dict[int, int]) -> Array:
    shape = [sizes.get(axis, size) for axis, size in enumerate(x.shape)]
    x = basic.sliced(x, [(0, min(pair), 1) for pair in zip(shape, x.shape, strict=True)])
    return basic.padded(x, [(0, new - old, 0) for new, old in zip(shape, x.shape, strict=True)])


def _transform(
    a: ArrayLike, s: _Ints, axes: _Ints, norm: str | None, *, inverse: bool, real: bool
) -> Array:
    (x,) = basic.floating(a)
    if not real or inverse:
        x = basic.cast(x, complex_dtype(x.dtype))
    elif is_complex(x.dtype):
        raise DTypeError(
            f"This transform takes a real signal, not {x._type}. Use `fft`, or `.real`."
        )
    x = basic.widened(x)
    lengths = signal_lengths(x, s, axes, real and inverse)
    chosen = tuple(lengths)
    if real and not chosen:
        raise ShapeError(f"A real transform needs an axis, and none of {x._type} was chosen.")
    x = fitted(
        x, lengths | ({chosen[-1]: lengths[chosen[-1]] // 2 + 1} if real and inverse else {})
    )
    groups = [chosen[max(end - _MOST_AXES, 0) : end] for end in range(len(chosen), 0, -_MOST_AXES)]
    for group in reversed(groups) if inverse else groups:
        order = basic.other_axes(x.ndim, group) + group
        sizes: Shape = tuple(lengths[axis] for axis in group)
        attrs = {"lengths": sizes, "inverse": inverse, "real": real and group == groups[0]}
        x = bind(prim.fft, basic.transpose(x, order), **attrs)
        x = basic.transpose(x, basic.inverse_permutation(order))
    power = forward_power(norm)
    return x * math.prod(lengths.values()) ** (power if inverse else -power) if power else x


def _along(
    x: ArrayLike, n: int | None, axis: int, norm: str | None, *, inverse: bool, real: bool
) -> Array:
    if n is not None and basic.as_shape([n])[0] < 1:
        raise ShapeError(f"A Fourier transform needs at least one point, but `n` is {n}.")
    return _transform(x, None if n is None else [n], [axis], norm, inverse=inverse, real=real)


def swapped_norm(norm: str | None) -> str:
    return {0: "forward", 0.5: "ortho", 1: "backward"}[forward_power(norm)]


@op
def fft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The transform along `axis`, of the input cut or padded with zeros to length `n`."""
    return _along(x, n, axis, norm, inverse=False, real=False)


@op
def ifft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The inverse of `fft`."""
    return _along(x, n, axis, norm, inverse=True, real=False)


@op
def rfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The `n // 2 + 1` terms of non-negative frequency in the transform of a real signal."""
    return _along(x, n, axis, norm, inverse=False, real=True)


@op
def irfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The inverse of `rfft`. Without `n`, the signal is taken to have an even length."""
    return _along(x, n, axis, norm, inverse=True, real=True)


@op
def hfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The real transform of a Hermitian signal, of which `x` is the first half."""
    return irfft(basic.conj(basic.operand(x)), n, axis, swapped_norm(norm))


@op
def ihfft(
    x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Array:
    """The inverse of `hfft`."""
    return basic.conj(rfft(x, n, axis, swapped_norm(norm)))


@op
def fftn(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = None, norm: str | None = "backward"
) -> Array:
    """The transform along `axes`, by default all of them, with the lengths `s`."""
    return _transform(x, s, axes, norm, inverse=False, real=False)


@op
def ifftn(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = None, norm: str | None = "backward"
) -> Array:
    """The inverse of `fftn`."""
    return _transform(x, s, axes, norm, inverse=True, real=False)


@op
def rfftn(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = None, norm: str | None = "backward"
) -> Array:
    """`fftn` of a real signal, with the last of `axes` halved as by `rfft`."""
    return _transform(x, s, axes, norm, inverse=False, real=True)


@op
def irfftn(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = None, norm: str | None = "backward"
) -> Array:
    """The inverse of `rfftn`."""
    return _transform(x, s, axes, norm, inverse=True, real=True)


@op
def fft2(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = "backward"
) -> Array:
    """`fftn`, by default along the last two axes."""
    return fftn(x, s, axes, norm)


@op
def ifft2(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = "backward"
) -> Array:
    """`ifftn`, by default along the last two axes."""
    return ifftn(x, s, axes, norm)


@op
def rfft2(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = "backward"
) -> Array:
    """`rfftn`, by default along the last two axes."""
    return rfftn(x, s, axes, norm)


@op
def irfft2(
    x: ArrayLike, /, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = "backward"
) -> Array:
    """`irfftn`, by default along the last two axes."""
    return irfftn(x, s, axes, norm)


def _frequencies(n: int, d: ArrayLike, dtype: DTypeLike | None, half: bool) -> Array:
    (count,) = basic.as_shape([n])
    if count < 1:
        raise ShapeError(f"A Fourier transform needs at least one point, but `n` is {count}.")
    result = dtype_or_default(dtype)
    if kind(result) != "f":
        raise DTypeError(f"Frequencies have a real floating dtype, not {result.name}.")
    k = basic.iota((count // 2 + 1 if half else count,), 0)
    k = k if half else logic.where(2 * k < count, k, k - count)
    wide = FLOAT32 if result.itemsize < 4 else result
    return basic.cast(basic.cast(k, wide) / (count * basic.operand(d, wide)), result)


@op
def fftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return placed(_frequencies(n, d, dtype, half=False), device)


@op
def rfftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    return placed(_frequencies(n, d, dtype, half=True), device)


def _rotated(x: Array, axes: Axes, up: bool) -> Array:
    for axis in range(x.ndim) if axes is None else basic.as_shape(axes):
        axis = basic.one_axis(axis, x.ndim)
        size = x.shape[axis]
        cut = (size + up) // 2
        parts = [basic.slice_axis(x, axis, cut, size), basic.slice_axis(x, axis, 0, cut)]
        x = basic.concatenate(parts, axis)
    return x


@op
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """Move the term of zero frequency to the middle of each of `axes`."""
    return _rotated(basic.operand(x), axes, up=True)


@op
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _rotated(basic.operand(x), axes, up=False)
