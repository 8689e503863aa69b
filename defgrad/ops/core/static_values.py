"""Values that decide a shape, and so must be known while tracing."""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir import Graph
from defgrad.ir.prune import prune, used_params, without_effects
from defgrad.ops.core import basic
from defgrad.ops.core.capacities import Rooms, enlarged
from defgrad.ops.core.padded import data_of, lengths_of
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import (
    IndexArguments,
    IntegerArguments,
    require_visible,
    specialise_on,
)
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.retracing import Reason, Retrace
from defgrad.tracer.scope import outside_traces, traced_state
from defgrad.upcalls import executables

_MASK_INSTEAD = (
    "Keep all the elements and neutralise the others:\n"
    "    dg.where(x > 0, x, 0).sum()   instead of  x[dg.nonzero(x > 0)].sum()"
)


def known(x: ArrayLike, name: str, way_out: str = _MASK_INSTEAD) -> NDArray[Any]:
    """The value of `x`, on which the shape of the result of the function `name` depends."""
    array = basic.operand(x)
    if is_traced(array):
        require_visible(array._now())
        specialise_on(array)
        raise TraceError(
            f"The shape of the result of `{name}` depends on the values in a traced {array._type}, "
            f"but a traced array has a fixed shape. {way_out}"
        )
    return np.asarray(array)


def _evaluated(x: Array, needs: list[Reason | None]) -> Any:
    """Run the part of the graph that computes `x`, unless that `needs` an argument.

    An argument of integers is named there by the reason to make it concrete, and any other by `None`.
    """
    x = x._now()
    if x._scope is None:
        return x._value
    scope = require_visible(x)
    whole = Graph([*scope.captures, *scope.params], [x._value], scope.effects)
    graph = prune(without_effects(whole))
    used = dict(compress(zip(whole.params, graph.params, strict=True), used_params(graph)))
    arguments = {**traced_state(IntegerArguments), **traced_state(IndexArguments)}
    buffers = [_evaluated(scope.captures[old], needs) for old in used if old in scope.captures]
    needs += [arguments.get(old) for old in used if old not in scope.captures]
    if needs:
        return None
    with outside_traces():
        return executables.execute(Graph(list(used.values()), graph.outputs), buffers)[0]


def foreknown(x: ArrayLike, what: str, way_out: str) -> NDArray[Any]:
    """The value of `x`, which may be traced if it comes from constants and integer arguments alone.

    That is so of indices that a long loop has listed. Arguments that it needs are compiled in.
    """
    if not any(map(is_traced, x if isinstance(x, list | tuple) else [x])):
        return np.asarray(x)
    array, needs = basic.weak_operand(x), list[Reason | None]()
    lengths = [int(np.asarray(_evaluated(basic.operand(n), needs)) or 0) for n in lengths_of(array)]
    data = _evaluated(data_of(array), needs)
    if None in needs:
        raise TraceError(f"{what} must be known while tracing, but depends on the data. {way_out}")
    if needs:
        raise Retrace(*filter(None, needs))
    for length, size in zip(lengths, data.shape, strict=True):
        if length > size:
            raise Retrace(*(enlarged(x, length) for x in traced_state(Rooms) if x.capacity == size))
    return np.asarray(data)[tuple(map(slice, lengths))]
