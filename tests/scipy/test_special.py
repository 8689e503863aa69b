"""`scipy.special` on traced values, against SciPy and mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import defgrad as dg
from tests.scipy.agreement import agrees

inf, nan = np.inf, np.nan

#: For each function, a list of its arguments at the edges of its formula.
EDGES = {
    "beta": [(2, 3), (-0.5, 0.5), (-2.5, 1.2), (-2.5, -0.7), (-3, 2), (-1, 2.5), (1e6, 0.5)],
    "binom": [(5, 2), (5, 7), (5, -1), (-2.5, 3), (1e12, 0.3), (0.3, 40), (-3, 1), (inf, 0)],
    "boxcox": [(2, 0), (0, 2), (0, 0), (0, -1), (inf, -2), (3, 1e-9), (-1, 2)],
    "ellipe": [-inf, -30, 0.5, 1, 2],
    "ellipk": [-1e200, 0, 1 - 1e-12, 1, 2],
    "erfcinv": [0, 1e-200, 1, 2, 3],
    "erfcx": [-30, -5, 0, 19, 21, 1e200, inf],
    "exprel": [-inf, -0.3, 0, 1e-9, 0.2, 700, inf],
    "factorial": [-1, 0, 4.5, 20, 200],
    "gammasgn": [-2.5, -1.5, -1, -0.0, 0, 3, nan],
    "huber": [(1, 0.5), (1, -3), (-1, 1)],
    "kl_div": [(1, 2), (0, 2), (2, 0), (-1, 2), (1, -inf)],
    "kn": [(1, 2), (2, 0)],
    "loggamma": [-0.5, 0, 3],
    "poch": [(1.5, 2), (0, 2), (-3, 2), (-2, 0.5), (0.5, -1.5)],
    "pseudo_huber": [(1, 1e-9), (0, 1), (-1, 1), (1, inf)],
    "rel_entr": [(1, 1 + 1e-9), (1e-200, 1e200), (0, 0), (1, 0), (-1, nan)],
    "rgamma": [-180, -2.5, -2, 0, 31, 200],
    "voigt_profile": [(1, 1, 1), (1, 0, 1), (1, 1, 0), (0, 0, 0), (inf, 1, 1)],
}


@pytest.mark.parametrize("name", EDGES)
def test_values_at_the_edges(name):
    """Not compiled, and at one shape, so that the functions share their kernels."""
    xs = [np.resize(x, 8) for x in np.atleast_2d(np.array(EDGES[name], float).T)]
    np.testing.assert_allclose(getattr(dg.special, name)(*xs), getattr(special, name)(*xs), 1e-9)


#: The hosted functions, by how many arguments they take. Each has its own derivative rules.
HOSTED = {
    1: "airy dawsn exp1 expi j0 j1 k0 k0e k1 k1e lambertw wofz y0 y1 zeta",
    2: "gammaincc gammainccinv ive iv kv kve stdtr stdtrit yv",
    3: "betaincc betaincinv hyp1f1",
    4: "hyp2f1",
}


@pytest.mark.parametrize("count", HOSTED)
def test_hosted_slopes(count):
    def f(*xs):
        return [getattr(special, name)(*xs) for name in HOSTED[count].split()]

    agrees(f, *[1.3, 0.8, 2.1, 0.35][-count:], thorough=False)


def test_a_hosted_function_under_every_transform():
    agrees(special.jv, 1.5, [0.3, 4.0])


@pytest.mark.parametrize("name", [x for x in dg.special.__all__ if x.startswith("eval_")])
def test_polynomials(name):
    shapes = {"gegenbauer": [0.7], "genlaguerre": [0.7], "jacobi": [1.2, 0.7]}
    args = np.arange(8), *shapes.get(name.split("_")[-1], []), 0.3
    np.testing.assert_allclose(
        getattr(dg.special, name)(*args), getattr(special, name)(*args), 1e-10
    )


def test_a_high_degree_is_a_loop():
    agrees(lambda x: special.eval_legendre(20, x), 0.3)


def test_functions_that_are_not_ufuncs_and_lists():
    def f(x):
        return (
            special.logsumexp([x[0], 1.0], b=x),
            special.log_softmax(x, axis=0),
            special.polygamma(n=1, x=x),
            special.multigammaln(x + 1, d=3),
            special.spherical_jn([0, 2], x, derivative=True),
            special.lambertw(-x, -1, tol=1e-12),
            special.zeta(x + 1, q=x),
            special.gammaln([x[0], 2.0]),
        )

    x = np.array([0.4, 1.7])
    for got, wanted in zip(dg.defn(f)(x), f(x), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-12, strict=True)


@pytest.mark.parametrize(
    ("f", "exact", "x"),
    [
        (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-20, 3, 1e6]),
        (lambda x: special.boxcox(x, 3), lambda x: (x**3 - 1) / 3, [1e-8, 1.1]),
        (special.dawsn, lambda x: x * mp.hyp1f1(1, 1.5, -x * x), [1, 8.1, -1e4]),
        (
            lambda a: special.gammainc(a, 3.0),
            lambda a: mp.gammainc(a, 0, 3, regularized=True),
            [1e-3, 3, 50],
        ),
    ],
    ids=["erfcx", "boxcox", "dawsn", "gammainc"],
)
def test_derivatives_in_the_tails(f, exact, x):
    got = dg.vmap(dg.value_and_grad(dg.grad(f)))(np.array(x, float))
    with mp.workdps(60):
        for order, rtol in ((1, 1e-10), (2, 1e-7)):
            wanted = [float(mp.diff(exact, y, order)) for y in x]
            np.testing.assert_allclose(got[order - 1], wanted, rtol)


def test_exact_results_of_python_integers():
    f = dg.defn(lambda n: (special.comb(n, 2, exact=True), special.factorial(n, exact=True)))
    assert f(5) == (10, 120)
    assert dg.special.comb(4, np.arange(8), repetition=True).tolist()[-2:] == [84, 120]


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: special.comb(x, 2, exact=True), dg.TraceError, "comb` does not support `exact"),
        (lambda x: special.factorial(x, extend="complex"), dg.TraceError, "extend='complex'"),
        (lambda x: special.mathieu_a(1, x), dg.TraceError, "`scipy.special.mathieu_a`"),
        (lambda x: special.eval_legendre(x, 0.3), ValueError, "degree"),
        (lambda x: special.multigammaln(x, 3), ValueError, r"a > \(d - 1\) / 2"),
    ],
)
def test_errors(f, error, message):
    with pytest.raises(error, match=message):
        dg.defn(f)(0.5)
