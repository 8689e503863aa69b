"""What a call in converted code really calls."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import itertools
import re
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.flow.control.raising import is_handling
from defgrad.flow.convert import conversion
from defgrad.flow.headroom import roomy
from defgrad.flow.mutation import snapshots, uses
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.mutation.unread import require_read
from defgrad.flow.overloads import failures, refusals, registry, type_queries
from defgrad.flow.overloads.builtin_functions import python_numbers
from defgrad.ops.core import basic, doubts
from defgrad.ops.core.padded import Padded
from defgrad.ops.interop import numpy_protocol, outputs, overrides
from defgrad.source import adoption, installed_package, is_own_file, user_frame
from defgrad.tracer import host_arrays, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import IntegerArguments
from defgrad.tracer.intake import StandIn, stood_in
from defgrad.tracer.scope import active_scope, state, traced_state

_F = TypeVar("_F", bound=Callable[..., Any])

_READERS = frozenset({"copy", "count", "get", "index", "items", "keys", "values"})
#: Built-ins that read nothing of their arguments' state, and those that ignore a dict's order.
_BLIND = frozenset({"callable", "id", "isinstance", "issubclass", "type", "vars"})
_ORDERLESS = frozenset({"all", "any", "frozenset", "len", "max", "min", "print", "set", "sorted"})
_BY_KEY = frozenset({"__getitem__", "clear", "get", "pop", "setdefault", "update"})
#: Functions and methods that pass the text of a traced value on as it is.
_KEEPING_TEXT = frozenset(
    {"append", "center", "extend", "format", "insert", "join", "list", "ljust", "lstrip", "print"}
    | {"repr", "rjust", "rstrip", "setattr", "str", "strip", "tuple", "dict"}
)
_WRITING_BUILTINS = (setattr, delattr, exec, eval)
#: Whatever an empty array happened to hold would be compiled into the program.
_ZEROED = {np.empty: np.zeros, np.empty_like: np.zeros_like}
#: Their results depend on an array's shape or dtype alone.
_READING_TYPES = frozenset({np.zeros_like, np.ones_like, np.full_like, np.shape, np.size, np.ndim})
_FUNCTIONS = (types.BuiltinFunctionType, types.FunctionType, type)
#: The packages that either take our stand-ins for integers, or fail loudly on them.
_TRUSTED = sys.stdlib_module_names | {"numpy", "None"}
_NUMPY_FUNCTION = type(np.sum)
_METHODS = (types.MethodType, types.BuiltinMethodType)
_UNBOUND_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


def _holds_ours(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return not set(map(type, x)) <= {int, float} and any(map(_holds_ours, x))
    return isinstance(x, Array | StandIn)


def _before_writes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Announce a NumPy call's writes to NumPy arrays, and return all that it writes to."""
    targets = outputs.written_by(function, args, kwargs)
    for target in targets:
        if isinstance(target, np.ndarray):
            traced = mentions_traced((*args, *kwargs.values()))
            host_arrays.before_write(target, traced and not overrides.has_own_ufuncs(target))
    return targets


def _call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy does not look for our arrays inside lists, or in its constructors' arguments."""
    if any(type(x) is GrowingList for x in args):
        args = tuple(x._operand() if type(x) is GrowingList else x for x in args)
    values = tuple(stood_in((*args, *kwargs.values())))
    args, kwargs = values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
    _before_writes(function, args, kwargs)
    if not _holds_ours(values):
        return function(*args, **kwargs)
    if isinstance(function, type):
        return ops.astype(ops.asarray(*args), function)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        listed = function.__name__ != "at"
        args = tuple(ops.asarray(x) if listed and isinstance(x, list | tuple) else x for x in args)
        return function(*args, **kwargs)
    if isinstance(function, _NUMPY_FUNCTION) and overrides.any_has_own_functions(values):
        return function(*args, **kwargs)
    if function in _READING_TYPES and args and isinstance(args[0], Array):
        return doubts.made_like(args[0], numpy_protocol.apply_function(function, args, kwargs))
    return numpy_protocol.apply_function(function, args, kwargs)


