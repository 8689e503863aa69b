"""What a call in converted code really calls."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import random
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.flow import conversion, standins, watching
from defgrad.flow.overloads import OVERLOADS, python_numbers
from defgrad.flow.subscripts import mentions_traced
from defgrad.ops import basic, numpy_protocol
from defgrad.source import adopt
from defgrad.tracer import buffers, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.scope import active_scope, state

_F = TypeVar("_F", bound=Callable[..., Any])

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_NOT_DRAWS = frozenset({"seed", "getstate", "setstate", "get_state", "set_state", "spawn"})
#: These write to their first argument, or to the array whose method they are.
_WRITERS = frozenset(
    {"at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
)
_READERS = frozenset({"copy", "count", "get", "index", "items", "keys", "values"})
_WRITING_BUILTINS = (setattr, delattr, exec, eval)
_HIGHER_ORDER = frozenset({map, functools.reduce, itertools.starmap, tree.map})
#: Whatever an empty array happened to hold would be compiled into the program.
_ZEROED = {np.empty: np.zeros, np.empty_like: np.zeros_like}
_FUNCTIONS = (types.BuiltinFunctionType, types.FunctionType, type)
#: The packages that either take our stand-ins for integers, or fail loudly on them.
_TRUSTED = sys.stdlib_module_names | {"numpy", "None"}
_NUMPY_FUNCTION = type(np.sum)
_METHODS = (types.MethodType, types.BuiltinMethodType)


def _holds_ours(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return not set(map(type, x)) <= {int, float} and any(map(_holds_ours, x))
    return isinstance(x, Array)


def _call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy does not look for our arrays inside lists, or in its constructors' arguments."""
    values = (*args, *kwargs.values())
    target = args[0] if args and function.__name__ in _WRITERS else kwargs.get("out")
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        target = args[function.nin]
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
    if method.__name__ in _WRITERS or method.__name__ in ("sort", "partition"):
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


def _with_converted_function(higher_order: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return higher_order(callee(function), *args, **kwargs)


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(cls)
    # The `__init__` of a dataclass has no source, but it looks this method up on the instance.
    attributes = getattr(instance, "__dict__", {})
    if finish := conversion.users_method(instance, "__post_init__"):
        attributes["__post_init__"] = finish
    callee(cls.__init__)(instance, *args, **kwargs)  # type: ignore[misc]
    attributes.pop("__post_init__", None)
    return instance


def _replace(instance: Any, /, **changes: Any) -> Any:
    """`dataclasses.replace`."""
    if not (dataclasses.is_dataclass(instance) and hasattr(instance, "__post_init__")):
        return dataclasses.replace(instance, **changes)
    kept = {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.init}
    return callee(type(instance))(**kept | changes)


def _call_vectorized(vectorized: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    if not mentions_traced(args) or vectorized.signature or vectorized.excluded or kwargs:
        return vectorized(*args, **kwargs)
    from defgrad.flow.explicit import scan  # It calls this module in turn.

    arrays = basic.broadcast_together([basic.operand(x) for x in args])
    function = callee(vectorized.pyfunc)
    _, ys = scan(lambda _, row: (None, function(*row)), None, [x.ravel() for x in arrays])
    results = [y.reshape(arrays[0].shape) for y in (ys if isinstance(ys, tuple) else [ys])]
    if vectorized.otypes:
        results = [y.astype(code) for y, code in zip(results, vectorized.otypes, strict=True)]
    return tuple(results) if isinstance(ys, tuple) else results[0]


def _traced_item(x: Array, *index: Any) -> Any:
    if index:
        return python_numbers(x.ravel()[index] if len(index) == 1 else x[index])
    return python_numbers(basic.reshape(x, ())) if x.size == 1 else x.item()


def _draws(function: Any, owner: Any) -> bool:
    if isinstance(owner, _GENERATORS):
        return function.__name__ not in _NOT_DRAWS
    if owner is not None:
        return function.__name__ == "rvs" and type(owner).__module__.startswith("scipy.stats")
    return function is np.random.sample or function is np.random.ranf


def _unconverted(function: Any, may_ask_types: bool) -> Any:
    """A function that says nothing of what it changes, and does not know our stand-ins."""
    watching.anything_may_change()
    if may_ask_types and active_scope().trace.integers:
        return functools.partial(standins.call_with_real_integers, function)
    return function


def _user_function(function: types.FunctionType) -> Any:
    result = conversion.convert(function)
    if conversion.is_converted(result):
        return result
    return _unconverted(function, standins.asks_types(function.__code__))


def _method(method: Any, owner: Any) -> Any:
    name = method.__name__
    if isinstance(owner, np.ndarray):
        return functools.partial(_call_array_method, method)
    if isinstance(owner, Array):
        if name in ("item", "tolist") and is_traced(owner):
            return functools.partial(_traced_item if name == "item" else python_numbers, owner)
    elif isinstance(method, types.MethodType):
        if conversion.is_users(method.__func__):
            return types.MethodType(_user_function(method.__func__), owner)
        return _foreign(method, method.__func__)
    elif name not in _READERS and not isinstance(owner, str | tuple | int | float | np.generic):
        watching.changing(owner)
    return method


def _foreign(function: Any, definition: Any) -> Any:
    """A function that the user did not write."""
    package = str(getattr(definition, "__module__", None)).partition(".")[0]
    if package == "defgrad" or (package == "builtins" and function not in _WRITING_BUILTINS):
        return function
    if function in (setattr, delattr):
        return lambda owner, *args: function(watching.changing(owner), *args)
    return _unconverted(function, package not in _TRUSTED)


def callee(function: Any) -> Any:
    """The user's functions are converted, and Python's and NumPy's learn of traced values."""
    if state.scope is None:
        return function
    if conversion.is_users(function):
        return _user_function(function)
    owner = getattr(function, "__self__", None) if isinstance(function, _METHODS) else None
    if _draws(function, owner):
        raise TraceError(
            f"`{function.__name__}` would draw once, while tracing, and every call would reuse that "
            "draw. Use `dg.random` with a key, as in `dg.random.normal(key, shape)`, or draw "
            "outside and pass the numbers in."
        )
    if owner is not None and not isinstance(owner, types.ModuleType | np.ufunc):
        return _method(function, owner)
    if type(function) is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, _FUNCTIONS):
        if function in OVERLOADS:
            return OVERLOADS[function]
        if function is dataclasses.replace:
            return _replace
        if function in _HIGHER_ORDER:
            return functools.partial(_with_converted_function, function)
    if isinstance(function, np.vectorize):
        return functools.partial(_call_vectorized, function)
    if _is_numpy(function):
        return functools.partial(_call_numpy, _ZEROED.get(function, function))
    if isinstance(function, type):
        plain = type(function).__call__ is type.__call__ and function.__new__ is object.__new__  # type: ignore[comparison-overlap]
        if plain and conversion.is_users(function.__init__):  # type: ignore[misc]
            return functools.partial(_construct, function)
        return function
    if isinstance(function, _FUNCTIONS):
        return _foreign(function, function)
    return conversion.users_method(function, "__call__") or _foreign(function, type(function))


def converted(function: _F) -> _F:
    """`function`, which the user handed to us, ready to be traced."""
    if not callable(function):
        raise TraceError(f"Expected a function, but got this {type(function).__name__}.")
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    if isinstance(code, types.CodeType):
        adopt(code.co_filename)
    return callee(function)  # type: ignore[no-any-return]
