"""Between arrays and the nodes of a scope: which values become constants, and which captures."""

from __future__ import annotations

from typing import Any

import numpy as np

from defgrad.ir import Expr, Literal, Type, prim
from defgrad.ir.expr import label
from defgrad.ir.types import INT64, is_inexact
from defgrad.lowering import numpy_eval
from defgrad.tracer.array import Array, concrete
from defgrad.tracer.concreteness import require_visible
from defgrad.tracer.scope import Scope, active_scope, state

#: Constants with at most this many elements are folded by rewrites and shared by content.
SMALL_CONSTANT = 256


class FloatConstants:
    """The float scalars that are compiled into the program."""

    def __init__(self) -> None:
        self.embedded: set[Literal] = set()
        #: After a captured value has changed, the only ones that may be. The others may vary again,
        #: so they become parameters.
        self.steady: set[Literal] | None = None

    def embeds(self, scalar: Literal) -> bool:
        if is_inexact(scalar.value.dtype):
            if self.steady is not None and scalar not in self.steady:
                return False
            self.embedded.add(scalar)
        return True


def _capture(scope: Scope, key: object, x: Array) -> Expr:
    node = scope.captured.get(key)
    if node is None:
        node = scope.captured[key] = Expr(prim.param, (), {}, (x._type,), None)
        scope.captures[node] = x._detached()
        label([node], [getattr(x._value, "label", None)])
    return node


def _counts_from_zero(x: Any) -> bool:
    return len(x) > 2 and x[-1] == len(x) - 1 and np.array_equal(x, np.arange(len(x)))


def _lift_buffer(scope: Scope, buffer: Any, type: Type) -> Expr:
    """Scalars become constants. The user's arrays become parameters, so that XLA never compiles
    their contents into a program."""
    if isinstance(buffer, np.ndarray) and type.shape:
        core, axes = numpy_eval.compact(buffer)
        if len(axes) < type.ndim:
            inner = _lift_buffer(scope, core, Type(core.shape, type.dtype))
            attrs = {"shape": type.shape, "axes": axes}
            return scope.emit(prim.broadcast, (inner,), attrs, scope.source)
        if type.ndim == 1 and type.dtype == INT64 and _counts_from_zero(buffer):
            return scope.emit(prim.iota, (), {"length": type.size, "dtype": INT64})
    on_host = isinstance(buffer, np.ndarray)
    if scope.rewriting or (on_host and not type.shape):
        literal = Literal(np.asarray(buffer))
        if scope.rewriting or scope.trace[FloatConstants].embeds(literal):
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
        return _lift_buffer(scope, x._shared(), x._type)
    require_visible(x)
    return _capture(scope, x._value, x)


def wrap(node: Expr, weak: bool = False) -> Array:
    """The array for a node of the innermost scope. For a constant, it is concrete."""
    if node.op is prim.const:
        return concrete(node.attrs["value"].value, weak)
    if node.op is prim.broadcast and node.inputs[0].op is prim.const:
        return concrete(
            numpy_eval.RULES[node.op](node.inputs[0].attrs["value"].value, **node.attrs)
        )
    return Array(node, node.types[0], weak, state.scope)


def as_traced(x: Array) -> Array:
    """`x` as a node of the innermost scope, so that what is done to it next is staged."""
    scope = active_scope()
    return Array(lift(scope, x), x._type, x._weak, scope)


def constant_value(x: Array) -> Any | None:
    """The Python number in every element of `x`, if that is known now."""
    fill = numpy_eval.fill_value(x._now()._value)
    return None if fill is None else fill.item()
