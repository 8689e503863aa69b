"""Executables on disk.

An entry is one file: a checksum, then the executable. It is written under another name and renamed,
so a reader sees all of it or nothing. Whatever goes wrong here costs a compilation and no more.
Loading an entry runs its code, so the folder must be one that no other user can write to.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import stat
import tempfile
import time
from pathlib import Path

from defgrad.ir import Graph, prim
from defgrad.ir.digest import graph_digest
from defgrad.ir.expr import Opaque
from defgrad.lowering import jax_functions
from defgrad.lowering.devices import Placement, devices_in
from defgrad.lowering.executable import Executable, toolchain
from defgrad.lowering.status import Failures
from defgrad.options import options
from defgrad.reporting import log

MOST_BYTES = 2**30
_SUFFIX, _PARTIAL = ".xla", ".partial"
#: A partial file older than this many seconds was left by a process that died.
_ABANDONED = 3600


def _processor() -> str:
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        return str(
            [x for x in first if x.startswith(("model name", "flags", "Features", "CPU part"))]
        )
    # Without the features, the machine's name keeps a shared folder from mixing processors.
    return f"{platform.processor()} {platform.node()}"


@functools.cache
def _environment() -> str:
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        code.update(path.read_bytes())
    machine = platform.python_version(), platform.machine(), _processor(), os.cpu_count()
    return f"{code.hexdigest()} {machine}"


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


class CacheFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, failures: Failures, placement: Placement) -> Executable | None:
        try:
            with self._path.open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                checksum, data = file.read(32), file.read()
            if checksum != _checksum(self._path.name, data):
                return None
            executable = Executable.from_bytes(data, failures, placement)
        except Exception:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return executable

    def store(self, executable: Executable) -> None:
        try:
            data = executable.to_bytes()
            handle, partial = tempfile.mkstemp(_PARTIAL, dir=self._path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(self._path.name, data) + data)
                os.replace(partial, self._path)
            finally:
                Path(partial).unlink(missing_ok=True)
            _evict(self._path.parent)
        except Exception as error:
            reason = str(error)
            log("compile", lambda: f"Could not write to {self._path.parent}: {reason}")


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    files = [(x.stat(), x.path) for x in os.scandir(folder) if x.name.endswith((_SUFFIX, _PARTIAL))]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if (
            time.time() - status.st_mtime > _ABANDONED
            if path.endswith(_PARTIAL)
            else total > MOST_BYTES
        ):
            Path(path).unlink(missing_ok=True)


def _portable_digest(graph: Graph) -> bytes | None:
    """A hash that means the same in another process, unless the program holds a Python object."""
    keys: dict[str, str] = {}
    for node in graph.walk():
        if node.op is prim.from_jax:
            fn, types = node.attrs["fn"], [x.type for x in node.inputs]
            keys[fn.key] = keys.get(fn.key) or jax_functions.digest(fn, types)
            if not keys[fn.key]:
                return None
        elif any(
            isinstance(x.error if isinstance(x, prim.Failure) else x, Opaque)
            for x in node.attrs.values()
        ):
            return None
    return graph_digest(graph, keys) if keys else graph.digest


def entry_for(graph: Graph, placement: Placement, donated: tuple[int, ...]) -> CacheFile | None:
    """Where this program is kept, if it can be."""
    folder, devices = options().cache_dir, devices_in(placement)
    if folder is None or len(devices) > 1 or not (digest := _portable_digest(graph)):
        return None
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not _is_private(os.stat(folder)):
            log("compile", lambda: f"Not using {folder}: another user can write to it")
            return None
    except OSError:
        return None
    device = devices[0]
    parts = (
        *(digest.hex(), options().key, placement, donated, device, device.device_kind),
        *(toolchain(), os.environ.get("XLA_FLAGS"), _environment()),
    )
    return CacheFile(Path(folder, hashlib.sha256(repr(parts).encode()).hexdigest() + _SUFFIX))
