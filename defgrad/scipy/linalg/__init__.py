"""Overloads of `scipy.linalg`, built on `ops.linalg`.

They add SciPy's conventions: which triangle is read, the forms of the results, and the errors.
"""

from defgrad.scipy.linalg import banded, equations, factors, solving, spectra, structured
