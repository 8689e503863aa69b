"""Our containers in the hands of JAX code.

JAX does not open a dataclass, so it is given an instance of a subclass that it does open: a *proxy*.
A gradient has `None` where a model has integers, so a proxy hides such fields from JAX, and matches
another whichever of the two they hold. Which of them a result gets is settled afterwards, and so is
the order of each dict, whose keys JAX sorts.
"""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax

from defgrad.ir.types import is_inexact
from defgrad.lowering.foreign import is_jax_array, is_jax_tracer
from defgrad.tracer import tree
from defgrad.tracer.intake import is_array
from defgrad.tracer.statics import Static

#: The kind of each container on the way to a node, and the position in that.
_Path: TypeAlias = tuple[tuple[Any, int], ...]
_Parts: TypeAlias = tuple[Any, Any, Any]
_NOTE = "_defgrad_note"


class _JaxCall:
    """One call of JAX code."""

    def __init__(self) -> None:
        #: For a class, its fields that hold arrays of integers in one argument and `None` in another.
        self.buffers: dict[type, set[str]] = collections.defaultdict(set)


_call: contextvars.ContextVar[_JaxCall | None] = contextvars.ContextVar("call", default=None)


class _Note(NamedTuple):
    """What a proxy knows of itself, unless the JAX code made it by calling its class."""

    #: The fields that JAX has filled, which are not hidden whatever they hold.
    shown: frozenset[str]
    #: The call, if the hidden fields are those of one of its arguments, and not of a state in one.
    origin: _JaxCall | None


def _is_setting(leaf: Any) -> bool:
    if is_jax_tracer(leaf):
        return bool(leaf.weak_type and not leaf.shape and not is_inexact(leaf.dtype))
    return isinstance(leaf, int) or not is_array(leaf)


def _is_blank(value: Any) -> bool:
    """Whether `value` is what a gradient has for something that is not differentiated."""
    if (parts := tree.opened(value)) is None or _is_record(parts[0]):
        return False
    return all(map(_is_blank, parts[2]))


def _is_record(kind: Any) -> bool:
    """Whether it is a container such as an optimiser's state."""
    return kind is jax or hasattr(kind, "_fields")


def _hidden_in(node: Any) -> dict[int, Any]:
    """By position, the fields of a proxy that hold only Python integers, strings and the like."""
    cls, call = tree.PROXIES[type(node)], _call.get()
    shown = getattr(node, _NOTE, _Note(frozenset(), None)).shown

    def is_hidden(name: str, value: Any) -> bool:
        leaves = tree.leaves(value)
        is_buffer = call is not None and name in call.buffers[cls]
        return is_buffer or (all(map(_is_setting, leaves)) if leaves else _is_blank(value))

    fields = enumerate(zip(*tree.fields_of(node, cls), strict=True))
    return {i: x for i, (name, x) in fields if name not in shown and is_hidden(name, x)}


class _Hidden:
    """What JAX keeps of a proxy besides its children."""

    def __init__(self, names: Any, values: dict[int, Any], origin: _JaxCall | None) -> None:
        self.names, self.values, self.origin = names, values, origin
        leaves = {i: tree.leaves(x) for i, x in values.items()}
        self._keys = {i: list(map(Static, x)) for i, x in leaves.items() if x}
        # JAX's caches outlive a call, and must not hand its arrays to the next.
        has_arrays = any(is_jax_array(x) for items in leaves.values() for x in items)
        self._call = _call.get() if has_arrays else None

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, _Hidden) and self.names == other.names):
            return False
        is_current = all(x._call in (None, _call.get()) for x in (self, other))
        return is_current and all(other._keys.get(i, key) == key for i, key in self._keys.items())

    def __hash__(self) -> int:
        return hash(self.names)


@functools.cache
def _proxy(cls: type) -> type:
    slots = (_NOTE,) if hasattr(cls, "__weakref__") else (_NOTE, "__weakref__")
    namespace = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": slots}
    proxy = type(cls)(cls.__name__, (cls,), namespace)

    def flatten(node: Any) -> tuple[list[tuple[Any, Any]], _Hidden]:
        (names, children), hidden = tree.fields_of(node, cls), _hidden_in(node)
        shown = [None if i in hidden else _as_leaf(x) for i, x in enumerate(children)]
        keys, note = map(jax.tree_util.GetAttrKey, names), getattr(node, _NOTE, None)
        origin = _call.get() if note is None else note.origin
        return list(zip(keys, shown, strict=True)), _Hidden(names, hidden, origin)

    def unflatten(hidden: _Hidden, children: Any) -> Any:
        filled = [hidden.values.get(i) if x is None else x for i, x in enumerate(children)]
        node = tree.closed(proxy, hidden.names, filled)
        shown = frozenset(k for k, x in zip(hidden.names, children, strict=True) if x is not None)
        tree.note_built(node, hidden.names)
        object.__setattr__(node, _NOTE, _Note(shown, hidden.origin))
        return node

    jax.tree_util.register_pytree_with_keys(proxy, flatten, unflatten)
    tree.PROXIES[proxy] = cls
    return proxy


