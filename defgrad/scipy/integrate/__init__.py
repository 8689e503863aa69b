"""Overloads of `scipy.integrate`.

For differential equations, start at `ivp`, which has SciPy's interface. `stepping` chooses the steps
of a method from `explicit`, `radau` or `switching`, and `adjoint` differentiates them. `quadrature`
integrates functions, and `samples` tables.
"""

from defgrad.scipy.integrate import ivp, quadrature, samples
