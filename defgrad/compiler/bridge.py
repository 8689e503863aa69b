"""Calling a compiled function on JAX tracers."""

from __future__ import annotations

from typing import Any

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.program import Program
from defgrad.errors import TraceError


def call_from_jax(program: Program, arguments: Arguments) -> Any:
    raise TraceError(f"`{program.name}` needs arrays to run, not a `Spec` or a JAX tracer.")
