"""Decide the integer comparisons that ranges decide, which removes needless bounds checks.

Each integer or bool node gets an interval that holds all its elements. A loop's counter gets one
from its start and from the test that ends the loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from defgrad.ir import Builder, Expr, Graph, Literal, Primitive, prim
from defgrad.ir.patterns import scalar_literal
from defgrad.ir.types import BOOL, DType, is_inexact
from defgrad.ir.verify import verified
from defgrad.passes.bodies import Loop

#: The least and the greatest value. A bool is 0 or 1.
Interval: TypeAlias = tuple[int, int]
_Ranges: TypeAlias = Mapping[Expr, Interval]

_REARRANGING = (
    *(prim.broadcast, prim.reshape, prim.transpose, prim.reverse, prim.slice, prim.dynamic_slice),
    *(prim.reduce_max, prim.reduce_min, prim.convert, prim.stop_grad),
)


@functools.cache
def _whole(dtype: DType) -> Interval:
    if dtype == BOOL or is_inexact(dtype):
        return 0, 1
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _hull(*parts: Interval) -> Interval:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """The rule for a function that is monotonic in each operand."""
    return lambda x, y: _hull(*((int(function(a, b)),) * 2 for a in x for b in y))


def _equal(x: Interval, y: Interval) -> Interval:
    return int(x[0] == x[1] == y[0] == y[1]), int(x[0] <= y[1] and y[0] <= x[1])


def _negated(x: Interval) -> Interval:
    return 1 - x[1], 1 - x[0]


def _remainder(x: Interval, y: Interval) -> Interval | None:
    return (max(min(x[0], 0), 1 - y[1]), min(max(x[1], 0), y[1] - 1)) if y[0] > 0 else None


_ARITHMETIC: dict[Primitive, Callable[..., Interval | None]] = {
    prim.add: _corners(int.__add__),
    prim.sub: _corners(int.__sub__),
    prim.mul: _corners(int.__mul__),
    prim.maximum: _corners(max),
    prim.minimum: _corners(min),
    prim.lt: _corners(int.__lt__),
    prim.le: _corners(int.__le__),
    prim.eq: _equal,
    prim.ne: lambda x, y: _negated(_equal(x, y)),
    prim.neg: lambda x: (-x[1], -x[0]),
    prim.rem: _remainder,
    prim.div: lambda x, y: _corners(int.__floordiv__)(x, y) if x[0] >= 0 and y[0] > 0 else None,
    prim.clamp: lambda x, low, high: _corners(min)(_corners(max)(x, low), high),
    prim.select: lambda pred, x, y: _hull(x, y) if pred == (0, 1) else x if pred[0] else y,
    prim.concatenate: _hull,
}
_LOGIC: dict[Primitive, Callable[..., Interval]] = {
    prim.bit_and: _corners(min),
    prim.bit_or: _corners(max),
    prim.bit_not: _negated,
}


def _interval(node: Expr, operands: Sequence[Interval]) -> Interval:
    op, whole = node.op, _whole(node.type.dtype)
    found: Interval | None = None
    if op is prim.argmax or op is prim.argmin:
        found = 0, node.inputs[0].type.shape[node.attrs["axis"]] - 1
    elif not node.type.size or any(is_inexact(x.type.dtype) for x in (node, *node.inputs)):
        pass
    elif op is prim.const:
        found = int(node.attrs["value"].value.min()), int(node.attrs["value"].value.max())
    elif op is prim.iota:
        found = 0, node.attrs["length"] - 1
    elif op in _REARRANGING or (op is prim.gather and node.attrs["in_bounds"]):
        found = operands[0]
    elif op in _ARITHMETIC:
        found = _ARITHMETIC[op](*operands)
    elif op in _LOGIC and node.type.dtype == BOOL:
        found = _LOGIC[op](*operands)
    # What does not fit wraps around.
    return found if found and whole[0] <= found[0] and found[1] <= whole[1] else whole


def _by_sign(select: Expr, ranges: _Ranges) -> Interval:
    """The interval of `where(x < 0, x + n, x)` and its kin, taking each sign of `x` in turn."""
    x = select.inputs[2]

    def given(node: Expr, part: Interval, depth: int) -> Interval:
        if node is x or depth == 0 or not node.op.elementwise:
            return part if node is x else ranges[node]
        return _interval(node, [given(operand, part, depth - 1) for operand in node.inputs])

    low, high = ranges[x]
    parts = [(a, b) for a, b in ((low, min(high, -1)), (max(low, 0), high)) if a <= b]
    return _hull(*(given(select, part, 5) for part in parts))


def _limit(flag: Expr, counter: Expr, ranges: _Ranges) -> int | None:
    """The most that `counter` can be while `flag` holds."""
    if flag.op is prim.bit_and:
        limits = [_limit(x, counter, ranges) for x in flag.inputs]
        return min((x for x in limits if x is not None), default=None)
    if flag.op in (prim.lt, prim.le) and flag.inputs[0] is counter:
        bound = flag.inputs[1]
        literal = scalar_literal(bound)
        high = ranges.get(bound, _whole(bound.type.dtype))[1] if literal is None else int(literal)
        return high - (flag.op is prim.lt)
    return None


def _carried(node: Expr, loop: Loop, i: int, ranges: _Ranges) -> Interval:
    """The interval, at the start of any trip, of a carry that counts up by a constant."""
    consts, starts, _ = loop.split(node.inputs)
    param, update = loop.body.params[loop.n_consts + i], loop.body.outputs[i]
    whole, (low, high) = _whole(param.type.dtype), ranges[starts[i]]
    counts = update.op is prim.add and update.inputs[0] is param and param.type.dtype.kind in "iu"
    stride = int(scalar_literal(update.inputs[1]) or 0) if counts else 0
    if stride <= 0:
        return whole
    if loop.length is not None:
        high += stride * max(loop.length - 1, 0)
    else:
        inside = {p: ranges[x] for p, x in zip(loop.body.params, consts, strict=False)}
        later = _limit(loop.body.outputs[0], update, inside)
        first = _limit(starts[0], starts[i], ranges)
        high = (
            whole[1]
            if later is None
            else max(later, low, high if first is None else min(first, high))
        )
    return (low, high) if high + stride <= whole[1] else whole


def _inner(node: Expr, ranges: _Ranges) -> Mapping[str, Any]:
    """The attributes of a control node, with the comparisons in its graphs decided."""
    given = [ranges[x] for x in node.inputs]
    if node.op is prim.cond:
        return {"branches": tuple(_decide(branch, given[1:]) for branch in node.attrs["branches"])}
    if node.op is prim.scan or node.op is prim.while_loop:
        loop = Loop.of(node.attrs)
        consts, _, rows = loop.split(given)
        given = consts + [_carried(node, loop, i, ranges) for i in range(loop.n_carry)] + rows
    return (
        {**node.attrs, "body": _decide(node.attrs["body"], given)}
        if "body" in node.attrs
        else node.attrs
    )


def _decide(graph: Graph, given: Sequence[Interval]) -> Graph:
    builder = Builder()
    builder.params += graph.params
    ranges, copies = dict(zip(graph.params, given, strict=True)), {p: p for p in graph.params}
    for node in graph.nodes:
        if node.op is prim.get:
            ranges[node] = _whole(node.type.dtype)
        elif node.op is prim.select and node.type.dtype.kind == "i":
            ranges[node] = _by_sign(node, ranges)
        elif not node.op.multiple:
            ranges[node] = _interval(node, [ranges[x] for x in node.inputs])
        if node.op.elementwise and node.type.dtype == BOOL and ranges[node] != (0, 1):
            known = builder.emit(
                prim.const, (), {"value": Literal(np.array(bool(ranges[node][0])))}
            )
            spread = {"shape": node.type.shape, "axes": ()}
            copies[node] = (
                builder.emit(prim.broadcast, (known,), spread) if node.type.shape else known
            )
        else:
            attrs = _inner(node, ranges) if node.op.control else node.attrs
            copies[node] = builder.emit(
                node.op, tuple(copies[x] for x in node.inputs), attrs, node.source
            )
    return verified(builder.finish([copies[output] for output in graph.outputs]))


def decide_comparisons(graph: Graph) -> Graph:
    if not any(
        node.op in (prim.lt, prim.le) and not is_inexact(node.inputs[0].type.dtype)
        for node in graph.walk()
    ):
        return graph
    return _decide(graph, [_whole(type.dtype) for type in graph.in_types])
