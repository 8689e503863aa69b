"""Applying a primitive to arrays: at once if they are concrete, or else as a node.

`folding` has the policy for the first case, and `lifting` that for operands in the second.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from defgrad.ir import Expr, Primitive, prim
from defgrad.ir.types import is_inexact
from defgrad.source import Source
from defgrad.tracer import doubts
from defgrad.tracer.array import Array, concrete
from defgrad.tracer.concreteness import require_visible
from defgrad.tracer.folding import folded
from defgrad.tracer.lifting import lift
from defgrad.tracer.origins import Calls
from defgrad.tracer.scope import Scope, active_scope, state


def current_source(scope: Scope) -> Source | None:
    return scope.source if scope.rewriting else scope.trace[Calls].here()


def emit(op: Primitive, args: Sequence[Array], attrs: Mapping[str, Any]) -> Expr:
    """Add a node to the innermost scope, even if its operands are concrete."""
    scope = active_scope()
    scope.trace.nodes += 1
    return scope.emit(op, tuple([lift(scope, x) for x in args]), attrs, current_source(scope))


def results_of(node: Expr) -> list[Array]:
    scope = active_scope()
    nodes = scope.results(node)
    if not state.grad_enabled and not scope.rewriting:
        nodes = [
            scope.emit(prim.stop_grad, (x,), source=x.source) if is_inexact(x.type.dtype) else x
            for x in nodes
        ]
    return [Array(x, x.types[0], False, scope) for x in nodes]


def bind_all(op: Primitive, args: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
    """Apply `op`, and return all its results."""
    args = [x if x._alias is None else x._now() for x in args]
    for x in args:
        if x._scope is not None:
            if state.scope is None:
                require_visible(x)
            break
    else:
        if (buffers := folded(op, args, attrs)) is not None:
            return [concrete(buffer) for buffer in buffers]
    results, scope = results_of(emit(op, args, attrs)), active_scope()
    table = scope.trace[doubts.Doubts]
    if table and not (table.paused or scope.rewriting or op.control):
        return doubts.followed(op, args, results)
    return results


def bind(op: Primitive, *args: Array, **attrs: Any) -> Array:
    """Apply a primitive that has one result."""
    return bind_all(op, args, attrs)[0]
