"""Life inside JAX: a compiled function on JAX tracers, and our arrays as its values.

A graph enters a JAX program as one operation, which `lowering.embedding` defines.
When JAX asks for its derivative or its batched form, it gets ours: another graph, entered likewise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.experimental.hijax import register_hitype
from jax.interpreters.xla import canonicalize_dtype_handlers

from defgrad.batching.batcher import Batcher, flagged
from defgrad.compiler.arguments import Arguments
from defgrad.compiler.program import Program
from defgrad.errors import IntegerOverflowError, TraceError
from defgrad.grad.masks import dense_where, densified
from defgrad.grad.reverse import differentiate
from defgrad.ir import Graph, Type, prim
from defgrad.ir.expr import per_graph
from defgrad.ir.prune import without_effects
from defgrad.ir.spec import Spec
from defgrad.ir.types import is_inexact
from defgrad.lowering import wire64
from defgrad.lowering.devices import to_host
from defgrad.lowering.embedding import Embedded
from defgrad.lowering.emit import as_function
from defgrad.lowering.foreign import is_jax_tracer
from defgrad.lowering.narrowing import (
    dtype_in_jax,
    narrowed_range,
    overflow_message,
)
from defgrad.lowering.status import Failures, Status, may_fail
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.passes.pipeline import optimise
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.scope import outside_traces

#: The concrete values among a graph's operands, by position. JAX's transforms never see them.
_Known = dict[int, Any]


def _with_results_checked(graph: Graph) -> Graph:
    """`graph`, failing at run time if JAX would change an integer among its results."""

    def run(args: list[Array]) -> list[Array]:
        results = staging.inline(graph, args)
        for x in results:
            if limits := narrowed_range(x.dtype):
                fits = (x >= limits.min) & (x <= limits.max)
                require(fits, IntegerOverflowError, overflow_message(x.dtype), x)
        return results

    narrowed = any(narrowed_range(type.dtype) for type in graph.out_types)
    return staging.build_graph(run, graph.in_types) if narrowed else graph


@per_graph
def _entry(graph: Graph, known: tuple[int, ...], x64: bool) -> Callable[..., list[Any]]:
    """`graph` as a JAX function. It takes the known operands as words."""
    graph = _with_results_checked(graph)
    failures = Failures(graph)
    narrow = [type.with_dtype(dtype_in_jax(type.dtype)) for type in graph.out_types]
    ordered = any(node.op is prim.hook for node in graph.walk())

    @functools.cache
    def optimised(platform: str) -> Graph:
        with outside_traces():
            return optimise(graph, platform)

    # The optimiser may prove every check, and then the program needs no way to the host.
    report_types = failures.wire_types() if may_fail(graph) and may_fail(optimised("any")) else []

    def run(platform: str, *args: Any) -> list[Any]:
        operands = [
            wire64.from_wire(x, type) if i in known else lax.convert_element_type(x, type.dtype)
            for i, (x, type) in enumerate(zip(args, graph.in_types, strict=True))
        ]
        outputs, status = as_function(optimised(platform), platform, failures, ordered)(*operands)
        results = [
            lax.convert_element_type(x, t.dtype) for x, t in zip(outputs, narrow, strict=True)
        ]
        if report_types:
            code, details = status or failures.clear()
            results += [code, *map(wire64.to_wire, details)]
        return results

    def raise_failure(code: Any, *details: Any) -> None:
        unpacked = tuple(wire64.received(x, Type((), np.dtype(np.uint64))) for x in details)
        if error := failures.error_for(Status(jax.numpy.asarray(code), unpacked)):  # type: ignore[arg-type]
            raise error

    program = Embedded(run, narrow + report_types, ordered)

    @jax.jit
    def checked(*args: Any) -> list[Any]:
        results = program(*args)
        outputs, report = results[: len(narrow)], results[len(narrow) :]
        if report and ordered:
            # In order, so that the hooks of later calls do not run after a failure.
            io_callback(raise_failure, None, *report, ordered=True)
        elif report:
            lax.cond(
                report[0] != 0, lambda: jax.debug.callback(raise_failure, *report), lambda: None
            )
        return outputs

    return checked


@per_graph
def _batched(graph: Graph, size: int, flags: tuple[bool, ...]) -> Graph:
    batcher = Batcher(size)
    types = [
        t.with_shape((size, *t.shape)) if f else t
        for t, f in zip(graph.in_types, flags, strict=True)
    ]
    return staging.build_graph(
        lambda args: list(map(batcher.spread, batcher.run(graph, flagged(args, flags)))), types
    )


@per_graph
def _backward(graph: Graph, wanted: tuple[bool, ...]) -> Graph:
    """From (the operands, the float results' cotangents) to the wanted operands', as JAX has them."""
    floats = [is_inexact(type.dtype) for type in graph.out_types]
    joint = differentiate(without_effects(graph), dense_where(wanted), dense_where(floats))

    def run(args: list[Array]) -> list[Array]:
        count = len(wanted)
        results = staging.inline(joint.graph, args[:count] + list(map(basic.conj, args[count:])))
        gradients = densified(results[len(floats) :], joint.layout, graph.in_types)
        return [basic.conj(g) for g, flag in zip(gradients, wanted, strict=True) if flag]

    return staging.build_graph(run, joint.graph.in_types)


def _merged(known: _Known, others: Sequence[Any]) -> list[Any]:
    remaining = iter(others)
    return [known[i] if i in known else next(remaining) for i in range(len(known) + len(others))]


def _call_batchable(graph: Graph, known: _Known, tracers: Sequence[Any]) -> list[Any]:
    @jax.custom_batching.custom_vmap
    def call(*tracers: Any) -> list[Any]:
        return _entry(graph, tuple(known), jax.enable_x64.value)(*_merged(known, tracers))

    @call.def_vmap
    def in_lanes(size: int, flags: list[bool], *tracers: Any) -> tuple[list[Any], list[bool]]:
        batched = _batched(graph, size, tuple(_merged(dict.fromkeys(known, False), flags)))
        return _call_batchable(batched, known, tracers), [True] * len(graph.outputs)

    return call(*tracers)  # type: ignore[no-any-return]


def _call(graph: Graph, known: _Known, tracers: Sequence[Any]) -> list[Any]:
    @jax.custom_vjp
    def call(*tracers: Any) -> list[Any]:
        return _call_batchable(graph, known, tracers)

    def forward(*given: Any) -> tuple[list[Any], Any]:
        values = [x.value for x in given]
        return call(*values), [[x.value] * x.perturbed or (x.value,) for x in given]

    def backward(saved: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        # Residuals are arrays alone, so a list in the place of a tuple marks a perturbed one.
        flags = [isinstance(x, list) for x in saved]
        seeds = [
            lax.full(g.shape, 0, g.dtype)
            if isinstance(g, jax.custom_derivatives.SymbolicZero)
            else g
            for g, type in zip(cotangents, graph.out_types, strict=True)
            if is_inexact(type.dtype)
        ]
        pullback = _backward(graph, tuple(_merged(dict.fromkeys(known, False), flags)))
        gradients = iter(_call(pullback, known, [x for (x,) in saved] + seeds))
        return tuple(next(gradients) if flag else None for flag in flags)

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call(*tracers)


def call_from_jax(program: Program, arguments: Arguments) -> Any:
    """Run `program` on arguments that hold JAX tracers, to get JAX values."""
    if any(isinstance(x, Spec) for x in arguments.buffers):
        raise TraceError(
            f"A `Spec` has no values to run `{program.name}` on. Give it to `.trace` or `.compile`."
        )
    program.results.require_fixed_shapes(program.name, "JAX")
    operands = program.captures + arguments.buffers
    known = {
        i: wire64.sent(np.array(to_host(x), type.dtype), type)
        for i, (x, type) in enumerate(zip(operands, program.graph.in_types, strict=True))
        if not is_jax_tracer(x)
    }
    return program.results.filled(
        _call(program.graph, known, list(filter(is_jax_tracer, operands)))
    )


def _type_in_jax(x: Array) -> Any:
    if is_traced(x) or x._weak:
        return jax.typeof(x._for_jax())
    if (dtype := dtype_in_jax(x.dtype)) != x.dtype:
        return jax.core.ShapedArray(x.shape, dtype)
    return jax.typeof(x._now()._value)


# A leaf, and not a pytree: `jax.jit` would drop the node, and change the structure around it.
register_hitype(Array, _type_in_jax)
canonicalize_dtype_handlers[Array] = Array._for_jax
