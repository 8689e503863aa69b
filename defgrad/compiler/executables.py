"""The compile cache: from a graph's structure to its executable."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any

from defgrad.compiler import disk_cache
from defgrad.config import options
from defgrad.ir import Graph
from defgrad.ir.printer import format_graph
from defgrad.lowering.devices import Placement, devices_in, placement_of, platform_of
from defgrad.lowering.executable import Executable, lower
from defgrad.lowering.status import Failures
from defgrad.passes.pipeline import optimise
from defgrad.reporting import log, timed
from defgrad.tracer import bind
from defgrad.tracer.scope import outside_traces

_MOST_EXECUTABLES = 256


class Build:
    """A graph on its way to XLA. Each stage is made once, when it is first needed."""

    def __init__(self, graph: Graph, placement: Placement, donated: tuple[int, ...]) -> None:
        self._graph, self._placement, self._donated = graph, placement, donated
        self._devices = devices_in(placement)
        self._failures = Failures(graph)
        self._executable: Executable | None = None
        self._lock = threading.RLock()

    @functools.cached_property
    def optimised(self) -> Graph:
        # Rewrites that pay on one CPU would only get in the way of XLA's partitioner.
        platform = platform_of(self._devices[0]) if len(self._devices) == 1 else "any"
        with timed("Optimising"), outside_traces():
            return optimise(self._graph, platform)

    def stablehlo(self) -> str:
        return str(self._lowered().as_text())

    def _lowered(self) -> Any:
        return lower(self.optimised, self._failures, self._placement, self._donated)

    def executable(self, name: str) -> tuple[Executable, bool]:
        """The executable, and whether XLA had to compile it just now."""
        with self._lock:
            if self._executable is not None:
                return self._executable, False
            log("device", lambda: f"`{name}` runs on {', '.join(map(str, self._devices))}")
            entry = disk_cache.entry_for(self._graph, self._placement, self._donated)
            self._executable = entry.load(self._failures, self._placement) if entry else None
            if self._executable is not None:
                log("compile", lambda: f"Loaded `{name}` from {options().cache_dir}")
                return self._executable, False
            log("ir", lambda: format_graph(self.optimised, name))
            log("hlo", self.stablehlo)
            lowered = self._lowered()
            with timed(f"Compiling `{name}`", "compile"):
                self._executable = Executable.of(lowered, self._failures)
            if entry is not None:
                entry.store(self._executable)
            return self._executable, True


_builds: collections.OrderedDict[object, Build] = collections.OrderedDict()
_lock = threading.Lock()


def build_for(graph: Graph, placement: Placement, donated: tuple[int, ...] = ()) -> Build:
    key = (graph.digest, placement, donated, options().key)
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


bind.Compiler.execute = execute
