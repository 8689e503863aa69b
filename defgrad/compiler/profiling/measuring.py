"""Running a program for a profile."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import math
import statistics
import threading
import time
from collections.abc import Callable, Container, Iterator
from typing import Any, TypeVar

import numpy as np

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.cache.executables import Build, build_for
from defgrad.compiler.profiling.attribution import Attribution
from defgrad.compiler.program import Program
from defgrad.display.profiles import Profile, profile_of
from defgrad.errors import TraceError
from defgrad.ir import Graph, prim
from defgrad.ir.expr import graphs_in
from defgrad.ir.prune import without_hooks
from defgrad.lowering import instructions
from defgrad.lowering.devices import duplicate, on_default_device, wait_for
from defgrad.lowering.foreign import is_jax_array
from defgrad.lowering.native.probe import Probe
from defgrad.source import Source
from defgrad.tracer import tree
from defgrad.tracer.array import Array

_T = TypeVar("_T")

#: Each measurement repeats the call for about this long.
_SECONDS = 0.25
#: The most runs of instructions that are recorded, and the least time that one is taken to need.
_MOST_EVENTS, _EVENT_SECONDS = 200_000, 2e-7
_WINDOWS = 16
_lock = threading.Lock()


def _median_seconds(call: Callable[[_T], object], given: Callable[[], _T]) -> float:
    """That of `call(given())`, without the time of `given`."""
    call(given())
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while not times or time.perf_counter() < end:
        argument, start = given(), time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _most_events(graph: Graph) -> float:
    """A bound on how many of XLA's instructions one run takes."""
    count = 0.0
    for node in graph.nodes:
        trips = float("inf") if node.op is prim.while_loop else node.attrs.get("length", 1)
        inner = () if node.op is prim.kernel else graphs_in(node.attrs)
        count += 1 + sum(trips * (1 + _most_events(x)) for x in inner if trips)
    return count


@contextlib.contextmanager
def _in_windows(
    names: Container[str], measured: collections.Counter[str], seconds: float
) -> Iterator[None]:
    """`instructions.timing` in short spells, spread over a block that lasts about `seconds`."""
    is_over = threading.Event()

    def record() -> None:
        while not is_over.is_set():
            # Reading a recording takes time, in which the block goes on.
            start = time.perf_counter()
            with instructions.timing(names, measured):
                is_over.wait(_MOST_EVENTS * _EVENT_SECONDS / 4)
            is_over.wait(start + seconds / _WINDOWS - time.perf_counter())

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        recording = pool.submit(record)
        try:
            yield
        finally:
            is_over.set()
        recording.result()


def _finished(result: object) -> None:
    wait_for([x._value for x in tree.leaves(result) if isinstance(x, Array)])


def profiled(
    call: Callable[[], object],
    prepare: Callable[[], tuple[Program, Arguments]],
    definition: Source,
) -> Profile:
    """`call` is the user's call, and `prepare` is what that does before it runs a program."""
    program, arguments = prepare()
    if arguments.foreign:
        raise TraceError(f"`profile` runs `{program.name}`, so it needs arrays that have values.")
    graph, operands = without_hooks(program.graph), program.operands(arguments)
    placement, probe, donated = program.placement(operands), Probe(), program.donated
    plain = build_for(graph, placement, donated).executable(program.name)[0]
    probed = Build(graph, placement, donated, probe)
    executable, buffers = probed.executable(program.name)[0], list(map(on_default_device, operands))
    found = instructions.instructions_of(executable.hlo())
    measured: collections.Counter[str] = collections.Counter()
    written = program.state.written_on_host(arguments.state) if program.state else []
    copies = [x.copy() for x in written]

    def spare(values: list[Any]) -> list[Any]:
        """`values`, with a copy of each buffer on a device that a run would use up."""
        copied = {i: duplicate(values[i]) for i in donated if is_jax_array(values[i])}
        wait_for(list(copied.values()))
        return [copied.get(i, x) for i, x in enumerate(values)]

    def rehearse(values: list[Any]) -> None:
        """Do the work of a call, on copies of what it would store to."""
        prepare()
        on_host = [i for i in donated if not is_jax_array(values[i])]
        wait_for(plain([duplicate(x) if i in on_host else x for i, x in enumerate(values)]))
        for copy, x in zip(copies, written, strict=True):
            np.copyto(copy, x)

    with _lock:
        running = _median_seconds(lambda x: wait_for(plain(x)), lambda: spare(buffers))
        if graph is program.graph and not (donated or program.state):
            whole = _median_seconds(lambda _: _finished(call()), list)
        else:
            whole = _median_seconds(rehearse, lambda: spare(operands))
        events = min(_most_events(probed.optimised), running / _EVENT_SECONDS) + 50
        runs = max(
            int(min(_SECONDS / running, _MOST_EVENTS / events, 20 if donated else math.inf)), 1
        )
        timing = instructions.timing(found, measured)
        if events > _MOST_EVENTS:
            runs = max(int(4 * _SECONDS / running), 1)
            timing = _in_windows(found, measured, runs * running)
        wait_for(executable(spare(buffers)))
        with timing, probe.sampling():
            for _ in range(runs):
                wait_for(executable(spare(buffers)))

    attribution = Attribution(probed.optimised, found, probe)
    seconds = attribution.seconds(measured, min(running, whole))
    seconds[None] = seconds.get(None, 0.0) + max(whole - running, 0.0)
    return profile_of(program.name, seconds, attribution.nbytes(), definition)
