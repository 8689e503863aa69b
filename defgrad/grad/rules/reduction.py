"""Derivatives of reductions and running totals."""

from __future__ import annotations

from defgrad.grad.registry import Call, jvp, linear, routes, vjp
from defgrad.ir import prim
from defgrad.ir.types import FLOAT32
from defgrad.ops import basic
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all


@vjp(prim.reduce_sum)
def _sum(g: Array, call: Call, *, axes: tuple[int, ...]) -> list[Array]:
    return [basic.unreduce(g, call.inputs[0].shape, axes)]


@vjp(prim.cumsum)
def _cumsum(g: Array, call: Call, *, axis: int, reverse: bool) -> list[Array]:
    return [bind(prim.cumsum, g, axis=axis, reverse=not reverse)]


for _op in (prim.reduce_sum, prim.cumsum):
    linear(_op)
    routes(_op)


def _winners(call: Call, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Which elements equal the extreme, or are NaN, and how many do in each lane."""
    # XLA may compute an input twice, with different rounding, and then nothing would be equal.
    (x,) = bind_all(prim.barrier, [basic.stop_grad(call.inputs[0])], {})
    extreme = basic.unreduce(bind(call.node.op, x, axes=axes), x.shape, axes)
    wins = (x == extreme) | (x != x)
    count = basic.total(basic.cast(wins, x.dtype if x.itemsize >= 4 else FLOAT32), axes)
    return wins, basic.cast(count, x.dtype)


for _op in (prim.reduce_max, prim.reduce_min):

    @vjp(_op)
    def _extreme_vjp(g: Array, call: Call, *, axes: tuple[int, ...]) -> list[Array]:
        wins, count = _winners(call, axes)
        return [basic.keep(wins, basic.unreduce(g / count, wins.shape, axes))]

    @jvp(_op)
    def _extreme_jvp(tangents: list[Array], call: Call, *, axes: tuple[int, ...]) -> Array:
        wins, count = _winners(call, axes)
        return basic.total(basic.keep(wins, tangents[0]), axes) / count

    routes(_op, drops=True)
