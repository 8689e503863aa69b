"""Batching rules, a family a file. Elementwise primitives need none."""

from defgrad.batching.rules import control, dot, effects, indexing, reduction, shape, sort

__all__ = ["control", "dot", "effects", "indexing", "reduction", "shape", "sort"]
