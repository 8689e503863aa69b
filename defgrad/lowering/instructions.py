"""The instructions of a program after XLA's optimisations, and the time that each takes."""

from __future__ import annotations

import collections
import contextlib
import math
import re
import tempfile
import warnings
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import jax

from defgrad.errors import DeviceError

_COMPUTATION = re.compile(r"(?:ENTRY )?%([\w.-]+) \(")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_SCOPES = re.compile(r'op_name="([^"]*)"')
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    opcode: str
    nbytes: int
    #: The path of the scopes that it was lowered in.
    scopes: str
    operands: list[str]
    #: The instructions of the computations that it calls.
    inside: list[str]


def _bytes_of(type: str) -> int:
    return sum(
        -(-int(bits or 8) // 8) * math.prod(map(int, filter(None, sizes.split(","))))
        for bits, sizes in _ARRAY.findall(type)
    )


def instructions_of(hlo: str) -> dict[str, Instruction]:
    """By name, and each after all that it refers to."""
    found: dict[str, Instruction] = {}
    computations: dict[str, list[str]] = {}
    members: list[str] = []
    for line in hlo.splitlines():
        if start := _COMPUTATION.match(line):
            members = computations[start[1]] = []
        elif match := _INSTRUCTION.match(line):
            name, type, opcode, rest = match.groups()
            names, scopes = _NAME.findall(rest), _SCOPES.search(rest)
            operands = [x for x in names if x in found]
            inside = [x for called in names for x in computations.get(called, ())]
            path = scopes[1] if scopes else ""
            found[name] = Instruction(opcode, _bytes_of(type), path, operands, inside)
            members.append(name)
    return found


@contextlib.contextmanager
def timing(names: Container[str], seconds: collections.Counter[str]) -> Iterator[None]:
    """Add to `seconds` the time that these instructions take during the block."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        try:
            jax.profiler.start_trace(folder, profiler_options=options)
        except RuntimeError as error:
            raise DeviceError(
                f"`profile` needs JAX's profiler, which would not start: {error} Call it outside "
                "`jax.profiler.trace`."
            ) from None
        try:
            yield
        finally:
            jax.profiler.stop_trace()
        (path,) = Path(folder).rglob("*.xplane.pb")
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for plane in jax.profiler.ProfileData.from_file(str(path)).planes:
                is_host = plane.name.startswith("/host")
                for event in (event for line in plane.lines for event in line.events):
                    name = event.name if is_host else dict(event.stats).get("hlo_op", event.name)
                    if name in names:
                        seconds[name] += event.duration_ns * 1e-9
