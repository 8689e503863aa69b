"""Overloads of `scipy.fft`. The Fourier transforms are `dg.fft`'s, and the others are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from defgrad import ops
from defgrad.errors import ArgumentError
from defgrad.ir.types import complex_dtype, is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.static_values import foreknown
from defgrad.ops.numpy import fft
from defgrad.scipy.binding import overloads
from defgrad.tracer.array import Array

_Transform = Callable[..., Array]

#: Type `t` sums `x[j] * cos(pi * (j + a) * (k + b) / m)`, or the sine, where `m` is the length plus
#: `extra`. These are `(a, b, extra)`, by whether it is the sine. An inverse exchanges `a` and `b`.
_GRIDS = {
    False: {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    True: {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


def _hfftn(x: Any, s: Any, axes: Any, norm: str | None) -> Array:
    return fft.irfftn(basic.conj(basic.operand(x)), s, axes, fft.swapped_norm(norm))


def _ihfftn(x: Any, s: Any, axes: Any, norm: str | None) -> Array:
    return basic.conj(fft.rfftn(x, s, axes, fft.swapped_norm(norm)))


def _overload_fourier(name: str, along_one: _Transform, along_many: _Transform) -> None:
    @overloads(getattr(scipy.fft, name), ignoring=["workers"])
    def transform(x: Any, n: Any, axis: Any, norm: str | None) -> Array:
        return along_one(x, n, axis, norm)

    @overloads(getattr(scipy.fft, f"{name}2"), getattr(scipy.fft, f"{name}n"), ignoring=["workers"])
    def transform_axes(x: Any, s: Any, axes: Any, norm: str | None) -> Array:
        return along_many(x, None if s is None else basic.as_shape(s), axes, norm)


_overload_fourier("fft", fft.fft, fft.fftn)
_overload_fourier("ifft", fft.ifft, fft.ifftn)
_overload_fourier("rfft", fft.rfft, fft.rfftn)
_overload_fourier("irfft", fft.irfft, fft.irfftn)
_overload_fourier("hfft", fft.hfft, _hfftn)
_overload_fourier("ihfft", fft.ihfft, _ihfftn)


@overloads(scipy.fft.fftshift)
def fftshift(x: Any, axes: Any) -> Array:
    return fft.fftshift(x, axes)


@overloads(scipy.fft.ifftshift)
def ifftshift(x: Any, axes: Any) -> Array:
    return fft.ifftshift(x, axes)


@overloads(scipy.fft.fftfreq)
def fftfreq(n: Any, d: Any) -> Array:
    return fft.fftfreq(n, d)


@overloads(scipy.fft.rfftfreq)
def rfftfreq(n: Any, d: Any) -> Array:
    return fft.rfftfreq(n, d)


def _trigonometric(
    x: Array, sine: bool, a: float, b: float, m: int, power: float, orthogonal: bool
) -> Array:
    """The transform of a real `x` along its last axis, from one FFT of `2 * m` points.

    The phase `(j + a) * (k + b)` is the FFT's `j * k`, plus a term in `j` and a term in `k`.
    """
    n = x.shape[-1]
    j = np.arange(n)
    # A point on an axis of symmetry occurs once in a period, and any other point twice.
    before = np.where((j + a) % m, 2, math.sqrt(2) if orthogonal else 1)
    after = np.where((j + b) % m, 1, math.sqrt(0.5) if orthogonal else 1) / (2 * m) ** power
    after = after * np.exp(-1j * np.pi * a * (j + b) / m) * (1j if sine else 1)
    dtype = complex_dtype(x.dtype)
    if b % 1:
        spectrum = fft.fft(x * (before * np.exp(-1j * np.pi * b * j / m)).astype(dtype), 2 * m)
    else:
        spectrum = fft.rfft(x * before.astype(x.dtype), 2 * m)
    return ops.real(
        basic.slice_axis(spectrum, x.ndim - 1, int(b), int(b) + n) * after.astype(dtype)
    )


def _overload_trigonometric(name: str, *, sine: bool, inverse: bool) -> None:
    @overloads(getattr(scipy.fft, f"{name}n"), ignoring=["workers"])
    def transform_axes(
        x: Any, type: Any, s: Any, axes: Any, norm: Any, orthogonalize: Any
    ) -> Array:
        y = basic.widened(*basic.floating(x))
        if is_complex(y.dtype):
            real, imag = (
                transform_axes(part, type, s, axes, norm, orthogonalize)
                for part in (y.real, y.imag)
            )
            return real + 1j * imag
        (number,) = basic.as_shape([type])
        if number not in _GRIDS[sine]:
            raise ArgumentError(f"The `type` of `{name}` is 1, 2, 3 or 4, not {number}.")
        (a, b, extra), power = _GRIDS[sine][number], fft.forward_power(norm)
        if inverse:
            a, b, power = b, a, 1 - power
        orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        lengths = fft.signal_lengths(y, None if s is None else basic.as_shape(s), axes, half=False)
        y = fft.fitted(y, lengths)
        for axis, n in lengths.items():
            if n + extra < 1:
                raise RuntimeError(f"`{name}` of type 1 needs two points along axis {axis}.")
            y = basic.move_axis(y, axis, y.ndim - 1)
            y = _trigonometric(y, sine, a, b, n + extra, power, orthogonal)
            y = basic.move_axis(y, y.ndim - 1, axis)
        return y

    @overloads(getattr(scipy.fft, name), ignoring=["workers"])
    def transform(x: Any, type: Any, n: Any, axis: Any, norm: Any, orthogonalize: Any) -> Array:
        s = None if n is None else basic.natural_shape([n])
        return transform_axes(x, type, s, [axis], norm, orthogonalize)


_overload_trigonometric("dct", sine=False, inverse=False)
_overload_trigonometric("idct", sine=False, inverse=True)
_overload_trigonometric("dst", sine=True, inverse=False)
_overload_trigonometric("idst", sine=True, inverse=True)


def _hankel(function: Any, sign: int, values: Any, *options: Any) -> Array:
    """A circular convolution between two power laws. SciPy's response to an impulse is its kernel."""
    (x,) = basic.floating(values)
    what = f"Each of `dln`, `mu`, `offset` and `bias` in `{function.__name__}`"
    dln, mu, offset, bias = (
        float(foreknown(option, what, "Name its argument in `static=`.")) for option in options
    )
    (n,) = basic.as_shape(x.shape[-1:])
    tilt = np.exp(sign * bias * dln * (np.arange(n) - (n - 1) / 2))
    response = function(np.eye(1, n)[0] / tilt, dln, mu, offset, bias) / tilt
    spectrum = fft.rfft(x * tilt) * np.fft.rfft(response[::-1])
    return ops.flip(fft.irfft(spectrum, n), -1) * tilt


@overloads(scipy.fft.fht)
def fht(a: Any, dln: Any, mu: Any, offset: Any, bias: Any) -> Array:
    return _hankel(scipy.fft.fht, -1, a, dln, mu, offset, bias)


@overloads(scipy.fft.ifht)
def ifht(A: Any, dln: Any, mu: Any, offset: Any, bias: Any) -> Array:
    return _hankel(scipy.fft.ifht, 1, A, dln, mu, offset, bias)
