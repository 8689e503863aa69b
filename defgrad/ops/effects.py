"""Checks, hooks, printing and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import CheckError, DTypeError, ShapeError
from defgrad.ir import Type, prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import BOOL, as_dtype, is_complex
from defgrad.lowering.status import raised_again
from defgrad.ops import basic
from defgrad.ops.deferred import Deferred
from defgrad.source import Source, user_source
from defgrad.tracer import tree
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind_all, current_source
from defgrad.tracer.concreteness import format_value, split_placeholders
from defgrad.tracer.intake import ArrayLike, from_foreign, is_array
from defgrad.tracer.scope import state

_T = TypeVar("_T")


def _stage_check(
    pred: Array,
    error: type[Exception] | Opaque,
    message: str,
    details: Sequence[Array],
    source: Source | None = None,
) -> None:
    source = source or (current_source(state.scope) if state.scope else user_source())
    operands = basic.broadcast_together([pred, *details])
    bind_all(prim.check, operands, {"failure": prim.Failure(error, message, source)})


def require(pred: Array, error: type[Exception], message: str, *details: Array) -> None:
    """Raise `error` unless all of `pred` holds: now if that is known, or else at run time.

    The details at the first false element fill the fields of the format string `message`.
    """
    if any(map(is_traced, (pred, *details))):
        _stage_check(pred, error, message, details)
    elif not (holds := np.asarray(pred)).all():
        first = np.unravel_index(holds.argmin(), holds.shape)
        raise error(message.format(*(np.broadcast_to(x, holds.shape)[first] for x in details)))


def check_text(
    pred: Array, error: type[Exception] | Opaque, text: str, source: Source | None = None
) -> None:
    """Stage a check whose message may have traced scalars formatted into it."""
    literals, values = split_placeholders(text)
    literals = [part.replace("{", "{{").replace("}", "}}") for part in literals]
    message, details = literals[0], []
    for (value, spec), literal in zip(values, literals[1:], strict=True):
        if value.shape or is_complex(value.dtype):
            message += f"<{value._type}>{literal}"
        else:
            message += f"{{:{spec}}}{literal}"
            details.append(value)
    _stage_check(pred, error, message, details, source)


def check(pred: ArrayLike, message: str = "A check failed.") -> None:
    """Raise `CheckError` from the call unless every element of `pred` is true.

    Traced scalars in an f-string `message` show their run-time values.
    """
    holds = basic.operand(pred, BOOL)
    if state.scope is not None:
        check_text(holds, CheckError, str(message))
    elif not np.asarray(holds).all():
        raise CheckError(message)


def _call_later(fn: Callable[..., object], values: Sequence[Array], key: object) -> None:
    if state.scope is None:
        fn(*map(np.array, values))
    else:
        bind_all(prim.hook, [concrete(np.array(True)), *values], {"fn": Opaque(fn, repr(key))})


def hook(x: _T, fn: Callable[[Any], object]) -> _T:
    """Return `x`, and at run time call `fn` with it as NumPy. `x` may be a container.

    Hooks run in program order, once for each execution of their line.
    """
    later = Deferred(fn, (x,))

    def call(*values: NDArray[Any]) -> None:
        later(values)

    call.__name__ = getattr(fn, "__name__", "hook")
    _call_later(call, later.arrays, later.key)
    return x


def _filled(literals: list[str], values: Sequence[NDArray[Any]], specs: list[str]) -> str:
    return "".join(map(str.__add__, literals, [*map(format_value, values, specs), ""]))


def with_text_later(text: str, use: Callable[[str], object], name: str, key: object) -> None:
    """Call `use(text)` at run time, with the values that the traced arrays in it have then."""
    literals, fields = split_placeholders(text)
    specs = [spec for _, spec in fields]

    def call(*values: NDArray[Any]) -> None:
        use(_filled(literals, values, specs))

    call.__name__ = name
    _call_later(call, [value for value, _ in fields], (name, literals, specs, key))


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
            args = (_filled(literals, list(remaining), specs), *args[1:])
        copy = raised_again(error, args, source)
        vars(copy).update({k: x for k, x in attributes.items() if k != "__notes__"})
        raise copy

    _call_later(throw, operands + [x for x, _ in fields], id(error))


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


def _conformed(value: Any, type: Type, name: str) -> NDArray[Any]:
    result = np.asarray(value)
    if result.shape != type.shape:
        raise ShapeError(f"The callback `{name}` returned the shape {result.shape}, not {type}.")
    if not np.can_cast(result.dtype, type.dtype, "same_kind"):
        raise DTypeError(f"The callback `{name}` returned {result.dtype.name}, not {type}.")
    return result.astype(type.dtype)


def callback(fn: Callable[..., Any], spec: Any, *args: Any) -> Any:
    """Call the pure NumPy function `fn(*args)` from the graph.

    `spec` describes its result: a `Spec` or an example array, or a container of those. To
    differentiate through it, wrap it in `custom_grad`.
    """
    specs, structure = tree.flatten(spec)
    specs = [from_foreign(leaf) if is_array(leaf) else leaf for leaf in specs]
    if not all(hasattr(leaf, "shape") and hasattr(leaf, "dtype") for leaf in specs):
        raise DTypeError(
            f"Describe a callback's result with `dg.Spec(shape, dtype)`, not {spec!r}."
        )
    results = tuple(Type(tuple(leaf.shape), as_dtype(leaf.dtype)) for leaf in specs)
    later = Deferred(fn, args)
    arrays = later.arrays
    name = getattr(fn, "__name__", "callback")

    def call(*values: NDArray[Any]) -> list[NDArray[Any]]:
        given = tree.flatten_up_to(structure, later(values), f"The result of `{name}`")
        return [_conformed(x, type, name) for x, type in zip(given, results, strict=True)]

    call.__name__ = name
    if state.scope is None:
        return tree.unflatten(structure, map(concrete, call(*map(np.array, arrays))))
    opaque = Opaque(call, repr((later.key, structure)))
    attrs = {"fn": opaque, "results": results, "lanes": ()}
    return tree.unflatten(structure, bind_all(prim.callback, arrays, attrs))
