"""Batching of placements and of the user's JAX code."""

from __future__ import annotations

from typing import Any

from defgrad.batching.batcher import Batcher, Lanes, batches, leading_batch
from defgrad.ir import prim
from defgrad.ir.expr import Opaque
from defgrad.lowering import jax_functions
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind_all
from defgrad.tracer.staging import types_of

leading_batch(prim.place, lanes=lambda lanes: lanes + 1)


@batches(prim.from_jax)
def _from_jax(batcher: Batcher, *operands: Lanes, fn: Opaque, **attrs: Any) -> list[Array]:
    arrays, flags = [x.array for x in operands], [x.batched for x in operands]
    return bind_all(prim.from_jax, arrays, jax_functions.batched(fn, types_of(arrays), flags))
