"""Batching of the softmax family and of standardisation."""

from __future__ import annotations

from defgrad.batching.batcher import leading_batch
from defgrad.ir import prim

leading_batch(prim.logsumexp)
leading_batch(prim.softmax)
leading_batch(prim.log_softmax)
leading_batch(prim.cross_entropy)
leading_batch(prim.softmax_error)
leading_batch(prim.standardise)
