"""One trace of a function: its graph, and how to run that on a call's arguments."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.compiler import donation
from defgrad.compiler.arguments import Arguments, Static
from defgrad.compiler.executables import Build, build_for
from defgrad.compiler.nans import raise_for_nans
from defgrad.compiler.subgraphs import Results, split_results
from defgrad.config import options
from defgrad.errors import Error
from defgrad.flow.session import run_user_code
from defgrad.ir import Graph, Literal, Type, prim
from defgrad.ir.types import as_dtype, is_inexact
from defgrad.lowering.devices import (
    has_one_device,
    moved,
    on_default_device,
    placement_of,
    wait_for,
)
from defgrad.lowering.executable import Executable
from defgrad.lowering.words import is_wide
from defgrad.passes.pipeline import rolled
from defgrad.reporting import log
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array
from defgrad.tracer.scope import Kind, Retrace, Trace


@dataclasses.dataclass
class CacheInfo:
    """How often a function was traced, compiled by XLA, and called without either."""

    traces: int = 0
    compiles: int = 0
    hits: int = 0


class Recording(NamedTuple):
    #: From (the captures, the arguments' buffers) to the arrays in the result.
    graph: Graph
    captures: list[Array]
    results: Results
    #: The positions among the buffers of the ints and bools whose values were needed.
    concrete: frozenset[int]
    trace: Trace


def _is_python_integer(leaf: Any) -> bool:
    if isinstance(leaf, Array):
        return leaf._weak and leaf.dtype.kind in "ib"
    return isinstance(leaf, int | np.integer | np.bool_)


def _log_promotions(graph: Graph) -> None:
    widened = [
        (node.source, node.inputs[0].type, node.type)
        for node in graph.walk()
        if node.op is prim.convert
        and is_wide(node.type)
        and is_inexact(node.type.dtype)
        and not (is_inexact(node.inputs[0].type.dtype) and is_wide(node.inputs[0].type))
        and node.source
        and not node.source.backward
    ]
    for source, old, new in dict.fromkeys(widened):
        log("promotion", functools.partial("{} becomes {} at {}".format, old, new, source.quote()))


def record(
    run: Callable[..., Any],
    arguments: Arguments,
    label: str,
    concrete: Collection[int],
    steady_scalars: set[Literal] | None,
) -> Recording:
    """Trace `run`, as many times as it takes to learn which integers and buffers it needs."""
    concrete, dynamic = set(concrete), arguments.dynamic()
    while True:
        with staging.opened(Kind.FUNCTION, label) as scope:
            scope.trace.steady_scalars, scope.order = steady_scalars, arguments.order
            leaves: list[Any] = [
                kind.value if isinstance(kind, Static) else None for kind in arguments.kinds
            ]
            for position, i in enumerate(dynamic):
                (shape, dtype), weak = arguments.kinds[i]
                leaf = arguments.leaves[i]
                leaves[i] = staging.parameter(Type(shape, as_dtype(dtype)), weak)
                if position in concrete:
                    leaves[i] = leaf.item() if isinstance(leaf, Array) else leaf
                elif _is_python_integer(leaf):
                    scope.trace.integers[leaves[i]._value] = position
            args, kwargs = arguments.rebuild(leaves)
            try:
                result = run_user_code(scope, lambda: run(*args, **kwargs))  # noqa: B023 (called at once)
                arrays, results = split_results(result, scope)
                graph, captures = staging.close(scope, arrays)
                break
            except Retrace:
                concrete |= scope.trace.wanted_concrete
            except Exception as error:
                # A library may insist on a real `int` without ever asking ours for its value.
                if isinstance(error, Error | NameError) or not scope.trace.integers:
                    raise
                concrete.update(scope.trace.integers.values())
    graph = rolled(graph, scope.trace.loops)
    if "promotion" in options().log:
        _log_promotions(graph)
    return Recording(graph, captures, results, frozenset(concrete), scope.trace)


class Program:
    def __init__(
        self, recording: Recording, name: str, labels: list[str], donated: Sequence[int]
    ) -> None:
        self.name = name
        self.graph, self.results = recording.graph, recording.results
        self.concrete = recording.concrete
        self.captures = [on_default_device(x._value) for x in recording.captures]
        #: The name of each parameter.
        self.labels = [f"captured{i}" for i in range(len(self.captures))] + labels
        #: The positions among the arguments' buffers of those that outputs may reuse.
        self._donated = donation.reusable(
            self.graph, len(self.captures), () if options().debug_nans else donated
        )
        self._debugs = options().debug_nans
        self._outputs = list(zip(self.graph.out_types, self.results.weak, strict=True))
        #: The type of the result and whether it is weak, if it is just one array.
        self.only_result = (
            self._outputs[0] if self.results.structure is tree.LEAF and self._outputs else None
        )
        self._moves = [
            (i, x.attrs["target"].value)
            for i, x in enumerate(self.graph.outputs)
            if x.op is prim.place and not x.attrs["lanes"]
        ]
        self._is_anywhere = has_one_device()
        self._executables: dict[object, Executable] = {}

    def build(self, buffers: Sequence[Any]) -> Build:
        donated = tuple(len(self.captures) + i for i in self._donated)
        placement = (None,) * len(buffers) if self._is_anywhere else placement_of(buffers)
        return build_for(self.graph, placement, donated)

    def executable(self, buffers: Sequence[Any], info: CacheInfo) -> Executable:
        key = None if self._is_anywhere else placement_of(buffers)
        executable = self._executables.get(key)
        if executable is None:
            executable, compiled = self.build(buffers).executable(self.name)
            self._executables[key] = executable
            info.compiles += compiled
        return executable

    def run(self, arguments: Arguments, info: CacheInfo) -> Any:
        if self._donated:
            donation.hand_over(arguments, self._donated, self.name)
        buffers = self.captures + arguments.buffers
        outputs = self.executable(buffers, info)(buffers)
        if arguments.borrows:
            # XLA may be reading the caller's memory.
            wait_for(outputs[:1])
        if self._debugs:
            raise_for_nans(self.graph, self.labels, buffers, outputs)
        for i, target in self._moves:
            outputs[i] = moved(outputs[i], target)
        return self.result(outputs)

    def plain_executable(self) -> Executable | None:
        """The executable for uncommitted buffers, if a call takes no more than running it."""
        if self._donated or self._debugs or self._moves or self.concrete:
            return None
        return self._executables.get(
            None if self._is_anywhere else (None,) * len(self.graph.params)
        )

    def result(self, outputs: list[Any]) -> Any:
        if self.only_result:
            return Array(outputs[0], *self.only_result)
        return self.results.filled(
            [Array(x, *kind) for x, kind in zip(outputs, self._outputs, strict=True)]
        )
