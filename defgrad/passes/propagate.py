"""Carry constants into branches and loop bodies, and stop carrying what a loop never changes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from defgrad.ir import Expr, Graph, prim
from defgrad.passes.bodies import Loop
from defgrad.tracer import staging
from defgrad.tracer.array import Array


def _loop(loop: Loop, operands: Sequence[Array]) -> list[Array]:
    consts, start, xs = loop.split(operands)
    pairs = zip(loop.split(loop.body.params)[1], loop.body.outputs, strict=False)
    # A while loop's first carry is its flag, and stays.
    changing = [
        i
        for i, (old, new) in enumerate(pairs)
        if new is not old or (i == 0 and loop.length is None)
    ]

    def merged(values: Sequence[Array]) -> list[Array]:
        own = dict(zip(changing, values, strict=False))
        return [own.get(i, x) for i, x in enumerate(start)]

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        outputs = _run(loop.body, [*consts, *merged(carry), *rows])
        return [outputs[i] for i in changing] + outputs[loop.n_carry :]

    results = loop.run(step, [start[i] for i in changing], xs)
    return merged(results) + results[len(changing) :]


def _apply(node: Expr, operands: list[Array]) -> list[Array]:
    # A body that is traced again closes over its operands: constants go in, and repeats merge.
    if node.op is prim.cond:
        branches = [
            functools.partial(_run, branch, operands[1:]) for branch in node.attrs["branches"]
        ]
        return staging.branch(operands[0], branches)
    if node.op is prim.scan or node.op is prim.while_loop:
        return _loop(Loop.of(node.attrs), operands)
    return staging.reapply(node, operands)


def _run(graph: Graph, args: Sequence[Array]) -> list[Array]:
    return staging.interpret(graph, args, _apply)


def propagate(graph: Graph) -> Graph:
    if not any(node.op.control for node in graph.nodes):
        return graph
    return staging.build_graph(functools.partial(_run, graph), graph.in_types)
