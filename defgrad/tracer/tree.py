"""Containers: tuples, lists, dicts, named tuples, dataclasses, and registered classes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.spec import Spec
from defgrad.tracer.array import Array
from defgrad.tracer.intake import WEAK_DTYPES, is_array
from defgrad.tracer.statics import Fields, Static
from defgrad.upcalls import runtime

_T = TypeVar("_T")

_SLOT = types.MemberDescriptorType
PLAIN_LEAVES = frozenset({Array, np.ndarray, float, int, bool, complex, str})


class Adapter:
    """How to take a library's objects apart. A subclass is the `kind` of their structures."""

    #: Whether a program gives `closed` its results as NumPy arrays to keep, which saves a copy.
    takes_numpy = False

    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]] | None:
        """What is fixed in `node`, which must be hashable, and its children. `None` makes it a leaf."""
        raise NotImplementedError

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        raise NotImplementedError


#: For a class, its adapter. Importing the overloads of a library adds to this.
ADAPTERS: dict[type, type[Adapter]] = {}


def is_adapter(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Adapter)


def adapter_of(node: Any) -> type[Adapter] | None:
    if str(type(node).__module__).startswith(("scipy.", "pandas")):
        runtime.load_pending()
    return ADAPTERS.get(type(node))


class Structure(NamedTuple):
    """A container without its leaves."""

    #: The container's class, `jax` for one that JAX takes apart, or `None` for a leaf.
    kind: Any
    #: What else it takes to rebuild it.
    extra: Any
    children: tuple[Structure, ...]

    def __repr__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind is type(None):
            return "None"
        children = ", ".join(repr(child) for child in self.children)
        if self.kind in (tuple, list):
            return f"[{children}]" if self.kind is list else f"({children})"
        if self.kind is dict:
            pairs = zip(self.extra[0], self.children, strict=True)
            return "{" + ", ".join(f"{key!r}: {child}" for key, child in pairs) + "}"
        kind = self.extra[0].node_data()[0] if self.kind is jax else self.kind
        fixed = self.extra.statics.items() if isinstance(self.extra, Fields) else ()
        parts = [children, *(f"{name}={value!r:.40}" for name, value in fixed)]
        return f"{kind.__name__}({', '.join(filter(None, parts))})"


LEAF = Structure(None, None, ())


def _sorted_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(keys))
    except TypeError:
        return tuple(sorted(keys, key=lambda key: (type(key).__name__, repr(key))))


def is_cached_property(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), functools.cached_property)


#: The classes that `pytrees` has told JAX of, and what tells it of a class as that is registered.
KNOWN_TO_JAX: set[type] = set()
ON_REGISTER: list[Callable[[type], None]] = []
_REGISTERED: set[type] = set()
#: By id, the instances that were built with children that look static, as those of a mask do.
_BUILT: dict[int, tuple[weakref.ref[Any], Sequence[str]]] = {}


def register(cls: type[_T]) -> type[_T]:
    """Make the instances of a class, and of its subclasses, containers of their attributes.

    Arrays, and containers that hold arrays, are the children. All other attributes are static,
    numbers among them. JAX learns of the class too.

    >>> @dg.tree.register
    ... class Scale:
    ...     def __init__(self):
    ...         self.w, self.power = np.array([2.0]), 3
    >>> vars(dg.grad(lambda model: (model.w**model.power).sum())(Scale()))
    {'w': Array([12.]), 'power': 3}
    """
    if not isinstance(cls, type) or cls.__new__ in (tuple.__new__, list.__new__, dict.__new__):
        raise ArgumentError(
            f"`tree.register` takes a class whose instances are their attributes, not {cls!r}."
        )
    _REGISTERED.add(cls)
    for tell in ON_REGISTER:
        tell(cls)
    return cls


def is_registered(kind: Any) -> bool:
    if _REGISTERED and kind not in _REGISTERED and not _REGISTERED.isdisjoint(kind.__mro__):
        register(kind)
    return kind in _REGISTERED


