"""Lowering rules, a family a file. Importing a module registers its rules."""

from defgrad.lowering.rules import (
    control,
    dot,
    effects,
    elementwise,
    indexing,
    reduction,
    shape,
    sort,
)

__all__ = ["control", "dot", "effects", "elementwise", "indexing", "reduction", "shape", "sort"]
