"""The trace cache of one function: from the kinds of its arguments to a program."""

from __future__ import annotations

import collections
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.guards import Guards, same_value
from defgrad.compiler.program import Program
from defgrad.compiler.shortcut import shortcut_for
from defgrad.flow.places import Variable
from defgrad.ir import Literal, Type
from defgrad.source import user_source

_MOST_KEYS = 64
#: Closures that share their code may capture different values. This many are kept for one key.
_MOST_VARIANTS = 4
_TRACES_BEFORE_WARNING = 10


def closed_over(function: Any, passed_on: Sequence[str]) -> list[tuple[str, Any]]:
    """What tells apart the functions that were made from one piece of code."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    values = [
        (name, Variable(cell, None, name).get()) for name, cell in cells if name not in passed_on
    ]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return values + [("a default", value) for value in defaults]


class Entry(NamedTuple):
    program: Program
    guards: Guards
    #: The function that was traced.
    root: weakref.ref[Any] | None
    closure: list[tuple[str, Any]]
    passed_on: tuple[str, ...]
    #: The float constants in the program.
    scalars: set[Literal]

    def changed(self, root: Any) -> str | None:
        if self.root is not None and self.root() is not root:
            for (name, old), (_, new) in zip(
                self.closure, closed_over(root, self.passed_on), strict=True
            ):
                if not same_value(old, new):
                    return name
        return self.guards.changed()


class Traces:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        #: Whether to treat the arrays that a lambda passes on as its arguments.
        self.passes_on = True
        self._entries: collections.OrderedDict[object, list[Entry]] = collections.OrderedDict()
        #: For a key, the positions of the integers whose values are part of it.
        self.concrete: dict[object, frozenset[int]] = {}
        self.shortcut: Callable[[Any, tuple[Any, ...]], Any] | None = None
        self._last_found: Entry | None = None
        self._derived: dict[object, Traces] = {}
        self._last: dict[str, object] = {}
        self._changes = 0
        _everything.add(self)

    def derived(self, transform: object) -> Traces:
        """The cache of this function under `transform`."""
        return self._derived.get(transform) or self._derived.setdefault(transform, Traces())

    def offer_shortcut(self, entry: Entry, arguments: Arguments) -> None:
        """Make a shortcut for an entry that is found twice running."""
        if entry is not self._last_found:
            self._last_found, self.shortcut = entry, None
        elif self.shortcut is None and arguments.structure is None:
            self.shortcut = shortcut_for(entry.program, arguments, entry.changed)

    def _full_key(self, key: object, arguments: Arguments) -> object:
        positions = self.concrete.get(key)
        return key if not positions else (key, *[int(arguments.buffers[i]) for i in positions])

    def entries(self, key: object, arguments: Arguments) -> Sequence[Entry]:
        """The traces for such arguments, newest first."""
        return self._entries.get(self._full_key(key, arguments) if self.concrete else key, ())

    def add(
        self, key: object, arguments: Arguments, concrete: frozenset[int], entry: Entry
    ) -> None:
        if concrete:
            if self.concrete.get(key, concrete) != concrete or len(self.concrete) > 16 * _MOST_KEYS:
                self._entries.clear()
                self.concrete = {}
            self.concrete[key] = concrete
        full = self._full_key(key, arguments)
        self._entries[full] = [entry, *self._entries.pop(full, [])][:_MOST_VARIANTS]
        if len(self._entries) > _MOST_KEYS:
            self._entries.popitem(last=False)

    def note_arguments(
        self, name: str, labels: list[str], arguments: Arguments, concrete: frozenset[int]
    ) -> str:
        """Say how these arguments differ from those of the last trace. Warn if that goes on."""
        kinds = [Type(*kind[0]) if isinstance(kind, tuple) else kind for kind in arguments.kinds]
        dynamic = arguments.dynamic()
        for position in concrete:
            kinds[dynamic[position]] = int(arguments.buffers[position])
        last, self._last = self._last, dict(zip(labels, kinds, strict=True))
        changes = [
            f"`{label}` changed from {last.get(label, 'absent')} to {self._last.get(label, 'absent')}"
            for label in last | self._last
            if last.get(label) != self._last.get(label)
        ]
        if not last or not changes:
            return "it is new to these arguments or options"
        self._changes += 1
        if self._changes + 1 == _TRACES_BEFORE_WARNING:
            source = user_source()
            warnings.warn_explicit(
                f"`{name}` has been traced {_TRACES_BEFORE_WARNING} times, most recently because "
                f"{changes[0]}. Each new shape, dtype, static value or needed integer costs a trace "
                "and often a compilation. Pad arrays to a few sizes, and reuse objects and functions.",
                RuntimeWarning,
                *(source[:2] if source else ("<unknown>", 0)),
            )
        return changes[0]

    def clear(self) -> None:
        self._entries, self._last = collections.OrderedDict(), {}
        self._last_found = self.shortcut = None


_everything: weakref.WeakSet[Traces] = weakref.WeakSet()
_MOST_FUNCTIONS = 128
_shared: collections.OrderedDict[object, Traces] = collections.OrderedDict()
_lock = threading.Lock()


def shared(key: object) -> Traces:
    """The cache of a plain function, so that `grad(f)` finds what the last `grad(f)` traced."""
    with _lock:
        traces = _shared[key] = _shared.pop(key) if key in _shared else Traces()
        if len(_shared) > _MOST_FUNCTIONS:
            _shared.popitem(last=False)
    return traces


def clear() -> None:
    with _lock:
        _shared.clear()
    for traces in list(_everything):
        traces.clear()
