"""One trace of a function: its graph, and how to run that on a call's arguments."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from defgrad.compiler import donation
from defgrad.compiler.arguments import Arguments, is_python_integer
from defgrad.compiler.cache.executables import Build, build_for
from defgrad.compiler.debug.nans import raise_for_nans
from defgrad.compiler.state.staging import Stage, last_resort, staged
from defgrad.compiler.state.stores import State
from defgrad.compiler.subgraphs import Results, split_results
from defgrad.flow.control.iteration import PythonLoops
from defgrad.flow.control.unrolling import Unrolling, undone
from defgrad.flow.session import run_user_code, trace_function
from defgrad.ir import Graph, Literal, Type, prim
from defgrad.ir.prune import prune, used_params
from defgrad.ir.types import as_dtype, is_inexact
from defgrad.lowering.devices import (
    Placement,
    given_to_numpy,
    has_one_device,
    moved,
    on_default_device,
    placement_of,
    wait_for,
)
from defgrad.lowering.executable import Executable
from defgrad.lowering.status import calls_host, overflowed
from defgrad.lowering.wire64 import is_wide
from defgrad.ops.core.capacities import Rooms, enlarged, proven
from defgrad.options import options
from defgrad.passes.pipeline import rolled
from defgrad.reporting import log
from defgrad.tracer import aliasing, replay, staging, tree
from defgrad.tracer.array import Array
from defgrad.tracer.assumptions import Assumptions
from defgrad.tracer.concreteness import IndexArguments, IntegerArguments
from defgrad.tracer.lifting import FloatConstants
from defgrad.tracer.retracing import (
    Lessons,
    NeedsBounds,
    NeedsIndices,
    NeedsInteger,
    NeedsTicket,
    Reason,
    Retrace,
)
from defgrad.tracer.scope import Scope, Trace
from defgrad.tracer.statics import Static

_TICKET = NeedsTicket("its hooks must not run twice", source=None)


@dataclasses.dataclass
class CacheInfo:
    """How often a function was traced, compiled by XLA, and called without either."""

    traces: int = 0
    compiles: int = 0
    hits: int = 0


class KnownIndices(dict[int, Any]):
    """By position among the leaves, the arrays that a trace took as concrete, with their values."""


class Recording(NamedTuple):
    #: From (the captures, the arguments' buffers, the state's) to (the result's arrays, the state's).
    graph: Graph
    captures: list[Array]
    results: Results
    #: Whether it writes to an argument, so that it matters which of them share memory.
    writes: bool
    trace: Trace
    #: Whether a length may outgrow its capacity.
    guesses: bool
    state: State | None


def _log_promotions(graph: Graph) -> None:
    widened = [
        (node.source, node.inputs[0].type, node.type)
        for node in graph.walk()
        if node.op is prim.convert
        and is_wide(node.type)
        and is_inexact(node.type.dtype)
        and not (is_inexact(node.inputs[0].type.dtype) and is_wide(node.inputs[0].type))
        and node.source
        and not node.backward
    ]
    for source, old, new in dict.fromkeys(widened):
        log("promotion", functools.partial("{} becomes {} at {}".format, old, new, source.quote()))


def _may_be_repeated(graph: Graph, trace: Trace, is_padded: bool) -> bool:
    """Whether `graph` has hooks, and a limit after which it would be traced and run again."""
    has_remedies = trace[Rooms] or trace[Assumptions] or trace[Unrolling].rolled or is_padded
    if not (calls_host(graph) and has_remedies):
        return False
    nodes = list(graph.walk())
    has_limits = any(x.op is prim.check and x.attrs["failure"].is_limit for x in nodes)
    return has_limits and any(x.op is prim.hook for x in nodes)


def record(
    run: Callable[..., Any],
    arguments: Arguments,
    names: Sequence[str],
    label: str,
    lessons: Lessons,
    steady_scalars: set[Literal] | None,
    roots: list[tuple[str, Any]],
    mutated: Mapping[int | str, str],
) -> Recording:
    """Trace `run` on `arguments`, whose leaves have `names`, and add what that teaches to `lessons`.

    `roots` reach all that outlives the call. `mutated` names the arguments whose writes are kept.
    """

    def attempt(scope: Scope) -> Recording:
        with staged(roots, scope) as stage:
            return on_stage(scope, stage)

    def on_stage(scope: Scope, stage: Stage) -> Recording:
        scope.trace[FloatConstants].steady, scope.order = steady_scalars, arguments.order
        scope.trace[Unrolling].roots = roots
        if _TICKET in lessons or replay.skips_hooks():
            scope.trace[replay.Ticket].issue(scope)
        leaves: list[Any] = [
            kind.value if isinstance(kind, Static) else None for kind in arguments.kinds
        ]
        for position, i in enumerate(arguments.dynamic()):
            ((shape, dtype), weak), leaf = arguments.kinds[i], arguments.leaves[i]
            leaves[i] = param = staging.parameter(Type(shape, as_dtype(dtype)), weak)
            staging.name([param], [names[i]])
            if param.shape and not is_inexact(param.dtype) and not arguments.foreign:
                indices = NeedsIndices(f"`{names[i]}` decides a pattern", names[i], source=None)
                if indices in lessons:
                    scope.trace[KnownIndices][i], leaves[i] = np.array(leaf), np.array(leaf)
                else:
                    scope.trace[IndexArguments][param._value] = indices
            elif is_python_integer(leaf):
                reason = NeedsInteger(f"the value of `{names[i]}` is needed", position, source=None)
                if reason in lessons:
                    leaves[i] = leaf.item() if isinstance(leaf, Array) else leaf
                else:
                    scope.trace[IntegerArguments][param._value] = reason
        for i, j in arguments.overlaps:
            if arguments.leaves[i] is arguments.leaves[j]:
                leaves[j] = leaves[i]
            else:
                aliasing.link(leaves[i], [leaves[j]])
        args, kwargs = arguments.rebuild(leaves)
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        stage.install({where: (name, given[where]) for where, name in mutated.items()})
        arrays, results = split_results(run_user_code(scope, lambda: run(*args, **kwargs)), scope)
        handles = (x for x in leaves if isinstance(x, Array) and x._scope is scope)
        writes = any(x._value.op is not prim.param for x in handles)
        (graph, captures), state = stage.close(arrays)
        needs, guesses = proven(graph, scope.trace[Rooms], NeedsBounds("") in lessons)
        if (
            _may_be_repeated(graph, scope.trace, arguments.is_padded)
            and scope.trace[replay.Ticket].array is None
        ):
            needs.append(_TICKET)
        if needs := [reason for reason in needs if reason not in lessons]:
            raise Retrace(*needs)
        return Recording(graph, captures, results, writes, scope.trace, guesses, state)

    recording = trace_function(attempt, lessons, label, last_resort)
    graph = rolled(recording.graph, recording.trace[PythonLoops])
    if "promotion" in options().log:
        _log_promotions(graph)
    return recording._replace(graph=graph)


class Program:
    def __init__(
        self, recording: Recording, name: str, labels: list[str], donated: Sequence[int]
    ) -> None:
        """`labels` name the captures and the arguments' buffers."""
        self.name = name
        self.graph, self.results = recording.graph, recording.results
        #: The positions among the buffers of the ints and bools whose values were needed.
        self.concrete = recording.trace.lessons.integers()
        flags = zip(tree.taken_as_numpy(self.results.structure), self.results.statics, strict=True)
        self._given_away = np.flatnonzero([flag for flag, x in flags if x is None]).tolist()
        self._indices = recording.trace[KnownIndices]
        self.writes, self.state = recording.writes, recording.state
        self.guesses, self.printed = recording.guesses, recording.trace[replay.Ticket].printed
        self._rolled, self._rooms = recording.trace[Unrolling].rolled, recording.trace[Rooms]
        self._assumptions = recording.trace[Assumptions]
        #: Whether the first capture is a ticket.
        self._has_ticket = recording.trace[replay.Ticket].array is not None
        self.captures = [on_default_device(x._value) for x in recording.captures]
        #: The name of each parameter.
        self.labels = [*labels, *filter(None, self.state.names if self.state else ())]
        #: The positions among the arguments' buffers of those that outputs may reuse.
        self._donated = donation.reusable(
            self.graph, len(self.captures), () if options().debug_nans or self.guesses else donated
        )
        self._debugs = options().debug_nans
        weak = self.results.weak + (self.state.weak if self.state else [])
        self._outputs = list(zip(self.graph.out_types, weak, strict=True))
        #: The type of the result and whether it is weak, if it is just one array.
        is_one = self.results.structure is tree.LEAF and self.results.weak
        self.only_result = self._outputs[0] if is_one else None
        self._moves = [
            (i, x.attrs["target"].value)
            for i, x in enumerate(self.graph.outputs)
            if x.op is prim.place and not x.attrs["lanes"]
        ]
        self._is_anywhere = has_one_device()
        self._executables: dict[object, Executable] = {}

    def suits(self, arguments: Arguments) -> bool:
        """Whether the state, and the indices that were compiled in, are right. It reads the state."""
        arguments.state = self.state and self.state.read(arguments)
        return (self.state is None or arguments.state is not None) and all(
            np.array_equal(x, np.asarray(arguments.leaves[i])) for i, x in self._indices.items()
        )

    def changed(self) -> str:
        """What has changed, if the guards hold and yet the program does not suit a call."""
        return (self.state and self.state.changed()) or "an array of indices"

    def operands(self, arguments: Arguments) -> list[Any]:
        """The buffer for each parameter."""
        return self.captures + arguments.buffers + (arguments.state.buffers if self.state else [])

    def without_state(self, user: str) -> Program:
        """This program for a `user` that can store nothing."""
        if (state := self.state) is None:
            return self
        count, alone = len(self.results.weak), copy.copy(self)
        graph = prune(self.graph, [i < count for i in range(len(self.graph.outputs))])
        first = len(graph.params) - sum(map(bool, state.names))
        state.require_needless(
            self.name, user, compress(self.labels[first:], used_params(graph)[first:])
        )
        alone.graph, alone.state = Graph(graph.params[:first], graph.outputs, graph.effects), None
        return alone

    def remedies(self, error: Exception) -> list[Reason]:
        """What to learn from a run that has met a limit, if it can be repeated."""
        if self._donated:
            return []
        if found := overflowed(error):
            return [enlarged(self._rooms[found[0]], found[1])]
        return self._assumptions.lifting(error) or undone(self._rolled, error)

    @property
    def donated(self) -> tuple[int, ...]:
        """The positions among the operands of those that outputs may reuse."""
        return tuple(len(self.captures) + i for i in self._donated)

    def placement(self, buffers: Sequence[Any]) -> Placement:
        return (None,) * len(buffers) if self._is_anywhere else placement_of(buffers)

    def build(self, buffers: Sequence[Any]) -> Build:
        return build_for(self.graph, self.placement(buffers), self.donated)

    def executable(self, buffers: Sequence[Any], info: CacheInfo) -> Executable:
        key = None if self._is_anywhere else placement_of(buffers)
        executable = self._executables.get(key)
        if executable is None:
            executable, compiled = self.build(buffers).executable(self.name)
            self._executables[key] = executable
            info.compiles += compiled
        return executable

    def run(self, arguments: Arguments, info: CacheInfo) -> Any:
        if self.state:
            self.state.require_writable(arguments.state, arguments)
        if self._donated:
            donation.hand_over(arguments, self._donated, self.name)
        buffers = self.operands(arguments)
        executable = self.executable(buffers, info)
        if self._has_ticket:
            with replay.running() as ticket:
                outputs = executable([ticket, *buffers[1:]])
        else:
            outputs = executable(buffers)
        if arguments.borrows or (self.state and arguments.state.borrows):
            # XLA may be reading the caller's memory.
            wait_for(outputs[:1])
        if self._debugs:
            raise_for_nans(self.graph, self.labels, buffers, outputs)
        for i, target in self._moves:
            outputs[i] = moved(outputs[i], target)
        if self.state:
            self.state.commit(arguments.state, self._arrays(outputs)[len(self.results.weak) :])
        return self.result(outputs)

    def plain_executable(self) -> Executable | None:
        """The executable for uncommitted buffers, if a call takes no more than running it."""
        needs = (
            self._donated,
            self._debugs,
            self._moves,
            self.concrete,
            self.writes,
            self._indices,
            self.state,
        )
        if any(needs) or self._has_ticket:
            return None
        return self._executables.get(
            None if self._is_anywhere else (None,) * len(self.graph.params)
        )

    def _arrays(self, outputs: list[Any]) -> list[Array]:
        return [Array(x, *kind, None, True) for x, kind in zip(outputs, self._outputs, strict=True)]

    def result(self, outputs: list[Any]) -> Any:
        if self.only_result:
            return Array(outputs[0], *self.only_result, None, True)
        arrays = self._arrays(outputs)
        for i in self._given_away:
            arrays[i] = given_to_numpy(outputs[i])  # type: ignore[call-overload]
        return self.results.filled(arrays)
