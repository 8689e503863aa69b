"""Everything mutable that some functions can reach: variables, attributes, containers, arrays.

The compiler watches this state for changes between calls, and traced control flow watches it for
changes made by a branch or a loop body.
"""

from __future__ import annotations

import collections
import dis
import functools
import gc
import itertools
import re
import sys
import types
import weakref
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.source import is_own_file, is_user_file
from defgrad.tracer.array import Array

_ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, slice, np.float64, np.ufunc}
    | {types.CodeType}
)
#: With any of these names, code can read attributes that it does not spell.
_REFLECTION = frozenset(
    {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
    | {"deepcopy"}
)
#: Attributes that Python, or a library's wrapper, reads for us.
_IMPLICIT = frozenset({"__wrapped__", "__func__", "fget", "fset", "func", "pyfunc"})
_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_NAME"})
#: Containers whose items are in their attributes, and views that refer to a dict.
_WRAPPERS = (collections.ChainMap, collections.UserDict, collections.UserList)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_COLLECTIONS = (dict, list, set, collections.deque)
_CLOSABLE = (list, tuple, dict, set)
_LAST_NAME = re.compile(r"(\w+)(?:\[.*\])?$")
_ADDERS = frozenset({"append", "extend", "appendleft"})


class CodeNames(NamedTuple):
    globals: frozenset[str]
    #: Every name that may be an attribute.
    spelled: frozenset[str]
    #: The variables and attributes that are loaded for anything but adding to a collection.
    read: frozenset[str]
    added_to: frozenset[str]
    imported: frozenset[str]
    stored_cells: frozenset[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> CodeNames:
    """The names that `code`, and the functions defined in it, use."""
    steps = [i for i in dis.get_instructions(code) if i.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    loads = [
        (step.argval, after.opname in _LOADS and after.argval in _ADDERS)
        for step, after in itertools.pairwise(steps)
        if step.opname in _LOADS
    ]
    own = CodeNames(
        frozenset(i.argval for i in steps if "GLOBAL" in i.opname or i.opname == "LOAD_NAME"),
        frozenset(code.co_names),
        frozenset(name for name, adds in loads if not adds),
        frozenset(name for name, adds in loads if adds),
        frozenset(i.argval for i in steps if i.opname == "IMPORT_NAME"),
        frozenset(i.argval for i in steps if i.opname in ("STORE_DEREF", "DELETE_DEREF")),
    )
    nested = [names_in(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    return CodeNames(*(frozenset().union(*column) for column in zip(own, *nested, strict=True)))


def _is_user_module(module: object) -> bool:
    """One that was made at run time, as a notebook's is, counts unless a library holds it."""
    namespace = getattr(module, "__dict__", {})
    if file := namespace.get("__file__"):
        return is_user_file(file)
    name = namespace.get("__name__", "__main__")
    return name == "__main__" or (namespace.get("__spec__") is None and name not in sys.modules)


def is_user_class(cls: type) -> bool:
    return _is_user_module(sys.modules.get(cls.__module__))


def is_plain(value: object) -> bool:
    """Whether the state of `value` is in attributes that only the code that we see reads."""
    return isinstance(value, types.SimpleNamespace) or is_user_class(type(value))


def shortest(labels: Iterable[str]) -> str:
    """Of the ways in which an object was reached, the one to show."""
    return min(labels, key=lambda label: (len(label), label))


class Binding(NamedTuple):
    """A named item of a namespace, which may be absent."""

    namespace: Mapping[str, Any]
    name: str
    label: str
    #: Whether it belongs to a module or a class.
    is_global: bool
    #: The class whose namespace it is, which cannot be assigned to directly.
    cls: type | None = None


class Closed(NamedTuple):
    """A long collection that has not been walked."""

    collection: Any
    label: str
    length: int


class Reach:
    """Walks out from `roots`, following only the attributes that the code on the way spells."""

    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        longest: int | None = None,
        every_attribute: bool = False,
        skipped: Container[int] = (),
    ) -> None:
        """Collections of more than `longest` items are left in `closed`. `skipped` has ids."""
        self._skipped = skipped
        self._longest, self._is_watching = longest, longest is not None
        self.closed: dict[int, Closed] = {}
        self.cells: list[tuple[types.CellType, str]] = []
        self.entries: list[Binding] = []
        #: (instance, the descriptor of one of its slots, label)
        self.slots: list[tuple[Any, Any, str]] = []
        #: The attributes of the user's objects: (namespace, label, whether any may be read).
        self.instances: dict[int, tuple[Any, str, bool]] = {}
        self.collections: list[tuple[Any, str]] = []
        self.buffers: list[tuple[NDArray[Any], str]] = []
        self.arrays: list[tuple[Array, str]] = []
        #: The objects of libraries, whose state cannot be walked attribute by attribute, by id.
        self.opaque: dict[int, tuple[Any, str]] = {}
        self.functions: list[types.FunctionType] = []
        #: The ids of what libraries' closures and objects hold, such as their caches.
        self.private: set[int] = set()

        #: Every way in which each object was reached, by its id.
        self.labels: dict[int, set[str]] = collections.defaultdict(set)
        #: The names that the code on the way loads for anything but `.append`, and for that.
        self.read: set[str] = set()
        self.added_to: set[str] = set()

        #: The ids of the objects of which any attribute may be read.
        self.whole: set[int] = set()
        #: The globals that the code reads without spelling them.
        self.by_computed_name: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._seen_entries: set[tuple[int, object]] = set()
        self._spelled: set[str] = set(_IMPLICIT | _REFLECTION if every_attribute else _IMPLICIT)
        self._owners: list[tuple[Any, str]] = []
        self._pending: collections.deque[tuple[str, Any]] = collections.deque()
        self.walk(roots)

    def open_all(self) -> None:
        self._longest = None
        while self.closed:
            self._visit_instance(*self.closed.popitem()[1][:2])
        self.walk([("", None)])

    def add_bindings(self, namespace: Mapping[str, Any], names: Iterable[str]) -> None:
        """Walk from these names in `namespace` too."""
        for name in names:
            self.by_computed_name.add(name)
            self._add_entry(namespace, namespace, name, name, True)
        self.walk([])

    def add_attributes(self, names: Iterable[str], whole: Iterable[int] = ()) -> None:
        """Follow these attributes too, and all those of the objects whose ids are in `whole`."""
        self._spelled.update(names)
        self.whole.update(whole)
        self.walk([("", None)])

    def objects(self) -> dict[int, Any]:
        """All that has been reached, by id."""
        return self._seen

    @property
    def reflects(self) -> bool:
        """Whether the code can read attributes that it does not spell."""
        return not self._spelled.isdisjoint(_REFLECTION)

    def is_only_added_to(self, collection: Any) -> bool:
        """Whether the code does nothing with `collection` but append, as a hook that logs does."""
        matches = [_LAST_NAME.search(label) for label in self.labels[id(collection)]]
        return all(m and m[1] in self.added_to - self.read for m in matches)

    def walk(self, roots: Iterable[tuple[str, Any]]) -> None:
        self._pending += roots
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for owner, label in self._owners:
                self._visit_attributes(owner, label)

    def _first_time(self, value: Any) -> bool:
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value
        return True

    def _visit(self, label: str, value: Any) -> None:
        if type(value) in _ATOMS or id(value) in self._skipped:
            return
        self.labels[id(value)].add(label)
        if not self._first_time(value):
            return
        if isinstance(value, Array):
            self.arrays.append((value, label))
        elif isinstance(value, np.ndarray):
            self.buffers.append((value, label))
            if value.dtype.hasobject or hasattr(value, "__dict__"):
                self.opaque[id(value)] = value, label
            if value.dtype == object:
                self._pending += [(f"{label}[...]", item) for item in value.flat]
        elif isinstance(value, _VIEWS):
            self._pending += [(label, part) for part in gc.get_referents(value)]
        elif isinstance(value, weakref.ref):
            self._pending.append((f"{label}()", value()))
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [(label, value.__func__), ("self", value.__self__)]
        elif isinstance(value, types.BuiltinMethodType):
            # What a hook logs to need not be guarded, but what a branch adds to must be watched.
            if self._is_watching or value.__name__ not in _ADDERS:
                self._pending.append((f"{label}.__self__", value.__self__))
        elif isinstance(value, functools.partial):
            self._pending += [(label, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            self._pending += [(label, getattr(value, name, None)) for name in _IMPLICIT]
        elif isinstance(value, types.ModuleType):
            if _is_user_module(value):
                self._owners.append((value, label))
        elif isinstance(value, type):
            self._owners += [(cls, cls.__name__) for cls in value.__mro__ if is_user_class(cls)]
        elif self._longest and type(value) in _CLOSABLE and len(value) > self._longest:
            self.closed[id(value)] = Closed(value, label, len(value))
        else:
            self._visit_instance(value, label)

    def _visit_instance(self, value: Any, label: str) -> None:
        if isinstance(value, _COLLECTIONS):
            self.collections.append((value, label))
        if isinstance(value, dict | list | tuple | collections.deque):
            items = value.values() if isinstance(value, dict) else value
            if not set(map(type, items)) <= _ATOMS:
                self.private.update(map(id, items) if id(value) in self.private else ())
                keys = value.keys() if isinstance(value, dict) else range(len(value))
                self._pending += [(f"{label}[{k!r}]", v) for k, v in zip(keys, items, strict=True)]
        if isinstance(value, dict | set | frozenset) and not set(map(type, value)) <= _ATOMS:
            self._pending += [(f"an item of {label}", key) for key in value]
        if isinstance(value, _WRAPPERS):
            self.whole.add(id(value))
        elif not (isinstance(value, (*_COLLECTIONS, tuple)) or is_plain(value)):
            self.opaque[id(value)] = value, label
        if hasattr(type(value), "_reaches"):
            self._pending.append((label, value._reaches()))
        elif type(value).__module__ != "builtins":
            self._owners.append((value, label))
            self._pending.append((label, type(value)))

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if is_own_file(code.co_filename) and not function.__closure__:
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if self._first_time(cell):
                if is_user_file(code.co_filename):
                    self.cells.append((cell, name))
                try:
                    self._pending.append((name, cell.cell_contents))
                except ValueError:
                    continue
                if not is_user_file(code.co_filename):
                    self.private.add(id(cell.cell_contents))
        if not is_user_file(code.co_filename):
            return
        names = names_in(code)
        self._spelled |= names.spelled
        self.read |= names.read
        self.added_to |= names.added_to
        self.functions.append(function)
        self._owners.append((function, function.__name__))
        self._pending += [
            ("defaults", function.__defaults__),
            ("defaults", function.__kwdefaults__),
        ]
        for name in names.globals:
            self._add_entry(function.__globals__, function.__globals__, name, name, True)
        package = function.__globals__.get("__package__")
        for name in names.imported:
            spellings = (name, name.partition(".")[0], f"{package}.{name}".rstrip("."))
            self._pending += [(spelling, sys.modules.get(spelling)) for spelling in spellings]

    def _add_entry(
        self, owner: Any, namespace: Mapping[str, Any], name: str, label: str, is_global: bool
    ) -> None:
        if (id(owner), name) not in self._seen_entries:
            self._seen_entries.add((id(owner), name))
            cls = owner if isinstance(owner, type) else None
            self.entries.append(Binding(namespace, name, label, is_global, cls))
            self._pending.append((label, namespace.get(name)))

    def _visit_attributes(self, owner: Any, label: str) -> None:
        namespace = getattr(owner, "__dict__", None)
        is_global = isinstance(owner, type | types.ModuleType)
        plain = is_plain(owner) or isinstance(owner, _WRAPPERS)
        everything = (plain or isinstance(owner, type)) and self.reflects
        everything |= (plain or is_global) and id(owner) in self.whole
        if isinstance(namespace, Mapping):
            names = set(namespace) if everything else self._spelled & set(namespace)
            if isinstance(owner, types.ModuleType):
                names = {n for n in names if not n.startswith("__")}
            elif isinstance(owner, type):
                # An inherited attribute may be set on this class later.
                names |= {n for n in self._spelled if hasattr(owner, n)}
                # Python calls special methods without anyone spelling them.
                names = {n for n in names if not n.startswith("__")}
                names |= {n for n, m in namespace.items() if n[:2] == "__" and callable(m)}
            elif plain and not is_global:
                # One that the class provides now may be set on the instance later.
                names |= {n for n in self._spelled if hasattr(type(owner), n)}
                self.instances[id(owner)] = (namespace, label, everything)
            key = namespace if isinstance(owner, types.ModuleType) else owner
            for name in names:
                self._add_entry(key, namespace, name, f"{label}.{name}", is_global)
            if not (plain or is_global):
                self.private.update(id(namespace.get(name)) for name in names)
        if plain and not is_global:
            self._visit_slots(owner, label, everything)

    def _visit_slots(self, owner: Any, label: str, everything: bool) -> None:
        for cls in type(owner).__mro__:
            for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                if (
                    isinstance(slot, types.MemberDescriptorType)
                    and (everything or name in self._spelled)
                    and (id(owner), slot) not in self._seen_entries
                ):
                    self._seen_entries.add((id(owner), slot))
                    self.slots.append((owner, slot, f"{label}.{name}"))
                    self._pending.append((f"{label}.{name}", getattr(owner, name, None)))
