"""The user's function with its options and its transforms, and how to run that in a trace."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from defgrad.compiler.arguments import (
    Names,
    argument_names,
)
from defgrad.compiler.cache.guards import Guards
from defgrad.compiler.capture_names import capture_names
from defgrad.compiler.lambda_captures import KEYWORD, rebound
from defgrad.compiler.program import Recording
from defgrad.compiler.state.staging import emptied
from defgrad.compiler.state.written_arguments import LostWrites, shared, unchanged, unshared
from defgrad.compiler.subgraphs import private_copy
from defgrad.compiler.varying import Varying
from defgrad.errors import TraceError
from defgrad.flow.calls import converted
from defgrad.flow.explicit import as_arrays
from defgrad.flow.overloads import registry
from defgrad.tracer.origins import Copies
from defgrad.tracer.reachability import Reach
from defgrad.tracer.statics import Static


class Transform(Protocol):
    """A hashable way to call a function, inside a trace."""

    @property
    def name(self) -> str: ...

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...


class FunctionDefinition:
    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TraceError(f"Expected a function, but got this {type(function).__name__}.")
        self.__name__ = self._name = getattr(function, "__name__", type(function).__name__)
        self._root = function
        #: The instance, if this is a method. It is an argument that no transform sees.
        self._receiver: tuple[Any, ...] = ()
        self._static = self._donate = self._mutates = Names()
        self._varying: Varying = ()
        if isinstance(function, types.MethodType):
            self._root, self._receiver = function.__func__, (Static(function.__self__),)
        self._lost_writes: LostWrites | None = LostWrites(self._root, False)
        self._transforms: tuple[Transform, ...] = ()

    def _reaches(self) -> object:
        """What a caller's guards must watch in the place of this object."""
        return self._root, [x.value if isinstance(x, Static) else x for x in self._receiver]

    def _apply(self, kept: Names, /, *args: Any, **kwargs: Any) -> Any:
        """Run the transformed function here, in the current trace. `kept` arguments are no copies."""
        root: Any = self._root
        captured = kwargs.pop(KEYWORD, None)
        function: Callable[..., Any] = converted(rebound(root, captured) if captured else root)
        if self._lost_writes:
            exempt = kept.joined(self._donate).joined(self._mutates)
            function = functools.partial(self._lost_writes.call, function, exempt)
        count = len(self._receiver)
        function = functools.partial(function, *args[:count])
        if self._mutates and self._transforms:
            function = functools.partial(unshared, function)
            args, kwargs = shared(self._mutated(args, kwargs), args, kwargs)
        for transform in self._transforms:
            function = functools.partial(transform, function)
        with unchanged(captured) if captured else contextlib.nullcontext():
            return function(*args[count:], **kwargs)

    def _mutated(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, str]:
        """By position or keyword, the name of each argument in `mutates=` that a call has."""
        names = argument_names(self._root) if self._mutates else {}
        given = filter(self._mutates.holds, [*range(len(args)), *kwargs])
        return {where: names.get(where, str(where)) for where in given}

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[Any, Any] = dict([*enumerate(self._receiver + args), *kwargs.items()])
        kept = self._static.joined(self._mutates).joined(self._bound)
        # A call works on copies, but `checkpoint` only changes what is stored.
        if self._transforms and all(x.name == "checkpoint" for x in self._transforms):
            kept = Names.of(given)
        own = {k: x for k, x in given.items() if not kept.holds(k)}
        own = dict(zip(own, private_copy([*own.values()]), strict=True))
        passed = {k: x.value if isinstance(x, Static) else x for k, x in given.items()} | own
        positional = [passed.pop(i) for i in range(len(self._receiver + args))]
        return as_arrays(self._apply(kept, *positional, **passed))

    @property
    def _bound(self) -> Names:
        """The instance of a method that was bound before we got it. It is never taken apart."""
        return Names.of(i for i, x in enumerate(self._receiver) if isinstance(x, Static))

    def _guards(
        self, statics: list[tuple[str, Any]], passed: tuple[str, ...], recording: Recording
    ) -> tuple[Guards, list[str]]:
        """The guards of a trace, and the names of its captures."""
        root: Any = self._root
        watched = rebound(root, dict.fromkeys(passed)) if passed else root
        places, parts = (x.places, x.watched) if (x := recording.state) else ([], [])
        with emptied(places):
            reach = Reach([(self.__name__, watched), *statics, *parts])
            reach.add_bindings(registry.users, registry.users)
            copies = {id(watched.__globals__): root.__globals__} if passed else {}
            guards = Guards(reach, recording.trace, copies, passed, set(places))
        return guards, capture_names(recording.captures, reach, recording.trace[Copies])
