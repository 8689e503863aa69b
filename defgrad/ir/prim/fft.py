"""The discrete Fourier transform."""

from __future__ import annotations

from defgrad.ir.prim.declare import primitive, require, require_kind
from defgrad.ir.types import Shape, Type, complex_dtype, real_dtype


@primitive()
def fft(x: Type, *, lengths: Shape, inverse: bool, real: bool) -> Type:
    """Transform the last one to three axes. The inverse divides by the number of points.

    With `real` the signal is real, and the spectrum has only the first half of its last axis. The
    inverse ignores whatever no real signal could have given.
    """
    require_kind("fft", x.dtype, "f" if real and not inverse else "c")
    signal = x.with_shape(x.shape[: -len(lengths)] + lengths)
    spectrum = Type(signal.shape, complex_dtype(x.dtype))
    if real:
        signal = signal.with_dtype(real_dtype(x.dtype))
        spectrum = spectrum.with_shape((*signal.shape[:-1], lengths[-1] // 2 + 1))
    require(x == (spectrum if inverse else signal), f"{x} has no transform of lengths {lengths}.")
    return signal if inverse else spectrum