def attributes_of(instance: Any) -> dict[str, Any]:
    slots = [x for cls in type(instance).__mro__ for x in vars(cls).values() if type(x) is _SLOT]
    filled = [
        x.__name__
        for x in slots
        if not x.__name__.startswith("__") and hasattr(instance, x.__name__)
    ]
    return {name: getattr(instance, name) for name in filled} | getattr(instance, "__dict__", {})


def _holds_arrays(x: Any) -> bool:
    if type(x) in WEAK_DTYPES or isinstance(x, np.generic):
        return False
    if is_array(x) or isinstance(x, Spec | jax.ShapeDtypeStruct):
        return True
    parts = opened(x)
    return parts is not None and any(_holds_arrays(child) for child in parts[2])


def _is_child(x: Any) -> bool:
    """A gradient has `None` in the place of an array of integers."""
    if type(x) in (list, tuple, dict) and x and not leaves(x):
        return True
    return x is None or _holds_arrays(x)


def _declared_fields(kind: type) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def _declared_static(fields: Iterable[dataclasses.Field[Any]]) -> set[str]:
    return {x.name for x in fields if x.metadata.get("static")}


def fields_of(node: Any) -> tuple[Sequence[str], list[Any]]:
    """The names and the values of the children of a dataclass, or of a registered class."""
    kind = type(node)
    fields = _declared_fields(kind)
    values = {x.name: getattr(node, x.name) for x in fields if hasattr(node, x.name)}
    own = attributes_of(node) if kind in _REGISTERED else getattr(node, "__dict__", {})
    # A cached property is left out, so that it is computed again from the new fields.
    values |= {name: x for name, x in own.items() if not is_cached_property(kind, name)}
    static = _declared_static(fields)
    if kind in _REGISTERED:
        built = _BUILT.get(id(node), (None, ()))[1]
        static |= {name for name, x in values.items() if not (name in built or _is_child(x))}
    if not static:
        return tuple(values), list(values.values())
    names = Fields(name for name in values if name not in static)
    names.order, names.statics = tuple(values), {k: x for k, x in values.items() if k in static}
    items, structure = flatten(names.statics)
    names.key = tuple(names), structure, tuple([Static(x) for x in items])
    return names, [values[name] for name in names]


def _note_built(instance: Any, children: Sequence[str]) -> None:
    """Remember that these attributes are children, whatever they hold."""
    key = id(instance)
    with contextlib.suppress(TypeError):
        _BUILT[key] = weakref.ref(instance, lambda _: _BUILT.pop(key, None)), children


def _instance(kind: type, names: Sequence[str], children: Sequence[Any]) -> Any:
    """`__init__` already ran for the original, and may not take traced values."""
    instance: Any = object.__new__(kind)
    values = dict(zip(names, children, strict=True))
    if kind in _REGISTERED and (others := [k for k, x in values.items() if not _is_child(x)]):
        _note_built(instance, others)
    if isinstance(names, Fields):
        values = {name: (values if name in values else names.statics)[name] for name in names.order}
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance


def opened(node: Any) -> tuple[Any, Any, Sequence[Any]] | None:
    """(kind, extra, children) of a container, or `None` for a leaf."""
    kind = type(node)
    if kind is tuple or kind is list:
        return kind, None, node
    if kind is dict:
        # Leaves come in the order of the sorted keys, so that it does not matter how a dict was
        # built. Its own order is kept for rebuilding it.
        order = tuple(node)
        keys = _sorted_keys(order)
        return dict, (keys, order), [node[key] for key in keys]
    if node is None:
        return kind, None, ()
    if isinstance(node, Array):
        return None if (items := node._items()) is None else (list, None, items)
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return kind, None, node
    if adapter := adapter_of(node):
        parts = adapter.opened(node)
        return parts and (adapter, (tuple(parts[1]), parts[0]), list(parts[1].values()))
    if is_registered(kind) or kind in KNOWN_TO_JAX:
        return kind, *fields_of(node)
    if not jax.tree_util.all_leaves([node]):
        visits = iter([False])
        pairs, treedef = jax.tree_util.tree_flatten_with_path(node, lambda _: next(visits, True))
        return jax, (treedef, tuple(path[0] for path, _ in pairs)), [child for _, child in pairs]
    return (kind, *fields_of(node)) if dataclasses.is_dataclass(kind) else None


