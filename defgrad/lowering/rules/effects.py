"""Lowering of checks, hooks and callbacks.

Each reads the status and writes the next one. That chain of data is what keeps effects in order,
and what keeps them from running after a failure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import io_callback
from numpy.typing import NDArray

from defgrad.ir import Type, prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import is_complex, real_dtype
from defgrad.lowering.emit import Context, Value, lowers
from defgrad.lowering.status import Status, hold_host_error, pack_detail

_WORD = np.dtype(np.uint32)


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
    packed = [
        lax.select(fails, pack_detail(new), old)
        for new, old in zip(details, status.details, strict=False)
    ]
    context.status = Status(
        lax.select(fails, np.int32(code), status.code), (*packed, *status.details[len(packed) :])
    )
    return ()


# JAX narrows 64-bit values on the thread that runs a callback, so they cross as 32-bit words.


def _is_wide(type: Type) -> bool:
    return real_dtype(type.dtype).itemsize == 8


def _wire_type(type: Type) -> Type:
    return Type((*type.shape, type.dtype.itemsize // 4), _WORD) if _is_wide(type) else type


def _to_wire(x: Value) -> Value:
    if not _is_wide(Type(x.shape, x.dtype)):
        return x
    parts = [lax.real(x), lax.imag(x)] if is_complex(x.dtype) else [x]
    return lax.concatenate([lax.bitcast_convert_type(part, _WORD) for part in parts], x.ndim)


def _from_wire(words: Value, type: Type) -> Value:
    if not _is_wide(type):
        return words
    if not is_complex(type.dtype):
        return lax.bitcast_convert_type(words, type.dtype)
    real, imag = lax.split(words, (2, 2), type.ndim)
    return lax.complex(*(lax.bitcast_convert_type(part, np.float64) for part in (real, imag)))


def _received(words: Any, type: Type) -> NDArray[Any]:
    return np.array(words, order="C").view(type.dtype).reshape(type.shape)


def _sent(x: NDArray[Any], type: Type) -> NDArray[Any]:
    wire = _wire_type(type)
    return x.reshape(-1).view(wire.dtype).reshape(wire.shape)


def _on_host(
    context: Context,
    call: Callable[..., Any],
    work: Callable[[list[NDArray[Any]], list[NDArray[Any]]], None],
    operands: Sequence[Value],
    out_types: Sequence[Type],
) -> list[Value]:
    """Run `work(operands, outputs)`, which fills the outputs, unless something has failed."""
    in_types = [Type(x.shape, x.dtype) for x in operands]

    def host(code: Any, *words: Any) -> list[Any]:
        code = np.int32(code)
        outputs = [np.zeros(*type) for type in out_types]
        if code == 0:
            try:
                work(list(map(_received, words, in_types)), outputs)
            except BaseException as error:
                code = hold_host_error(error)
        return [code, *map(_sent, outputs, out_types)]

    status = context.current_status()
    wire_types = [Type((), status.code.dtype), *map(_wire_type, out_types)]
    specs = [jax.ShapeDtypeStruct(*type) for type in wire_types]
    code, *results = call(host, specs, status.code, *map(_to_wire, operands))
    context.status = status._replace(code=code)
    return list(map(_from_wire, results, out_types))


@lowers(prim.hook, context=True)
def _hook(context: Context, *operands: Value, fn: Opaque) -> Any:
    def work(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        lanes, *values = inputs
        for lane in np.ndindex(lanes.shape):
            if lanes[lane]:
                fn.value(*(value[(*lane, ...)] for value in values))

    return _on_host(context, io_callback, work, operands, ())


@lowers(prim.callback, context=True)
def _callback(
    context: Context,
    *operands: Value,
    fn: Opaque,
    results: tuple[Type, ...],
    lanes: tuple[int, ...],
) -> Any:
    def work(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        for lane in np.ndindex(lanes):
            computed = fn.value(*(value[(*lane, ...)] for value in inputs))
            for output, value in zip(outputs, computed, strict=True):
                output[lane] = value

    out_types = [result.with_shape(lanes + result.shape) for result in results]
    return _on_host(context, jax.pure_callback, work, operands, out_types)
