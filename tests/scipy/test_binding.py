"""How SciPy's functions are found, bound and refused."""

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, optimize, sparse, special

import defgrad as dg
from tests.scipy import listing


def test_the_manual_lists_what_is_covered():
    assert listing.updated_page() == listing.PAGE.read_text(), "Run python -m tests.scipy.listing"


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: special.mathieu_a(1, x), r"`scipy.special.mathieu_a`.*dg.overload.*dg.callback"),
        (lambda x: linalg.schur(x), "`scipy.linalg.schur`"),
        (lambda x: optimize.fmin(lambda y: (y - x).sum(), 0), "`scipy.optimize.fmin`.*minimize"),
    ],
)
def test_a_call_with_no_overload_is_named(function, text):
    with pytest.raises(dg.TraceError, match=text):
        dg.defn(function)(np.eye(2))


def test_scipy_itself_gets_numpys_arrays():
    assert float(dg.grad(lambda x: x * sparse.diags(dg.ones(3)).sum())(1.0)) == 3


@pytest.mark.filterwarnings("error")
def test_solvers_in_loops_and_comprehensions_are_traced_once():
    def total(k):
        y = np.ones(1)
        for day in range(500):
            y = integrate.solve_ivp(lambda t, y: -k * y / 500, (day, day + 1), y).y[:, -1]
        return y[0] + sum(integrate.quad(lambda x: k, 0, z)[0] for z in np.linspace(0, 1, 1000))

    assert float(dg.grad(total)(1.0)) == pytest.approx(500 - 1 / np.e)


def test_an_interpolant_as_an_argument_has_a_gradient_in_its_values():
    x = np.arange(5.0)
    gradient = dg.grad(lambda f: f(1.5))(interpolate.interp1d(x, x**2, "cubic"))
    np.testing.assert_allclose(gradient.y, interpolate.interp1d(x, np.eye(5), "cubic")(1.5))
