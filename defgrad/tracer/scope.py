"""The trace stack: one scope for each graph that this thread is building."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from defgrad.ir import Builder, Expr
from defgrad.ir.expr import clock
from defgrad.source import Source
from defgrad.tracer.retracing import Lessons

if TYPE_CHECKING:
    from defgrad.tracer.array import Array


_T = TypeVar("_T")


class Kind(enum.Enum):
    #: The body of a `defn` or of a transformed function.
    FUNCTION = enum.auto()
    #: A branch or a loop body.
    CONTROL = enum.auto()
    #: A graph that our own rules build from another one.
    REWRITE = enum.auto()


class Trace:
    """One attempt at tracing a function, which all its scopes share.

    Each layer keeps its own state here: `trace[State]` is the one instance of the class `State`.
    """

    def __init__(self, lessons: Lessons | None = None) -> None:
        self.lessons = Lessons() if lessons is None else lessons
        #: How many nodes have been asked for.
        self.nodes = 0
        self._states: dict[type, Any] = {}

    def __getitem__(self, kind: type[_T]) -> _T:
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]  # type: ignore[no-any-return]


class Scope(Builder):
    """A graph under construction, and what it has captured from outside."""

    def __init__(
        self, parent: Scope | None, kind: Kind, label: str, trace: Trace | None = None
    ) -> None:
        super().__init__()
        self.parent = parent
        self.kind = kind
        #: What users would call it, such as "the while loop at solver.py:31".
        self.label = label
        self.trace: Trace = parent.trace if parent else trace or Trace()
        self.opened = next(clock)
        self.closed = False
        #: Whether our rules, not the user's code, are at work: constants are then embedded.
        self.rewriting: bool = kind is Kind.REWRITE or bool(parent and parent.rewriting)
        #: While rewriting, the line that new nodes are attributed to.
        self.source: Source | None = parent.source if parent else None
        #: How many more times the code being traced can be differentiated.
        self.order: int = parent.order if parent else 0
        #: Whether it may write to the arrays of outer scopes, since someone passes the writes on.
        self.passes_writes = kind is Kind.CONTROL
        #: Whether it is, or is inside, a function that runs many times, as one under `vmap` does.
        self.repeats: bool = bool(parent and parent.repeats)
        #: The parameter that stands for each value from an outer scope, by the value's identity.
        self.captured: dict[object, Expr] = {}
        #: The value that each of those parameters stands for.
        self.captures: dict[Expr, Array] = {}
        #: The arrays of outer scopes that were written here, by id, each with its earlier contents.
        self.writes: dict[int, tuple[Array, Any]] = {}
        #: The nodes that a derivative rule has rebuilt to give residuals too, and their new forms.
        self.replacements: dict[Expr, Expr] = {}


class _State(threading.local):
    scope: Scope | None = None
    grad_enabled = True


state = _State()


def active_scope() -> Scope:
    scope = state.scope
    assert scope is not None, "no graph is being built"
    return scope


def traced_state(kind: type[_T]) -> _T:
    """A layer's state in the trace that is running."""
    return active_scope().trace[kind]


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    """Put aside whatever this thread is tracing, for a while."""
    outer = state.scope
    try:
        state.scope = None
        yield
    finally:
        state.scope = outer
