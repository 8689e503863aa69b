"""The one table of what converted code calls in the place of a library's function."""

from __future__ import annotations

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from defgrad.errors import ArgumentError
from defgrad.flow.convert import conversion
from defgrad.source import is_own_file
from defgrad.tracer.array import is_traced
from defgrad.tracer.reachability import Reach
from defgrad.upcalls import runtime

_Function = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)

#: The packages that we build on or have overloads for. Their code is never converted as a whole.
LIBRARIES = frozenset({"jax", "jaxlib", "numpy", "scipy"})
#: For a module of a library, our module of overloads for it, which is loaded once that one has been.
_on_import = {
    f"scipy.{name}": f"defgrad.scipy.{name.replace('.', '_')}"
    for name in (
        *("fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal"),
        *("sparse", "sparse.linalg", "spatial", "special", "stats"),
    )
} | {
    "numpy": "defgrad.scipy.numpy",
    "numpy.ma": "defgrad.scipy.masked",
    "numpy.polynomial": "defgrad.scipy.polynomial",
    "pandas": "defgrad.scipy.pandas",
}
#: How many modules had been imported when that was last looked at.
_modules_seen = 0
#: Each function's key, with the function itself to keep the key's ids in use, and its stand-in.
_table: dict[object, tuple[object, _Function]] = {}
#: The attributes in which libraries' objects may come to hold traced values.
HOLDING: set[str] = set()
#: The functions that users have registered. A trace is guarded by this, and by all that they read.
users: dict[str, tuple[_Function, ...]] = {"an overload": ()}


def _key(function: Any) -> object:
    if isinstance(function, types.MethodType):
        return id(function.__self__), id(function.__func__)
    if isinstance(function, types.BuiltinMethodType):
        return id(function.__self__), function.__name__
    return id(function)


def load_pending() -> None:
    """Import our overloads for the libraries that the user has imported since the last time."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return
    _modules_seen = len(sys.modules)
    for library in [name for name in _on_import if name in sys.modules]:
        if (ours := _on_import.pop(library, None)) is not None:
            importlib.import_module(ours)


def register(function: Any, stand_in: _Function) -> None:
    """Have converted code call `stand_in` in the place of `function`, whatever the arguments."""
    _table[_key(function)] = function, stand_in


def when_traced(function: _Function, stand_in: _Function, test: Callable[[Any], bool]) -> _Function:
    """Calls `stand_in` if `test` finds something traced among the arguments, or else `function`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if test((*args, *kwargs.values())) else function)(*args, **kwargs)

    return call


def reaches_traced(values: Any) -> bool:
    """Whether a traced array is among `values`, in their containers and attributes, or closures."""
    reach = Reach([("", values)], every_attribute=True)
    if reach.opaque:
        reach.add_attributes(HOLDING)
    return any(is_traced(x) for x, _ in reach.arrays)


def _unbound(function: Any) -> tuple[Any, Any]:
    """The method that a call of `function` runs, as its class holds it, and the instance."""
    if isinstance(function, types.MethodType):
        return function.__func__, function.__self__
    if isinstance(function, types.BuiltinMethodType):
        found = (vars(cls).get(function.__name__) for cls in type(function.__self__).__mro__)
        native = (x for x in found if x is not None and not isinstance(x, types.FunctionType))
        return next(native, None), function.__self__
    return _defined(type(function), "__call__"), function


def _defined(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def special_method(instance: Any, name: str) -> _Function | None:
    """The stand-in for an operator of `instance`, such as `__matmul__`, if there is one."""
    load_pending()
    found = _table.get(id(_defined(type(instance), name)))
    return types.MethodType(found[1], instance) if found else None


def find(function: Any) -> _Function | None:
    """The stand-in for `function`, or for the method that it is bound to, if there is one."""
    load_pending()
    if found := _table.get(_key(function)):
        return found[1]
    method, instance = _unbound(function)
    return types.MethodType(found[1], instance) if (found := _table.get(id(method))) else None


def converting(function: _Function) -> _Function:
    """Calls `function` with its source converted, wherever that source is."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(function, types.FunctionType) and not is_own_file(
            function.__code__.co_filename
        ):
            return conversion.convert(function)(*args, **kwargs)
        return runtime.callee(function)(*args, **kwargs)

    return call


def overload(library_function: _Function) -> Callable[[_F], _F]:
    """A decorator. The function stands in for `library_function` when something traced goes in.

    That holds wherever converted code calls `library_function`, under any name. It may be a
    function, a ufunc, a class or a method. With nothing traced among the arguments, or in the
    closures of functions among them, the library's own runs. The last overload of a function wins.

    >>> import statistics
    >>> @dg.overload(statistics.fmean)
    ... def fmean(data):
    ...     return sum(data) / len(data)
    >>> float(dg.grad(lambda x: statistics.fmean([x, 2 * x]))(1.0))
    1.5
    """
    if not callable(library_function):
        raise ArgumentError(
            "`overload` takes the function to stand in for, as in `@dg.overload(scipy.special.j0)`, "
            f"not {library_function!r:.60}."
        )

    def decorate(stand_in: _F) -> _F:
        if not callable(stand_in):
            raise ArgumentError(f"`overload` decorates a function, not {stand_in!r:.60}.")
        load_pending()
        register(
            library_function, when_traced(library_function, converting(stand_in), reaches_traced)
        )
        users["an overload"] += (stand_in,)
        return stand_in

    return decorate
