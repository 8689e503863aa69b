"""`scipy.interpolate` on traced values, against SciPy."""

import numpy as np
import pytest
import scipy.interpolate as si

import defgrad as dg
from tests.scipy.agreement import agrees

rng = np.random.default_rng(1)
X, Y = np.cumsum(rng.uniform(0.5, 1, 7)), rng.normal(size=(7, 2))
#: Points inside, outside, on knots, and not a number.
Q = np.array([[-0.3, X[0], 2.2, np.nan], [X[3], 4.2, X[-1], 7.7]])
INSIDE = np.array([1.1, 2.2, 4.2])


def uses(s, q):
    return [
        (s(q), s(q, 3), s(q, extrapolate=False), s.derivative(2).c, s.antiderivative().c),
        (s.integrate(q[1, 3], q[0, 0]), s.integrate(-9, q[1, 1], extrapolate="periodic")),
    ]


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


CUBIC, SPLINE = si.CubicSpline(X, Y.T, axis=1), si.make_interp_spline(X, Y)
LINE = si.interp1d(X, Y, "quadratic", axis=0, bounds_error=False, fill_value=(1, 2))
GRID = si.RegularGridInterpolator((X, [1, 0]), Y, bounds_error=False, fill_value=None)

VALUES = {
    "piecewise": lambda x, y, q: uses(CUBIC, q),
    "cubics": lambda x, y, q: [
        si.CubicSpline(x, y, bc_type=("clamped", (2, y[0]))).c,
        si.CubicSpline(x[:3], y[:3]).c,
        si.CubicSpline(x, closed(y), bc_type="periodic").c,
        si.PchipInterpolator(x, y).c,
        uses(si.CubicHermiteSpline(x, y, y**2), q)[0][3:],
    ],
    "b-splines": lambda x, y, q: [SPLINE(q, 1), uses(si.BSpline(x, y.T, 2, axis=1), q)],
    "fits": lambda x, y, q: [
        si.make_interp_spline(x, y, bc_type="natural").c,
        si.make_interp_spline(x, closed(y), 2, bc_type="periodic").c,
    ],
    "samples": lambda x, y, q: [
        [
            si.interp1d(x[::-1], y.T, kind, fill_value="extrapolate")(q[1])
            for kind in ("next", "nearest")
        ],
        (si.interp1d(X, y[:, 0], bounds_error=False)(Q), LINE(q)),
    ],
    "grids": lambda x, y, q: [
        (GRID(q.T), GRID((q[0], 0.2), "nearest")),
        si.interpn((x, x[1::-1]), y, q.T - [0, X[3] - 1], bounds_error=False, fill_value=5),
    ],
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    ours, theirs = dg.defn(VALUES[name])(X, Y, Q), VALUES[name](X, Y, Q)
    for x, y in zip(dg.tree.leaves(ours), dg.tree.leaves(theirs), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, 1e-10, 1e-12)


def test_every_transform_in_knots_values_and_points():
    agrees(lambda x, y, q: si.CubicHermiteSpline(x, y, y)(q), X, Y[:, 0], INSIDE)


def test_the_gradient_of_a_fit():
    agrees(lambda x, y, q: si.make_interp_spline(x, y, 2)(q), X, Y[:, 0], INSIDE, thorough=False)


def test_flat_data_have_a_finite_gradient_under_pchip():
    gradient = dg.grad(lambda y: si.PchipInterpolator(X, y)(INSIDE).sum())(np.ones(7))
    np.testing.assert_allclose(gradient.sum(), len(INSIDE))


def test_interpolants_come_out_as_scipys_and_go_in_again():
    def build(y):
        made = si.PchipInterpolator(X, y), si.BSpline(X, y, 1), si.interp1d(X, y)
        return [*made, si.RegularGridInterpolator((X,), y)]

    ours, theirs = dg.defn(build)(Y[:, 0]), build(Y[:, 0])
    assert list(map(type, ours)) == list(map(type, theirs))
    expected = [s(INSIDE) for s in theirs]
    np.testing.assert_allclose([s(INSIDE) for s in ours], expected)
    np.testing.assert_allclose(
        dg.defn(lambda all, q: [s(q) for s in all])(theirs, INSIDE), expected
    )


def test_a_loop_reads_an_interpolant_and_a_change_to_scipys_is_seen():
    outer = si.CubicSpline(X, Y[:, 0])

    def march(y):
        inner, t, total = si.interp1d(X, y), y[0] * 0 + 1, 0.0
        while t < 4:
            t, total = t + 0.5, total + inner(t) * outer(t)
        return total

    compiled = dg.defn(march)
    for _ in range(2):
        np.testing.assert_allclose(compiled(Y[:, 1]), march(Y[:, 1]))
        outer.c[...] *= 2


def test_points_of_traced_length():
    def f(q):
        return si.interp1d(X, Y.T)(q[q < 5]).sum(1)

    np.testing.assert_allclose(dg.defn(f)(Q[1]), f(Q[1]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: si.PchipInterpolator(-x, Y).c, ValueError, "increasing"),
        (lambda x: si.interp1d(X, X)(x + 1), ValueError, "outside the range"),
        (lambda x: si.interpn((X,), X, x + 1), ValueError, "outside the grid"),
        (lambda x: si.CubicSpline(x, Y[1:]), ValueError, "7 values"),
        (lambda x: si.PchipInterpolator(X, x).roots(), TypeError, "roots"),
        (lambda x: si.interpn((X,), x, [2.0], "pchip"), TypeError, "pchip"),
        (lambda x: si.BPoly([[1.0]], [0, 1])(x), TypeError, "BPoly"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(X)
