"""Overloads of SciPy's functions, one module for each of its own. Start at `binding`.

`flow.overloads.registry` imports one once the user has imported that module of SciPy.
"""
