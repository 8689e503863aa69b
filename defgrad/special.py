"""Special functions, under SciPy's names."""

from defgrad.ops.special import *
