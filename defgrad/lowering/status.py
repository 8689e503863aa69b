"""Run-time failures, as a value that travels through the program and is raised after it."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from defgrad.errors import Error, located
from defgrad.ir import DType, Graph, Type, prim
from defgrad.ir.expr import Opaque, per_graph
from defgrad.lowering.wire64 import wire_type
from defgrad.source import Source

_REACH_HOST = (prim.check, prim.hook, prim.callback, prim.poll)
#: The code of a program that Ctrl-C has ended.
INTERRUPTED = 2**31 - 1

_LIMIT = "__defgrad_limit__"

_tickets = itertools.count()
_host_errors: dict[int, BaseException] = {}


class Status(NamedTuple):
    #: Zero while all is well, positive for a failed check, negative for an error on the host.
    code: jax.Array
    #: The bits of the failed check's details, each as a uint64. If the program can warn, one more
    #: word has a bit for each warning.
    details: tuple[jax.Array, ...]

    @property
    def ok(self) -> jax.Array:
        return lax.eq(self.code, np.int32(0))


class Watch(NamedTuple):
    """The extra arguments of a program that polls, from `native/interrupts.py`."""

    tolerated: Any
    alarm: Any


@per_graph
def may_fail(graph: Graph) -> bool:
    return any(node.op in _REACH_HOST for node in graph.walk())


@per_graph
def calls_host(graph: Graph) -> bool:
    """Whether running `graph` calls back into Python."""
    return any(node.op in (prim.hook, prim.callback) for node in graph.walk())


@per_graph
def polls(graph: Graph) -> bool:
    return any(node.op is prim.poll for node in graph.walk())


def hold_host_error(error: BaseException) -> np.int32:
    """Keep an exception from a hook or callback until the call ends, and give its code."""
    code = -1 - next(_tickets) % 2**30
    _host_errors[code] = error
    return np.int32(code)


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def pack_detail(value: jax.Array) -> jax.Array:
    if value.dtype != np.bool_:
        value = lax.bitcast_convert_type(value, _unsigned(value.dtype))
    return lax.convert_element_type(value, np.uint64)


def _unpack_detail(packed: Any, dtype: DType) -> Any:
    return np.asarray(packed).astype(_unsigned(dtype)).view(dtype)[()]


class Failures:
    """The checks of a graph, numbered. The numbers hold for its optimised forms too."""

    def __init__(self, graph: Graph | None = None) -> None:
        #: What the compiled program calls on the host, kept alive by its executable through this.
        self.host_calls: list[object] = []
        checks = [node for node in graph.walk() if node.op is prim.check] if graph else []
        kinds = dict.fromkeys(
            (node.attrs["failure"], tuple(x.type.dtype for x in node.inputs[1:])) for node in checks
        )
        self.kinds: list[tuple[prim.Failure, tuple[DType, ...]]] = list(kinds)
        self.codes = {kind: code for code, kind in enumerate(self.kinds, 1)}
        warned = [code for (failure, _), code in self.codes.items() if failure.is_warning]
        #: The bit for each code that is a warning. Beyond 64, they share the last.
        self.bits = {code: np.uint64(1 << min(i, 63)) for i, code in enumerate(warned)}
        self.n_details = max((len(dtypes) for _, dtypes in self.kinds), default=0) + bool(warned)

    def clear(self) -> Status:
        detail = lax.full((), 0, np.uint64)
        return Status(lax.full((), 0, np.int32), (detail,) * self.n_details)

    def wire_types(self) -> list[Type]:
        """The types of a status's code and details, in a form that JAX does not narrow."""
        detail = wire_type(Type((), np.dtype(np.uint64)))
        return [Type((), np.dtype(np.int32)), *[detail] * self.n_details]

    def _warn(self, flags: Any) -> None:
        for code, bit in self.bits.items():
            if flags & bit:
                failure = self.kinds[code - 1][0]
                category: Any = failure.error
                place = (failure.source or ("<unknown>", 0))[:2]
                warnings.warn_explicit(failure.message, category, *place)

    def error_for(self, status: Status) -> BaseException | None:
        """Wait for the program to end, issue its warnings, and give its first failure."""
        code = int(np.asarray(status.code.block_until_ready()))
        if self.bits:
            self._warn(np.asarray(status.details[-1]))
        if code <= 0:
            return _host_errors.pop(code) if code else None
        if code == INTERRUPTED:
            return KeyboardInterrupt()
        failure, dtypes = self.kinds[code - 1]
        return error_of(failure, list(map(_unpack_detail, status.details, dtypes)))


def error_of(failure: prim.Failure, details: Sequence[Any]) -> BaseException:
    """The exception for a failed check."""
    message = failure.message.format(*details)
    if isinstance(failure.error, Opaque):
        args = failure.error.value.args
        args = (message, *args[1:]) if details else args
        return raised_again(failure.error.value, args, failure.source)
    if issubclass(failure.error, Error):
        error: BaseException = failure.error(message, failure.source)
    else:
        error = _noted(failure.error(message), failure.source)
    if failure.is_limit:
        vars(error)[_LIMIT] = None if failure.room is None else (failure.room, int(details[0]))
    return error


def is_limit(error: BaseException) -> bool:
    """Whether a program raised `error` where Python would have raised nothing, or something else."""
    return _LIMIT in vars(error)


def overflowed(error: BaseException) -> tuple[int, int] | None:
    """If a length did not fit its capacity: the number of the capacity, and the length."""
    return vars(error).get(_LIMIT)


def _noted(error: BaseException, source: Source | None) -> BaseException:
    error.add_note(located("Raised at run time", source))
    return error


def raised_again(
    original: BaseException, args: tuple[Any, ...], source: Source | None
) -> BaseException:
    """A fresh exception like `original`. Its class's `__init__` may not take `args`, so is not run."""
    error = type(original).__new__(type(original), *original.__reduce__()[1])
    error.args, error.__cause__ = args, original.__cause__
    vars(error).update({name: copy.copy(value) for name, value in vars(original).items()})
    return _noted(error, source)
