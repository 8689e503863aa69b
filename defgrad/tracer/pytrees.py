"""Our containers in the hands of JAX code.

JAX learns of each registered class, and of each dataclass that it is given. It must be the class itself
and no stand-in, or a mask that the JAX code captures or builds would count as one true leaf.

A gradient has `None` where a model has integers. So during a call such fields are hidden from JAX, and
an instance matches another whichever of the two they hold. Which of them a result gets is settled
afterwards, and so is the order of each dict, whose keys JAX sorts.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax

from defgrad.ir.types import is_inexact
from defgrad.lowering.foreign import is_jax_array, is_jax_tracer
from defgrad.tracer import tree
from defgrad.tracer.intake import is_array
from defgrad.tracer.statics import Fields, Static

#: The kind of each container on the way to a node, and the position in that.
_Path: TypeAlias = tuple[tuple[Any, int], ...]
_Parts: TypeAlias = tuple[Any, Any, Any]


class _Note(NamedTuple):
    """What a call knows of an instance that it was given, or that JAX has put together."""

    #: Held so that its id stays its own.
    instance: Any
    #: The fields that JAX has filled, which are not hidden whatever they hold.
    shown: Collection[str]
    #: The call, if the hidden fields are those of one of its arguments, and not of a state in one.
    origin: object


class _JaxCall:
    """One call of JAX code."""

    def __init__(self, instances: list[tuple[Any, _Path, _Parts]]) -> None:
        #: Stands for the call in JAX's caches, which must not keep its arrays alive.
        self.token = object()
        self.notes = {
            id(node): _Note(node, (), None if _is_in_record(path) else self.token)
            for node, path, _ in instances
        }
        #: For a class, its fields that hold arrays or floats in some argument.
        self.numeric: dict[type, set[str]] = collections.defaultdict(set)
        blank, whole = set(), set()
        for _, _, (cls, names, children) in instances:
            for name, x in zip(names, children, strict=True):
                if not all(map(_is_setting, tree.leaves(x))):
                    self.numeric[cls].add(name)
                if x is None:
                    blank.add((cls, name))
                elif is_jax_array(x) and not is_inexact(x.dtype):
                    whole.add((cls, name))
        #: The fields that hold arrays of integers in one argument and `None` in another.
        self.buffers = blank & whole

    def hidden_in(self, node: Any) -> dict[int, Any]:
        """By position, the fields that hold only Python integers, strings and the like."""
        cls, note = type(node), self.notes.get(id(node))
        shown = self.numeric[cls] if note is None else note.shown

        def is_hidden(name: str, value: Any) -> bool:
            if (cls, name) in self.buffers:
                return note is None or name not in shown
            if name in shown or tree.is_registered(cls):
                return False
            leaves = tree.leaves(value)
            return all(map(_is_setting, leaves)) if leaves else _is_blank(value)

        fields = enumerate(zip(*tree.fields_of(node), strict=True))
        return {i: x for i, (name, x) in fields if is_hidden(name, x)}


_call: contextvars.ContextVar[_JaxCall | None] = contextvars.ContextVar("call", default=None)


def _token() -> object:
    return None if (call := _call.get()) is None else call.token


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


def _is_mask(shown: list[Any]) -> bool:
    """Whether they are flags or labels in the place of arrays."""
    leaves = tree.leaves(shown)
    return bool(leaves) and all(isinstance(x, bool | str) for x in leaves)


class _Hidden:
    """What JAX keeps of an instance besides its children."""

    def __init__(self, names: Any, values: dict[int, Any], origin: object) -> None:
        self.names, self.values, self.origin = names, values, origin
        leaves = {i: tree.leaves(x) for i, x in values.items()}
        self._keys = {i: list(map(Static, x)) for i, x in leaves.items() if x}
        # JAX's caches outlive a call, and must not hand its arrays to the next.
        has_arrays = any(is_jax_array(x) for items in leaves.values() for x in items)
        self._call = _token() if has_arrays else None

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, _Hidden) and self.names == other.names):
            return False
        is_current = all(x._call in (None, _token()) for x in (self, other))
        return is_current and all(other._keys.get(i, key) == key for i, key in self._keys.items())

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        statics = self.names.statics if isinstance(self.names, Fields) else {}
        return repr((*self.names, statics | {self.names[i]: x for i, x in self.values.items()}))


def _flatten(node: Any) -> tuple[list[tuple[Any, Any]], _Hidden]:
    names, children = tree.fields_of(node)
    hidden, origin = {}, None
    if (call := _call.get()) is not None:
        hidden, note = call.hidden_in(node), call.notes.get(id(node))
        origin = call.token if note is None else note.origin
        children = [None if i in hidden else _as_leaf(x) for i, x in enumerate(children)]
        if _is_mask(children):
            hidden, origin = {}, None
    keys = map(jax.tree_util.GetAttrKey, names)
    return list(zip(keys, children, strict=True)), _Hidden(names, hidden, origin)


def _tell_jax(cls: type) -> None:
    def unflatten(hidden: _Hidden, children: Any) -> Any:
        filled = [hidden.values.get(i) if x is None else x for i, x in enumerate(children)]
        node = tree.closed(cls, hidden.names, filled)
        if (call := _call.get()) is not None:
            shown = [k for k, x in zip(hidden.names, children, strict=True) if x is not None]
            call.notes[id(node)] = _Note(node, shown, hidden.origin)
        return node

    # JAX may know a registered class already.
    with contextlib.suppress(ValueError):
        jax.tree_util.register_pytree_with_keys(cls, _flatten, unflatten)
    tree.KNOWN_TO_JAX.add(cls)


tree.ON_REGISTER.append(_tell_jax)


def _as_leaf(child: Any) -> Any:
    """An optimiser may ask any parameter for its shape."""
    return jax.numpy.asarray(child) if type(child) is float else child


def _nodes(value: Any, path: _Path = ()) -> Iterator[tuple[Any, _Path, _Parts]]:
    """Each container in `value`."""
    if (parts := tree.opened(value)) is not None:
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


def _restored(
    value: Any, path: _Path, models: dict[object, tuple[Any, _Parts]], call: _JaxCall
) -> Any:
    if (parts := tree.opened(value)) is None:
        return value
    kind, extra = parts[:2]
    children = [_restored(x, (*path, (kind, i)), models, call) for i, x in enumerate(parts[2])]
    note = call.notes.get(id(value))
    if (kind is dict or note) and (found := [*filter(None, map(models.get, _keys(parts, path)))]):
        model, (_, order, olds) = found[0]
        if note is None:
            extra = order if extra[0] == extra[1] else extra
        else:
            # What came by way of a state, or from JAX's cache, may be a model's or a gradient's.
            is_known = note.origin is call.token
            for i in call.hidden_in(value).keys() & call.hidden_in(model).keys():
                if not is_known or (_is_in_record(path) and _is_blank(children[i])):
                    children[i] = olds[i]
    return tree.closed(kind, extra, children)


def called(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, for JAX code."""
    models: dict[object, tuple[Any, _Parts]] = {}
    instances = []
    for node, path, parts in _nodes((*args, *kwargs.values())):
        kind = parts[0]
        if dataclasses.is_dataclass(kind) and kind not in tree.KNOWN_TO_JAX:
            _tell_jax(type(node))
        if kind in tree.KNOWN_TO_JAX:
            instances.append((node, path, parts))
        for key in _keys(parts, path) if kind is dict or kind in tree.KNOWN_TO_JAX else ():
            models.setdefault(key, (node, parts))
    call = _JaxCall(instances)
    previous = _call.set(call)
    try:
        result = function(*args, **kwargs)
        return _restored(result, (), models, call) if models else result
    finally:
        _call.reset(previous)