def _as_leaf(child: Any) -> Any:
    """An optimiser may ask any parameter for its shape."""
    return jax.numpy.asarray(child) if type(child) is float else child


def _proxied(value: Any) -> Any:
    """`value`, with a proxy for each dataclass that JAX does not know, and each registered class."""
    if (parts := tree.opened(value)) is None:
        return value
    kind, extra, children = parts
    if not (dataclasses.is_dataclass(kind) or tree.is_registered(kind)):
        return tree.closed(kind, extra, list(map(_proxied, children)))
    node = tree.closed(_proxy(kind), extra, list(map(_proxied, children)))
    tree.note_built(node, extra)
    return node


def _nodes(value: Any, path: _Path = ()) -> Iterator[tuple[Any, _Path, _Parts]]:
    """Each dict and proxy in `value`."""
    if (parts := tree.opened(value)) is not None:
        if parts[0] is dict or type(value) in tree.PROXIES:
            yield value, path, parts
        for i, child in enumerate(parts[2]):
            yield from _nodes(child, (*path, (parts[0], i)))


def _is_in_record(path: _Path) -> bool:
    return any(_is_record(kind) for kind, _ in path)


def _keys(parts: _Parts, path: _Path) -> list[object]:
    """What an argument must share with a result to be its model, from the best match to the worst."""
    kind, extra, _ = parts
    endings = [path[i:] for i in range(len(path) + 1)]
    if kind is dict:
        return [(extra[0], ending) for ending in endings]
    if _is_in_record(path):
        return [(kind, extra, True, ending) for ending in endings if _is_in_record(ending)]
    # The position of an argument says nothing of that of a result.
    inner = next((i for i, (outer, _) in enumerate(path) if outer is not tuple), len(path))
    return [(kind, extra, False, ending) for ending in endings[inner:]]


def _restored(value: Any, path: _Path, models: dict[object, tuple[Any, _Parts]]) -> Any:
    if (parts := tree.opened(value)) is None:
        return value
    kind, extra = parts[:2]
    children = [_restored(x, (*path, (kind, i)), models) for i, x in enumerate(parts[2])]
    is_ours = kind is dict or type(value) in tree.PROXIES
    if found := next(filter(None, map(models.get, _keys(parts, path))), None) if is_ours else None:
        model, (_, order, olds) = found
        if kind is dict:
            extra = order if extra[0] == extra[1] else extra
        elif hasattr(value, _NOTE):
            # What came by way of a state, or from JAX's cache, may be a model's or a gradient's.
            is_known = getattr(value, _NOTE).origin is _call.get()
            for i in _hidden_in(value).keys() & _hidden_in(model).keys():
                if not is_known or (_is_in_record(path) and _is_blank(children[i])):
                    children[i] = olds[i]
    return tree.closed(kind, extra, children)


def called(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, for JAX code."""
    call, given = _JaxCall(), _proxied((args, kwargs))
    models: dict[object, tuple[Any, _Parts]] = {}
    blank, whole = set(), set()
    for node, path, parts in _nodes(given[0] + tuple(given[1].values())):
        for key in _keys(parts, path):
            models.setdefault(key, (node, parts))
        if parts[0] is not dict:
            object.__setattr__(
                node, _NOTE, _Note(frozenset(), None if _is_in_record(path) else call)
            )
            for name, x in zip(parts[1], parts[2], strict=True):
                if x is None:
                    blank.add((parts[0], name))
                elif is_jax_array(x) and not is_inexact(x.dtype):
                    whole.add((parts[0], name))
    for cls, name in blank & whole:
        call.buffers[cls].add(name)
    token = _call.set(call)
    try:
        result = function(*given[0], **given[1])
        return _restored(result, (), models) if models else result
    finally:
        _call.reset(token)
