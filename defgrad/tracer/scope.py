"""The trace stack: one scope for each graph that this thread is building."""

from __future__ import annotations

import contextlib
import enum
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from defgrad.ir import Builder, Expr, Literal
from defgrad.ir.expr import clock
from defgrad.ir.types import is_inexact
from defgrad.source import Source

if TYPE_CHECKING:
    from defgrad.flow.watching import Watch
    from defgrad.tracer.array import Array


class Kind(enum.Enum):
    #: The body of a `defn` or of a transformed function.
    FUNCTION = enum.auto()
    #: A branch or a loop body.
    CONTROL = enum.auto()
    #: A graph that our own rules build from another one.
    REWRITE = enum.auto()


class Retrace(BaseException):
    """Tracing has learnt something, and must start again. User code cannot catch it by accident."""


class Trace:
    """What all the scopes under one outermost scope share."""

    def __init__(self) -> None:
        #: The parameters that stand for Python ints and bools, with their argument's position.
        self.integers: dict[Expr, int] = {}
        #: The positions of those whose values turned out to be needed.
        self.wanted_concrete: set[int] = set()
        #: Large NumPy arrays that were read, by id, each with the copy that we took.
        self.borrowed: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        #: For each Python loop that ran, the clock at the boundaries of its iterations.
        self.loops: list[list[int]] = []
        #: The float scalars that became constants.
        self.scalars: set[Literal] = set()
        #: After a captured value has changed, the only ones that may. The others become parameters.
        self.steady_scalars: set[Literal] | None = None
        #: Traced values that were formatted into strings, by the number in their marker.
        self.formatted: list[tuple[Array, str]] = []
        #: The numbers of those that no `print` or check has filled in.
        self.unshown: set[int] = set()
        #: The conditions that left a variable without a value, each with the error for reading it.
        self.blamed: list[tuple[Exception, Array]] = []
        #: For a Python container, by id, the others that it may be.
        self.twins: dict[int, Any] = {}
        #: NumPy arrays, by id, with our copies, for as long as nothing can have written to them.
        self.unwritten: dict[int, tuple[NDArray[Any], Array]] = {}
        #: For a NumPy array, by id, the refusals held by those of our arrays that may be it.
        self.aliased: dict[int, weakref.WeakSet[Any]] = {}
        #: How many times the user's code has changed something in place.
        self.writes = 0
        #: The iterators, by id, that tracing ran to their ends although a traced `break` may not.
        self.spent: dict[int, Any] = {}
        #: The cells, by id, of the functions that were made before this trace.
        self.outer_cells: dict[int, Any] = {}
        #: Why a variable has no value after traced control flow, by name.
        self.unset: dict[str, Exception] = {}
        #: The NumPy arrays that converted code made, by id: (a weak reference, where, when).
        self.births: dict[int, tuple[Any, object, int]] = {}

    def embeds(self, scalar: Literal) -> bool:
        """Whether to compile `scalar` into the program. One that varies would recompile it."""
        if not is_inexact(scalar.value.dtype):
            return True
        if self.steady_scalars is not None and scalar not in self.steady_scalars:
            return False
        self.scalars.add(scalar)
        return True


class Scope(Builder):
    """A graph under construction, and what it has captured from outside."""

    def __init__(self, parent: Scope | None, kind: Kind, label: str) -> None:
        super().__init__()
        self.parent = parent
        self.kind = kind
        #: What users would call it, such as "the while loop at solver.py:31".
        self.label = label
        self.trace: Trace = parent.trace if parent else Trace()
        self.opened = next(clock)
        self.closed = False
        #: Whether our rules, not the user's code, are at work: constants are then embedded.
        self.rewriting: bool = kind is Kind.REWRITE or bool(parent and parent.rewriting)
        #: While rewriting, the line that new nodes are attributed to.
        self.source: Source | None = parent.source if parent else None
        #: How many more times the code being traced can be differentiated.
        self.order: int = parent.order if parent else 0
        #: The parameter for each value from outside, by the value's identity.
        self.captured: dict[object, Expr] = {}
        self.captures: dict[Expr, Array] = {}
        #: Arrays from outside that were written here, by id, each with what it held before.
        self.writes: dict[int, tuple[Array, Any]] = {}
        #: What watches each of the branches and loops that this is, or is in, outermost first.
        self.watches: tuple[Watch, ...] = parent.watches if parent else ()
        #: An exception that came out of a branch or a loop in this scope.
        self.escaped: Exception | None = None
        #: Nodes that a rule has rebuilt with more results.
        self.replacements: dict[Expr, Expr] = {}


class _State(threading.local):
    scope: Scope | None = None
    grad_enabled = True


state = _State()


def active_scope() -> Scope:
    scope = state.scope
    assert scope is not None, "no graph is being built"
    return scope


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    """Put aside whatever this thread is tracing, for a while."""
    outer = state.scope
    try:
        state.scope = None
        yield
    finally:
        state.scope = outer
