"""Lowering rules, a family a file. Importing a module registers its rules."""

from defgrad.lowering.rules import control, dot, effects, elementwise, indexing, reduction, shape

__all__ = ["control", "dot", "effects", "elementwise", "indexing", "reduction", "shape"]
