"""Calling Python from XLA's CPU code, on XLA's own buffers.

JAX's callbacks take hundreds of microseconds, which is more than a sparse solve or a draw. This
takes a tenth of that.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from defgrad.ir import Type
from defgrad.lowering.native import ffi, machine
from defgrad.lowering.status import hold_host_error

Work = Callable[[list[NDArray[Any]], list[NDArray[Any]]], None]

#: Where a buffer of XLA's has the address of its data.
_DATA_OFFSET = 24
_Handler = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_void_p)] * 2)
_calls: weakref.WeakValueDictionary[int, HostCall] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _address(buffers: Any, position: int) -> int:
    return ctypes.c_void_p.from_address(buffers[position] + _DATA_OFFSET).value or 0


def _view(buffers: Any, position: int, type: Type) -> NDArray[Any]:
    memory: Any = (ctypes.c_char * type.nbytes).from_address(_address(buffers, position))
    return np.ndarray(type.shape, type.dtype, memory if type.nbytes else None)


@_Handler  # type: ignore[untyped-decorator]
def _dispatch(args: Any, results: Any) -> None:
    """The operands start with the status code, which is the first result too, and the call's number."""
    code = ctypes.c_int32.from_address(_address(results, 0))
    try:
        call = _calls[ctypes.c_int32.from_address(_address(args, 1)).value]
        outputs = [_view(results, i, type) for i, type in enumerate(call.out_types, 1)]
        for x in outputs:
            x[...] = 0
        if code.value == 0:
            call.work(
                [_view(args, i, type).copy() for i, type in enumerate(call.in_types, 2)], outputs
            )
    except BaseException as error:
        code.value = int(hold_host_error(error))


@functools.cache
def _target() -> str:
    address = ctypes.cast(_dispatch, ctypes.c_void_p).value
    body = f"call void inttoptr (i64 {address} to ptr)(ptr %args, ptr %results)\n  ret void"
    run = f"define internal void @run(ptr %frame, ptr %args, ptr %results) {{\n  {body}\n}}"
    return machine.registered(ffi.entry() + run)


class HostCall:
    """`work(operands, outputs)` fills the outputs. A program can call it for as long as this lives."""

    def __init__(self, work: Work, in_types: Sequence[Type], out_types: Sequence[Type]) -> None:
        self.work, self.in_types, self.out_types = work, in_types, out_types
        self._number = next(_numbers)
        _calls[self._number] = self

    def __call__(self, code: jax.Array, *operands: jax.Array) -> Any:
        """The next status code, and the outputs."""
        specs = [jax.ShapeDtypeStruct(*type) for type in (Type((), code.dtype), *self.out_types)]
        call = jax.ffi.ffi_call(_target(), specs, input_output_aliases={0: 0})
        return call(code, np.int32(self._number), *operands)
