"""The state of the random generators that the traced code has seeded.

Each has a `Stream`, which keeps its state, pickled, in one of our arrays. A draw is a write to that
array, so branches and loops carry it as they carry any other. While the state is concrete, a draw
is made now. Once it is traced, a draw is a pure callback from one state to the next, which a
gradient may repeat. `bind_scan` then takes the draws that every trip makes out of the loop.
"""

from __future__ import annotations

import contextlib
import copy
import pickle
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir import Builder, Expr, Graph, Type, prim, rebuild
from defgrad.ir.expr import Opaque
from defgrad.ops.core import basic
from defgrad.ops.core.effects import call_later
from defgrad.tracer import aliasing, staging
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind_all
from defgrad.tracer.reachability import Reach, shortest
from defgrad.tracer.retracing import Retrace
from defgrad.tracer.scope import Kind, Scope, active_scope, state, traced_state

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
USE_KEYS = (
    "Or use `dg.random` with a key, as in `dg.random.normal(key, shape)`, or draw outside and pass "
    "the numbers in."
)
_UNCONVERTED = (
    "Code that is not converted, such as a library's, uses a generator in or after traced control "
    "flow or a transform, where its draws would be frozen. Call the generator's own methods there. "
    + USE_KEYS
)
#: A loop's draws are made beforehand only if they take no more than this many bytes.
_MOST_AHEAD = 2**27
#: Callbacks may run on several threads, and those of one stream share a generator.
_lock = threading.RLock()


def holder_of(generator: Any) -> Any:
    """The object that has the state of `generator`."""
    return generator.bit_generator if isinstance(generator, np.random.Generator) else generator


def _pickled(holder: Any) -> bytes:
    if isinstance(holder, np.random.RandomState):
        return pickle.dumps(holder.get_state(legacy=False))
    return pickle.dumps(holder.getstate() if isinstance(holder, random.Random) else holder.state)


def _saved(holder: Any, size: int) -> NDArray[np.uint8]:
    return np.frombuffer(_pickled(holder).ljust(size, b"\0"), np.uint8)


def _load(holder: Any, saved: Any) -> None:
    value = pickle.loads(np.asarray(saved).tobytes())
    if isinstance(holder, np.random.BitGenerator):
        holder.state = value
    else:
        (holder.setstate if isinstance(holder, random.Random) else holder.set_state)(value)


def _children(holder: Any) -> int:
    """How many generators have been spawned from this one."""
    sequence = getattr(getattr(holder, "_bit_generator", holder), "seed_seq", None)
    return getattr(sequence, "n_children_spawned", 0)


class Draws(NamedTuple):
    """The function of a callback from (a state, parameters) to (the next state, numbers)."""

    #: The generator to work on, which is not the user's.
    twin: Any
    #: From (that generator, the parameters) to the numbers.
    run: Callable[..., Sequence[Any]]

    def __call__(self, saved: Any, *parameters: Any) -> list[Any]:
        with _lock:
            _load(self.twin, saved)
            numbers = self.run(self.twin, *parameters)
            return [_saved(self.twin, saved.size), *numbers]

    def bound(self, operands: Sequence[Array], types: Sequence[Type], key: str) -> list[Array]:
        def draw(*values: Any) -> list[Any]:
            return self(*values)

        vars(draw)["draws"] = self
        results = (operands[0]._type, *types)
        attrs = {"fn": Opaque(draw, key), "results": results, "lanes": ()}
        return bind_all(prim.callback, operands, attrs)


