"""A graph, compiled by XLA for one placement of its arguments."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from defgrad.ir import Graph
from defgrad.lowering.devices import (
    Placement,
    calling_jax,
    devices_in,
    platform_of,
    translated,
)
from defgrad.lowering.emit import as_function
from defgrad.lowering.status import Failures


def lower(
    graph: Graph, failures: Failures, placement: Placement, donated: Sequence[int] = ()
) -> jax.stages.Lowered:
    device = devices_in(placement)[0]
    program = as_function(graph, platform_of(device), failures)
    with calling_jax(None if any(placement) else device):
        specs = [
            jax.ShapeDtypeStruct(type.shape, type.dtype, sharding=sharding)
            for type, sharding in zip(graph.in_types, placement, strict=True)
        ]
        return jax.jit(program, donate_argnums=tuple(donated)).lower(*specs)


class Executable:
    """Runs a compiled program on buffers, and raises its failed checks."""

    def __init__(self, compiled: jax.stages.Compiled, failures: Failures) -> None:
        self._compiled = compiled
        self._failures = failures

    @staticmethod
    def of(lowered: jax.stages.Lowered, failures: Failures) -> Executable:
        with calling_jax():
            return Executable(lowered.compile(), failures)

    def __call__(self, buffers: Sequence[Any], x64: bool = True) -> list[Any]:
        """`x64` may be false, which is quicker, if JAX has no 64-bit host value to narrow."""
        try:
            if x64:
                with jax.enable_x64(True):
                    outputs, status = self._compiled(*buffers)
            else:
                outputs, status = self._compiled(*buffers)
            failure = None if status is None else self._failures.error_for(status)
        except (RuntimeError, MemoryError, ValueError) as error:
            raise translated(error) from None
        if failure is not None:
            raise failure
        return outputs  # type: ignore[no-any-return]

    def to_bytes(self) -> bytes:
        return pickle.dumps(
            ("lapack" in self.hlo(), serialize_executable.serialize(self._compiled))
        )

    @staticmethod
    def from_bytes(data: bytes, failures: Failures, placement: Placement) -> Executable:
        """Load what `to_bytes` gave. It runs code, so `data` must be trusted."""
        targets = devices_in(placement)
        calls_lapack, (code, inputs, outputs) = pickle.loads(data)
        with calling_jax():
            if calls_lapack:
                # JAX links LAPACK when it first lowers a call of it. Without that, a run crashes.
                jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
            compiled = serialize_executable.deserialize_and_load(
                code, inputs, outputs, backend=targets[0].client, execution_devices=targets
            )
        return Executable(compiled, failures)

    def hlo(self) -> str:
        """The program after XLA's own optimisations."""
        return self._compiled.as_text() or ""

    @property
    def temp_bytes(self) -> int:
        analysis: Any = self._compiled.memory_analysis()
        return int(analysis.temp_size_in_bytes)

    @property
    def flops(self) -> float:
        analysis: Any = self._compiled.cost_analysis()
        return max(float((analysis or {}).get("flops", 0.0)), 0.0)


def toolchain() -> str:
    """What an executable depends on, besides its program and its processor."""
    backend = jax.devices()[0].client
    settings = [jax.config.jax_default_matmul_precision, jax.config.jax_threefry_partitionable]  # type: ignore[attr-defined]
    return f"{jax.__version__} {metadata.version('jaxlib')} {backend.platform_version} {settings}"
