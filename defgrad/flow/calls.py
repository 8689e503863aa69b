"""What a call in converted code really calls."""

from __future__ import annotations

import functools
import random
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.flow import conversion
from defgrad.flow.overloads import OVERLOADS
from defgrad.flow.subscripts import mentions_traced
from defgrad.ops import basic, numpy_protocol
from defgrad.source import adopt, is_user_file
from defgrad.tracer import buffers
from defgrad.tracer.array import Array
from defgrad.tracer.scope import state

_F = TypeVar("_F", bound=Callable[..., Any])

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_NOT_DRAWS = frozenset({"seed", "getstate", "setstate", "get_state", "set_state", "spawn"})
#: These write to their first argument, or to the array whose method they are.
_WRITERS = frozenset({"copyto", "fill", "fill_diagonal", "place", "put", "putmask", "at"})
_NUMPY_FUNCTION = type(np.sum)
_METHODS = (types.MethodType, types.BuiltinMethodType)


def _is_users(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and is_user_file(function.__code__.co_filename)


def _holds_ours(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return not set(map(type, x)) <= {int, float} and any(map(_holds_ours, x))
    return isinstance(x, Array)


def _call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy does not look for our arrays inside lists, or in its constructors' arguments."""
    values = (*args, *kwargs.values())
    target = args[0] if args and function.__name__ in _WRITERS else kwargs.get("out")
    if isinstance(target, np.ndarray):
        buffers.before_write(target, mentions_traced(values))
    if not _holds_ours(values):
        return function(*args, **kwargs)
    if isinstance(function, type):
        return ops.astype(ops.asarray(*args), function)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        listed = function.__name__ != "at"
        args = tuple(ops.asarray(x) if listed and isinstance(x, list | tuple) else x for x in args)
        return function(*args, **kwargs)
    return numpy_protocol.apply_function(function, args, kwargs)


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    traced = mentions_traced((*args, *kwargs.values()))
    if method.__name__ in _WRITERS or method.__name__ == "sort":
        buffers.before_write(method.__self__, traced)
    elif traced:
        method = getattr(basic.operand(method.__self__), method.__name__, method)
    return method(*args, **kwargs)


def _is_numpy(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, np.number | np.bool_)
    if isinstance(function, np.ufunc | _NUMPY_FUNCTION):
        return True
    plain = isinstance(function, types.FunctionType | types.BuiltinFunctionType)
    owner = getattr(function, "__self__", None)
    return plain and (function.__module__ == "numpy" or isinstance(owner, np.ufunc))


def _with_converted_function(higher_order: Any, function: Any, /, *args: Any) -> Any:
    return higher_order(callee(function), *args)


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    instance = object.__new__(cls)
    conversion.convert(cls.__init__)(instance, *args, **kwargs)  # type: ignore[misc]
    return instance


def callee(function: Any) -> Any:
    """The user's functions are converted, and Python's and NumPy's learn of traced values."""
    if state.scope is None:
        return function
    if _is_users(function):
        return conversion.convert(function)
    owner = getattr(function, "__self__", None) if isinstance(function, _METHODS) else None
    if isinstance(owner, _GENERATORS) and function.__name__ not in _NOT_DRAWS:
        raise TraceError(
            f"`{function.__name__}` would draw once, while tracing, and every call would reuse that "
            "draw. Use `dg.random` with a key, as in `dg.random.normal(key, shape)`, or draw "
            "outside and pass the numbers in."
        )
    if isinstance(owner, np.ndarray):
        return functools.partial(_call_array_method, function)
    if isinstance(function, types.MethodType) and _is_users(function.__func__):
        return types.MethodType(conversion.convert(function.__func__), owner)
    if type(function) is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, types.BuiltinFunctionType | types.FunctionType | type):
        if function in OVERLOADS:
            return OVERLOADS[function]
        if function is map or function is functools.reduce:
            return functools.partial(_with_converted_function, function)
    if _is_numpy(function):
        return functools.partial(_call_numpy, function)
    if type(function) is type and function.__new__ is object.__new__:  # type: ignore[comparison-overlap]
        if _is_users(function.__init__):  # type: ignore[misc]
            return functools.partial(_construct, function)
    elif callable(function) and _is_users(call := _special_method(function, "__call__")):
        return types.MethodType(conversion.convert(call), function)
    return function


def _special_method(instance: Any, name: str) -> Any:
    return next((vars(cls)[name] for cls in type(instance).__mro__ if name in vars(cls)), None)


def converted(function: _F) -> _F:
    """`function`, which the user handed to us, ready to be traced."""
    if not callable(function):
        raise TraceError(f"Expected a function, but got this {type(function).__name__}.")
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    if isinstance(code, types.CodeType):
        adopt(code.co_filename)
    return callee(function)  # type: ignore[no-any-return]
