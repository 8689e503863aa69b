"""Batching of factorisations and solves."""

from __future__ import annotations

from typing import Any

from defgrad.batching.batcher import Batcher, Lanes, batches, leading_batch
from defgrad.ir import Primitive, prim
from defgrad.ops.linalg.matrices import as_columns
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

for _op in (
    *(prim.euclidean_norm, prim.cholesky, prim.lu, prim.qr, prim.eigh, prim.eig, prim.svd),
    *(prim.singular_values, prim.complement, prim.det, prim.slogdet, prim.cofactors),
    *(prim.sqrtm, prim.lyapunov, prim.polar_factor, prim.cholesky_diagonal),
):
    leading_batch(_op)


def _solver(op: Primitive) -> None:
    @batches(op)
    def rule(batcher: Batcher, a: Lanes, b: Lanes, *factors: Lanes, **attrs: Any) -> Array:
        if any(x.batched for x in (a, *factors)):
            return bind(op, *map(batcher.spread, (a, b, *factors)), **attrs)
        shared = [x.array for x in factors]
        return as_columns(lambda b: bind(op, a.array, b, *shared, **attrs), b.array, 1)


for _op in (prim.triangular_solve, prim.solve, prim.cholesky_solve, prim.least_squares):
    _solver(_op)
