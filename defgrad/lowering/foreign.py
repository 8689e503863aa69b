"""Recognising JAX's arrays, and taking in those of other libraries by DLPack."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from defgrad.lowering.devices import calling_jax


def is_jax_array(x: object) -> bool:
    return isinstance(x, jax.Array)


def is_jax_tracer(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def from_dlpack(x: Any) -> Any:
    """A NumPy array on the memory of `x` or, if NumPy cannot see it, a JAX copy."""
    try:
        return np.from_dlpack(x)
    except (BufferError, RuntimeError, TypeError):
        with calling_jax():
            return jax.dlpack.from_dlpack(x, copy=True)


def without_key_type(x: Any) -> Any:
    """A JAX array, with typed Threefry keys as the `uint32` pairs that `dg.random` takes."""
    is_key = not isinstance(x.dtype, np.dtype) and str(x.dtype) == "key<fry>"
    return jax.random.key_data(x) if is_key else x


def python_type_of(x: Any) -> type | None:
    """The type of the Python number that a JAX tracer stands for, if it stands for one."""
    if is_jax_tracer(x) and x.weak_type and not x.shape:
        for number in (int, float, complex):
            if x.dtype == jax.dtypes.canonicalize_dtype(number):
                return number
    return None