class Stream:
    """One generator.

    The user's object is drawn from only in the scope that seeded it, and while its state is known.
    Elsewhere it stays *parked*, so any change to it shows a draw by code that we do not convert.
    """

    def __init__(self, holder: Any, depth: int) -> None:
        self.holder, self.twin, self.depth = holder, copy.deepcopy(holder), depth
        self.scope = active_scope()
        # A pickle's length varies a little with the numbers in it.
        self._parked = _saved(holder, len(_pickled(holder)) * 9 // 8 + 64)
        self.state, self._children = concrete(self._parked), _children(holder)

    def _park(self, saved: NDArray[np.uint8]) -> None:
        self._parked = saved
        aliasing.restore(self.state, aliasing.Contents(saved, None, None))

    def is_touched(self) -> bool:
        """Whether the user's object has been used since it was parked."""
        now = _saved(self.holder, self._parked.size).tobytes()
        return now != self._parked.tobytes() or _children(self.holder) != self._children

    def settle(self, depth: int) -> None:
        """Bring `state` up to date with the user's object."""
        if not self.is_touched():
            return
        now = _saved(self.holder, self._parked.size)
        has_drawn = now.tobytes() != self._parked.tobytes()
        if depth != self.depth or (has_drawn and self.state._value is not self._parked):
            raise TraceError(_UNCONVERTED)
        self._children = _children(self.holder)
        if has_drawn:
            self._park(now)

    def is_at_hand(self) -> bool:
        """Whether the user's object can be used as it is. If so, it now has the present state."""
        if self.scope is not state.scope or is_traced(self.state):
            return False
        if self.state._value is not self._parked:
            self.settle(self.depth)
            self._park(np.asarray(self.state))
            _load(self.holder, self._parked)
        traced_state(aliasing.Writes).count += 1
        return True

    def require_at_hand(self, use: str) -> None:
        if not self.is_at_hand():
            raise TraceError(
                f"{use} needs the state of a generator, which is not known in or after traced "
                f"control flow that draws from it. Do that first, or seed a new one. {USE_KEYS}"
            )

    def writable(self) -> Array:
        """`state`, for a draw in the running code."""
        streams, scope = traced_state(Streams), active_scope()
        self.settle(len(streams.open))
        while scope is not self.scope:
            if scope.kind is not Kind.CONTROL or scope not in streams.open or not scope.parent:
                raise TraceError(
                    f"This draws from a generator that was seeded outside {scope.label}, which may "
                    f"run any number of times. Seed one inside it. {USE_KEYS}"
                )
            scope = scope.parent
        return self.state

    def drawn_now(self, run: Callable[[Any], Any]) -> Any:
        """`run(generator)`, for a state that is concrete."""
        saved, result = Draws(self.twin, lambda twin: [run(twin)])(np.asarray(self.state))
        aliasing.overwrite(self.state, concrete(saved))
        return result

    def drawn_later(
        self, run: Callable[..., Any], parameters: Sequence[Array], type: Type, key: str
    ) -> Array:
        """`run(generator, *parameters)`, when the program runs."""
        draws = Draws(self.twin, lambda *args: [run(*args)])
        saved, result = draws.bound([self.state._detached(), *parameters], [type], key)
        aliasing.overwrite(self.state, saved)
        return result


class Streams:
    def __init__(self) -> None:
        #: By the id of the holder of each.
        self.live: dict[int, Stream] = {}
        #: The generators and seed sequences that the traced code has made from seeds, by id.
        self.made: dict[int, Any] = {}
        self.has_drawn = False
        #: Whether an abandoned attempt at a block has used a generator in a way that stays.
        self.is_spoilt = False
        #: The scopes of the user's functions, branches and loops, outermost first.
        self.open: list[Scope] = []

    def start(self, generator: Any) -> None:
        holder = holder_of(generator)
        self.live[id(holder)] = Stream(holder, len(self.open))

    def settle(self) -> None:
        for stream in self.live.values():
            stream.settle(len(self.open))


def stream_of(generator: Any) -> Stream | None:
    return traced_state(Streams).live.get(id(holder_of(generator)))


def before_access(owner: Any, name: str) -> None:
    """Converted code is about to read or set an attribute."""
    if name == "state" and state.scope is not None and (stream := stream_of(owner)):
        stream.require_at_hand("`.state`")


@contextlib.contextmanager
def following(scope: Scope) -> Iterator[None]:
    """Trace the user's code in `scope`. The generators that it seeds end with it."""
    streams = scope.trace[Streams]
    streams.settle()
    streams.open.append(scope)
    known = len(scope.trace.lessons)
    try:
        yield
        streams.settle()
        if streams.is_spoilt and scope.parent is None:
            raise Retrace if len(scope.trace.lessons) > known else TraceError(_UNCONVERTED)
    except Exception:
        outer = [x for x in streams.live.values() if x.depth < len(streams.open)]
        streams.is_spoilt |= any(x.is_touched() for x in outer)
        raise
    finally:
        del streams.open[-1]
        streams.live = {k: x for k, x in streams.live.items() if x.depth <= len(streams.open)}


def finish(scope: Scope, lasting: list[tuple[str, Any]]) -> None:
    """End the function of `scope`. What `lasting` can reach outlives the call."""
    streams = scope.trace[Streams]
    streams.settle()
    for key, stream in streams.live.items():
        if stream.scope is scope and key not in streams.made:
            # A module's own generator, which later code will go on drawing from.
            call_later(_restorer(stream.holder), [stream.state._detached()], ("seeded", key))
    if scope.parent is None and streams.has_drawn:
        labels = Reach(lasting).labels
        for key in streams.made.keys() & labels.keys():
            raise TraceError(
                f"The generator `{shortest(labels[key])}` outlives the call, but every call "
                f"would repeat the draws of the first. Keep it in a local variable. {USE_KEYS}"
            )


def _restorer(holder: Any) -> Callable[[Any], None]:
    def set_state(saved: Any) -> None:
        _load(holder, saved)

    return set_state


def _chain(graph: Graph, param: Expr, output: Expr) -> list[Expr]:
    """The draws that lead from `param` to `output`, if they need nothing else and alone read it."""
    chain: list[Expr] = []
    states, node = {output}, output
    while node.op is prim.get and node.attrs["index"] == 0:
        call = node.inputs[0]
        if call.op is not prim.callback or len(call.inputs) > 1 or call.attrs["lanes"]:
            break
        if not hasattr(call.attrs["fn"].value, "draws"):
            break
        chain.insert(0, call)
        states.add(node := call.inputs[0])
    if node is not param or not chain or sum(x in states for x in graph.outputs) > 1:
        return []
    readers = [x for x in graph.nodes if not states.isdisjoint(x.inputs)]
    return chain if len(readers) == len(chain) else []


def _drawn_ahead(chain: list[Expr], start: Array, trips: int) -> list[Array]:
    """The state after `trips` passes through `chain`, and a row of each draw for each pass."""
    steps = [call.attrs["fn"].value for call in chain]
    types = [x.with_shape((trips, *x.shape)) for call in chain for x in call.types[1:]]

    def run(twin: Any) -> list[Any]:
        columns = [np.empty(*type) for type in types]
        for trip in range(trips):
            numbers = [x for step in steps for x in step.draws.run(twin)]
            for column, x in zip(columns, numbers, strict=True):
                column[trip] = x
        return columns

    draws = Draws(steps[0].draws.twin, run)
    if is_traced(start):
        return draws.bound([start], types, repr((trips, [x.attrs["fn"].key for x in chain])))
    return [concrete(x) for x in draws(np.asarray(start))]


def bind_scan(
    body: staging.Closure, carry: Sequence[Array], xs: Sequence[Array], trips: int
) -> list[Array]:
    """A scan. The draws that no branch or parameter affects are made before it, and become rows."""
    graph, captures = body
    carry, rows, finals = list(carry), list(xs), {}
    for i in range(len(carry)) if trips and traced_state(Streams).live else ():
        param = graph.params[len(captures) + i]
        chain = _chain(graph, param, graph.outputs[i])
        if not chain or trips * sum(x.nbytes for c in chain for x in c.types[1:]) > _MOST_AHEAD:
            continue
        finals[i], *columns = _drawn_ahead(chain, carry[i], trips)
        # An enclosing loop must see no other reader of the state.
        carry[i], rows = basic.zeros_like(carry[i]), rows + columns
        fresh = Builder()
        parts = {call: [param, *map(fresh.param, call.types[1:])] for call in chain}
        replacements = {
            node: parts[node.inputs[0]][node.attrs["index"]]
            for node in graph.nodes
            if node.op is prim.get and node.inputs[0] in parts
        }
        wider = Graph([*graph.params, *fresh.params], graph.outputs, graph.effects)
        graph = rebuild.substitute(wider, replacements)
    results = staging.bind_loop(staging.Closure(graph, captures), carry, rows, trips)
    return [finals.get(i, x) for i, x in enumerate(results)]
