"""`defn`, and the callable that it and every transform return."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from defgrad.compiler import executables, traces
from defgrad.compiler.arguments import Arguments, Names, Static, named
from defgrad.compiler.bridge import call_from_jax
from defgrad.compiler.guards import Guards
from defgrad.compiler.passed_on import KEYWORD, passed_on, rebound
from defgrad.compiler.program import CacheInfo, Program, record
from defgrad.compiler.shortcut import MISSED
from defgrad.compiler.stages import Compiled, traced_view
from defgrad.compiler.subgraphs import private_copy
from defgrad.config import options
from defgrad.display.traced import Traced
from defgrad.errors import TraceError, without_own_frames
from defgrad.flow.calls import converted
from defgrad.flow.explicit import as_arrays
from defgrad.lowering.eager import clear_kernels
from defgrad.reporting import log, timed
from defgrad.tracer.reach import Reach
from defgrad.tracer.scope import outside_traces, state

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
_Named = str | int | Iterable[str | int]


class Transform(Protocol):
    """A hashable way to call a function, inside a trace."""

    @property
    def name(self) -> str: ...

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...


class Function(Generic[_P, _R]):
    """A function that is traced and compiled when it is called. `defn` and the transforms make it."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TraceError(f"Expected a function, but got this {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.__name__ = self._name = getattr(function, "__name__", type(function).__name__)
        self._root = function
        #: The instance, if this is a method. It is an argument that no transform sees.
        self._receiver: tuple[Any, ...] = ()
        self._static = self._donate = Names()
        if isinstance(function, types.MethodType):
            self._root, self._receiver = function.__func__, (Static(function.__self__),)
        self._transforms: tuple[Transform, ...] = ()
        self._may_pass_on = False
        self._traces = traces.Traces()
        self._info = CacheInfo()

    def __repr__(self) -> str:
        return f"<defgrad function {self._name}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Function[..., _R]:
        if instance is None or self._receiver:
            return self
        bound = copy.copy(self)
        bound._receiver = (instance,)
        vars(bound)["__wrapped__"] = types.MethodType(self._root, instance)
        return bound

    def __copy__(self) -> Function[_P, _R]:
        twin = object.__new__(Function)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        module: Any = sys.modules.get(self.__module__)
        known: Any = functools.reduce(
            lambda x, part: getattr(x, part, None), name.split("."), module
        )
        if known is self:
            return name
        if not (isinstance(known, Function) and known._root is self._root):
            known = self._root
        return _restore, (known, self._receiver, self._transforms, self._static, self._donate)

    def _reaches(self) -> object:
        """What a caller's guards must watch in the place of this object."""
        return self._root, [x.value if isinstance(x, Static) else x for x in self._receiver]

    def _apply(self, root: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run the transformed function here, in the current trace."""
        if KEYWORD in kwargs:
            root = rebound(root, kwargs.pop(KEYWORD))  # type: ignore[arg-type]
        count = len(self._receiver)
        function: Callable[..., Any] = functools.partial(converted(root), *args[:count])
        for transform in self._transforms:
            function = functools.partial(transform, function)
        return function(*args[count:], **kwargs)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def passed(where: int | str, x: Any) -> Any:
            return (
                x.value
                if isinstance(x, Static)
                else x
                if self._static.holds(where)
                else private_copy(x)
            )

        positional = [passed(i, x) for i, x in enumerate(self._receiver + args)]
        keywords = {name: passed(name, x) for name, x in kwargs.items()}
        return as_arrays(self._apply(self._root, *positional, **keywords))

    def _trace(self, key: object, arguments: Arguments, passed: tuple[str, ...]) -> Program:
        cache, root = self._traces, self._root
        stale = cache.entries(key, arguments)
        with timed(f"Tracing `{self._name}`"):
            recording = record(
                functools.partial(self._apply, root),
                arguments,
                f"`{self._name}`",
                cache.concrete.get(key, ()),
                stale[0].scalars if stale else None,
            )
        self._info.traces += 1
        labels, dynamic, origins = arguments.labels(root), arguments.dynamic(), arguments.origins()
        reason = cache.note_arguments(self._name, labels, arguments, recording.concrete)
        why = f"`{stale[0].changed(root)}` changed" if stale else reason
        log("trace", lambda: f"Traced `{self._name}`: {why}")
        donated = [p for p, i in enumerate(dynamic) if self._donate.holds(origins[i][0])]
        program = Program(recording, self._name, [labels[i] for i in dynamic], donated)

        watched = rebound(root, dict.fromkeys(passed)) if passed else root  # type: ignore[arg-type]
        statics = [
            (n, x.value)
            for n, x in zip(labels, arguments.kinds, strict=True)
            if isinstance(x, Static)
        ]
        reach = Reach([(self.__name__, watched), *statics])
        copies = {id(watched.__globals__): root.__globals__} if passed else {}
        reach.entries = [
            e for e in reach.entries if not (id(e.namespace) in copies and e.name in passed)
        ]
        guards = Guards(reach, recording.trace.borrowed.values(), copies)
        plain = isinstance(root, types.FunctionType)
        traced, closure = (
            (weakref.ref(root), traces.closed_over(root, passed)) if plain else (None, [])
        )
        scalars = stale[0].scalars if stale else recording.trace.scalars
        cache.add(
            key,
            arguments,
            recording.concrete,
            traces.Entry(program, guards, traced, closure, passed, scalars),
        )
        return program

    def _find(self, key: object, arguments: Arguments) -> Program | None:
        for entry in self._traces.entries(key, arguments):
            if entry.changed(self._root) is None:
                self._info.hits += 1
                if not (self._receiver or entry.passed_on):
                    self._traces.offer_shortcut(entry, arguments)
                return entry.program
        return None

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Arguments]:
        """The program for a call, and what to feed it."""
        captured = passed_on(self._root) if self._may_pass_on and self._traces.passes_on else None
        all_kwargs = {**kwargs, KEYWORD: captured} if captured else kwargs
        arguments = Arguments(self._receiver + args, all_kwargs, self._static)
        key = (
            options().key,
            state.grad_enabled,
            arguments.order,
            arguments.structure,
            *arguments.kinds,
        )
        program = self._find(key, arguments)
        if program is not None:
            return program, arguments
        try:
            with self._traces.lock, outside_traces():
                program = self._find(key, arguments)
                return program or self._trace(key, arguments, tuple(captured or ())), arguments
        except Exception:
            if not captured:
                raise
        # The callee needs their values, so they are captures after all.
        self._traces.passes_on = False
        return self._prepare(args, kwargs)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.scope is not None:
            return self._inline(args, kwargs)  # type: ignore[no-any-return]
        try:
            shortcut = self._traces.shortcut
            if shortcut and not (kwargs or self._receiver):
                if (result := shortcut(self._root, args)) is not MISSED:
                    self._info.hits += 1
                    return result  # type: ignore[no-any-return]
            program, arguments = self._prepare(args, kwargs)
            if arguments.foreign:
                return call_from_jax(program, arguments)  # type: ignore[no-any-return]
            return program.run(arguments, self._info)  # type: ignore[no-any-return]
        except Exception as error:
            without_own_frames(error)
            raise

    def _prepare_for_user(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Arguments]:
        try:
            return self._prepare(args, kwargs)
        except Exception as error:
            without_own_frames(error)
            raise

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """The graph for such arguments, before optimisation. A `Spec` may stand for an array."""
        return traced_view(*self._prepare_for_user(args, kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled[_R]:
        """Compile for such arguments now, without running. A `Spec` may stand for an array."""
        program, arguments = self._prepare_for_user(args, kwargs)
        program.executable(program.captures + arguments.buffers, self._info)

        def describe(*args: Any, **kwargs: Any) -> Arguments:
            return Arguments(self._receiver + args, kwargs, self._static)

        return Compiled(self, describe, describe(*args, **kwargs), program, arguments)

    def cache_info(self) -> CacheInfo:
        """How often this function was traced, compiled by XLA, and called without either."""
        return dataclasses.replace(self._info)


def transformed(function: Callable[_P, Any], transform: Transform) -> Function[_P, Any]:
    """`function` under one more transform. It shares its traces with every equal such function."""
    if isinstance(function, Function):
        result = copy.copy(function)
        result._donate, result._info = Names(), CacheInfo()
    else:
        result = Function(function)
        root = result._root
        plain = isinstance(root, types.FunctionType)
        identity = (Static(root.__code__), id(root.__globals__)) if plain else Static(root)
        result._traces = traces.shared((identity, len(result._receiver)))
        result._may_pass_on = plain and root.__code__.co_name == "<lambda>"
    result._traces = result._traces.derived((transform, len(result._receiver)))
    result._transforms += (transform,)
    result._name = f"{transform.name}({result._name})"
    return result


def _restore(
    known: Any,
    receiver: tuple[Any, ...],
    transforms: tuple[Transform, ...],
    static: Names,
    donate: Names,
) -> Function[..., Any]:
    result: Function[..., Any] = Function(getattr(known, "_root", known))
    result._receiver = tuple(Static(x.value) if isinstance(x, Static) else x for x in receiver)
    result._transforms, result._static, result._donate = transforms, static, donate
    return result


@overload
def defn(fn: Callable[_P, _T], *, static: _Named = (), donate: _Named = ()) -> Function[_P, _T]: ...
@overload
def defn(
    fn: None = None, *, static: _Named = (), donate: _Named = ()
) -> Callable[[Callable[_P, _T]], Function[_P, _T]]: ...
def defn(fn: Any = None, *, static: _Named = (), donate: _Named = ()) -> Any:
    """Compile a function, method or lambda: bare, `@defn`, or with options.

    Arrays and Python numbers are traced, so a new value never recompiles. Python's `if`, `while`
    and `for` work on them.

    Args:
        static: Arguments whose values are compiled in; each new value is traced again.
        donate: Arguments whose memory the results may reuse. They cannot be read afterwards.

    >>> @dg.defn
    ... def halvings(x):
    ...     count = 0
    ...     while x > 1:
    ...         x, count = x / 2, count + 1
    ...     return count
    >>> int(halvings(1000.0))
    10
    """
    if fn is None:
        return functools.partial(defn, static=static, donate=donate)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(defn(fn.__func__, static=static, donate=donate))
    result: Function[..., Any] = copy.copy(fn) if isinstance(fn, Function) else Function(fn)
    result._static = result._static.joined(named(result._root, static, "static"))
    result._donate = result._donate.joined(named(result._root, donate, "donate"))
    result._traces, result._info = traces.Traces(), CacheInfo()
    if inspect.isgeneratorfunction(result._root) or inspect.iscoroutinefunction(result._root):
        raise TraceError(
            f"`{result.__name__}` yields or awaits, but a compiled function returns once."
        )
    return result


def clear_caches() -> None:
    """Free every trace and executable that is held in memory."""
    traces.clear()
    executables.clear()
    clear_kernels()
