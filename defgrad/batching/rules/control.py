"""Batching of branches and loops.

Where lanes disagree about whether to run some code, all of them run it, and the results are
selected. A lane that should not run borrows the inputs of one that should. So it makes no NaN, fails
no check and prolongs no loop that a real lane would not.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from defgrad.batching.batcher import Batcher, Lanes, flagged, raw_rule
from defgrad.ir import Expr, Graph, prim
from defgrad.ir.control import Loop, Unwind
from defgrad.ir.dataflow import reached, settled
from defgrad.ir.duration import elements_touched
from defgrad.ir.types import INT64
from defgrad.ops import clip
from defgrad.ops.core import basic, reductions
from defgrad.tracer import staging
from defgrad.tracer.array import Array

#: These cannot fail, and masks keep an unselected lane's NaN out of their gradients. So a graph
#: of these and elementwise primitives needs no borrowed inputs.
_HARMLESS = frozenset(
    {prim.const, prim.iota, prim.broadcast, prim.reshape, prim.transpose, prim.reverse, prim.slice}
    | {prim.concatenate, prim.pad, prim.reduce_sum, prim.reduce_any, prim.reduce_all}
)


def _is_harmless(graph: Graph) -> bool:
    return all(node.op.elementwise or node.op in _HARMLESS for node in graph.nodes)


def _per_lane(lanes: Array, on_true: Array, on_false: Array) -> Array:
    return basic.select(basic.expand(lanes, on_true.shape, [0]), on_true, on_false)


def _run_some(batcher: Batcher, graph: Graph, args: Sequence[Lanes], lanes: Array) -> list[Array]:
    """Run `graph` for the flagged lanes, of which there is at least one."""
    if not _is_harmless(graph) and batcher.size:
        donor = reductions.argmax(lanes)

        def borrowed(x: Array) -> Array:
            return _per_lane(
                lanes, x, basic.broadcast(basic.stop_grad(basic.row(x, donor)), x.shape)
            )

        args = [Lanes(borrowed(x.array), True) if x.batched else x for x in args]
    inner = dataclasses.replace(
        batcher, live=lanes if batcher.live is None else lanes & batcher.live
    )
    return [batcher.spread(x) for x in inner.run(graph, args)]


def _run_if_any(batcher: Batcher, graph: Graph, args: Sequence[Lanes], lanes: Array) -> list[Array]:
    run = functools.partial(_run_some, batcher, graph, args, lanes)
    if _is_harmless(graph):
        return run()
    nothing = [
        basic.zeros(type.with_shape((batcher.size, *type.shape))) for type in graph.out_types
    ]
    return staging.branch(reductions.any(lanes), [lambda: nothing, run])


def _flags(operands: Sequence[Lanes]) -> list[bool]:
    return [x.batched for x in operands]


@raw_rule(prim.cond)
def _cond(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    (index, *args), branches = operands, node.attrs["branches"]
    flags = reached(node, _flags(operands))
    if not index.batched:

        def run(branch: Graph) -> list[Array]:
            return batcher.conformed(batcher.run(branch, args), flags)

        return flagged(
            staging.branch(index.array, [functools.partial(run, b) for b in branches]), flags
        )
    if index.array.dtype == bool:
        choices = [~index.array, index.array]
    else:
        position = clip(index.array, 0, len(branches) - 1)
        choices = [position == i for i in range(len(branches))]
    results: list[Array] = []
    for branch, lanes in reversed(list(zip(branches, choices, strict=True))):
        outs = _run_if_any(batcher, branch, args, lanes)
        results = list(map(functools.partial(_per_lane, lanes), outs, results)) if results else outs
    return flagged(results, flags)


def _is_mostly_storage(node: Expr, operands: Sequence[Lanes], flags: Sequence[bool]) -> bool:
    """Whether the lanes' arrays are far larger than what a trip touches, as a solver's record is."""
    loop = Loop.of(node.attrs)
    own = [*_flags(operands[: loop.n_consts]), *flags]
    stored = sum(x.type.size for x, flag in zip(node.inputs, own, strict=True) if flag)
    touched = sum(elements_touched(x) for x in loop.body.walk() if not x.op.control)
    return stored > touched


def _lane_by_lane(batcher: Batcher, node: Expr, operands: Sequence[Lanes]) -> list[Array]:
    def one(carry: list[Array], rows: list[Array]) -> list[Array]:
        remaining = iter(rows)
        return staging.reapply(node, [next(remaining) if x.batched else x.array for x in operands])

    return staging.scan(one, [], [x.array for x in operands if x.batched], batcher.size)


@raw_rule(prim.while_loop)
def _while(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    loop, flags = Loop.of(node.attrs), reached(node, _flags(operands))
    body, (consts, carry, _) = loop.body, loop.split(operands)
    start = batcher.conformed(carry, flags)
    if not flags[0]:

        def together(carry: list[Array]) -> list[Array]:
            return batcher.conformed(batcher.run(body, consts + flagged(carry, flags)), flags)

        return flagged(staging.loop(together, start), flags)

    # Each trip below selects among whole arrays.
    if _is_mostly_storage(node, operands, flags) and not any(
        x.op is prim.hook for x in body.walk()
    ):
        return flagged(_lane_by_lane(batcher, node, operands), flags)

    def while_any(carry: list[Array]) -> list[Array]:
        after = _run_some(batcher, body, consts + flagged(carry, flags), carry[0])
        return [_per_lane(carry[0], new, old) for new, old in zip(after, carry, strict=True)]

    return flagged(
        staging.loop_while(lambda carry: reductions.any(carry[0]), while_any, start), flags
    )


@raw_rule(prim.scan)
def _scan(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    loop, flags = Loop.of(node.attrs), reached(node, _flags(operands))
    consts, carry, xs = loop.split(operands)

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        args = consts + flagged(carry, flags) + flagged(rows, _flags(xs))
        return batcher.conformed(batcher.run(loop.body, args), flags)

    def swapped(values: Sequence[Lanes]) -> list[Array]:
        return [basic.move_axis(x.array, 1, 0) if x.batched else x.array for x in values]

    start = batcher.conformed(carry, loop.split_results(flags)[0])
    results = staging.scan(step, start, swapped(xs), loop.length, loop.reverse)
    final, stacked = loop.split_results(flagged(results, flags))
    return flagged([x.array for x in final] + swapped(stacked), flags)


@raw_rule(prim.unwind)
def _unwind(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    unwind, trips = Unwind(**node.attrs), operands[0]
    (step, back, _), (consts, state, rest) = unwind, unwind.split(operands[1:])
    states = unwind.split(settled(unwind.stepping, _flags(consts + state)))[1]
    states, folds = [x or trips.batched for x in states], reached(node, _flags(operands))
    start, fold = batcher.conformed(state, states), batcher.conformed(rest, folds)

    def run(
        graph: Graph, state: list[Array], fold: list[Array], flags: Sequence[bool]
    ) -> list[Array]:
        args = consts + flagged(state, states) + flagged(fold, folds)
        if not trips.batched:
            return batcher.conformed(batcher.run(graph, args), flags)
        # The last state counts the steps; a lane takes part in as many as it has trips.
        lanes = state[-1] < trips.array
        pairs = zip(_run_some(batcher, graph, args, lanes), fold or state, strict=False)
        return [_per_lane(lanes, new, old) for new, old in pairs]

    def advance(state: list[Array]) -> list[Array]:
        return run(step, state, [], states) + ([state[-1] + 1] if trips.batched else [])

    most = reductions.max(trips.array, initial=0) if trips.batched else trips.array
    start += [basic.operand(0, INT64)] * trips.batched
    results = staging.unwind(most, advance, lambda s, f: run(back, s, f, folds), start, fold)
    return flagged(results, folds)


@raw_rule(prim.checkpoint)
def _checkpoint(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    flags = reached(node, _flags(operands))
    own = {name: x for name, x in node.attrs.items() if name != "body"}
    results = staging.enclosed(
        node.op, lambda: batcher.conformed(batcher.run(node.attrs["body"], operands), flags), **own
    )
    return flagged(results, flags)
