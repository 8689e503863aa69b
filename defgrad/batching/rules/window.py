"""Batching of reductions over windows."""

from __future__ import annotations

from defgrad.batching.batcher import leading_batch
from defgrad.ir import prim

leading_batch(prim.window_sum)
leading_batch(prim.window_max)
leading_batch(prim.window_min)
leading_batch(prim.window_position)
leading_batch(prim.window_take)
leading_batch(prim.window_put)
