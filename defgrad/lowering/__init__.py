"""From graphs to XLA, through `jax.lax`.

`emit` walks a graph and calls the rules in `rules/`. `executable` compiles and runs the result.
`eager` runs single operations, `status` carries run-time failures out of a program, and `devices`
says where things run.
"""

from defgrad.lowering import rules

__all__ = ["rules"]