def _call_with_failures(function: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _holds_ours(args):
        return call(*args, **kwargs)
    return failures.numpy_called(function, call, args, kwargs)


def _call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, name = method.__self__, method.__name__
    targets = _before_writes(getattr(np.ndarray, name, method), (owner, *args), kwargs)
    if mentions_traced((*args, *kwargs.values())) or _holds_ours(targets):
        method = getattr(basic.operand(owner), name, method)
    return method(*args, **kwargs)


def _call_unbound(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.ndarray.sort(x)` and the like."""
    bound = getattr(owner, method.__name__) if isinstance(owner, Array) else method.__get__(owner)
    return callee(bound)(*args, **kwargs)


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


for _function in (map, functools.reduce, itertools.starmap, tree.map, tree.map_with_path):
    registry.register(_function, functools.partial(_with_converted_function, _function))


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


registry.register(dataclasses.replace, _replace)


def _traced_item(x: Array, *index: Any) -> Any:
    if index:
        return python_numbers(x.ravel()[index] if len(index) == 1 else x[index])
    if isinstance(x, Padded):
        return python_numbers(x.reshape(()))
    return python_numbers(basic.reshape(x, ())) if x.size == 1 else x.item()


def _unconverted(function: Any, may_ask_types: bool) -> Any:
    """A function that says nothing of what it changes, and does not know our stand-ins."""
    snapshots.anything_may_change()
    if may_ask_types and active_scope().trace[IntegerArguments]:
        return functools.partial(type_queries.call_with_real_integers, function)
    return function


def _user_function(function: types.FunctionType) -> Any:
    result = conversion.convert(function)
    if conversion.is_converted(result):
        return roomy(result)
    return _unconverted(function, type_queries.asks_types(function.__code__))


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
        snapshots.changing(owner)
    return method


def _foreign(function: Any, definition: Any) -> Any:
    """A function that the user did not write."""
    package = str(getattr(definition, "__module__", None)).partition(".")[0]
    if package == "defgrad" or (package == "builtins" and function not in _WRITING_BUILTINS):
        return function
    if function in (setattr, delattr):
        return lambda owner, *args: function(snapshots.changing(owner), *args)
    call = _unconverted(function, package not in _TRUSTED)
    return functools.partial(refusals.naming, function, call) if package == "scipy" else call


def callee(function: Any) -> Any:
    """What converted code calls in the place of `function`."""
    return function if state.scope is None else registry.find(function) or _adapted(function)


def _note_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Tell `uses` what a function that is not converted will read."""
    require_read(args)
    owner = function.__self__ if isinstance(function, _METHODS) else None
    name = getattr(function, "__name__", "") if isinstance(function, _FUNCTIONS) else ""
    is_builtin = isinstance(owner, types.ModuleType | None) and vars(builtins).get(name) is function
    if is_builtin and name in ("getattr", "hasattr") and len(args) > 1:
        traced_state(uses.Uses).attributes.add(uses.inspected(args[1]))
    elif is_builtin and name in ("eval", "exec") and args and isinstance(args[0], str):
        names = re.findall(r"\w+", uses.inspected(args[0]))
        traced_state(uses.Uses).attributes.update(names)
        traced_state(uses.Uses).globals += [
            (frame.f_globals, names) for frame in [user_frame()] if frame
        ]
    elif isinstance(owner, dict) and name in _BY_KEY:
        uses.looked_up(owner, args[0] if args else None)
    elif is_builtin and name == "vars" and args and not isinstance(args[0], types.ModuleType):
        uses.noted(args[0])
    elif is_builtin and name in _BLIND:
        pass
    else:
        keeps_text = name in _KEEPING_TEXT or (
            isinstance(function, type) and issubclass(function, BaseException)
        )
        reads_text = not keeps_text and (is_builtin or type(owner) in (str, list, tuple, set))
        note = (
            uses.noted
            if is_builtin and name in _ORDERLESS and args and isinstance(args[0], dict)
            else uses.used
        )
        holder = (
            function if owner is None else None if isinstance(owner, types.ModuleType) else owner
        )
        for x in (holder, *args, *kwargs.values()):
            if type(x) not in uses.PLAIN:
                note(uses.inspected(x) if reads_text else x)


def _call_with_growing_list(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return callee(function)(*args, **kwargs)
    except TypeError as error:
        if GrowingList.__name__ not in str(error):
            raise
    name = getattr(function, "__name__", "this function")
    raise TraceError(
        f"The length of this list depends on the data, and `{name}` takes only Python's own lists. "
        "Use the list's own methods, or make an array of it with `np.array`."
    )


def prepared(site: int, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    """The call in the expression numbered `site`, ready to be made from the user's own frame."""
    if not callable(function):
        function()
    if state.scope is None:
        return functools.partial(function, *args, **kwargs)
    definition = getattr(function, "__func__", function)
    if not (conversion.is_users(definition) or _is_ours(definition)):
        _note_arguments(function, args, kwargs)
        if any(type(x) is GrowingList for x in args):
            call = functools.partial(_call_with_growing_list, function, *args, **kwargs)
            return host_arrays.called_at(site, call)
    return host_arrays.called_at(site, functools.partial(callee(function), *args, **kwargs))


def _is_ours(definition: Any) -> bool:
    if isinstance(definition, types.FunctionType):
        return is_own_file(definition.__code__.co_filename)
    return hasattr(type(definition), "_reaches")


def _adapted(function: Any) -> Any:
    """The user's functions are converted, and the others are watched for what they change."""
    if conversion.is_users(function):
        return _user_function(function)
    owner = getattr(function, "__self__", None) if isinstance(function, _METHODS) else None
    if isinstance(function, types.MethodWrapperType) and isinstance(function.__self__, np.ndarray):
        owner = function.__self__
    if owner is not None and not isinstance(owner, types.ModuleType | np.ufunc):
        return _method(function, owner)
    if isinstance(function, _UNBOUND_METHODS) and function.__objclass__ is np.ndarray:
        return functools.partial(_call_unbound, function)
    if type(function) is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if _is_numpy(function):
        call = functools.partial(_call_numpy, _ZEROED.get(function, function))
        return functools.partial(_call_with_failures, function, call) if is_handling() else call
    if isinstance(function, type):
        plain = type(function).__call__ is type.__call__ and function.__new__ is object.__new__  # type: ignore[comparison-overlap]
        if plain and conversion.is_users(function.__init__):  # type: ignore[misc]
            return functools.partial(_construct, function)
        return _foreign(function, function) if function.__module__[:6] == "scipy." else function
    if isinstance(function, _FUNCTIONS):
        return _foreign(function, function)
    return conversion.users_method(function, "__call__") or _foreign(function, type(function))


def adopt(function: object) -> None:
    """If `function` belongs to an installed package, that package is the user's own for this trace."""
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    package = installed_package(code.co_filename) if isinstance(code, types.CodeType) else None
    if package and package not in registry.LIBRARIES and adoption.packages is not None:
        adoption.packages.add(package)


def converted(function: _F) -> _F:
    """`function`, which the user handed to us, ready to be traced."""
    if not callable(function):
        raise TraceError(f"Expected a function, but got this {type(function).__name__}.")
    adopt(function)
    return callee(function)  # type: ignore[no-any-return]