def closed(kind: Any, extra: Any, children: list[Any]) -> Any:
    if kind is tuple or kind is list:
        return kind(children)
    if kind is dict:
        by_key = dict(zip(extra[0], children, strict=True))
        return {key: by_key[key] for key in extra[1]}
    if kind is type(None):
        return None
    if kind is jax:
        return extra[0].unflatten(children)
    if is_adapter(kind):
        return kind.closed(extra[1], dict(zip(extra[0], children, strict=True)))
    return kind._make(children) if extra is None else _instance(kind, extra, children)


def gather(node: Any, leaves: list[Any]) -> Structure:
    """Append the leaves of `node`, and return its structure."""
    if type(node) in PLAIN_LEAVES or (parts := opened(node)) is None:
        leaves.append(node)
        return LEAF
    return Structure(parts[0], parts[1], tuple([gather(child, leaves) for child in parts[2]]))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and its structure. `None` is an empty container."""
    leaves: list[Any] = []
    return leaves, gather(tree, leaves)


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`. Those of a dict come in the order of its sorted keys."""
    return flatten(tree)[0]


def is_mutable(kind: Any) -> bool:
    """Whether a container of the kind in a `Structure` may be changed in place."""
    return not (isinstance(kind, type) and issubclass(kind, tuple | type(None)))


def mutable_containers(node: Any) -> list[Any]:
    """The lists, dicts and instances in `node`, itself included, outermost first."""
    if type(node) in PLAIN_LEAVES or (parts := opened(node)) is None:
        return []
    inner = [container for child in parts[2] for container in mutable_containers(child)]
    return [node, *inner] if is_mutable(parts[0]) else inner


