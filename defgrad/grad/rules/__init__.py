"""Derivative rules, a family a file. Importing a module registers its rules."""

from defgrad.grad.rules import (
    control,
    custom,
    dot,
    elementwise,
    indexing,
    loops,
    reduction,
    shape,
    sort,
)

__all__ = [
    "control",
    "custom",
    "dot",
    "elementwise",
    "indexing",
    "loops",
    "reduction",
    "shape",
    "sort",
]
