"""The parts of NumPy that need overloads, or whose results depend on the data in their form."""

import math
import operator

import numpy as np
import numpy.polynomial as npp
import pytest

import defgrad as dg
from tests.scipy.agreement import agrees

X = np.array([1.3, -3.1, 0.6, 2.2])
M = np.array([[0.7, 1.9, 1.2], [2.3, 0.4, 1.6]])
BASES = {
    npp.Polynomial: (npp.polynomial, "poly"),
    npp.Chebyshev: (npp.chebyshev, "cheb"),
    npp.Legendre: (npp.legendre, "leg"),
    npp.Laguerre: (npp.laguerre, "lag"),
    npp.Hermite: (npp.hermite, "herm"),
    npp.HermiteE: (npp.hermite_e, "herme"),
}


def same(f, *args):
    """Values, shapes and dtypes."""
    pairs = zip(*map(dg.tree.leaves, (dg.defn(f)(*args), f(*args))), strict=True)
    for i, (ours, theirs) in enumerate(pairs):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12, err_msg=f"result {i}", strict=True)


def test_joining_and_conversion():
    def f(x, m):
        return (
            (np.r_[x, 1, x[0]], np.r_[0 : x[0] : 3j, 1:3], np.r_["1", m, m], np.r_["0,2", x, x]),
            (np.c_[x, x * 2], np.c_[m, x[:2]], np.r_["1,2,0", x, [1, 2, 3, x[0]]]),
            (np.fromiter((a * a for a in x), float), np.fromiter(x, float, 2)),
            (np.require(x, float, "C"), np.asarray_chkfinite(x), np.real_if_close(x + 1e-17j)),
            np.histogramdd(m.T, (2, 3), [(0, 3), (0, 3)], weights=x[:3] ** 2, density=True),
        )

    agrees(f, X, M, thorough=False)
    same(lambda x: np.r_[x, 1.0], X.astype(np.float32))


def test_the_methods_of_ufuncs():
    def f(x, m):
        return (
            (
                np.subtract.reduce(x),
                np.logaddexp.reduce(m, None),
                np.hypot.reduce(m, 1, keepdims=True),
            ),
            np.divide.reduce(m, where=m > 1, initial=x[0]),
            (np.logaddexp.accumulate(x), np.power.accumulate(m, 1), np.fmax.accumulate(x)),
            (np.add.reduceat(x, [0, 3, 1, 1]), np.multiply.reduceat(m, [0, 2], axis=1)),
        )

    agrees(f, X, M)


def test_the_methods_of_integer_ufuncs():
    def f(n, at):
        return (
            (
                np.gcd.reduce(n),
                np.gcd.reduce(n[:1]),
                np.lcm.accumulate(n),
                np.bitwise_xor.reduce(n),
            ),
            (np.logical_or.accumulate(n > 0), np.bitwise_and.reduce(n[:0])),
            (np.maximum.reduceat(n, at), np.add.reduceat(n > 0, at)),
        )

    same(f, np.array([-12, 18, 30, 8], np.int32), np.array([0, 2]))


def test_polynomials_with_the_highest_power_first():
    def f(x, m):
        p = np.poly1d(x)
        return (
            (np.roots(x) + 0j, np.poly(x), np.poly(m[:, :2]), np.polymul(x, [0, 1, x[0]])),
            (np.polydiv(x, m[0]), np.polydiv(m[0], x), p(m), (p * p - 2).deriv().integ().coeffs),
        )

    agrees(f, X, M, thorough=False)


def test_a_result_is_real_until_a_run_shows_otherwise():
    def f(x):
        return np.emath.sqrt(x), np.emath.arccos(x), np.emath.logn(2, x), np.roots([1, 0, -x[0]])

    compiled = dg.defn(f)
    for x in (np.array([0.5, 0.2]), np.array([-0.5, 2.0])):
        for ours, theirs in zip(compiled(x), f(x), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-12, 1e-15)
    same(lambda x: np.emath.power(x, 1.5), M)
    assert dg.grad(lambda a: np.roots([1, 0, -a]).max())(4.0) == pytest.approx(0.25)


@pytest.mark.skipif(not hasattr(math, "fma"), reason="Python 3.13 has them")
def test_fma_and_sumprod():
    agrees(lambda x: [math.fma(x[0], x[1], x[2]), math.sumprod(x, [1, 2, x[0], 4])], X)
    assert dg.defn(lambda a, b: math.fma(a, a, b))(0.1, -(0.1**2)) == math.fma(0.1, 0.1, -(0.1**2))


