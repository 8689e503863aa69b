"""Our containers in the hands of JAX code.

JAX does not open a dataclass, so it is given an instance of a subclass that it does open. And it
sorts the keys of each dict, so the results are put back in the order of the arguments.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax

from defgrad.ir.types import is_inexact
from defgrad.lowering.foreign import is_jax_tracer
from defgrad.tracer import tree
from defgrad.tracer.intake import is_array
from defgrad.tracer.statics import Static

#: The kind of each container on the way to a node, and the position in that.
_Path: TypeAlias = tuple[tuple[Any, int], ...]
_call: contextvars.ContextVar[object] = contextvars.ContextVar("call", default=None)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """Around JAX code that is given `proxied` containers."""
    token = _call.set(object())
    try:
        yield
    finally:
        _call.reset(token)


def _is_setting(leaf: Any) -> bool:
    if is_jax_tracer(leaf):
        return bool(leaf.weak_type and not leaf.shape and not is_inexact(leaf.dtype))
    return isinstance(leaf, int) or not is_array(leaf)


def _is_hidden(value: Any) -> bool:
    """Whether a field holds nothing but Python integers, strings and the like."""
    return all(map(_is_setting, tree.leaves(value)))


class _Hidden:
    """The fields that JAX is to leave alone. A gradient has `None` there, which matches anything."""

    def __init__(self, names: Any, hidden: dict[int, Any]) -> None:
        self.names, self.values = names, hidden
        leaves = {i: tree.leaves(x) for i, x in hidden.items()}
        self._keys = {i: list(map(Static, x)) for i, x in leaves.items() if x}
        # JAX's caches outlive a call, and must not hand its tracers to the next.
        has_tracers = any(is_jax_tracer(x) for items in leaves.values() for x in items)
        self._call = _call.get() if has_tracers else None

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, _Hidden) and self.names == other.names):
            return False
        is_current = all(x._call in (None, _call.get()) for x in (self, other))
        return is_current and all(other._keys.get(i, key) == key for i, key in self._keys.items())

    def __hash__(self) -> int:
        return hash(self.names)


@functools.cache
def _proxy(cls: type) -> type:
    namespace = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    proxy = type(cls)(cls.__name__, (cls,), namespace)

    def flatten(node: Any) -> tuple[list[tuple[Any, Any]], _Hidden]:
        names, children = tree.fields_of(node, cls)
        built = tree.children_of_built(node)
        hidden = {i: x for i, x in enumerate(children) if names[i] not in built and _is_hidden(x)}
        shown = [None if i in hidden else x for i, x in enumerate(children)]
        keys = map(jax.tree_util.GetAttrKey, names)
        return list(zip(keys, shown, strict=True)), _Hidden(names, hidden)

    def unflatten(hidden: _Hidden, children: Any) -> Any:
        filled = [hidden.values.get(i) if x is None else x for i, x in enumerate(children)]
        node = tree.closed(proxy, hidden.names, filled)
        tree.note_built(
            node, [k for k, x in zip(hidden.names, children, strict=True) if x is not None]
        )
        return node

    jax.tree_util.register_pytree_with_keys(proxy, flatten, unflatten)
    tree.PROXIES[proxy] = cls
    return proxy


def proxied(structure: tree.Structure) -> tree.Structure:
    """`structure`, with a class that JAX opens for each dataclass that it does not."""
    kind, extra, children = structure
    needs_proxy = dataclasses.is_dataclass(kind) and not tree.is_registered(kind)
    return tree.Structure(
        _proxy(kind) if needs_proxy else kind, extra, tuple(map(proxied, children))
    )


def _identity(kind: Any, extra: Any) -> object:
    return extra[0] if kind is dict else (kind, extra)


def _index(value: Any, path: _Path, found: dict[object, Any]) -> None:
    """Note each dict and dataclass in `value` under every ending of its path."""
    if (parts := tree.opened(value)) is not None:
        kind, extra, children = parts
        if kind is dict or type(value) in tree.PROXIES:
            for start in range(len(path) + 1):
                found.setdefault((_identity(kind, extra), path[start:]), parts)
        for i, child in enumerate(children):
            _index(child, (*path, (kind, i)), found)


def _is_record(kind: Any) -> bool:
    """Whether it is a container such as an optimiser's state."""
    return kind is jax or hasattr(kind, "_fields")


def _restored(value: Any, path: _Path, given: dict[object, Any]) -> Any:
    if (parts := tree.opened(value)) is None:
        return value
    kind, extra = parts[:2]
    children = [_restored(x, (*path, (kind, i)), given) for i, x in enumerate(parts[2])]
    if kind is dict or type(value) in tree.PROXIES:
        identity, endings = _identity(kind, extra), (path[i:] for i in range(len(path) + 1))
        ending = next((x for x in endings if (identity, x) in given), None)
        if ending is not None and kind is dict:
            extra = given[identity, ending][1] if extra[0] == extra[1] else extra
        elif ending and any(_is_record(outer) for outer, _ in ending):
            pairs = zip(children, given[identity, ending][2], strict=True)
            children = [old if not tree.leaves(x) and _is_hidden(old) else x for x, old in pairs]
    return tree.closed(kind, extra, children)


def restored(result: Any, arguments: Any) -> Any:
    """`result`, with the dict orders of `arguments`, and the hidden fields of the state among them."""
    given: dict[object, Any] = {}
    _index(arguments, (), given)
    return _restored(result, (), given) if given else result
