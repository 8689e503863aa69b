"""The trace cache of one function: from the kinds of its arguments to a program."""

from __future__ import annotations

import collections
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.cache.guards import Guards, same_value
from defgrad.compiler.fast_path import fast_path_for
from defgrad.compiler.program import Program
from defgrad.compiler.state.stores import Action
from defgrad.flow.mutation.places import Place, Variable
from defgrad.ir import Literal, Type
from defgrad.source import user_source, warn_at
from defgrad.tracer.retracing import Lessons

_MOST_KEYS = 64
#: Closures that share their code may capture different values. This many are kept for one key.
_MOST_VARIANTS = 4
_TRACES_BEFORE_WARNING = 10
_MOST_HISTORIES = 8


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
    #: The variables in the closure of `root` that the program stores to.
    stored: list[Place]

    def changed(self, root: Any) -> str | None:
        if self.root is not None and self.root() is not root:
            for place in self.stored:
                if not any(cell is place.holder for cell in root.__closure__):
                    return place.label
            for (name, old), (_, new) in zip(
                self.closure, closed_over(root, self.passed_on), strict=True
            ):
                if not same_value(old, new) and all(x.label != name for x in self.stored):
                    return name
        return self.guards.changed()

    def is_of(self, root: Any) -> bool:
        """Whether `root` is the function that was traced, or one made afresh that reads the same."""
        return self.root is None or self.root() is root or self.changed(root) is None


def entry_for(
    program: Program, guards: Guards, root: Any, passed_on: tuple[str, ...], scalars: set[Literal]
) -> Entry:
    if not isinstance(root, types.FunctionType):
        return Entry(program, guards, None, [], passed_on, scalars, [])
    cells, state = set(map(id, root.__closure__ or ())), program.state
    places = state.places + state.targets(Action.SET) if state else []
    stored = [x for x in places if id(x.holder) in cells]
    closure = closed_over(root, passed_on)
    return Entry(program, guards, weakref.ref(root), closure, passed_on, scalars, stored)


class _History(NamedTuple):
    """The last trace of one function, and how often its arguments have made it trace again."""

    entry: Entry
    kinds: dict[str, object]
    changes: int


class Traces:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._entries: collections.OrderedDict[object, list[Entry]] = collections.OrderedDict()
        #: What tracing has learnt: for each key, and under `None` for all of them.
        self.lessons: dict[object, Lessons] = {}
        #: For a key, the positions of the integers whose values complete it.
        self._integers: dict[object, frozenset[int]] = {}
        #: The keys of padded arguments on which the function cannot be traced.
        self.exact: set[object] = set()
        self.fast_path: Callable[[Any, tuple[Any, ...]], Any] | None = None
        self._last_found: Entry | None = None
        self._derived: dict[object, Traces] = {}
        #: One for each of the latest functions that share this cache, newest first.
        self._histories: list[_History] = []
        self._changes_of_state: collections.Counter[str] = collections.Counter()
        _everything.add(self)

    def derived(self, transform: object) -> Traces:
        """The cache of this function under `transform`."""
        return self._derived.get(transform) or self._derived.setdefault(transform, Traces())

    def offer_fast_path(self, entry: Entry, arguments: Arguments) -> None:
        """Make a fast path for an entry that is found twice running."""
        if entry is not self._last_found:
            self._last_found, self.fast_path = entry, None
        elif self.fast_path is None and arguments.structure is None:
            self.fast_path = fast_path_for(entry.program, arguments, entry.changed)

    def _full_key(self, key: object, arguments: Arguments) -> object:
        positions = self._integers.get(key)
        return key if not positions else (key, *[int(arguments.buffers[i]) for i in positions])

    def entries(self, key: object, arguments: Arguments) -> Sequence[Entry]:
        """The traces for such arguments, newest first."""
        return self._entries.get(self._full_key(key, arguments) if self._integers else key, ())

    def add(self, key: object, arguments: Arguments, lessons: Lessons, entry: Entry) -> None:
        integers = lessons.integers()
        if self._integers.get(key, integers) != integers or len(self.lessons) > 16 * _MOST_KEYS:
            self.clear()
        if lessons:
            self.lessons[key] = lessons
        if integers:
            self._integers[key] = integers
        full = self._full_key(key, arguments)
        self._entries[full] = [entry, *self._entries.pop(full, [])][:_MOST_VARIANTS]
        if len(self._entries) > _MOST_KEYS:
            self._entries.popitem(last=False)

    def discard(self, key: object, arguments: Arguments) -> None:
        del self._entries[self._full_key(key, arguments)]
        self._last_found = self.fast_path = None

    def note_arguments(
        self, root: Any, entry: Entry, labels: list[str], arguments: Arguments
    ) -> str:
        """Say how these arguments differ from those of `root`'s last trace. Warn if that goes on."""
        kinds = [Type(*kind[0]) if isinstance(kind, tuple) else kind for kind in arguments.kinds]
        dynamic = arguments.dynamic()
        for position in entry.program.concrete:
            kinds[dynamic[position]] = int(arguments.buffers[position])
        own = next((x for x in self._histories if x.entry.is_of(root)), None)
        last, now = own.kinds if own else {}, dict(zip(labels, kinds, strict=True))
        changes = [
            f"`{label}` changed from {last.get(label, 'absent')} to {now.get(label, 'absent')}"
            for label in last | now
            if last.get(label) != now.get(label)
        ]
        count = own.changes + bool(last and changes and not arguments.is_padded) if own else 0
        others = [x for x in self._histories if x is not own]
        self._histories = [_History(entry, now, count), *others][:_MOST_HISTORIES]
        if not last or not changes:
            return "it is new to these arguments or options"
        if count + 1 == _TRACES_BEFORE_WARNING:
            warn_at(
                user_source(),
                f"`{entry.program.name}` has been traced {_TRACES_BEFORE_WARNING} times, most "
                f"recently because {changes[0]}. Each new shape, dtype, static value or needed "
                "integer costs a trace and often a compilation. Name changing axes in `varying=`, and "
                "reuse objects and functions.",
            )
        return changes[0]

    def note_state(self, name: str, label: str) -> None:
        """A change of the state in `label` has cost a trace. Warn if that goes on."""
        self._changes_of_state[label] += 1
        if self._changes_of_state[label] + 1 == _TRACES_BEFORE_WARNING:
            warn_at(
                user_source(),
                f"`{name}` has been traced {_TRACES_BEFORE_WARNING} times, because it changes "
                f"`{label}`. State is compiled in if its shape or length changes, or if tracing needs "
                "its value. Keep it in arrays of fixed shapes, and do nothing to a list but append.",
            )

    def clear(self) -> None:
        self._changes_of_state.clear()
        self._entries, self.lessons, self._integers = collections.OrderedDict(), {}, {}
        self._last_found = self.fast_path = None
        self._histories, self.exact = [], set()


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
