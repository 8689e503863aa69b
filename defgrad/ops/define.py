"""Defining a public operation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from defgrad.ir import prim
from defgrad.ir.expr import clock
from defgrad.ir.types import is_inexact
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.scope import state

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

#: The functions to call for NumPy's, where ours of the same name differs in signature or result.
NUMPY_FORMS: dict[Any, Callable[..., Any]] = {}


def _own(result: Any, since: int) -> Any:
    if isinstance(result, Array):
        if result._born > since and result._alias is None and not result._weak:
            return result
        if not state.grad_enabled and is_inexact(result.dtype):
            return bind(prim.stop_grad, result)
        return result._detached(weak=False)
    if isinstance(result, tuple | list):
        items = [_own(item, since) for item in result]
        return getattr(type(result), "_make", type(result))(items)
    return result


def op(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Mark a function whose results are new, strong arrays.

    Its code may then return an argument, or a view of one, without a later write to the result
    reaching the argument. Functions that return views in NumPy go without it.
    """

    @functools.wraps(function)
    def operation(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        since = next(clock)
        return _own(function(*args, **kwargs), since)  # type: ignore[no-any-return]

    return operation


def numpy_form(*functions: Any) -> Callable[[_F], _F]:
    """Register what NumPy's `functions` do on our arrays."""

    def register(form: _F) -> _F:
        NUMPY_FORMS.update(dict.fromkeys(functions, form))
        return form

    return register
