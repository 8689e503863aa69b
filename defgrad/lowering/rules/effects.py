"""Lowering of checks, hooks and callbacks.

Each reads the status and writes the next one. That chain of data is what keeps effects in order,
and what keeps them from running after a failure.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import io_callback
from numpy.typing import NDArray

from defgrad.ir import Type, prim
from defgrad.ir.expr import Opaque
from defgrad.lowering.emit import Context, Value, lowers
from defgrad.lowering.native.host_calls import HostCall
from defgrad.lowering.status import Status, hold_host_error, pack_detail
from defgrad.lowering.wire64 import from_wire, received, sent, to_wire, wire_type


@lowers(prim.check, context=True)
def _check(context: Context, pred: Value, *details: Value, failure: prim.Failure) -> Any:
    if pred.size == 0:
        return ()
    code = context.failures.codes[failure, tuple(detail.dtype for detail in details)]
    if pred.ndim:
        pred = lax.reshape(pred, (pred.size,))
        first = lax.argmin(pred, 0, np.int32)
        details = tuple(
            lax.dynamic_index_in_dim(lax.reshape(x, pred.shape), first, keepdims=False)
            for x in details
        )
        pred = lax.reduce_and(pred, (0,))
    status = context.current_status()
    fails = lax.bitwise_and(status.ok, lax.bitwise_not(pred))
    if failure.is_warning:
        *others, flags = status.details
        flags = lax.select(fails, flags | context.failures.bits[code], flags)
        context.status = status._replace(details=(*others, flags))
        return ()
    packed = [
        lax.select(fails, pack_detail(new), old)
        for new, old in zip(details, status.details, strict=False)
    ]
    context.status = Status(
        lax.select(fails, np.int32(code), status.code), (*packed, *status.details[len(packed) :])
    )
    return ()


def _on_host(
    context: Context,
    call: Callable[..., Any],
    work: Callable[[list[NDArray[Any]], list[NDArray[Any]]], None],
    operands: Sequence[Value],
    out_types: Sequence[Type],
) -> list[Value]:
    """Run `work(operands, outputs)`, which fills the outputs, unless something has failed.

    JAX narrows 64-bit values on the thread that runs a callback, so they are passed as 32-bit words.
    """
    in_types = [Type(x.shape, x.dtype) for x in operands]

    def host(code: Any, *words: Any) -> list[Any]:
        code = np.int32(code)
        outputs = [np.zeros(*type) for type in out_types]
        if code == 0:
            try:
                work(list(map(received, words, in_types)), outputs)
            except BaseException as error:
                code = hold_host_error(error)
        return [code, *map(sent, outputs, out_types)]

    status = context.current_status()
    wire_types = [Type((), status.code.dtype), *map(wire_type, out_types)]
    specs = [jax.ShapeDtypeStruct(*type) for type in wire_types]
    code, *results = call(host, specs, status.code, *map(to_wire, operands))
    context.status = status._replace(code=code)
    return list(map(from_wire, results, out_types))


@lowers(prim.hook, context=True)
def _hook(context: Context, *operands: Value, fn: Opaque) -> Any:
    def work(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        lanes, *values = inputs
        for lane in np.ndindex(lanes.shape):
            if lanes[lane]:
                fn.value(*(value[(*lane, ...)] for value in values))

    call = functools.partial(io_callback, ordered=context.ordered)
    return _on_host(context, call, work, operands, ())


@lowers(prim.callback, context=True)
def _callback(
    context: Context,
    *operands: Value,
    fn: Opaque,
    results: tuple[Type, ...],
    lanes: tuple[int, ...],
) -> Any:
    def work(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        if lanes:
            inputs = [np.broadcast_to(x, lanes + x.shape[len(lanes) :]) for x in inputs]
        for lane in np.ndindex(lanes) if lanes else [()]:
            computed = fn.value(*(value[(*lane, ...)] for value in inputs))
            for output, value in zip(outputs, computed, strict=True):
                output[lane] = value

    out_types = [result.with_shape(lanes + result.shape) for result in results]
    if context.is_direct:
        call = HostCall(work, [Type(x.shape, x.dtype) for x in operands], out_types)
        context.failures.host_calls.append(call)
        status = context.current_status()
        code, *outputs = call(status.code, *operands)
        context.status = status._replace(code=code)
        return outputs
    return _on_host(context, jax.pure_callback, work, operands, out_types)
