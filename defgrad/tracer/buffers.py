"""NumPy arrays that turn out to need traced contents.

`buffer = np.zeros(n)` stays NumPy for as long as it can. Converted code notes where each such array
was made. When one is about to receive a traced value, or to be written under traced control, that
place is marked and tracing starts again; this time it makes one of our arrays, so every name for
the buffer sees every write.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir.expr import clock
from defgrad.tracer.intake import from_foreign, is_array, owner, same_bits
from defgrad.tracer.scope import Retrace, active_scope, state

#: The places in converted code that make our arrays in place of NumPy's.
_promoted_sites: set[object] = set()

_NOTED = frozenset({np.ndarray, tuple, list})
_MOST_RESULTS = 16


def _references(site: object, value: Any) -> tuple[int, int]:
    return sys.getrefcount(value), sys.getrefcount(value.base)


#: What `born` counts for an array, and the base of a view, that nothing else refers to.
_UNSHARED = _references(None, np.zeros(2)[:1])


def _uniform(buffer: NDArray[Any]) -> NDArray[Any]:
    """`buffer`, as a broadcast if its elements are all alike, so that no program has to store it."""
    filled = np.broadcast_to(buffer.flat[0], buffer.shape) if buffer.size > 1 else buffer
    return filled if same_bits(filled, buffer) else buffer


def born(site: object, value: Any) -> Any:
    """Pass on the value of the expression at `site`, noting it if it is a new NumPy array.

    So are those in a new, short tuple or list, such as `np.meshgrid` gives.
    """
    kind = type(value)
    if kind not in _NOTED or state.scope is None or sys.getrefcount(value) > _UNSHARED[0]:
        return value
    if kind is not np.ndarray:
        if len(value) > _MOST_RESULTS or np.ndarray not in map(type, value):
            return value
        pending, value = list(value), None
        return kind([born((site, i), pending.pop(0)) for i in range(len(pending))])
    if not is_array(value):
        return value
    if value.base is not None and (
        sys.getrefcount(value.base) > _UNSHARED[1] or owner(value) is not value.base
    ):
        return value
    if site in _promoted_sites:
        return from_foreign(_uniform(value))
    memory = owner(value)
    state.scope.trace.births[id(memory)] = (weakref.ref(memory), site, next(clock))
    return value


def _birth(buffer: NDArray[Any]) -> tuple[object, int] | None:
    memory = owner(buffer)
    record = active_scope().trace.births.get(id(memory))
    return record[1:] if record and record[0]() is memory else None


def promote(buffer: NDArray[Any], name: str = "") -> NoReturn:
    """Trace again with one of our arrays in the place of `buffer`, or say why that cannot be."""
    birth = _birth(buffer)
    if birth is not None and birth[0] not in _promoted_sites:
        _promoted_sites.add(birth[0])
        raise Retrace
    raise TraceError(
        f"This would write traced data into the NumPy array {f'`{name}` ' if name else ''}of shape "
        f"{buffer.shape}, which was not made by the traced code, so its other names would miss the "
        "write. Write to a copy, `x = dg.array(x)`, and return it."
    )


def refusal(buffer: NDArray[Any], name: str = "") -> dict[int, Callable[[], None]]:
    """What one of our arrays holds if it may be `buffer`, so that neither is written unseen."""
    refuse, key = functools.partial(promote, buffer, name), id(owner(buffer))
    active_scope().trace.aliased.setdefault(key, weakref.WeakSet()).add(refuse)
    return {key: refuse}


def before_write(buffer: NDArray[Any], traced: bool) -> None:
    """Return only if NumPy itself can write to `buffer` now."""
    scope = state.scope
    if scope is None:
        return
    if traced or scope.trace.aliased.get(id(owner(buffer))):
        promote(buffer)
    scope.trace.writes += 1
    scope.trace.unwritten.clear()
    birth = _birth(buffer)
    for watch in reversed(scope.watches):
        if birth[1] < watch.since if birth else watch.is_outer(owner(buffer)):
            promote(buffer)
