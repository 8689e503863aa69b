"""Convolutions and correlations, the Savitzky-Golay filter, and the analytic signal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.types import FLOAT32, FLOAT64, is_complex, is_inexact
from defgrad.ops.core import basic, effects
from defgrad.ops.numpy import fft
from defgrad.scipy.binding import fixed, overloads
from defgrad.scipy.stencils import extended, on_axes, slid, truncated
from defgrad.tracer.array import Array

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "reflect"),
}


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ArgumentError(f"`{name}` is one of {', '.join(map(repr, choices))}, not {value!r}.")


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Array, Array]:
    x, y = fixed(in1), fixed(in2)
    require_choice("mode", mode, ("full", "same", "valid"))
    if x.ndim != y.ndim:
        raise ShapeError(
            f"The inputs need the same number of axes, but are {x._type} and {y._type}."
        )
    dtype = basic.common_dtype(x, y)
    return basic.cast(x, dtype), basic.cast(y, dtype)


def _kept(x: Array, y: Array, mode: str, axes: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis, the start and the length of the part of the full convolution that `mode` keeps."""
    if mode == "valid" and len({np.sign(x.shape[i] - y.shape[i]) for i in axes} - {0}) > 1:
        raise ShapeError(
            f"In the mode 'valid', one of {x._type} and {y._type} must fit inside the other."
        )
    parts = []
    for axis, (n, k) in enumerate(zip(x.shape, y.shape, strict=True)):
        full, valid = (n + k - 1, abs(n - k) + 1) if axis in axes else (max(n, k), max(n, k))
        length = {"full": full, "same": n, "valid": valid}[mode]
        parts.append(((full - length) // 2, length))
    return parts


def _directly(
    x: Array, y: Array, parts: Sequence[tuple[int, int]], boundary: str = "constant", fill: Any = 0
) -> Array:
    """`parts` of the convolution of `x`, continued past its edges, with `y`."""
    if not (x.size and y.size):
        raise ShapeError(
            f"An empty array has no convolution, and these are {x._type} and {y._type}."
        )
    # These are the elements of `x` that the parts depend on. Some may lie outside it.
    reads = [
        (start + 1 - k, start + length) for (start, length), k in zip(parts, y.shape, strict=True)
    ]
    widths = [
        (max(-low, 0), max(high - n, 0)) for (low, high), n in zip(reads, x.shape, strict=True)
    ]
    x = extended(x, dict(enumerate(widths)), boundary, fill)
    x = basic.sliced(x, [(max(low, 0), high - min(low, 0), 1) for low, high in reads])
    return slid(x, basic.reverse(y, range(y.ndim)))


@overloads(scipy.signal.fftconvolve, scipy.signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str, axes: Any = None) -> Array:
    x, y = (basic.widened(*basic.floating(fixed(z))) for z in (in1, in2))
    x, y = _operands(x, y, mode)
    if not (x.size and y.size):
        return ops.zeros(0)
    chosen = basic.many_axes(axes, x.ndim) if x.ndim else ()
    if x.ndim and not chosen:
        raise ArgumentError("`axes` names no axis. Pass `None` for all of them.")
    # Along an axis where either has one element, a convolution is a broadcast product.
    chosen = tuple(axis for axis in chosen if min(x.shape[axis], y.shape[axis]) > 1)
    parts = _kept(x, y, mode, chosen)
    if chosen:
        real = not is_complex(x.dtype)
        forward, back = (fft.rfftn, fft.irfftn) if real else (fft.fftn, fft.ifftn)
        sizes = [scipy.fft.next_fast_len(x.shape[i] + y.shape[i] - 1, real) for i in chosen]
        full = back(forward(x, sizes, chosen) * forward(y, sizes, chosen), sizes, chosen)
    else:
        full = x * y
    return basic.sliced(full, [(start, start + length, 1) for start, length in parts])


@overloads(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str, method: str) -> Array:
    x, y = _operands(in1, in2, mode)
    require_choice("method", method, ("auto", "direct", "fft"))
    if not x.ndim:
        return x * y
    parts = _kept(x, y, mode, range(x.ndim))
    if method == "auto" and is_inexact(x.dtype) and x.size and y.size:
        # SciPy chooses by shape, and its choice decides how far a NaN spreads.
        method = scipy.signal.choose_conv_method(
            *(np.broadcast_to(0.0, z.shape) for z in (x, y)), mode
        )
    if method != "fft":
        return _directly(*((x, y) if x.size >= y.size else (y, x)), parts)
    result = fftconvolve(x, y, mode)
    if not is_inexact(x.dtype):
        return truncated(ops.round(result), x.dtype)
    effects.warn_unless(
        ops.isfinite(basic.flat(result)[:1]),
        RuntimeWarning,
        "A convolution by FFT has spread a NaN or an infinity everywhere. Pass `method='direct'`.",
    )
    return basic.cast(result, x.dtype)


def _adjoint(y: Any) -> Array:
    return ops.flip(basic.conj(fixed(y)))


@overloads(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str, method: str) -> Array:
    return convolve(in1, _adjoint(in2), mode, method)


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, late: bool) -> Array:
    """With `late`, the mode "same" centres a kernel of even size on the later of its middle taps."""
    x, y = _operands(in1, in2, mode)
    require_choice("boundary", boundary, list(_BOUNDARIES))
    if x.ndim != 2:
        raise ShapeError(f"The inputs need two axes each, but are {x._type} and {y._type}.")
    parts = _kept(x, y, mode, (0, 1))
    if mode == "valid":
        return _directly(*((x, y) if x.size >= y.size else (y, x)), parts)
    if mode == "same" and late:
        parts = [(k // 2, n) for n, k in zip(x.shape, y.shape, strict=True)]
    fill = fixed(fillvalue)
    if fill.size != 1 or (is_complex(fill.dtype) and not is_complex(x.dtype)):
        raise ArgumentError(f"`fillvalue` is one {x.dtype.name}, not {fill._type}.")
    return _directly(x, y, parts, _BOUNDARIES[boundary], basic.reshape(fill, ()))


@overloads(scipy.signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Array:
    return _planar(in1, in2, mode, boundary, fillvalue, late=False)


@overloads(scipy.signal.correlate2d)
def correlate2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Array:
    return _planar(in1, _adjoint(in2), mode, boundary, fillvalue, late=True)


def _fitted_ends(length: int, degree: int, deriv: int) -> Any:
    """The matrix from a window to the derivative, at each point, of the polynomial fitted to it."""
    legendre, points = np.polynomial.legendre, np.linspace(-1, 1, length)
    slopes = legendre.legder(np.eye(degree + 1), deriv, 2 / max(length - 1, 1))
    return legendre.legval(points, slopes).T @ np.linalg.pinv(legendre.legvander(points, degree))


@overloads(scipy.signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any,
    delta: Any,
    axis: Any,
    mode: str,
    cval: Any,
) -> Array:
    require_choice("mode", mode, ("interp", "mirror", "constant", "nearest", "wrap"))
    data = fixed(x)
    data = basic.cast(data, FLOAT32 if data.dtype == FLOAT32 else FLOAT64)
    length, degree, deriv = basic.as_shape([window_length, polyorder, deriv])
    axis, half = basic.one_axis(axis, data.ndim), length // 2
    taps = scipy.signal.savgol_coeffs(length, degree, deriv)[::-1]
    weights = on_axes(basic.operand(taps, data.dtype), (axis,), data.ndim)
    scale: Array = basic.operand(delta, data.dtype) ** deriv
    if mode != "interp":
        return slid(extended(data, {axis: ((length - 1) // 2, half)}, mode, cval), weights) / scale
    n = data.shape[axis]
    if length > n:
        raise ShapeError(
            f"In the mode 'interp', the window of {length} must fit in the {n} samples. Shorten it, "
            "or choose another mode."
        )
    fit = _fitted_ends(length, degree, deriv).astype(data.dtype)

    def end(start: int, rows: Any) -> Array:
        window = basic.slice_axis(data, axis, start, start + length)
        return basic.move_axis(ops.tensordot(rows, window, ([1], [axis])), 0, axis)

    middle = basic.slice_axis(slid(data, weights), axis, 1 - length % 2, n - length + 1)
    parts = [end(0, fit[:half]), middle, end(n - length, fit[length - half :])]
    return basic.concatenate(parts, axis) / scale


@overloads(scipy.signal.hilbert)
def hilbert(x: Any, N: Any, axis: Any) -> Array:
    data = fixed(x)
    if is_complex(data.dtype):
        raise ArgumentError(f"`hilbert` takes a real signal, not {data._type}. Pass its `.real`.")
    axis = basic.one_axis(axis, data.ndim)
    (n,) = basic.as_shape([data.shape[axis] if N is None else N])
    spectrum = fft.rfft(data, n, axis)
    # Each positive frequency takes the share of its negative. Zero and Nyquist have none.
    gains = basic.operand(np.where(2 * np.arange(n // 2 + 1) % n, 2, 1), spectrum.dtype)
    return fft.ifft(spectrum * on_axes(gains, (axis,), data.ndim), n, axis)
