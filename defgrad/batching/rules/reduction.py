"""Batching of reductions and running totals."""

from __future__ import annotations

from defgrad.batching.batcher import leading_batch
from defgrad.ir import prim

leading_batch(prim.reduce_sum)
leading_batch(prim.reduce_max)
leading_batch(prim.reduce_min)
leading_batch(prim.reduce_any)
leading_batch(prim.reduce_all)
leading_batch(prim.argmax)
leading_batch(prim.argmin)
leading_batch(prim.cumsum)
leading_batch(prim.reduce_prod)
leading_batch(prim.cumprod)
leading_batch(prim.cummax)
leading_batch(prim.cummin)
leading_batch(prim.recurrence)
