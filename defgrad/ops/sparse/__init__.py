"""Sparse matrices with traced entries on a concrete pattern. Start at `matrix`.

All that concerns the pattern is done while tracing, by NumPy and SciPy, and leaves gathers and scatters
of the entries in the graph. Importing a module here imports `scipy.sparse`.
"""
