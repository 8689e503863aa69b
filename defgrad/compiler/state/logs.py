"""The stand-in for a list from outside that the function only appends to, as to one of losses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from defgrad.compiler.state.reasons import NeedsHooks
from defgrad.flow.hooks import hook
from defgrad.flow.mutation import snapshots
from defgrad.flow.mutation.unread import Unread
from defgrad.ops.core.effects import with_text_later
from defgrad.tracer.placeholders import split_placeholders
from defgrad.tracer.retracing import Reason, Retrace
from defgrad.tracer.scope import Kind, Scope, state


def hooks_for(original: Any) -> NeedsHooks:
    return NeedsHooks("a list from outside grows in a loop or a branch", id(original))


def _runs_once(scope: Scope | None) -> bool:
    while scope is not None and scope.kind is Kind.FUNCTION and not scope.repeats:
        scope = scope.parent
    return scope is None


def later(value: Any, use: Callable[[Any], object], key: object) -> None:
    """Call `use(value)` when the program runs."""
    if type(value) is str:
        with_text_later(value, use, "store", key)
    else:
        hook(value, use)


class Log(Unread):
    """Its new items are results of the program or, if their number is not known, go to a hook."""

    __slots__ = ("_pending",)
    _pending: list[Any]

    def __init__(self, original: Any, reason: Reason) -> None:
        super().__init__(original, reason)
        object.__setattr__(self, "_pending", [])

    def _reaches(self) -> object:
        return self._pending

    def append(self, item: Any, /) -> None:
        scope, original = state.scope, self._original
        if scope is None:
            original.append(item)
        elif hooks_for(original) in scope.trace.lessons:
            later(item, original.append, ("append", id(original)))
        elif _runs_once(scope):
            # The integers in a text are then known to be for show.
            split_placeholders(item if type(item) is str else "")
            snapshots.changing(self._pending).append(item)
        else:
            raise Retrace(hooks_for(original))

    def extend(self, items: Iterable[Any], /) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> Log:
        self.extend(items)
        return self
