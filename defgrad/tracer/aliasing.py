"""Writes, and who else sees them.

A write points a handle at a new value, so every name for the handle sees it. A *view* (`x[1:]`,
`x.T`) knows how to read itself from its base and write itself back, as in NumPy. Where sharing is
uncertain (a reshape, or a variable that a traced branch may have rebound), the handles are
*linked*: writing one makes the others stale, and reading a stale array raises.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir import prim
from defgrad.source import Source, user_source
from defgrad.tracer import doubts, intake
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.lifting import as_traced
from defgrad.tracer.scope import state, traced_state


class Writes:
    #: How many times the traced code has changed something in place.
    count = 0

    @staticmethod
    def announce(array: Any, is_traced: bool) -> None:
        """Called before a write to an array that may outlive the trace.

        The compiler replaces it, in order to make such an array part of the function's state.
        """


class Window(NamedTuple):
    """How a view relates to the array that it was taken from."""

    read: Callable[[Array], Array]
    #: From (that array, new contents for the view) to its new value. `None` if read-only.
    write: Callable[[Array, Array], Array] | None


class Stale(NamedTuple):
    """The mark of an array that a write at `source` may or may not have changed."""

    source: Source | None


class Alias:
    """What an array may share memory with."""

    __slots__ = ("base", "foreign", "links", "seen", "stale", "windows")

    def __init__(self, base: Array | None = None, windows: tuple[Window, ...] = ()) -> None:
        self.base = base
        self.windows = windows
        #: The base's value when the view was taken.
        self.seen = None if base is None else base._value
        self.links: dict[int, weakref.ref[Array]] = {}
        #: For each NumPy array that this may be, what to call before a write.
        self.foreign: dict[int, Callable[[], None]] = {}
        self.stale: Stale | None = None

    def resolve(self, x: Array) -> Array:
        if self.stale:
            where = f" at {self.stale.source.quote()}" if self.stale.source else ""
            raise TraceError(
                f"This {x._type} may share memory with an array that was written{where}\n"
                "Whether it sees that write depends on the memory layout or on traced control "
                "flow. Take a `.copy()` before the write, or write through this name."
            )
        if self.base is None or self.base._now()._value is self.seen:
            return x
        x = self.base._detached()
        for window in self.windows:
            x = window.read(x)
        return x


def _alias(x: Array) -> Alias:
    if x._alias is None:
        x._alias = Alias()
    return x._alias


def root(x: Array) -> Array:
    """The array that owns the memory of `x`."""
    return x if x._alias is None or x._alias.base is None else x._alias.base


def _tracking() -> bool:
    return state.scope is None or not state.scope.rewriting


def view(x: Array, window: Window, even_0d: bool = False) -> Array:
    """`window.read(x)`, as a view of `x`. A 0-d result is a copy, as a NumPy scalar is."""
    result = window.read(x)._detached(weak=False)
    if _tracking() and x.shape and (result.shape or even_0d):
        earlier = x._alias.windows if x._alias else ()
        result._alias = Alias(root(x), (*earlier, window))
    return result


def linked(x: Array) -> list[Array]:
    """The other owners of memory that `x` may share."""
    alias = root(x)._alias
    others = [ref() for ref in alias.links.values()] if alias else []
    return [other for other in others if other is not None]


def link(x: Array, others: Iterable[Array]) -> None:
    """Note that `x` and each of `others`, pair by pair, may be the same memory."""
    for other in others:
        if other is not x:
            for a, b in ((x, other), (other, x)):
                links = _alias(a).links
                if len(links) % 64 == 63:
                    for key in [key for key, ref in links.items() if ref() is None]:
                        del links[key]
                links[id(b)] = weakref.ref(b)


def maybe_view(result: Array, sources: Iterable[Array]) -> Array:
    """Mark the new handle `result` as perhaps sharing memory with any of `sources`."""
    if _tracking() and result.shape:
        for source in sources:
            owner = root(source)
            link(result, [owner, *linked(owner)])
            if owner._alias:
                _alias(result).foreign.update(owner._alias.foreign)
    return result


def _footprint(x: Array) -> NDArray[Any]:
    """Which elements of its root `x` covers: all of them, unless its windows are concrete."""
    whole = root(x)
    positions = concrete(np.arange(whole.size).reshape(whole.shape))
    for window in x._alias.windows if x._alias else ():
        positions = window.read(positions)
    return np.arange(whole.size) if is_traced(positions) else np.asarray(positions)


def overlapping(values: Sequence[Any]) -> list[tuple[int, int]]:
    """The pairs of positions among `values` at which two arrays have elements in common."""
    groups: dict[int, list[int]] = {}
    for i, x in enumerate(values):
        if isinstance(x, Array | np.ndarray) and x.shape:
            groups.setdefault(id(root(x) if isinstance(x, Array) else intake.owner(x)), []).append(
                i
            )

    def overlap(x: Any, y: Any) -> bool:
        if x is y or not isinstance(x, Array):
            return x is y or np.shares_memory(x, y)
        return bool(np.isin(_footprint(x), _footprint(y)).any())

    pairs = (pair for group in groups.values() for pair in itertools.combinations(group, 2))
    return [(i, j) for i, j in pairs if overlap(values[i], values[j])]


def guard_foreign(x: Array, guards: dict[int, Callable[[], None]]) -> None:
    """Note that `x` may be NumPy arrays, which a write to `x` would miss."""
    if guards and x.shape:
        _alias(x).foreign.update(guards)


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """All that a write can change about a handle."""

    value: Any
    scope: Any
    stale: Stale | None

    @staticmethod
    def of(x: Array) -> Contents:
        return Contents(x._value, x._scope, x._alias.stale if x._alias else None)


def put(x: Array, contents: Contents) -> None:
    """Change the handle itself, and tell the branch or loop that is being traced."""
    scope = state.scope
    if scope is not None and x._born < scope.opened and not scope.rewriting:
        if not scope.passes_writes:
            scope.trace[Writes].announce(x, True)
            raise TraceError(
                f"This would change a {x._type} from outside {scope.label}, which works on copies. "
                "Write to a `.copy()` of it, and return that."
            )
        scope.writes.setdefault(id(x), (x, Contents.of(x)))
    restore(x, contents)


def restore(x: Array, contents: Contents) -> None:
    x._value, x._scope, x._sole = contents.value, contents.scope, False
    if contents.stale or x._alias:
        _alias(x).stale = contents.stale


def overwrite(x: Array, value: Array) -> None:
    """Make `x`, and every array that shares its memory, hold `value`, which has its type."""
    owner = root(x)
    if state.scope is not None:
        traced_state(Writes).count += 1
    if x._alias and owner is not x:
        stages = [owner._detached()]
        for window in x._alias.windows[:-1]:
            stages.append(window.read(stages[-1]))
        for window, stage in zip(reversed(x._alias.windows), reversed(stages), strict=True):
            if window.write is None:
                raise TraceError("This view is read-only. Write to a `.copy()` of it.")
            value = window.write(stage, value)
    if owner._alias:
        for before_write in owner._alias.foreign.values():
            before_write()
    now = value._detached()
    if doubts.of(owner) or doubts.of(now):
        # The array keeps its own shape and dtype, and so its own doubts rather than the value's.
        with doubts.paused():
            now = bind(prim.fresh, as_traced(now))
            for doubt, evidence in doubts.of(owner).items():
                if doubt.overwritten(now, evidence):
                    doubts.mark(now, doubt, evidence)
    for other in linked(owner):
        put(other, Contents(other._value, other._scope, Stale(user_source())))
    put(owner, Contents(now._value, now._scope, None))
