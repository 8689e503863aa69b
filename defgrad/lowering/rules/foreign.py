"""Lowering of placements and of the user's JAX code."""

from __future__ import annotations

from typing import Any

import jax
from jax import lax

from defgrad.ir import Type, prim
from defgrad.ir.expr import Opaque
from defgrad.lowering.devices import for_partitioner
from defgrad.lowering.emit import Value, lowers


@lowers(prim.place)
def _place(x: Value, *, target: Opaque, lanes: int) -> Any:
    sharding = for_partitioner(target.value)
    if not isinstance(sharding, jax.NamedSharding):
        # A program runs on one set of devices. Such a result is moved after the call.
        return x
    spec = jax.P(*[None] * lanes, *sharding.spec)
    return lax.with_sharding_constraint(x, jax.NamedSharding(sharding.mesh, spec))


@lowers(prim.from_jax)
def _from_jax(*operands: Value, fn: Opaque, results: tuple[Type, ...]) -> Any:
    # JAX's weak types must not leak into our program.
    outputs = fn.value(*operands)
    return [
        lax.convert_element_type(x, type.dtype) for x, type in zip(outputs, results, strict=True)
    ]
