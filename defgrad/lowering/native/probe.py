"""What a program that is lowered for a profile tells about itself."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import re
import threading
from collections.abc import Iterator

from defgrad.ir import Expr, Graph
from defgrad.lowering.native import ffi, machine

_TAG = re.compile(r"\bnode_(\d+)\b")
#: It never takes Python's lock, which would tie its samples to the start of a call.
_SAMPLER = """
@region = external global i32
declare i32 @usleep(i32)
define void {entry}(ptr %counts, ptr %goes.on) {{
  br label %again
again:
  call i32 @usleep(i32 100)
  %region = load volatile i32, ptr @region
  %at = getelementptr i64, ptr %counts, i32 %region
  %count = load i64, ptr %at
  %more = add i64 %count, 1
  store i64 %more, ptr %at
  %flag = load volatile i32, ptr %goes.on
  %is.done = icmp eq i32 %flag, 0
  br i1 %is.done, label %done, label %again
done:
  ret void
}}
"""


@functools.cache
def _sampler() -> int:
    return machine.address_of(_SAMPLER.format(entry=ffi.ENTRY))


class Probe:
    def __init__(self) -> None:
        self._nodes: list[Expr] = []
        #: By id, the number of each graph in a kernel. It is in `machine.region` while that runs.
        self._regions: dict[int, int] = {}
        #: The bytes of kernels' scratch memory that each node takes.
        self.scratch: collections.Counter[Expr | None] = collections.Counter()
        self._samples: list[int] = []

    def tag(self, node: Expr) -> str:
        """The scope to lower `node` in."""
        self._nodes.append(node)
        return f"node_{len(self._nodes) - 1}"

    def tagged(self, scopes: str) -> Expr | None:
        """The innermost node that a path of scopes names."""
        numbers = _TAG.findall(scopes)
        return self._nodes[int(numbers[-1])] if numbers else None

    def region_of(self, graph: Graph) -> int:
        return self._regions.setdefault(id(graph), len(self._regions) + 1)

    def samples_in(self, graph: Graph) -> int:
        """How often `graph` itself, and not one inside it, was found running."""
        return self._samples[self._regions[id(graph)]] if id(graph) in self._regions else 0

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Around runs of the program. Only one probed program may run at a time."""
        if not self._regions:
            yield
            return
        counts, goes_on = (ctypes.c_int64 * (len(self._regions) + 1))(), ctypes.c_int32(1)
        sample = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_sampler())
        thread = threading.Thread(target=sample, args=(counts, ctypes.byref(goes_on)))
        machine.region.value = 0
        thread.start()
        try:
            yield
        finally:
            goes_on.value = 0
            thread.join()
            self._samples = list(counts)
