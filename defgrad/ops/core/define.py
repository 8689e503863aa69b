"""Defining a public operation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from defgrad.errors import TraceError
from defgrad.ir.expr import clock
from defgrad.ir.types import is_inexact
from defgrad.ops.core.constancy import stop_grad
from defgrad.ops.core.padded import first_padded
from defgrad.tracer.array import Array
from defgrad.tracer.retracing import cure_of
from defgrad.tracer.scope import state

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

#: The functions to call for NumPy's, where ours of the same name differs in signature or result.
NUMPY_FORMS: dict[Any, Callable[..., Any]] = {}
#: What a function does with lengths that depend on the data. `ops/lengths` fills this.
LENGTH_RULES: dict[Any, Callable[..., Any]] = {}


def _own(result: Any, since: int) -> Any:
    """`result`, with a new strong `Array` for each that is weak, a view, or older than `since`."""
    if isinstance(result, Array):
        if result._born > since and result._alias is None and not result._weak:
            return result
        if not state.grad_enabled and is_inexact(result.dtype):
            return stop_grad(result)._detached(weak=False)
        return result._detached(weak=False)
    if isinstance(result, tuple | list):
        items = [_own(item, since) for item in result]
        return getattr(type(result), "_make", type(result))(items)
    return result


def with_length_rule(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let the function's entry in `LENGTH_RULES` take the calls that it is for. `op` does this too."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.scope is not None and (rule := LENGTH_RULES.get(function)):
            if (result := rule(*args, **kwargs)) is not NotImplemented:
                return result  # type: ignore[no-any-return]
        try:
            return function(*args, **kwargs)
        except TraceError as error:
            # Code that was written for fixed shapes fails at its first test of a traced size.
            if (x := first_padded([*args, *kwargs.values()])) is None or cure_of(error):
                raise
        x.refuse(function.__name__.lstrip("_"))

    return call


def op(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Mark a function whose results are new, strong arrays.

    Its code may then return an argument, or a view of one, without a later write to the result
    reaching the argument. Functions that return views in NumPy go without it.
    """
    traced = with_length_rule(function)

    @functools.wraps(function)
    def operation(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        since = next(clock)
        result = (function if state.scope is None else traced)(*args, **kwargs)
        return _own(result, since)  # type: ignore[no-any-return]

    return operation


def new_in_numpy(name: str) -> list[Any]:
    """NumPy's function of that name, if this version has it."""
    return [getattr(np, name)] if hasattr(np, name) else []


def numpy_form(*functions: Any) -> Callable[[_F], _F]:
    """Register what NumPy's `functions` do on our arrays."""

    def register(form: _F) -> _F:
        NUMPY_FORMS.update(dict.fromkeys(functions, form))
        return form

    return register
