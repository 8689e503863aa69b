"""Lowering of native kernels: a call through XLA's foreign function interface."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from defgrad.ir import Graph, prim
from defgrad.lowering.emit import Context, Value, lowers
from defgrad.lowering.native import machine
from defgrad.lowering.native.kernels import kernel_for
from defgrad.lowering.status import Status, may_fail


@lowers(prim.routine)
def _routine(*operands: Value, code: prim.Routine) -> Any:
    name, aliases = machine.registered(code.text), {len(operands) - 1: 0} if code.adds else {}
    call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(*code.result), input_output_aliases=aliases)
    return call(*operands)


@lowers(prim.kernel, context=True)
def _kernel(context: Context, *operands: Value, body: Graph) -> Any:
    kernel, status = kernel_for(body, context.failures, context.probe), context.current_status()
    words = [status.code, *status.details]
    types = [
        *((x.shape, x.dtype) for x in words),
        *body.out_types,
        ((kernel.scratch_bytes,), np.uint8),
    ]
    call = jax.ffi.ffi_call(
        machine.registered(kernel.text),
        [jax.ShapeDtypeStruct(*type) for type in types],
        input_output_aliases=kernel.aliases,
    )
    tolerated = np.int32(0) if context.watch is None else context.watch.tolerated
    results = call(*words, tolerated, *operands)
    if may_fail(body):
        context.status = Status(results[0], tuple(results[1 : len(words)]))
    return results[len(words) : -1]
