"""Without `jax.enable_x64`, JAX narrows 64-bit values. An integer must not change on the way."""

from __future__ import annotations

import warnings
from types import FrameType
from typing import Any

import jax
import numpy as np

from defgrad.errors import IntegerOverflowError
from defgrad.ir import DType
from defgrad.ir.types import is_inexact, is_integer
from defgrad.lowering.devices import on_default_device, to_host


def dtype_in_jax(dtype: DType) -> DType:
    """What `dtype` becomes in JAX's current precision."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def narrowed_range(dtype: DType) -> np.iinfo[Any] | None:
    """The range that is left, if `dtype` is an integer type that JAX narrows."""
    narrow = dtype_in_jax(dtype) if is_integer(dtype) else dtype
    return None if narrow == dtype else np.iinfo(narrow)


def overflow_message(dtype: DType) -> str:
    """It has a field for the integer."""
    return (
        f"JAX would narrow the integer {{}} to {dtype_in_jax(dtype).name}, in which it does not fit. "
        "Turn on `jax.enable_x64`, or cast with `astype` to let it wrap around."
    )


def require_fit_in_jax(buffer: Any) -> None:
    if buffer.size and (limits := narrowed_range(buffer.dtype)):
        host = to_host(buffer)
        for extreme in (int(host.min()), int(host.max())):
            if not limits.min <= extreme <= limits.max:
                raise IntegerOverflowError(overflow_message(buffer.dtype).format(extreme))


def handed_to_jax(buffer: Any, weak: bool) -> Any:
    """`buffer` as a JAX array of JAX's current precision."""
    require_fit_in_jax(buffer)
    narrow = dtype_in_jax(buffer.dtype)
    if narrow != buffer.dtype and is_inexact(narrow) and not weak:
        warnings.warn(
            f"JAX will narrow this {buffer.dtype.name} array to {narrow.name}. Wrap the JAX function "
            "in `dg.from_jax` to keep its precision, or cast with `astype`.",
            RuntimeWarning,
            stacklevel=1,
        )
    with jax.ensure_compile_time_eval():
        if weak and not buffer.shape:
            return jax.numpy.asarray(buffer.item())
        return on_default_device(
            buffer if narrow == buffer.dtype else to_host(buffer).astype(narrow)
        )


def is_jaxs(frame: FrameType | None) -> bool:
    """JAX also takes arrays by NumPy's protocols, in which only the caller's frame tells that."""
    return frame is not None and frame.f_globals.get("__name__", "").startswith("jax.")


def is_concrete_operator(frame: FrameType | None) -> bool:
    """Whether `frame` is that of a binary operator on a JAX array that is not a tracer."""
    if frame is None or not is_jaxs(frame) or frame.f_code.co_varnames[:2] != ("self", "other"):
        return False
    return not isinstance(frame.f_locals["self"], jax.core.Tracer)
