"""Overloads of `scipy.optimize`.

`scalar_roots`, `systems`, `minima` and `fitting` have SciPy's interface, and `dogleg`, `descent`,
`line_minimum` and `marquardt` are the iterations behind them. `optimum` differentiates a minimum.
"""

from defgrad.scipy.optimize import fitting, minima, scalar_roots, systems
