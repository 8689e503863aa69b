"""`overloads`: registers a stand-in behind the signature of a library's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from defgrad.errors import TraceError
from defgrad.flow.overloads.registry import reaches_traced, register, when_traced
from defgrad.ir.types import is_inexact
from defgrad.ops import isfinite
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import public_name, specialise_on

_F = TypeVar("_F", bound=Callable[..., Any])

#: The library functions and objects that have overloads. The manual's list is made from this.
COVERED: list[Any] = []


def unsupported(function: Any, option: str, way_out: str = "Leave it at its default.") -> NoReturn:
    """Raise for an option of `function`, written as `method='lm'`, that its overload lacks."""
    name = function if isinstance(function, str) else public_name(function)
    raise TraceError(f"With traced values, `{name}` does not support `{option}`. {way_out}")


def require_finite(*arrays: Array) -> None:
    """What SciPy's `check_finite=True` does."""
    for x in arrays:
        if is_inexact(x.dtype):
            require(isfinite(x), ValueError, "An array has an infinity or a NaN, and must not.")


def is_buffer(output: Any) -> bool:
    return isinstance(output, Array | np.ndarray)


def fixed(x: Any) -> Array:
    """`x` as an array. One whose length depends on the data is refused."""
    if isinstance(array := basic.operand(x), Padded):
        array.refuse()
    return array


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    if is_traced(value):
        specialise_on(value)
        return False
    return value is parameter.default or (np.isscalar(value) and bool(value == parameter.default))


def _bound(
    function: Any, stand_in: Callable[..., Any], ignoring: Collection[str]
) -> Callable[..., Any]:
    theirs, ours = inspect.signature(function), inspect.signature(stand_in).parameters
    extras = next((x.name for x in theirs.parameters.values() if x.kind is x.VAR_KEYWORD), None)

    def named(**kwargs: Any) -> Any:
        return stand_in(**kwargs)

    # A refusal of traced lengths gives this name.
    named.__name__ = function.__name__
    operation = op(named)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = theirs.bind(*args, **kwargs)
        given.apply_defaults()
        values = given.arguments
        if extras not in ours:
            values |= values.pop(extras or "", {})
        for name in values:
            if name in ours or name in ignoring or name.startswith("overwrite_"):
                continue
            if name not in theirs.parameters or not _is_default(
                values[name], theirs.parameters[name]
            ):
                shown = repr(values[name]) if np.isscalar(values[name]) else "..."
                unsupported(function, f"{name}={shown}")
        result = operation(**{name: x for name, x in values.items() if name in ours})
        return next(filter(is_buffer, map(values.get, ("output", "out"))), result)

    return call


def _on_numpy(function: Any) -> Callable[..., Any]:
    """`function`, given NumPy's arrays for our concrete ones, whose elements it would not know."""

    def plain(x: Any) -> Any:
        if type(x) in (list, tuple) and any(type(y) in (Array, list, tuple) for y in x):
            return type(x)(map(plain, x))
        return np.asarray(x)[()] if type(x) is Array else x

    return lambda *args, **kwargs: function(
        *plain(args), **{k: plain(x) for k, x in kwargs.items()}
    )


def overloads(*functions: Any, ignoring: Collection[str] = ()) -> Callable[[_F], _F]:
    """A decorator. The function stands in for each of `functions` when something traced goes in.

    A call is bound to the library's own signature, so the order of the parameters and their defaults
    are the installed version's. The stand-in gets, by name, those that it declares. Any other option
    that is not at its default raises and names itself, unless it is in `ignoring` because it changes
    no result. The arrays that come back are new ones, as under `op`, unless one was
    given as `output` or `out`.
    """

    def decorate(stand_in: _F) -> _F:
        for function in functions:
            call = _bound(function, stand_in, ignoring)
            register(function, when_traced(_on_numpy(function), call, reaches_traced))
            COVERED.append(function)
        return stand_in

    return decorate


def known_options(
    function: Any,
    options: Mapping[str, Any] | None,
    used: Collection[str],
    ignoring: Collection[str],
) -> dict[str, Any]:
    """The entries of a dict of options that are `used`, other than `None`. Unknown ones raise."""
    for name in (options or {}).keys() - {*used, *ignoring}:
        unsupported(function, name, "Leave it out.")
    return {name: x for name, x in (options or {}).items() if name in used and x is not None}
