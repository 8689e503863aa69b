"""The compile cache: from a graph's structure to its executable."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any

from defgrad.compiler.cache import disk
from defgrad.ir import Graph
from defgrad.ir.printer import format_graph
from defgrad.lowering.devices import Placement, devices_in, placement_of, platform_of
from defgrad.lowering.executable import Executable, lower, stablehlo_of
from defgrad.lowering.host_checks import split_checks
from defgrad.lowering.native.probe import Probe
from defgrad.lowering.settings import settings_key
from defgrad.lowering.status import Failures
from defgrad.options import options
from defgrad.passes.pipeline import interruptible, optimise
from defgrad.reporting import log, timed
from defgrad.tracer.scope import outside_traces

_MOST_EXECUTABLES = 256


class Build:
    """A graph on its way to XLA. Each stage is made once, when it is first needed."""

    def __init__(
        self,
        graph: Graph,
        placement: Placement,
        donated: tuple[int, ...],
        probe: Probe | None = None,
    ) -> None:
        self._given, self._probe = graph, probe
        self._host_checks, self._graph = split_checks(graph)
        self._placement, self._donated = placement, donated
        self._devices = devices_in(placement)
        self._failures, self._is_native = Failures(self._graph), options().native
        self._executable: Executable | None = None
        self._lock = threading.RLock()

    @functools.cached_property
    def optimised(self) -> Graph:
        # Rewrites that pay on one CPU would only get in the way of XLA's partitioner.
        platform = platform_of(self._devices[0]) if len(self._devices) == 1 else "any"
        with timed("Optimising"), outside_traces():
            graph = optimise(self._graph, platform, self._is_native)
            return interruptible(graph) if platform == "cpu" else graph

    def with_lines_of(self, graph: Graph) -> Build:
        """This build, or a new one if it was made for an equal graph from other source lines."""
        return self if graph is self._given else Build(graph, self._placement, self._donated)

    def stablehlo(self, name: str = "program") -> str:
        return stablehlo_of(self._lowered(name))

    def _lowered(self, name: str) -> Any:
        return lower(
            self.optimised, self._failures, self._placement, self._donated, name, self._probe
        )

    def executable(self, name: str) -> tuple[Executable, bool]:
        """The executable, and whether XLA had to compile it just now."""
        with self._lock:
            if self._executable is not None:
                return self._executable, False
            executable, is_compiled = self._loaded_or_compiled(name)
            executable.host_checks, self._executable = self._host_checks, executable
            return executable, is_compiled

    def _loaded_or_compiled(self, name: str) -> tuple[Executable, bool]:
        log("device", lambda: f"`{name}` runs on {', '.join(map(str, self._devices))}")
        entry = None if self._probe else disk.entry_for(self._graph, self._placement, self._donated)
        if entry and (executable := entry.load(self._failures, self._placement)):
            log("compile", lambda: f"Loaded `{name}` from {options().cache_dir}")
            return executable, False
        log("ir", lambda: format_graph(self.optimised, name))
        log("hlo", lambda: self.stablehlo(name))
        lowered = self._lowered(name)
        with timed(f"Compiling `{name}`", "compile"):
            executable = Executable.of(lowered, self._failures)
        if entry is not None:
            entry.store(executable)
        return executable, True


_builds: collections.OrderedDict[object, Build] = collections.OrderedDict()
_lock = threading.Lock()


def build_for(graph: Graph, placement: Placement, donated: tuple[int, ...] = ()) -> Build:
    key = (graph.digest, placement, donated, settings_key())
    with _lock:
        build = _builds.pop(key, None) or Build(graph, placement, donated)
        _builds[key] = build
        if len(_builds) > _MOST_EXECUTABLES:
            _builds.popitem(last=False)
    return build


def execute(graph: Graph, buffers: Sequence[Any]) -> Sequence[Any]:
    return build_for(graph, placement_of(buffers)).executable("an operation")[0](buffers)


def clear() -> None:
    with _lock:
        _builds.clear()
