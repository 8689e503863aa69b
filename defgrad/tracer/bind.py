"""Applying a primitive to arrays: at once if they are concrete, or else as a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from defgrad.ir import Builder, Expr, Graph, Literal, Primitive, Type, prim
from defgrad.ir.builder import infer
from defgrad.ir.expr import graphs_in
from defgrad.ir.types import INT64, is_inexact
from defgrad.lowering import eager, host
from defgrad.lowering.status import may_fail
from defgrad.source import Source, user_source
from defgrad.tracer.array import Array, concrete
from defgrad.tracer.concreteness import require_visible
from defgrad.tracer.scope import Scope, active_scope, state

#: Constants with at most this many elements are folded by rewrites and shared by content.
SMALL_CONSTANT = 256


class Compiler:
    #: Optimises, compiles and runs a whole graph on buffers. A higher layer provides it.
    execute: ClassVar[Callable[[Graph, Sequence[Any]], Sequence[Any]]]


def current_source(scope: Scope) -> Source | None:
    return scope.source if scope.rewriting else user_source()


def _capture(scope: Scope, key: object, x: Array) -> Expr:
    node = scope.captured.get(key)
    if node is None:
        node = scope.captured[key] = Expr(prim.param, (), {}, (x._type,), None)
        scope.captures[node] = x._detached()
    return node


def _counts_from_zero(x: Any) -> bool:
    return len(x) > 2 and x[-1] == len(x) - 1 and np.array_equal(x, np.arange(len(x)))


def _lift_buffer(scope: Scope, buffer: Any, type: Type) -> Expr:
    """Scalars become constants. The user's arrays become parameters, so that XLA never compiles
    their contents into a program."""
    if isinstance(buffer, np.ndarray) and type.shape:
        core, axes = host.compact(buffer)
        if len(axes) < type.ndim:
            inner = _lift_buffer(scope, core, Type(core.shape, type.dtype))
            attrs = {"shape": type.shape, "axes": axes}
            return scope.emit(prim.broadcast, (inner,), attrs, scope.source)
        if type.ndim == 1 and type.dtype == INT64 and _counts_from_zero(buffer):
            return scope.emit(prim.iota, (), {"length": type.size, "dtype": INT64})
    on_host = isinstance(buffer, np.ndarray)
    if scope.rewriting or (on_host and not type.shape):
        literal = Literal(np.asarray(buffer))
        if scope.rewriting or scope.trace.embeds(literal):
            return scope.emit(prim.const, (), {"value": literal})
    key = Literal(buffer) if on_host and type.size <= SMALL_CONSTANT else id(buffer)
    return _capture(scope, key, Array(buffer, type))


def lift(scope: Scope, x: Array) -> Expr:
    """The node for `x` in `scope`."""
    if x._alias is not None:
        x = x._now()
    if x._scope is scope:
        return x._value  # type: ignore[no-any-return]
    if x._scope is None:
        return _lift_buffer(scope, x._value, x._type)
    require_visible(x)
    return _capture(scope, x._value, x)


def wrap(node: Expr, weak: bool = False) -> Array:
    """The array for a node of the innermost scope. For a constant, it is concrete."""
    if node.op is prim.const:
        return concrete(node.attrs["value"].value, weak)
    if node.op is prim.broadcast and node.inputs[0].op is prim.const:
        return concrete(host.RULES[node.op](node.inputs[0].attrs["value"].value, **node.attrs))
    return Array(node, node.types[0], weak, state.scope)


def as_traced(x: Array) -> Array:
    """`x` as a node of the innermost scope, so that what is done to it next is staged."""
    scope = active_scope()
    return Array(lift(scope, x), x._type, x._weak, scope)


def constant_value(x: Array) -> Any | None:
    """The Python number in every element of `x`, if that is known now."""
    fill = host.fill_value(x._now()._value)
    return None if fill is None else fill.item()


def emit(op: Primitive, args: Sequence[Array], attrs: Mapping[str, Any]) -> Expr:
    """Add a node to the innermost scope, even if its operands are concrete."""
    scope = active_scope()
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


def _single_node_graph(op: Primitive, types: Sequence[Type], attrs: Mapping[str, Any]) -> Graph:
    builder = Builder()
    params = tuple(builder.param(type) for type in types)
    return builder.finish(builder.results(builder.emit(op, params, attrs, user_source())))


def _run_now(op: Primitive, args: Sequence[Array], attrs: Mapping[str, Any]) -> list[Any] | None:
    """The buffers of the results, or `None` if the operation should be staged after all."""
    scope = state.scope
    buffers = [x._value for x in args]
    in_types = [x._type for x in args]
    types = infer(op, in_types, attrs)
    rewriting = scope is not None and scope.rewriting
    if rewriting and (op.multiple or types[0].size > SMALL_CONSTANT or op is prim.iota):
        if not (host.keeps_fill(op, buffers) or op is prim.broadcast):
            return None
    if (result := host.run_on_host(op, buffers, attrs)) is not None:
        return [result]
    if rewriting:
        return None
    reaches_host = op.effect or op is prim.callback
    if reaches_host or op.control or op.composite:
        if scope is not None and (reaches_host or any(map(may_fail, graphs_in(attrs)))):
            return None
        results = list(Compiler.execute(_single_node_graph(op, in_types, attrs), buffers))
    else:
        result = eager.run_primitive(op, buffers, attrs)
        results = list(result) if op.multiple else [result]
    if scope is not None:
        # On the host, small results can be seen by rules, and used in more concrete work for free.
        return [np.asarray(x) if x.size <= SMALL_CONSTANT else x for x in results]
    return results


def bind_all(op: Primitive, args: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
    """Apply `op`, and return all its results."""
    args = [x if x._alias is None else x._now() for x in args]
    for x in args:
        if x._scope is not None:
            if state.scope is None:
                require_visible(x)
            break
    else:
        if (buffers := _run_now(op, args, attrs)) is not None:
            return [concrete(buffer) for buffer in buffers]
    return results_of(emit(op, args, attrs))


def bind(op: Primitive, *args: Array, **attrs: Any) -> Array:
    """Apply a primitive that has one result."""
    return bind_all(op, args, attrs)[0]
