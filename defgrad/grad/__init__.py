"""Derivatives, from graph to graph.

Start at `reverse`, which extends a graph with its own backward pass, and `forward`. `masks` is why
an unused value contributes exactly nothing. `partition` decides what a backward pass stores and
what it recomputes. The rules are in `rules/`, declared with the decorators of `registry`.
"""

from defgrad.grad import rules

__all__ = ["rules"]
