"""NumPy arrays that turn out to need traced contents.

    out = np.zeros(n)    # born here, and NumPy's for as long as it can be
    out[0] = x           # a traced value: trace again, with one of our arrays from that expression

The array is replaced where it is born, so that all its names and views see every write. That is
sound only if the expression made it. So it is not replaced if it was seen before, if the operands
of the expression hold it, or if the expression gave the same array in the last attempt.
"""

from __future__ import annotations

import functools
import gc
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir.expr import clock
from defgrad.tracer.aliasing import Writes
from defgrad.tracer.array import Array
from defgrad.tracer.intake import from_foreign, is_array, owner, same_bits
from defgrad.tracer.retracing import NeedsOwnArray, Retrace
from defgrad.tracer.scope import active_scope, state, traced_state

_NOTED = frozenset({np.ndarray, tuple, list})
_MOST_RESULTS = 16
_NOT_SEARCHED = (type, types.ModuleType, types.FrameType, Array)


class _Birth(NamedTuple):
    memory: weakref.ref[NDArray[Any]]
    #: The expression that made it, or `None` if it is known to be older than its first sighting.
    site: tuple[int, ...] | None
    time: int


class OpenBlock(NamedTuple):
    """A branch or a loop body that is being traced."""

    since: int
    #: Whether an object can be reached from outside it.
    is_outer: Callable[[object], bool]


class HostArrays:
    """What a trace knows of NumPy arrays. The keys are ids of the arrays that own their memory."""

    def __init__(self) -> None:
        lessons = active_scope().trace.lessons
        self.promoted = {x.site: x for x in lessons if isinstance(x, NeedsOwnArray)}
        self.promoted_expressions = {site[0] for site in self.promoted}
        self.births: dict[int, _Birth] = {}
        #: The write guards that are held by those of our arrays that may be this one.
        self.aliased: dict[int, weakref.WeakSet[Any]] = {}
        #: By an array's own id: our copy of it, for as long as nothing can have written to it.
        self.unwritten: dict[int, tuple[NDArray[Any], Array]] = {}
        #: Outermost first.
        self.regions: list[OpenBlock] = []

    def birth(self, memory: NDArray[Any]) -> _Birth | None:
        birth = self.births.get(id(memory))
        return birth if birth and birth.memory() is memory else None

    def note(self, memory: NDArray[Any], site: tuple[int, ...] | None) -> None:
        if self.birth(memory) is None:
            self.births[id(memory)] = _Birth(weakref.ref(memory), site, next(clock))


def _uniform(buffer: NDArray[Any]) -> NDArray[Any]:
    """`buffer`, as a broadcast if its elements are all alike, so that no program has to store it."""
    filled = np.broadcast_to(buffer.flat[0], buffer.shape) if buffer.size > 1 else buffer
    return filled if same_bits(filled, buffer) else buffer


def born(site: tuple[int, ...], value: Any) -> Any:
    """Pass on the value of the expression at `site`, noting it if it is a new NumPy array.

    So are those in a short tuple or list, such as `np.meshgrid` gives.
    """
    kind = type(value)
    if kind not in _NOTED or state.scope is None:
        return value
    if kind is not np.ndarray:
        owners = [id(owner(x)) for x in value[: _MOST_RESULTS + 1] if type(x) is np.ndarray]
        if len(value) > _MOST_RESULTS or not owners or len(set(owners)) < len(owners):
            return value
        items = [born((*site, i), item) for i, item in enumerate(value)]
        return value if all(map(operator.is_, items, value)) else kind(items)
    known, memory = traced_state(HostArrays), owner(value)
    if not is_array(value) or memory.base is not None or known.birth(memory):
        return value
    if site in known.promoted and known.promoted[site].memory() is not memory:
        return from_foreign(_uniform(value))
    known.note(memory, site)
    return value


def derived(result: Any, operands: object) -> Any:
    """Pass on `result`. The NumPy arrays that `operands` hold are not born with it."""
    known = traced_state(HostArrays)
    parts = result[:_MOST_RESULTS] if type(result) in (tuple, list) else [result]
    if all(type(x) is not np.ndarray or known.birth(owner(x)) for x in parts):
        return result
    seen, pending = {}, [operands]
    while pending:
        if isinstance(x := pending.pop(), np.ndarray):
            known.note(owner(x), None)
            pending += list(x.flat) if x.dtype.hasobject else []
        elif id(x) not in seen and not isinstance(x, _NOT_SEARCHED):
            seen[id(x)] = x
            if isinstance(x, types.FunctionType):
                pending += [x.__closure__, x.__defaults__]
            else:
                pending += gc.get_referents(x)
    return result


def called_at(site: int, call: Callable[[], Any]) -> Callable[[], Any]:
    """What to call in the place of `call`, which holds its arguments, in the expression `site`."""
    if site not in traced_state(HostArrays).promoted_expressions:
        return call
    return lambda: derived(call(), call)


def promote(buffer: NDArray[Any], name: str = "") -> NoReturn:
    """Trace again with one of our arrays in the place of `buffer`, or say why that cannot be."""
    known = traced_state(HostArrays)
    birth = known.birth(owner(buffer))
    traced_state(Writes).announce(buffer, True)
    if birth and birth.site and birth.site not in known.promoted:
        raise Retrace(NeedsOwnArray("a NumPy array gets traced data", birth.site, birth.memory))
    raise TraceError(
        f"This would write traced data into the NumPy array {f'`{name}` ' if name else ''}of shape "
        f"{buffer.shape}, which was not made by the traced code. Only a `defn` can do that, and only "
        "to a plain array in a variable, an attribute or a container: not in a library's object, a "
        "default, or an argument in `static=`. Otherwise write to a copy, `x = dg.array(x)`."
    )


def write_guard(buffer: NDArray[Any], name: str = "") -> dict[int, Callable[[], None]]:
    """For one of our arrays that may be `buffer`: what to call before either is written to."""
    guard, key = functools.partial(promote, buffer, name), id(owner(buffer))
    traced_state(HostArrays).aliased.setdefault(key, weakref.WeakSet()).add(guard)
    return {key: guard}


def before_write(buffer: NDArray[Any], traced: bool) -> None:
    """Return only if NumPy itself can write to `buffer` now."""
    if state.scope is None:
        return
    known, memory = traced_state(HostArrays), owner(buffer)
    if traced or known.aliased.get(id(memory)):
        promote(buffer)
    traced_state(Writes).announce(buffer, False)
    traced_state(Writes).count += 1
    known.unwritten.clear()
    birth = known.birth(memory)
    for region in reversed(known.regions):
        if (birth and birth.site and birth.time < region.since) or region.is_outer(memory):
            promote(buffer)
