"""Sparse Jacobians: finding the pattern, colouring it, and computing the entries.

Start at `jacobian`. `dependence` runs a derivative's graph on names in the place of numbers, with one
of `rules` for each primitive, and records in `links` which element reads which. `closure` turns that
into a pattern, and `colouring` chooses the passes. For `stencils` there is a shorter way.
Importing a module here imports `scipy.sparse`.
"""
