"""Batching of checks, hooks, callbacks and custom rules."""

from __future__ import annotations

import dataclasses
from typing import Any

from defgrad.batching.batcher import Batcher, Lanes, batches, flagged, raw_rule
from defgrad.ir import Expr, Graph, Type, prim
from defgrad.ops.core import basic
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind_all


@batches(prim.check)
def _check(batcher: Batcher, *operands: Lanes, **attrs: Any) -> list[Array]:
    return bind_all(prim.check, [batcher.spread(x) for x in operands], attrs)


@batches(prim.hook)
def _hook(batcher: Batcher, *operands: Lanes, **attrs: Any) -> list[Array]:
    lanes, *values = map(batcher.spread, operands)
    if batcher.live is not None:
        lanes = lanes & basic.expand(batcher.live, lanes.shape, [0])
    return bind_all(prim.hook, [lanes, *values], attrs)


@batches(prim.callback)
def _callback(
    batcher: Batcher, *operands: Lanes, lanes: tuple[int, ...], **attrs: Any
) -> list[Array]:
    arrays = [x if batched else basic.reshape(x, (1, *x.shape)) for x, batched in operands]
    return bind_all(prim.callback, arrays, {**attrs, "lanes": (batcher.size, *lanes)})


@raw_rule(prim.custom_grad)
def _custom_grad(batcher: Batcher, node: Expr, operands: list[Lanes]) -> list[Lanes]:
    layout: prim.CustomLayout = node.attrs["layout"]
    values, inputs, captures, bypasses = layout.split(operands)
    results = [batcher.spread(x) for x in values]
    context = [*captures, *(Lanes(x, True) for x in results)]

    def batched_rule(rule: Graph, given: list[Lanes], wanted: list[Lanes]) -> staging.Closure:
        def run(args: list[Array]) -> list[Array]:
            outs = batcher.run(rule, flagged(args, [x.batched for x in context + given]))
            # The gradient of an input that all the lanes share is the sum of theirs.
            return [
                batcher.spread(out) if like.batched else basic.total(batcher.spread(out), [0])
                for out, like in zip(outs, wanted, strict=True)
            ]

        types: list[Type] = [x.array._type for x in context + given]
        return staging.stage(run, types)

    outs = context[len(captures) :]
    ends = {"vjp": (outs, inputs), "jvp": (inputs, outs)}
    closures = {n: batched_rule(node.attrs[n], *ends[n]) for n in ends if node.attrs[n] is not None}
    graphs, more = staging.share_captures(list(closures.values()))
    attrs = {**node.attrs, **dict(zip(closures, graphs, strict=True))}
    attrs["layout"] = dataclasses.replace(layout, n_captures=len(more) + len(captures))
    arrays = [*results, *(x.array for x in inputs), *more, *(x.array for x in captures + bypasses)]
    return [Lanes(x, True) for x in bind_all(prim.custom_grad, arrays, attrs)]
