"""`defn`, and the callable that it and every transform return."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from defgrad.compiler import traces
from defgrad.compiler.arguments import (
    Arguments,
    Names,
    named,
    with_whole_objects,
)
from defgrad.compiler.bridge import call_from_jax
from defgrad.compiler.cache import executables
from defgrad.compiler.definition import FunctionDefinition, Transform
from defgrad.compiler.fast_path import MISSED
from defgrad.compiler.lambda_captures import KEYWORD, passed_on
from defgrad.compiler.profiling.measuring import profiled
from defgrad.compiler.program import CacheInfo, Program, record
from defgrad.compiler.stages import Compiled, traced_view
from defgrad.compiler.state.reasons import OTHERS_STATE, lasting
from defgrad.compiler.state.written_arguments import LostWrites
from defgrad.compiler.varying import Varying, padded_call, parsed
from defgrad.display.profiles import Profile
from defgrad.display.traced import Traced
from defgrad.errors import ArgumentError, TraceError, without_own_frames
from defgrad.flow.calls import adopt
from defgrad.lowering.eager import clear_kernels
from defgrad.lowering.settings import settings_key
from defgrad.lowering.status import is_limit
from defgrad.reporting import log, timed
from defgrad.source import adopting, definition_of
from defgrad.tracer import replay
from defgrad.tracer.lifting import FloatConstants
from defgrad.tracer.retracing import (
    Lessons,
    NeedsBounds,
    NeedsCaptures,
    NeedsObjects,
    NeedsWhole,
    Reason,
    Retrace,
    retrying,
)
from defgrad.tracer.scope import outside_traces, state
from defgrad.tracer.statics import Static

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
_Named = str | int | Iterable[str | int]
_Axes = Mapping[str, int | Sequence[int]] | Mapping[int, int | Sequence[int]] | None
_OBJECTS = NeedsObjects("a library's object among its arguments must stay as it is", source=None)


class Function(FunctionDefinition, Generic[_P, _R]):
    """A function that is traced and compiled when it is called. `defn` and the transforms make it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        functools.update_wrapper(self, function, updated=())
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
        settings = (
            self._static,
            self._donate,
            self._varying,
            self._mutates,
            self._lost_writes and self._lost_writes.is_defn,
        )
        return _restore, (known, self._receiver, self._transforms, *settings)

    def _trace(self, key: object, arguments: Arguments, passed: tuple[str, ...]) -> Program:
        cache, root, name = self._traces, self._root, f"`{self._name}`"
        stale = next(iter(cache.entries(key, arguments)), None)
        changed = stale and (stale.changed(root) or stale.program.changed())
        labels, dynamic, origins = arguments.labels(root), arguments.dynamic(), arguments.origins()
        lessons, steady = Lessons(cache.lessons.get(key, ())), stale.scalars if stale else None
        lessons.update({OTHERS_STATE: OTHERS_STATE} if stale else {})
        statics = arguments.statics(labels)
        with timed(f"Tracing {name}"), adopting():
            adopt(root)
            run, roots = functools.partial(self._apply, self._bound), [("", root), *statics]
            mutated = {
                k: x for k, x in self._mutated(*arguments.call).items() if k not in arguments.whole
            }
            recording = record(run, arguments, labels, name, lessons, steady, roots, mutated)
            if recording.state and recording.state.unsteady:
                text = "an argument in `mutates=` grows, or changes a static value"
                raise Retrace(*(NeedsWhole(text, where) for where in recording.state.unsteady))
            guards, captured = self._guards(statics, passed, recording)
        self._info.traces += 1

        donated = [p for p, i in enumerate(dynamic) if self._donate.holds(origins[i][0])]
        program = Program(recording, self._name, captured + [labels[i] for i in dynamic], donated)
        program.suits(arguments)
        scalars = recording.trace[FloatConstants].embedded if steady is None else steady
        entry = traces.entry_for(program, guards, root, passed, scalars)
        cache.add(key, arguments, lasting(lessons), entry)
        reason = cache.note_arguments(root, entry, labels, arguments)
        if changed and stale and stale.program.state and program.state:
            cache.note_state(self._name, changed)
        log("trace", lambda: f"Traced {name}: {f'`{changed}` changed' if changed else reason}")
        return program

    def _find(self, key: object, arguments: Arguments) -> Program | None:
        for entry in self._traces.entries(key, arguments):
            if entry.changed(self._root) is None and entry.program.suits(arguments):
                self._info.hits += 1
                if not (self._receiver or entry.passed_on):
                    self._traces.offer_fast_path(entry, arguments)
                return entry.program
        return None

    def _describe(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], lessons: Lessons | None
    ) -> tuple[object, Arguments, tuple[str, ...]]:
        """A call's cache key, its arguments, and the names of the captures that have joined those."""
        captured = passed_on(self._root) if self._may_pass_on and not lessons else None
        call = self._receiver + args, kwargs
        all_kwargs = {**kwargs, KEYWORD: captured} if captured else kwargs
        args = self._receiver + args
        if whole := {x.where for x in lessons or () if isinstance(x, NeedsWhole)}:
            args = tuple(Static(x) if i in whole else x for i, x in enumerate(args))
            all_kwargs = {k: Static(x) if k in whole else x for k, x in all_kwargs.items()}
        if lessons and _OBJECTS in lessons:
            args, all_kwargs = with_whole_objects((args, all_kwargs))
        arguments = Arguments(args, all_kwargs, self._static)
        arguments.call, arguments.whole = call, whole
        key = (
            settings_key(),
            state.grad_enabled,
            arguments.order,
            arguments.structure,
            *arguments.kinds,
        )
        return key, arguments, tuple(captured or ())

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Arguments]:
        """The program for a call, and what to feed it."""
        cache = self._traces
        key, arguments, passed = self._describe(args, kwargs, cache.lessons.get(None))
        if (program := self._find(key, arguments)) and not (
            program.writes and arguments.find_overlaps()
        ):
            return program, arguments

        def attempt() -> tuple[Program, Arguments]:
            key, arguments, passed = self._describe(args, kwargs, lessons)
            program = self._find(key, arguments) or self._trace(key, arguments, passed)
            if program.writes and (overlaps := arguments.find_overlaps()):
                key = key, overlaps
                program = self._find(key, arguments) or self._trace(key, arguments, passed)
            return program, arguments

        with cache.lock, outside_traces():
            lessons = Lessons(cache.lessons.get(None, ()))
            reasons = [NeedsCaptures("the arrays that it passes on are needed")] if passed else []
            try:
                result = retrying(attempt, lessons, lambda error: reasons, f"`{self._name}`")
            except Exception as error:
                if not (arguments.has_objects and lessons.learn([_OBJECTS], f"`{self._name}`")):
                    raise
                try:
                    result = attempt()
                except Exception:
                    raise error from error.__cause__
            cache.lessons[None] = lessons
        return result

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.scope is not None:
            return self._inline(args, kwargs)  # type: ignore[no-any-return]
        try:
            fast_path = self._traces.fast_path
            if fast_path and not (kwargs or self._receiver):
                try:
                    result = fast_path(self._root, args)
                except Exception as error:
                    result = self._repeated(error, args, kwargs)
                if result is not MISSED:
                    self._info.hits += 1
                    return result  # type: ignore[no-any-return]
            return (self._run_padded if self._varying else self._run)(args, kwargs)  # type: ignore[no-any-return]
        except Exception as error:
            without_own_frames(error)
            raise

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        program, arguments = self._prepare(args, kwargs)
        if arguments.foreign:
            return call_from_jax(
                *self._prepare_for_one_run(args, kwargs, "a function under JAX's transforms")
            )
        try:
            return program.run(arguments, self._info)
        except Exception as error:
            return self._repeated(error, args, kwargs)

    def _repeated(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A run has raised `error`. If that is a limit which another trace lifts, run again."""
        failed = is_limit(error) and self._learn(lambda p: p.remedies(error), args, kwargs)
        if not failed:
            raise error
        with replay.repeating(error, failed.printed):
            try:
                return self._run(args, kwargs)
            except Exception as later:
                raise later from later.__cause__

    def _learn(
        self,
        reasons: Callable[[Program], list[Reason]],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Program | None:
        """Drop and return the program for such a call, if it gives `reasons` that are new."""
        cache = self._traces
        key, arguments, _ = self._describe(args, kwargs, cache.lessons.get(None))
        with cache.lock:
            program = self._find(key, arguments)
            if program and program.writes and (overlaps := arguments.find_overlaps()):
                program = self._find(key := (key, overlaps), arguments)
            lessons = cache.lessons.get(key) or Lessons()
            if program and lessons.learn(reasons(program), f"`{self._name}`"):
                cache.lessons[key] = lessons
                cache.discard(key, arguments)
                return program
        return None

    def _prepare_for_one_run(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], user: str
    ) -> tuple[Program, Arguments]:
        """A program that JAX will run, so that it can neither store nor be repeated with more room."""
        program, arguments = self._prepare(args, kwargs)
        bounds = NeedsBounds("JAX cannot run it again with more room")
        if program.guesses and self._learn(lambda _: [bounds], args, kwargs):
            program, arguments = self._prepare(args, kwargs)
        return program.without_state(user), arguments

    def _padded(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The arguments padded for `varying=`, if the function can be traced on those."""
        padded = padded_call(self._varying, len(self._receiver), args, kwargs)
        if padded is None or (key := self._describe(*padded, None)[0]) in self._traces.exact:
            return None
        try:
            program, _ = self._prepare(*padded)
            if not (program.writes and Arguments(args, kwargs, Names()).find_overlaps()):
                return padded
        except Exception as error:
            self._traces.exact.add(key)
            log("trace", f"Tracing `{self._name}` for exact shapes: {error}".__str__)
        return None

    def _run_padded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (padded := self._padded(args, kwargs)) is None:
            return self._run(args, kwargs)
        try:
            return self._run(*padded)
        except Exception as error:
            if not is_limit(error):
                raise
            with replay.repeating(error, self._prepare(*padded)[0].printed):
                return self._run(args, kwargs)

    def _prepare_for_user(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, Arguments]:
        try:
            return self._prepare(*(self._varying and self._padded(args, kwargs)) or (args, kwargs))
        except Exception as error:
            without_own_frames(error)
            raise

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """The graph for such arguments, before optimisation. A `Spec` may stand for an array."""
        return traced_view(*self._prepare_for_user(args, kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled[_R]:
        """Compile for such arguments now, without running. A `Spec` may stand for an array."""
        program, arguments = self._prepare_for_user(args, kwargs)
        program.executable(program.operands(arguments), self._info)

        def describe(*args: Any, **kwargs: Any) -> Arguments:
            return Arguments(self._receiver + args, kwargs, self._static)

        return Compiled(self, describe, describe(*args, **kwargs), program, arguments)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """The time and memory of such a call, by source line.

        It runs the program several times, without its hooks and prints, and stores no state.
        """
        given = (self._varying and self._padded(args, kwargs)) or (args, kwargs)
        call = functools.partial(self, *args, **kwargs)
        prepare = functools.partial(self._prepare_for_user, args, kwargs)
        while True:
            try:
                return profiled(call, prepare, definition_of(self._root))
            except Exception as error:
                remedies = operator.methodcaller("remedies", error)
                if not (is_limit(error) and self._learn(remedies, *given)):
                    without_own_frames(error)
                    raise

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
    varying: Varying = (),
    mutates: Names | None = None,
    is_defn: bool | None = False,
) -> Function[..., Any]:
    result: Function[..., Any] = Function(getattr(known, "_root", known))
    result._receiver = tuple(Static(x.value) if isinstance(x, Static) else x for x in receiver)
    result._transforms, result._static, result._donate = transforms, static, donate
    result._varying, result._mutates = varying, mutates or Names()
    result._lost_writes = None if is_defn is None else LostWrites(result._root, is_defn)
    return result


@overload
def defn(
    fn: Callable[_P, _T],
    *,
    static: _Named = (),
    donate: _Named = (),
    varying: _Axes = None,
    mutates: _Named | None = None,
) -> Function[_P, _T]: ...
@overload
def defn(
    fn: None = None,
    *,
    static: _Named = (),
    donate: _Named = (),
    varying: _Axes = None,
    mutates: _Named | None = None,
) -> Callable[[Callable[_P, _T]], Function[_P, _T]]: ...
def defn(
    fn: Any = None,
    *,
    static: _Named = (),
    donate: _Named = (),
    varying: _Axes = None,
    mutates: _Named | None = None,
) -> Any:
    """Compile a function, method or lambda: bare, `@defn`, or with options.

    Arrays and Python numbers are traced, and Python's `if`, `while` and `for` work on them. A new
    shape or dtype compiles again, and so does a new integer whose value tracing needed. What the
    function stores on captured and static objects takes effect after each call.

    Args:
        static: Arguments whose values are compiled in; each new value is traced again.
        donate: Arguments whose memory the results may reuse. They cannot be read afterwards.
        varying: For some arguments, the axes whose lengths change between calls, such as
            `{"tokens": (0, 1)}`. A few compilations then serve all lengths.
        mutates: Arguments whose changes the caller sees. A call works on copies of the others, and
            warns once if it writes to one without returning it, unless this is given.

    >>> @dg.defn
    ... def halvings(x):
    ...     count = 0
    ...     while x > 1:
    ...         x, count = x / 2, count + 1
    ...     return count
    >>> int(halvings(1000.0))
    10
    """
    options: dict[str, Any] = {
        "static": static,
        "donate": donate,
        "varying": varying,
        "mutates": mutates,
    }
    if fn is None:
        return functools.partial(defn, **options)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(defn(fn.__func__, **options))
    result: Function[..., Any] = copy.copy(fn) if isinstance(fn, Function) else Function(fn)
    result._static = result._static.joined(named(result._root, static, "static"))
    result._donate = result._donate.joined(named(result._root, donate, "donate"))
    result._varying = parsed(result._root, {} if varying is None else varying) + result._varying
    result._traces, result._info = traces.Traces(), CacheInfo()
    if mutates is not None:
        result._mutates = result._mutates.joined(named(result._root, mutates, "mutates"))
        result._lost_writes = None
    elif not isinstance(fn, Function):
        result._lost_writes = LostWrites(result._root, True)
    for name, _, _ in result._varying:
        if result._mutates.holds(name):
            raise ArgumentError(
                f"`{name}` cannot be in both `varying=` and `mutates=`, since it is padded in a copy. "
                "Return its new value instead."
            )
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
