"""`vmap`, from graph to graph. Start at `batcher`; the rules are in `rules/`.

A batched value has its batch on axis 0.
"""

from defgrad.batching import rules

__all__ = ["rules"]
