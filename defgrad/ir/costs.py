"""Estimates of the arithmetic in a graph, and of the relative time of its nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from defgrad.ir import prim
from defgrad.ir.duration import elements_touched
from defgrad.ir.expr import Expr, Graph, graphs_in
from defgrad.ir.ranges import Interval, most_trips, ranges_in, ranges_inside, whole_ranges
from defgrad.ir.types import is_complex, is_inexact

#: A greater bound on a loop's trips comes from the range of a dtype, and says nothing.
_MOST_BELIEVED = 2**30
_NO_ARITHMETIC = frozenset(
    {"convert", "bitcast", "select", "gate", "opaque", "real", "imag", "complex"}
)
_FOLDS = frozenset(
    {"sum", "max", "min", "prod", "argmax", "argmin", "cumsum", "cumprod", "cummax", "cummin"}
)
#: For an m by n matrix with m >= n, the multiples of m * n * n and of n ** 3 in the usual count.
_FACTORISATIONS = {
    prim.cholesky: (0, 1 / 3),
    prim.lu: (1, -1 / 3),
    prim.qr: (4, -4 / 3),
    prim.eigh: (0, 9),
    prim.eig: (0, 25),
    prim.svd: (14, 8),
    prim.singular_values: (4, -4 / 3),
}
_QUICK = _NO_ARITHMETIC | {
    *("add", "sub", "mul", "neg", "integer_pow", "maximum", "minimum", "clamp", "abs", "sign"),
    *("copysign", "floor", "ceil", "round", "conj", "eq", "ne", "lt", "le", "is_finite"),
    *("and", "or", "xor", "not", "shift_left", "shift_right"),
}
_DIVISIONS = frozenset({"div", "rem", "remainder", "floor_divide", "sqrt", "rsqrt"})


def flops_of(node: Expr) -> float:
    """The floating-point operations of a node that runs no graph. A function such as `exp` is one."""
    op, attrs = node.op, node.attrs
    if op is prim.routine:
        return float(attrs["code"].flops)
    if not any(is_inexact(x.type.dtype) for x in node.inputs) or op.name in _NO_ARITHMETIC:
        return 0
    first = node.inputs[0].type
    per_term = 8 if is_complex(first.dtype) else 2
    if op.elementwise or op.name in _FOLDS or op is prim.dot:
        return elements_touched(node) * (per_term if op is prim.dot else 1)
    if op is prim.conv:
        kernel = node.inputs[1].type
        return (
            per_term * node.type.size * kernel.size / max(kernel.shape[attrs["axes"].kernel[0]], 1)
        )
    if op in _FACTORISATIONS:
        (n, m), (tall, square) = sorted(first.shape[-2:]), _FACTORISATIONS[op]
        return math.prod(first.shape[:-2]) * (tall * m + square * n) * n * n
    if op is prim.triangular_solve:
        return node.type.size * first.shape[-1]
    if op is prim.fft:
        length = math.prod(attrs["lengths"])
        size = max(first.size, node.type.size)
        return (2.5 if attrs["real"] else 5) * size * math.log2(max(length, 1))
    if "slides" in attrs:
        return node.type.size * math.prod(slide.size for slide in attrs["slides"])
    return node.inputs[1].type.size if op is prim.scatter else 0


def effort_of(node: Expr) -> float:
    """The time of a node that runs no graph, where an addition takes 1. It is rough."""
    if node.op.elementwise and node.op.name not in _QUICK:
        return elements_touched(node) * (5 if node.op.name in _DIVISIONS else 30)
    return max(elements_touched(node), flops_of(node)) / (2 if node.op is prim.dot else 1)


def _bodies(
    node: Expr, outer: dict[Expr, Interval]
) -> Iterator[tuple[Graph, tuple[Interval, ...], int]]:
    """Each graph of `node`, with the ranges of its parameters, and how often one run runs it."""
    inside, trips = ranges_inside(node, outer), node.attrs.get("length", 1)
    if node.op is prim.while_loop and (bound := most_trips(node, inside)) <= _MOST_BELIEVED:
        trips = bound
    for graph in graphs_in(node.attrs):
        yield graph, inside, trips


def total(
    graph: Graph, cost: Callable[[Expr], float], given: tuple[Interval, ...] | None = None
) -> float:
    """The sum of `cost` over one run, by the dearest branch. A loop with no known bound runs once."""
    ranges, result = dict(ranges_in(graph, given or whole_ranges(graph))), 0.0
    for node in graph.nodes:
        if node.op.control:
            result += max(n * total(x, cost, inside) for x, inside, n in _bodies(node, ranges))
        else:
            result += cost(node)
    return result


def repeats(graph: Graph, given: tuple[Interval, ...] | None = None) -> Iterator[tuple[Graph, int]]:
    """`graph` and each graph inside it, with how often it may run. Loops count as in `total`."""
    yield graph, 1
    ranges = dict(ranges_in(graph, given or whole_ranges(graph)))
    for node in graph.nodes:
        for body, inside, trips in _bodies(node, ranges) if node.op.control else ():
            yield from ((x, trips * count) for x, count in repeats(body, inside))
