"""Lists, dicts and dataclasses that may be one object, depending on the data.

After `target = a if x > 0 else b`, `target` is a new container with the chosen contents. In Python
it would be `a` or `b` itself, so a change to it is refused for as long as those can still be seen.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from defgrad.errors import TraceError
from defgrad.source import is_user_file
from defgrad.tracer.reach import Reach, names_in
from defgrad.tracer.scope import Scope, active_scope

_MOST_UNCHECKED = 32


@dataclasses.dataclass
class _Twins:
    container: Any
    others: dict[int, Any] = dataclasses.field(default_factory=dict)
    #: Where none of the others could be seen any more.
    alone_in: Scope | None = None


def of(container: Any) -> list[Any]:
    """The other containers that this one may be."""
    twins = active_scope().trace.twins.get(id(container))
    return list(twins.others.values()) if twins else []


def link(container: Any, others: Iterable[Any]) -> None:
    table, others = active_scope().trace.twins, list(others)
    if len(others) > _MOST_UNCHECKED:
        # A variable that is rebound in one branch after another would collect all its old values.
        visible = Reach(_variables(), every_attribute=True).labels
        others = [other for other in others if id(other) in visible]
    for other in others:
        for a, b in ((container, other), (other, container)) if other is not container else ():
            twins = table.get(id(a)) or table.setdefault(id(a), _Twins(a))
            twins.others[id(b)], twins.alone_in = b, None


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
    twins = scope.trace.twins.get(id(container))
    if twins is None or twins.alone_in is scope:
        return
    labels = Reach(_variables(), every_attribute=True).labels
    if seen := [min(labels[key], key=len) for key in twins.others if key in labels]:
        raise TraceError(
            f"Whether this {type(container).__name__} is the same object as `{seen[0]}` depends on "
            "traced control flow, so that name could miss a change to it. Make the change inside "
            "the branch, or assign a copy there:\n"
            "    best = list(current)     instead of  best = current"
        )
    twins.alone_in = scope
