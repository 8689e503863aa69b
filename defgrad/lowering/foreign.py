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
