"""Overloads of `scipy.interpolate`.

An interpolant with traced data is a `Holder`, which stands for SciPy's object: start at `holders`.
"""

from defgrad.scipy.interpolate import bsplines, cubic, grids, piecewise, samples
