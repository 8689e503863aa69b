"""Batching of the Fourier transform."""

from __future__ import annotations

from defgrad.batching.batcher import leading_batch
from defgrad.ir import prim

leading_batch(prim.fft)
