"""Batching of sorts."""

from __future__ import annotations

from defgrad.batching.batcher import leading_batch
from defgrad.ir import prim

leading_batch(prim.sort)
leading_batch(prim.top_k)
leading_batch(prim.sort_integers)
