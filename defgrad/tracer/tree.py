"""Containers: tuples, lists, dicts, named tuples, dataclasses, and what is registered with JAX."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from defgrad.errors import ShapeError
from defgrad.tracer.array import Array
from defgrad.upcalls import runtime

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
        return f"{kind.__name__}({children})"


LEAF = Structure(None, None, ())


def _sorted_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(keys))
    except TypeError:
        return tuple(sorted(keys, key=lambda key: (type(key).__name__, repr(key))))


def is_cached_property(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), functools.cached_property)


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
    if not jax.tree_util.all_leaves([node]):
        visits = iter([False])
        pairs, treedef = jax.tree_util.tree_flatten_with_path(node, lambda _: next(visits, True))
        steps = tuple(jax.tree_util.keystr(path) for path, _ in pairs)
        return jax, (treedef, steps), [child for _, child in pairs]
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind) if hasattr(node, field.name)]
        # A cached property is left out, so that it is computed again from the new fields.
        others = [x for x in getattr(node, "__dict__", ()) if not is_cached_property(kind, x)]
        names = tuple(dict.fromkeys([*fields, *others]))
        return kind, names, [getattr(node, name) for name in names]
    return None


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
    if extra is None:
        return kind._make(children)
    # `__init__` already ran for the original, and may not take traced values.
    instance = object.__new__(kind)
    for name, child in zip(extra, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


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


def flatten_up_to(structure: Structure, tree: Any, what: str) -> list[Any]:
    """What `tree` has at each leaf of `structure`, be that a leaf, `None` or a container."""

    def descend(part: Structure, node: Any) -> Iterator[Any]:
        if part.kind is None:
            yield node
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


def paths(structure: Structure, prefix: str = "") -> list[str]:
    """The Python expression for each leaf, such as `params['w'][0]` for the prefix `params`."""
    kind, extra, children = structure
    if kind is None:
        return [prefix]
    if kind is dict:
        steps = [f"[{key!r}]" for key in extra[0]]
    elif kind is jax:
        steps = extra[1]
    elif is_adapter(kind):
        steps = [f".{name}" for name in extra[0]]
    elif names := extra or getattr(kind, "_fields", None):
        steps = [f".{name}" for name in names]
    else:
        steps = [f"[{i}]" for i in range(len(children))]
    pairs = zip(children, steps, strict=True)
    return [path for child, step in pairs for path in paths(child, prefix + step)]


def map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply `fn` to each leaf of `tree` and to what each of `rest` has in the same place.

    >>> dg.tree.map(lambda p, g: p - 0.5 * g, {"w": 1.0}, {"w": 4.0})
    {'w': -1.0}
    """
    first, structure = flatten(tree)
    others = [flatten_up_to(structure, other, "Every container") for other in rest]
    return build(structure, iter([fn(*row) for row in zip(first, *others, strict=True)]))
