"""JAX's own settings: those that we follow, and those that must not reach our rules."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax

from defgrad.options import options

#: The `value` of each is this thread's setting, or `None`.
JAX_PRECISION: Any = jax.default_matmul_precision
JAX_DEVICE: Any = jax.default_device
_EMBEDDED_BYTES = "jax_embedded_constants_max_bytes"
_embedding = threading.RLock()


def settings_key() -> object:
    """Equal for settings, ours and JAX's, that trace and compile alike."""
    return options().key, JAX_PRECISION.value, JAX_DEVICE.value


def matmul_precision() -> str:
    return options().matmul_precision or JAX_PRECISION.value or "default"


def jit_is_disabled() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


@contextlib.contextmanager
def running_rules() -> Iterator[None]:
    """The settings that the lowering rules are written for, whatever the caller's are."""
    with (
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@contextlib.contextmanager
def embedding_constants() -> Iterator[None]:
    """Keep constants in the text of a program. Newer versions of JAX make arguments of large ones."""
    if _EMBEDDED_BYTES not in jax.config.values:
        yield
        return
    # JAX offers this setting only for the whole process. It changes no result.
    with _embedding:
        before = jax.config.values[_EMBEDDED_BYTES]
        jax.config.update(_EMBEDDED_BYTES, -1)
        try:
            yield
        finally:
            jax.config.update(_EMBEDDED_BYTES, before)
