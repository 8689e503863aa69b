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


def _always(x: Value) -> Value:
    """True, but XLA must look at `x` to know."""
    first = lax.reshape(lax.slice(x, [0] * x.ndim, [1] * x.ndim), ())
    if first.dtype.kind in "biu":
        first = lax.sqrt(lax.convert_element_type(first, np.float32))
    return lax.bitwise_or(lax.eq(first, first), lax.ne(first, first))


@lowers(prim.after)
def _after(x: Value, other: Value) -> Value:
    return lax.select(_always(other), x, lax.full_like(x, 0)) if other.size else x


@lowers(prim.checkpoint, context=True)
def _checkpoint(context: Context, *operands: Value, body: Graph, policy: str, fenced: bool) -> Any:
    filled = [x for x in operands if x.size]
    if not fenced or not filled:
        return context.run(body, operands)
    # XLA may remove barriers before it merges and fuses, but it never looks into a branch.
    always = _always(next((x for x in reversed(filled) if x.dtype.kind in "fV"), filled[-1]))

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
