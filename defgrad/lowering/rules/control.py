"""Lowering of branches and loops. A status rides along wherever something can fail."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax import lax

from defgrad.ir import Graph, prim
from defgrad.lowering.emit import Context, Value, lowers
from defgrad.lowering.status import Status, may_fail

_State = tuple[list[Value], Status | None]


def _entering(context: Context, graphs: Iterable[Graph]) -> Status | None:
    """The status to pass through the graphs, or `None` if they leave it alone."""
    return context.current_status() if any(map(may_fail, graphs)) else None


def _inside(context: Context, graph: Graph, args: Sequence[Value], status: Status | None) -> _State:
    if status is None:
        # Loops in there must still stop for an earlier failure.
        return context.run_nested(graph, args, context.status)[0], None
    return context.run_nested(graph, args, status)


def _leaving(context: Context, state: _State) -> list[Value]:
    values, status = state
    if status is not None:
        context.status = status
    return values


@lowers(prim.cond, context=True)
def _cond(context: Context, index: Value, *operands: Value, branches: tuple[Graph, ...]) -> Any:
    calls = [functools.partial(_inside, context, branch) for branch in branches]
    status = _entering(context, branches)
    if index.dtype == np.bool_:
        return _leaving(context, lax.cond(index, calls[1], calls[0], operands, status))
    last = index.dtype.type(len(branches) - 1)
    index = lax.convert_element_type(lax.clamp(index.dtype.type(0), index, last), np.int32)
    return _leaving(context, lax.switch(index, calls, operands, status))


@lowers(prim.while_loop, context=True)
def _while(context: Context, *operands: Value, body: Graph, n_consts: int) -> Any:
    def goes_on(state: _State) -> Value:
        carry, status = state
        status = context.status if status is None else status
        return carry[0] if status is None else lax.bitwise_and(carry[0], status.ok)

    def step(state: _State) -> _State:
        return _inside(context, body, [*operands[:n_consts], *state[0]], state[1])

    start = list(operands[n_consts:]), _entering(context, [body])
    return _leaving(context, lax.while_loop(goes_on, step, start))


@lowers(prim.scan, context=True)
def _scan(
    context: Context,
    *operands: Value,
    body: Graph,
    n_consts: int,
    n_carry: int,
    length: int,
    reverse: bool,
) -> Any:
    def step(state: _State, rows: Sequence[Value]) -> tuple[_State, list[Value]]:
        results, status = _inside(context, body, [*operands[:n_consts], *state[0], *rows], state[1])
        return (results[:n_carry], status), results[n_carry:]

    start = list(operands[n_consts : n_consts + n_carry]), _entering(context, [body])
    end, stacked = lax.scan(step, start, operands[n_consts + n_carry :], length, reverse)
    return _leaving(context, end) + stacked


@lowers(prim.checkpoint, context=True)
def _checkpoint(context: Context, *operands: Value, body: Graph, policy: str, fenced: bool) -> Any:
    floats = [
        lax.real(x) if x.dtype.kind == "c" else x
        for x in operands
        if x.size and x.dtype.kind in "fVc"
    ]
    floats = floats or [x for x in operands if x.size]
    if not fenced or not floats:
        return context.run(body, operands)
    # XLA removes barriers before its last search for common subexpressions, but it never looks
    # into a branch. The test is always true, and reads the last operand, which is a cotangent.
    probe = lax.reshape(lax.slice(floats[-1], [0] * floats[-1].ndim, [1] * floats[-1].ndim), ())
    if probe.dtype.kind in "biu":
        probe = lax.sqrt(lax.convert_element_type(probe, np.float32))
    always = lax.bitwise_or(lax.eq(probe, probe), lax.ne(probe, probe))

    def never(args: Sequence[Value], status: Status | None) -> _State:
        return [lax.full(type.shape, 0, type.dtype) for type in body.out_types], status

    run = functools.partial(_inside, context, body)
    return _leaving(context, lax.cond(always, run, never, operands, _entering(context, [body])))


@lowers(prim.barrier)
def _barrier(*operands: Value) -> Any:
    return lax.optimization_barrier(operands)


@lowers(prim.custom_grad)
def _custom_grad(*operands: Value, layout: prim.CustomLayout, **rules: Graph | None) -> Any:
    return operands[: layout.n_values]
