"""Lists, dicts and dataclasses that may be one object, depending on the data.

After `target = a if x > 0 else b`, `target` is a new container with the chosen contents. In Python
it would be `a` or `b` itself, so a change to it is refused for as long as those can still be seen.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from defgrad.errors import TraceError
from defgrad.source import is_user_file
from defgrad.tracer import aliasing
from defgrad.tracer.array import Array
from defgrad.tracer.intake import is_array, owner
from defgrad.tracer.reachability import Reach, names_in, shortest
from defgrad.tracer.scope import Scope, active_scope, traced_state

_MOST_UNCHECKED = 32


@dataclasses.dataclass
class _Aliases:
    container: Any
    others: dict[int, Any] = dataclasses.field(default_factory=dict)
    #: The scope in which no variable could reach any of the others any more.
    alone_in: Scope | None = None


class _Table(dict[int, _Aliases]):
    """By the id of the container."""


def of(container: Any) -> list[Any]:
    """The other containers that this one may be."""
    aliases = traced_state(_Table).get(id(container))
    return list(aliases.others.values()) if aliases else []


def link(container: Any, others: Iterable[Any]) -> None:
    table, others = traced_state(_Table), list(others)
    if len(others) > _MOST_UNCHECKED:
        # A variable that is rebound in one branch after another would collect all its old values.
        visible = Reach(_variables(), every_attribute=True).labels
        others = [other for other in others if id(other) in visible]
    for other in others:
        for a, b in ((container, other), (other, container)) if other is not container else ():
            aliases = table.get(id(a)) or table.setdefault(id(a), _Aliases(a))
            aliases.others[id(b)], aliases.alone_in = b, None


@contextlib.contextmanager
def tentatively() -> Iterator[None]:
    """Forget the links that a block makes if it fails, since its trace is then thrown away."""
    table = traced_state(_Table)
    before = {key: _Aliases(x.container, dict(x.others)) for key, x in table.items()}
    try:
        yield
    except BaseException:
        table.clear()
        table.update(before)
        raise


def _variables() -> Iterator[tuple[str, Any]]:
    """The variables of the user's functions that are running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        if is_user_file(frame.f_code.co_filename):
            yield from list(frame.f_locals.items())
            yield from ((n, frame.f_globals.get(n)) for n in names_in(frame.f_code).globals)
        frame = frame.f_back


def before_change(container: Any) -> None:
    scope = active_scope()
    aliases = scope.trace[_Table].get(id(container))
    if aliases is None or aliases.alone_in is scope:
        return
    labels = Reach(_variables(), every_attribute=True).labels
    if seen := [shortest(labels[key]) for key in aliases.others if key in labels]:
        raise TraceError(
            f"Whether this {type(container).__name__} is the same object as `{seen[0]}` depends on "
            "traced control flow, so that name could miss a change to it. Make the change inside "
            "the branch, or assign a copy there:\n"
            "    best = list(current)     instead of  best = current"
        )
    aliases.alone_in = scope


class _Unordered(dict[int, tuple[Any, str]]):
    """The dicts whose order of keys depends on the data, by id, each with the construct to blame."""


def lose_order(container: dict[Any, Any], construct: str) -> None:
    traced_state(_Unordered)[id(container)] = container, construct


def has_order(container: Any) -> bool:
    return id(container) not in traced_state(_Unordered)


def require_order(container: Any) -> None:
    if found := traced_state(_Unordered).get(id(container)):
        raise TraceError(
            f"The order of this dict's keys depends on the path taken through {found[1]}. Give the "
            "keys the same order on every path, or loop over `sorted(keys)`."
        )


class _Blurred(dict[int, weakref.ref[Array]]):
    """The arrays and numbers, by id, that stand for whichever of several objects a path chose."""


def blur_identity(x: Array) -> None:
    traced_state(_Blurred)[id(x)] = weakref.ref(x)


def _is_blurred(x: Any) -> bool:
    return (found := traced_state(_Blurred).get(id(x))) is not None and found() is x


def _may_be(x: Any, other: Any) -> bool:
    if not isinstance(x, Array):
        return any(alias is other for alias in of(x))
    if not (_is_blurred(x) and is_array(other)) or np.shape(other) != x.shape:
        return False
    if isinstance(other, Array) and x.shape:
        return any(alias is aliasing.root(other) for alias in aliasing.linked(x))
    return not x.shape or bool(x._alias and id(owner(other)) in x._alias.foreign)


def require_distinct(left: Any, right: Any) -> None:
    """Two of our objects are about to be told apart by `is`."""
    if _may_be(left, right) or _may_be(right, left):
        raise TraceError(
            "Whether these are the same object depends on traced control flow. Keep a flag that says "
            "which one was chosen, and test that instead of using `is`."
        )
