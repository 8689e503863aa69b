"""Derivatives of placements and of the user's JAX code."""

from __future__ import annotations

from typing import Any

from defgrad.grad.registry import Call, jvp, linear, routes, vjp
from defgrad.ir import prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import is_inexact
from defgrad.lowering import jax_functions
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind_all
from defgrad.tracer.staging import types_of


@vjp(prim.place)
def _place(g: Array, call: Call, **attrs: Any) -> list[Array]:
    return [g]


linear(prim.place)
routes(prim.place)


def _spread(values: list[Array], flags: list[bool]) -> list[Array | None]:
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


@vjp(prim.from_jax)
def _from_jax_vjp(
    g: list[Array | None], call: Call, *, fn: Opaque, **attrs: Any
) -> list[Array | None]:
    operands, wanted = call.inputs + [x for x in g if x is not None], list(call.wanted)
    backward = jax_functions.pulled_back(fn, types_of(operands), wanted, [x is not None for x in g])
    return _spread(bind_all(prim.from_jax, operands, backward), wanted)


@jvp(prim.from_jax)
def _from_jax_jvp(
    tangents: list[Array | None], call: Call, *, fn: Opaque, **attrs: Any
) -> list[Array | None]:
    operands = call.inputs + [t for t in tangents if t is not None]
    floats = [is_inexact(out.dtype) for out in call.outs]
    forward = jax_functions.pushed_forward(fn, types_of(operands), call.wanted, floats)
    return _spread(bind_all(prim.from_jax, operands, forward), floats)
