"""A graph, compiled by XLA for one placement of its arguments."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Sequence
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
from defgrad.lowering.forks import process
from defgrad.lowering.host_checks import HostChecks
from defgrad.lowering.native import interrupts, machine
from defgrad.lowering.native.probe import Probe
from defgrad.lowering.settings import jit_is_disabled, running_rules
from defgrad.lowering.status import Failures, calls_host, polls
from defgrad.lowering.unfused import KEEP_BARRIERS, unfused_nodes
from defgrad.options import options


def lower(
    graph: Graph,
    failures: Failures,
    placement: Placement,
    donated: Sequence[int] = (),
    name: str = "program",
    probe: Probe | None = None,
) -> jax.stages.Lowered:
    device, *others = devices_in(placement)
    platform = platform_of(device)
    is_one_cpu = platform == "cpu" and not others
    unfused = unfused_nodes(graph) if is_one_cpu else frozenset()
    is_direct = is_one_cpu and calls_host(graph) and options().native and machine.is_available()
    program = as_function(graph, platform, failures, False, unfused, is_direct, probe)
    program.__name__ = name
    settings = KEEP_BARRIERS if unfused else None
    with calling_jax(None if any(placement) else device), running_rules():
        specs = [
            jax.ShapeDtypeStruct(type.shape, type.dtype, sharding=sharding)
            for type, sharding in zip(graph.in_types, placement, strict=True)
        ]
        jitted = jax.jit(program, donate_argnums=tuple(donated), compiler_options=settings)
        more = {"watch": interrupts.watch()} if polls(graph) else {}
        return jitted.lower(*specs, **more)


def stablehlo_of(lowered: jax.stages.Lowered) -> str:
    """The text of a program, in which each operation's location is the user's line."""
    text = lowered.as_text(debug_info=True)
    scopes = dict(re.findall(r'^(#loc\d*) = loc\(("(?:[^"\\]|\\.)*")\(', text, re.MULTILINE))

    def located(match: re.Match[str]) -> str:
        return f" loc({scopes[match[1]]})" if "/" in scopes.get(match[1], "") else ""

    body = re.sub(r"^#loc\d* = .*\n?", "", text, flags=re.MULTILINE)
    return re.sub(r' loc\((?:(#loc\d*)|unknown|"(?:[^"\\]|\\.)*"(?:\(#loc\d*\))?)\)', located, body)


class Executable:
    """Runs a compiled program on buffers, and raises its failed checks."""

    def __init__(self, compiled: jax.stages.Compiled, failures: Failures) -> None:
        self._compiled = compiled
        self._failures = failures
        #: The checks that were taken out of the program.
        self.host_checks: HostChecks | None = None
        self._run: Callable[..., Any] = compiled
        if compiled.args_info[1]:
            self._run = lambda *buffers: compiled(*buffers, watch=interrupts.watch())

    @staticmethod
    def of(lowered: jax.stages.Lowered, failures: Failures) -> Executable:
        with calling_jax():
            return Executable(lowered.compile(), failures)

    def __call__(self, buffers: Sequence[Any], x64: bool = True) -> list[Any]:
        """`x64` may be false, which is quicker, if JAX has no 64-bit host value to narrow."""
        if process.is_forked:
            process.use_devices()
        if self.host_checks is not None:
            self.host_checks(buffers)
        try:
            if x64:
                with jax.enable_x64(True):
                    outputs, status = self._run(*buffers)
            else:
                outputs, status = self._run(*buffers)
            failure = None if status is None else self._failures.error_for(status)
        except (RuntimeError, MemoryError, ValueError) as error:
            # JAX refuses before it runs anything. Asking first would slow every call.
            if jit_is_disabled() and "Disable jit" in str(error):
                with jax.disable_jit(False):
                    return self(buffers, x64)
            raise translated(error) from None
        if failure is not None:
            raise failure
        return outputs  # type: ignore[no-any-return]

    def to_bytes(self) -> bytes:
        text, program = self.hlo(), serialize_executable.serialize(self._compiled)
        return pickle.dumps(("lapack" in text, machine.kernels_in(text), program))

    @staticmethod
    def from_bytes(data: bytes, failures: Failures, placement: Placement) -> Executable:
        """Load what `to_bytes` gave. It runs code, so `data` must be trusted."""
        targets = devices_in(placement)
        calls_lapack, kernels, (code, inputs, outputs) = pickle.loads(data)
        machine.restore(kernels)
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


def toolchain() -> str:
    """What an executable depends on, besides its program and its processor."""
    backend = jax.devices()[0].client
    # Which settings reach XLA changes with JAX's version, so all of them count.
    with calling_jax(), running_rules():
        settings = sorted(jax.config.values.items())
    versions = jax.__version__, metadata.version("jaxlib"), machine.version()
    return f"{versions} {backend.platform_version} {settings}"
