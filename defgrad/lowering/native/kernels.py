"""A graph as one function that XLA calls, through its foreign function interface.

The arguments are the status, the number of interrupts to outlast, and the graph's parameters. The
results are the status, the graph's outputs, and the scratch array. If the status is a failure, at the
start or later, the kernel returns at once, and its outputs hold anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.ir import Graph, Type
from defgrad.ir.ranges import whole_ranges
from defgrad.ir.storage import updated_outputs
from defgrad.ir.types import BOOL, INT32
from defgrad.lowering.native import ffi, rules  # noqa: F401 (importing registers the rules)
from defgrad.lowering.native.code import Code
from defgrad.lowering.native.emitter import Frame, Resources
from defgrad.lowering.native.loops import SMALL, when
from defgrad.lowering.native.probe import Probe
from defgrad.lowering.native.scalars import Scalar, bitcast, constant, convert
from defgrad.lowering.native.tensors import Buffer, View, new_tag
from defgrad.lowering.status import INTERRUPTED, Failures, polls

_DETAIL = np.dtype(np.uint64)


class Kernel(NamedTuple):
    text: str
    #: The position of each argument that is also a result, and that result's.
    aliases: dict[int, int]
    scratch_bytes: int


def _views(code: Code, buffers: str, types: Sequence[Type]) -> list[View]:
    return [
        View.whole(code, type, Buffer(ffi.data_of(code, buffers, i), type.size, new_tag(code)))
        for i, type in enumerate(types)
    ]


def _packed(x: Scalar) -> Any:
    unsigned = x if x.dtype == BOOL else bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
    return convert(unsigned, _DETAIL)


def kernel_for(graph: Graph, failures: Failures, probe: Probe | None = None) -> Kernel:
    code = Code()
    status_types = [Type((), INT32), *[Type((), _DETAIL)] * failures.n_details]
    count = len(status_types)
    args = _views(code, "%args", [*status_types, Type((), INT32), *graph.in_types])
    results = _views(code, "%results", [*status_types, *graph.out_types])
    params, outputs = args[count + 1 :], results[count:]

    def leave() -> None:
        code.do("ret void")
        code.start(code.label())

    def fail(number: int, details: Sequence[Scalar]) -> None:
        if number in failures.bits:
            flags = results[count - 1]
            flags.put((), flags.at(()) | constant(code, failures.bits[number], _DETAIL))
            return
        values = [constant(code, number, INT32), *map(_packed, details)]
        for place, value in zip(results, values, strict=False):
            place.put((), value)
        leave()

    def poll() -> None:
        code.outside["@interrupts = external global i32"] = None
        now = Scalar(code, INT32, code.emit("load volatile i32, ptr @interrupts"))
        with when(tolerated < now, is_rare=True):
            fail(INTERRUPTED, [])

    for word, result in zip(args[:count], results, strict=False):
        result.filled(word)
    with when(args[0].at(()).differs(0), is_rare=True):
        leave()
    tolerated = args[count].at(())
    in_place = {i: k for i, k in updated_outputs(graph).items() if params[i].type.size > SMALL}
    for i, k in in_place.items():
        params[i] = outputs[k]
    scratch = ffi.data_of(code, "%results", len(results))
    shared = Resources(
        code, scratch, 0, fail, failures.codes, poll if polls(graph) else None, probe
    )
    shared.mark(graph)
    given = whole_ranges(graph)
    Frame(shared, graph, params, given, [params[i] for i in in_place]).run(outputs)
    shared.mark(None)
    aliases = {count + 1 + i: count + k for i, k in in_place.items()}
    return Kernel(ffi.handler(code), aliases, shared.scratch_bytes)
