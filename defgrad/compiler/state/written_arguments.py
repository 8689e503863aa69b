"""A call works on copies of its arguments, except those in `mutates=`."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from defgrad.compiler.arguments import Names, argument_names
from defgrad.compiler.state.stores import Action, Store
from defgrad.compiler.state.twins import Twins
from defgrad.compiler.subgraphs import Shared
from defgrad.errors import TraceError
from defgrad.ops.core.padded import storage
from defgrad.source import definition_of, warn_at
from defgrad.tracer import aliasing, tree
from defgrad.tracer.array import Array
from defgrad.tracer.reachability import is_plain


def _identities(value: Any) -> set[int]:
    """The ids of the containers in `value`, of its leaves, and of the nodes that its arrays hold."""
    leaves = tree.leaves(value)
    arrays = [storage(x) for x in leaves if isinstance(x, Array)]
    roots = [y for x in arrays for y in (aliasing.root(x), *aliasing.linked(x))]
    nodes = [x._value for x in arrays + roots if x._value is not None]
    return set(map(id, [*tree.mutable_containers(value), *leaves, *nodes]))


def _lost(changed: Iterable[tuple[Store, Any]], before: set[int], result: Any) -> Any | None:
    """Something that has changed, and that `result` does not pass back. `before` has the old leaves."""
    returned = _identities(result)
    for store, x in changed:
        if store.action is Action.WRITE:
            if id(storage(x)._value) not in returned:
                return x
        elif store.action is Action.REFILL and id(x) not in returned:
            new = [leaf for leaf in tree.leaves(x) if id(leaf) not in before]
            if not new:
                return x
            if lost := [leaf for leaf in new if not _identities(leaf) & returned]:
                return lost[0]
    return None


#: The code of the functions under transforms that have warned. Those are often made afresh.
_warned: weakref.WeakSet[Any] = weakref.WeakSet()


class LostWrites:
    """The one warning of a function that writes to an argument, and does not return it.

    Under a bare transform, which has no `mutates`, it is only for a model whose attributes change.
    """

    def __init__(self, root: Any, is_defn: bool) -> None:
        self._root, self.is_defn = root, is_defn
        self._code = None if is_defn else getattr(root, "__code__", None)
        self._has_warned = self._code is not None and self._code in _warned

    def call(
        self, function: Callable[..., Any], exempt: Names, /, *args: Any, **kwargs: Any
    ) -> Any:
        given: Mapping[Any, Any] = (
            {} if self._has_warned else dict([*enumerate(args), *kwargs.items()])
        )
        watched = {}
        for where, argument in given.items():
            if not exempt.holds(where) and (
                self.is_defn or any(map(_is_instance, tree.mutable_containers(argument)))
            ):
                twins = Twins()
                twins.add_argument(argument, "")
                watched[where] = twins, tree.leaves(argument)
        result = function(*args, **kwargs)
        for where, (twins, leaves) in watched.items():
            changed = twins.changed()
            if (self.is_defn or any(_is_instance(x) for _, x in changed)) and changed:
                lost = _lost(changed, set(map(id, leaves)), result)
                if lost is not None and not self._has_warned:
                    self._warn(where, lost)
        return result

    def _warn(self, where: int | str, lost: Any) -> None:
        name = argument_names(self._root).get(where, where)
        source = getattr(storage(lost)._value, "source", None) if isinstance(lost, Array) else None
        self._has_warned = True
        _warned.update(filter(None, [self._code]))
        way_out = f"Pass `mutates={name!r}` to `defn`, or return it. `mutates=()` silences this."
        if not self.is_defn:
            way_out = (
                "Keep what changes, such as running statistics, in an object that the function "
                "captures. For scratch space, wrap the function in `dg.defn(..., mutates=())`."
            )
        warn_at(
            source or definition_of(self._root),
            f"`{getattr(self._root, '__name__', 'This function')}` writes to its argument `{name}`, "
            f"but a call works on copies, so the caller will not see that. {way_out}",
        )


def _is_instance(x: Any) -> bool:
    return is_plain(x) and not isinstance(x, list | dict)


def shared(
    names: Mapping[int | str, str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with those that have `names` wrapped so that no transform copies them."""
    return (
        tuple(Shared(x, names[i]) if i in names else x for i, x in enumerate(args)),
        {k: Shared(x, k) if k in names else x for k, x in kwargs.items()},
    )


def unshared(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def own(x: Any) -> Any:
        return x.value if isinstance(x, Shared) else x

    return function(*map(own, args), **{k: own(x) for k, x in kwargs.items()})


@contextlib.contextmanager
def unchanged(captured: Any) -> Iterator[None]:
    """Fail if the block writes to the copies of what a lambda passes on. It then gets the originals."""
    twins = Twins()
    twins.add_argument(captured, "")
    yield
    if twins.changed():
        raise TraceError("The function writes to arrays that it has captured.")