@pytest.mark.parametrize("cls", BASES)
def test_the_functions_of_each_basis(cls):
    module, prefix = BASES[cls]

    def f(c, m):
        def call(name, *args, **kwargs):
            return getattr(module, prefix + name)(*args, **kwargs)

        return (
            (
                call("val", m, c),
                call("val", c, [1, 2, 3]),
                call("val", 0.3, m),
                call("vander", c, 3),
            ),
            (call("mul", c, m[0]), call("div", c, m[0]), call("sub", c, [1, 0]), call("mulx", c)),
            (call("der", c, 2, 0.5), call("int", m, 2, [c[0]], c[1], 2, 1), call("fromroots", c)),
            (call("companion", c), call("roots", call("fromroots", c)), call("line", c[0], c[1])),
            cls(c, [0, 2]).convert(kind=npp.Hermite).coef,
        )

    same(f, X, M)


def test_the_other_functions_of_a_basis():
    cheb, long = npp.chebyshev, np.cos(np.arange(30))

    def f(c, m):
        return (
            (
                cheb.chebval(m / 3, long * c[0]),
                cheb.chebval2d(c, c, m),
                cheb.chebgrid2d(c, m[0], m),
            ),
            (
                cheb.chebvander2d(c, c, [1, 2]),
                cheb.cheb2poly(c),
                cheb.poly2cheb(c),
                cheb.chebpow(c, 2),
            ),
            (cheb.chebfit(c, c**4, [0, 2], w=c), npp.polynomial.polyvalfromroots(m, c)),
        )

    agrees(f, X, M, thorough=False)


def test_the_classes():
    fixed = npp.Legendre([1, 2, 3], [0, 4])

    def f(c):
        p = npp.Legendre(c, domain=[0, 4])
        q = (fixed * p - 2) / c[0] + c[1] * fixed - (-p) ** 2
        fit = npp.Polynomial.fit(c, c**3, 2)
        return (
            (fixed(c), q(c), q.deriv().integ(k=1, lbnd=c[0]).coef, p(fixed).coef, (q % p).coef),
            (fit(0.5), fit.convert().coef, npp.Chebyshev.fromroots(c).roots().real),
        )

    same(f, X)
    result = dg.defn(lambda c: npp.Hermite(c, [0, 1]).deriv())(X)
    assert type(result) is npp.Hermite and result == npp.Hermite(X, [0, 1]).deriv()


DATA = np.ma.masked_invalid([[1.0, np.nan, 3.0, 0.0], [np.nan, np.nan, -2.0, 5.0]])


def test_a_constant_masked_array():
    def f(x):
        r = (DATA - x) * x
        while abs(r).max() > 9 and isinstance(r, np.ma.MaskedArray):
            r = r / 2
        return (
            (r.sum(), np.mean(r**2), np.std(r), r.var(ddof=1), r.max(), np.ma.min(r), r.prod()),
            (np.log(x * DATA).sum(), (x / DATA).mean(), np.add(x, DATA).sum(), (DATA > x).sum()),
            (r.mean(0).filled(7), r.std(1).filled(0), np.sqrt(r).mask, r.count(), r[0, 2]),
            (np.ma.masked_less(x, 0).mean(), np.ma.array(x, mask=[0, 1, 0, 0]).cumsum().filled(0)),
        )

    with np.errstate(all="ignore"):
        agrees(f, X, thorough=False)
    result = dg.defn(lambda x: DATA * x)(X)
    assert result.tolist() == (DATA * X).tolist()
    with pytest.raises(dg.DTypeError, match="filled"):
        dg.defn(lambda m: m * m)(DATA)


@pytest.mark.parametrize(
    ("f", "error", "text"),
    [
        (lambda x: np.dot(x, DATA[0]), dg.DTypeError, "lose its mask"),
        (lambda x: np.dot(DATA * x, x), dg.DTypeError, "lose its mask"),
        (lambda x: np.asarray(DATA * x), dg.DTypeError, "lose its mask"),
        (lambda x: operator.iadd(x, DATA[0]), dg.DTypeError, "lose its mask"),
        (lambda x: np.ma.median(DATA * x), dg.TraceError, "np.ma.median"),
        (lambda x: (DATA * x).data, dg.TraceError, "filled"),
        (lambda x: DATA[0][x.argmin()], dg.TraceError, "is masked"),
        (lambda x: np.roots(x - x[0]), dg.TraceError, "leading coefficient"),
        (lambda x: np.asarray_chkfinite(x / 0), ValueError, "infinity"),
        (lambda x: np.add.reduceat(x, [4]), IndexError, "out of bounds"),
        (lambda x: np.subtract.reduce(x[:0]), ValueError, "no identity"),
        (lambda x: np.subtract.reduce(x[x > 0]), dg.TraceError, "subtract.reduce"),
        (lambda x: npp.Polynomial(x) + npp.Polynomial(x, [0, 1]), TypeError, "domains differ"),
    ],
)
def test_errors(f, error, text):
    with pytest.raises(error, match=text):
        dg.defn(f)(X)
