"""Run-time checks, printing, and other calls back into Python."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import CheckError
from defgrad.ir import prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import BOOL, is_complex
from defgrad.lowering.status import raised_again
from defgrad.ops.core import basic
from defgrad.source import Source, user_source
from defgrad.tracer import replay, tree
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind_all, current_source
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.placeholders import filled_in, split_placeholders
from defgrad.tracer.scope import outside_traces, state
from defgrad.upcalls import runtime

_T = TypeVar("_T")


def _stage_check(
    pred: Array,
    error: type[Exception] | Opaque,
    message: str,
    details: Sequence[Array],
    source: Source | None = None,
    is_limit: bool = False,
) -> None:
    source = source or (current_source(state.scope) if state.scope else user_source())
    operands = basic.broadcast_together([pred, *details])
    bind_all(prim.check, operands, {"failure": prim.Failure(error, message, source, is_limit)})


def limit(
    pred: Array, error: type[Exception], message: str, *details: Array, source: Source | None = None
) -> None:
    """Like `require`, for a limit of ours. Python would raise nothing, so no handler can catch it."""
    if state.scope is not None and (
        any(map(is_traced, (pred, *details))) or not np.all(np.asarray(pred))
    ):
        _stage_check(pred, error, message, details, source, is_limit=True)
    else:
        require(pred, error, message, *details)


def _is_handled(pred: Array, error: type[Exception], text: str) -> bool:
    """Whether a `try` around the running code catches `error`, and has been branched to."""
    return (
        state.scope is not None
        and not state.scope.rewriting
        and runtime.is_handling()
        and runtime.branches_on(~pred, error(text))
    )


def require(pred: Array, error: type[Exception], message: str, *details: Array) -> None:
    """Raise `error` unless all of `pred` holds: now if that is known, or else at run time.

    The details at the first false element fill the fields of the format string `message`.
    """
    pred, details = pred._unpadded(True), tuple(x._unpadded(0) for x in details)
    if any(map(is_traced, (pred, *details))):
        if not _is_handled(pred, error, re.sub(r"\{.*?\}", "?", message)):
            _stage_check(pred, error, message, details)
    elif not (holds := np.asarray(pred)).all():
        first = np.unravel_index(holds.argmin(), holds.shape)
        raise error(message.format(*(np.broadcast_to(x, holds.shape)[first] for x in details)))


def escaped(text: str) -> str:
    """`text` as a part of a check's message, in which braces mark the fields."""
    return text.replace("{", "{{").replace("}", "}}")


def warn_unless(pred: Array, category: type[Warning], message: str) -> None:
    """Warn at the end of each call in which some of `pred` has been false."""
    _stage_check(pred, category, message, ())


def check_text(
    pred: Array, error: type[Exception] | Opaque, text: str, source: Source | None = None
) -> None:
    """Stage a check whose message may have traced scalars formatted into it."""
    if isinstance(error, type) and _is_handled(pred, error, text):
        return
    literals, values = split_placeholders(text)
    literals = list(map(escaped, literals))
    message, details = literals[0], []
    for (value, spec), literal in zip(values, literals[1:], strict=True):
        if value.shape or is_complex(value.dtype):
            message += f"<{value._operand()._unpadded(0)._type}>{literal}"
        else:
            message += f"{{:{spec}}}{literal}"
            details.append(value)
    _stage_check(pred, error, message, details, source)


def check(pred: ArrayLike, message: str = "A check failed.") -> None:
    """Raise `CheckError` from the call unless every element of `pred` is true.

    Traced scalars in an f-string `message` show their run-time values.
    """
    holds = basic.operand(pred, BOOL)._unpadded(True)
    if state.scope is not None:
        check_text(holds, CheckError, str(message))
    elif not np.asarray(holds).all():
        raise CheckError(message)


def without_padding(
    fn: Callable[..., _T], values: Sequence[Array]
) -> tuple[Callable[..., _T], Sequence[Array]]:
    """A function that calls `fn` with `values` at their true lengths, and the operands it takes."""
    if all(type(x) is Array for x in values):
        return fn, values
    leaves, structure = tree.flatten([x._opened() for x in values])
    statics = [None if isinstance(leaf, Array) else leaf for leaf in leaves]

    @functools.wraps(fn)
    def call(*buffers: NDArray[Any]) -> _T:
        remaining = map(concrete, buffers)
        with outside_traces():
            closed = tree.unflatten(
                structure, [next(remaining) if x is None else x for x in statics]
            )
            return fn(*tree.map(np.array, closed))

    return call, [leaf for leaf in leaves if isinstance(leaf, Array)]


def call_later(fn: Callable[..., object], values: Sequence[Array], key: object) -> None:
    if state.scope is None:
        fn(*map(np.array, values))
        return
    fn, values = without_padding(fn, values)
    if (ticket := state.scope.trace[replay.Ticket].array) is not None:
        fn, values, key = replay.counted(fn), [ticket, *values], ("counted", key)
    bind_all(prim.hook, [concrete(np.array(True)), *values], {"fn": Opaque(fn, repr(key))})


def with_text_later(text: str, use: Callable[[str], object], name: str, key: object) -> None:
    """Call `use(text)` at run time, with the values that the traced arrays in it have then."""
    literals, fields = split_placeholders(text)
    specs = [spec for _, spec in fields]

    def call(*values: NDArray[Any]) -> None:
        use(filled_in(literals, values, specs))

    call.__name__ = name
    call_later(call, [value for value, _ in fields], (name, literals, specs, key))


def raise_later(error: Exception, source: Source) -> None:
    """Raise a copy of `error` at run time, with the values that its traced parts have then."""
    text = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    literals, fields = split_placeholders(text)
    contents = error.args, vars(error)
    if not any(map(is_traced, tree.leaves(contents))) and not any(x.shape for x, _ in fields):
        check_text(basic.operand(False), Opaque(error), text, source)
        return

    # A check carries only the scalars in a message, so this one is made on the host.
    leaves, structure = tree.flatten(contents)
    operands = [leaf._detached() for leaf in leaves if is_traced(leaf)]
    statics = [None if is_traced(leaf) else leaf for leaf in leaves]
    specs = [spec for _, spec in fields]

    def throw(*values: NDArray[Any]) -> None:
        remaining = iter(values)
        filled = [next(remaining)[()] if x is None else x for x in statics]
        args, attributes = tree.unflatten(structure, filled)
        if specs:
            args = (filled_in(literals, list(remaining), specs), *args[1:])
        copy = raised_again(error, args, source)
        vars(copy).update({k: x for k, x in attributes.items() if k != "__notes__"})
        raise copy

    call_later(throw, operands + [x for x, _ in fields], id(error))


def print_later(*args: Any, **print_options: Any) -> None:
    """`print` at run time, with the values that traced arrays, also in strings, have then."""
    separator = print_options.pop("sep", None)
    text = (" " if separator is None else separator).join(map(str, args))
    key = {name: id(value) for name, value in print_options.items()}
    with_text_later(text, lambda line: print(line, **print_options), "print", key)


def print_value(x: _T, label: str | None = None) -> _T:
    """Return `x`, and print it at run time.

    >>> _ = dg.defn(lambda x: dg.print_value(2 * x, "doubled"))(1.5)
    doubled: 3.0
    """
    print_later(*([] if label is None else [f"{label}:"]), x)
    return x