def build(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Rebuild a container from the next leaves."""
    if structure.kind is None:
        return next(leaves)
    children = [build(child, leaves) for child in structure.children]
    return closed(structure.kind, structure.extra, children)


def count(structure: Structure) -> int:
    return 1 if structure.kind is None else sum([count(child) for child in structure.children])


def holds(structure: Structure, kind: type) -> bool:
    """Whether a container in `structure` is of that class."""
    is_one = isinstance(structure.kind, type) and issubclass(structure.kind, kind)
    return is_one or any(holds(child, kind) for child in structure.children)


def statics(structure: Structure, declared: bool = True) -> list[tuple[str, Any]]:
    """The static attributes in `structure`, with their names. Those `declared` so may be left out."""
    kind, extra, children = structure
    own = extra.statics.items() if isinstance(extra, Fields) else ()
    skipped = () if declared else _declared_static(_declared_fields(kind))
    named = [(f"{kind.__name__}.{name}", value) for name, value in own if name not in skipped]
    return named + [pair for child in children for pair in statics(child, declared)]


def taken_as_numpy(structure: Structure) -> list[bool]:
    """For each leaf, whether it belongs to an adapter that `takes_numpy`."""
    if structure.kind is None or (is_adapter(structure.kind) and structure.kind.takes_numpy):
        return [structure.kind is not None] * count(structure)
    return [flag for child in structure.children for flag in taken_as_numpy(child)]


def pruned(structure: Structure, test: Callable[[Any], bool]) -> Structure:
    """`structure`, with a leaf for each container whose kind passes `test`."""
    if test(structure.kind):
        return LEAF
    return structure._replace(children=tuple(pruned(x, test) for x in structure.children))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The container that has this structure and these leaves."""
    leaves = list(leaves)
    if len(leaves) != count(structure):
        raise ShapeError(f"{structure} has {count(structure)} leaves, not {len(leaves)}.")
    return build(structure, iter(leaves))


def _same_node(a: Structure, kind: Any, extra: Any, n_children: int) -> bool:
    same_extra = a.extra[0] == extra[0] if a.kind is dict is kind else a.extra == extra
    return a.kind is kind and same_extra and len(a.children) == n_children


def matches(a: Structure, b: Structure) -> bool:
    """Whether two structures are equal, whatever the order of their dicts."""
    return _same_node(a, b.kind, b.extra, len(b.children)) and all(
        matches(x, y) for x, y in zip(a.children, b.children, strict=True)
    )


def flatten_up_to(structure: Structure, tree: Any, what: str, gaps: bool = False) -> list[Any]:
    """What `tree` has at each leaf of `structure`, be that a leaf, `None` or a container.

    With `gaps`, one `None` may stand for a whole container.
    """

    def descend(part: Structure, node: Any) -> Iterator[Any]:
        if part.kind is None:
            yield node
        elif gaps and node is None:
            yield from [None] * count(part)
        elif (parts := opened(node)) and _same_node(part, parts[0], parts[1], len(parts[2])):
            for child, item in zip(part.children, parts[2], strict=True):
                yield from descend(child, item)
        else:
            raise ShapeError(f"{what} must have the structure {structure}, not {flatten(tree)[1]}.")

    return list(descend(structure, tree))


def spread_prefix(prefix: Any, structure: Structure, what: str) -> list[Any]:
    """For each leaf of `structure`, the leaf (or `None`) of `prefix` that is at or above it."""
    parts = None if prefix is None else opened(prefix)
    if parts is None:
        return [prefix] * count(structure)
    kind = structure.kind if {parts[0], structure.kind} == {tuple, list} else parts[0]
    if not _same_node(structure, kind, parts[1], len(parts[2])):
        raise ShapeError(f"{what} has {prefix!r} where the values have the structure {structure}.")
    pairs = zip(parts[2], structure.children, strict=True)
    return [leaf for item, child in pairs for leaf in spread_prefix(item, child, what)]


def keys_of(kind: Any, extra: Any, length: int) -> Sequence[Any]:
    """JAX's key for each child of a container."""
    if kind is dict:
        return [jax.tree_util.DictKey(key) for key in extra[0]]
    if kind is jax:
        return extra[1]  # type: ignore[no-any-return]
    names = extra[0] if is_adapter(kind) else getattr(kind, "_fields", extra)
    if names is None:
        return [jax.tree_util.SequenceKey(i) for i in range(length)]
    return [jax.tree_util.GetAttrKey(name) for name in names]


def _key_paths(structure: Structure) -> list[tuple[Any, ...]]:
    kind, extra, children = structure
    if kind is None:
        return [()]
    pairs = zip(keys_of(kind, extra, len(children)), children, strict=True)
    return [(key, *path) for key, child in pairs for path in _key_paths(child)]


def paths(structure: Structure, prefix: str = "") -> list[str]:
    """The Python expression for each leaf, such as `params['w'][0]` for the prefix `params`."""
    return [prefix + jax.tree_util.keystr(path) for path in _key_paths(structure)]


def map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply `fn` to each leaf of `tree` and to what each of `rest` has in the same place.

    >>> dg.tree.map(lambda p, g: p - 0.5 * g, {"w": 1.0}, {"w": 4.0})
    {'w': -1.0}
    """
    first, structure = flatten(tree)
    others = [flatten_up_to(structure, other, "Every container") for other in rest]
    return build(structure, iter([fn(*row) for row in zip(first, *others, strict=True)]))


def map_with_path(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """`map`, but `fn` first takes the leaf's path: a tuple of JAX's keys.

    >>> dg.tree.map_with_path(lambda path, x: 0 if path[-1].key == "b" else x, {"w": 1, "b": 2})
    {'w': 1, 'b': 0}
    """
    remaining = iter(_key_paths(flatten(tree)[1]))
    return map(lambda *row: fn(next(remaining), *row), tree, *rest)
