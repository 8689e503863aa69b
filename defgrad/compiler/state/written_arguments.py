"""A call works on copies of its arguments, except those in `mutates=`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from defgrad.compiler.arguments import Names, argument_names
from defgrad.compiler.state.stores import Action
from defgrad.compiler.state.twins import Twins
from defgrad.compiler.subgraphs import Shared
from defgrad.errors import TraceError
from defgrad.ops.core.padded import storage
from defgrad.source import definition_of, warn_at
from defgrad.tracer import aliasing, tree
from defgrad.tracer.array import Array


def _identities(value: Any) -> set[int]:
    """The ids of the containers in `value`, of its leaves, and of the nodes that its arrays hold."""
    leaves = tree.leaves(value)
    arrays = [storage(x) for x in leaves if isinstance(x, Array)]
    roots = [y for x in arrays for y in (aliasing.root(x), *aliasing.linked(x))]
    nodes = [x._value for x in arrays + roots if x._value is not None]
    return set(map(id, [*tree.mutable_containers(value), *leaves, *nodes]))


def lost_write(twins: Twins, argument: Any, before: set[int], result: Any) -> Any | None:
    """Something in `argument` that has changed, and that `result` does not pass back."""
    changed = [(store, x) for store, x in twins.changed() if store.action is not Action.RELINK]
    returned = _identities(result) if changed else set()
    for store, x in changed:
        if store.action is Action.WRITE:
            if id(storage(x)._value) not in returned:
                return x
        elif id(x) not in returned:
            new = [leaf for leaf in tree.leaves(x) if id(leaf) not in before]
            if lost := [leaf for leaf in new if not _identities(leaf) & returned] or [x] * (
                not new
            ):
                return lost[0]
    return None


class LostWrites:
    """The one warning of a `defn` that writes to an argument, and does not return it."""

    def __init__(self, root: Any) -> None:
        self._root, self._has_warned = root, False

    def call(
        self, function: Callable[..., Any], exempt: Names, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._has_warned:
            return function(*args, **kwargs)
        given: Mapping[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        watched = {}
        for where, argument in given.items():
            if not exempt.holds(where):
                twins, leaves = Twins(), tree.leaves(argument)
                twins.add_argument(argument, "")
                watched[where] = twins, leaves
        result = function(*args, **kwargs)
        for where, (twins, leaves) in watched.items():
            lost = lost_write(twins, given[where], set(map(id, leaves)), result)
            if lost is not None and not self._has_warned:
                self._warn(where, lost)
        return result

    def _warn(self, where: int | str, lost: Any) -> None:
        name = argument_names(self._root).get(where, where)
        source = getattr(storage(lost)._value, "source", None) if isinstance(lost, Array) else None
        self._has_warned = True
        warn_at(
            source or definition_of(self._root),
            f"`{getattr(self._root, '__name__', 'This function')}` writes to its argument `{name}`, "
            "but a call works on copies, so the caller will not see that. Pass "
            f"`mutates={name!r}` to `defn`, or return it. For scratch space, pass `mutates=()`.",
        )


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
