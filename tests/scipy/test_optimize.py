"""Roots, minima and fits."""

import math

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import brentq, curve_fit, fsolve, least_squares, minimize, newton

import defgrad as dg
from tests.scipy.agreement import agrees

X = np.linspace(0, 4, 12)
Y = 2.5 * np.exp(-1.3 * X) + 0.5 + 0.1 * np.random.default_rng(0).normal(size=12)
EXACT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "3-point"}
#: SciPy's own minima, and so their differences, have fewer digits than its roots.
ROUGH = {"value": 1e-6, "slope": 1e-4, "curvature": 1e-2}


def valley(x, a):
    return (a[0] - x[0]) ** 2 + a[1] * (x[1] - x[0] ** 2) ** 2 + a[0] * x[1] ** 2 / 100


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def test_roots_under_all_transforms():
    def roots(a):
        pair = fsolve(lambda x: [x[0] * np.cos(x[1]) - a[0], x[0] * x[1] - x[1] - a[1]], [1, 1])
        return brentq(lambda x: x**3 - a[0], 0, 4), pair

    agrees(roots, [4, 5], value=1e-8)


def test_other_roots():
    def roots(a):
        return (
            optimize.bisect(lambda x, a: math.cos(x) - x * a, 0, 2, args=(a,)),
            optimize.root_scalar(lambda x: x * x - a, x0=1.0).root,
            optimize.root_scalar(lambda x: (x * x - a, 2 * x), bracket=[0, 3], fprime=True).root,
            newton(lambda x: x**3 - a, 1.0),
            newton(lambda x: x * x - a * np.arange(1, 4), np.ones(3), lambda x: 2 * x),
            newton(lambda z: z * z + a, 1j, lambda z: 2 * z, fprime2=lambda z: 2),
            optimize.fixed_point(lambda x: np.cos(a * x), 0.5),
            optimize.root(lambda x: x + (x - x[::-1]) ** 3 / 2 - [a, 0], [0, 0]).x,
        )

    agrees(roots, 2.0, value=1e-8, thorough=False)


def test_a_bounded_minimum_under_all_transforms():
    def lowest(a):
        bounds = [(None, a[0] / 2), (0, 3)]
        found = minimize(valley, [-1.2, 1], (a,), jac="3-point", tol=1e-14, bounds=bounds)
        return found.x, found.fun

    agrees(lowest, [1, 100], **ROUGH)


def test_other_minima():
    def lowest(a):
        found = [
            minimize(valley, [-1.2, 1], (a,), jac="3-point", tol=1e-9),
            optimize.minimize_scalar(lambda x: np.cosh(x - a[0]) + 2 * a[0] * x),
            optimize.minimize_scalar(
                lambda x: (x - 3) ** 2, bounds=(0, a[0]), options={"xatol": 1e-10}
            ),
        ]
        return [(each.x, each.fun) for each in found]

    agrees(lowest, [1, 10], thorough=False, **ROUGH)


def test_a_minimum_that_is_not_unique_has_a_slope():
    def energy(k):
        return minimize(lambda x: k * (x[1] - x[0] - 1) ** 2 + (x[1] - x[0]) ** 2, [0, 0]).fun

    assert float(dg.grad(energy)(1.0)) == pytest.approx(0.25)


def test_fits():
    def fits(y, scale):
        bounds = [0, 0, -1], [10, 1.1, 3]
        robust = least_squares(
            lambda p: decay(X, *p) - y,
            [1, 1, 0],
            bounds=bounds,
            loss="soft_l1",
            f_scale=scale,
            **EXACT,
        )
        plain = curve_fit(decay, X, y, sigma=1 + X, method="trf", **EXACT)
        return robust.x, robust.cost, robust.fun, robust.jac, robust.active_mask, plain

    agrees(fits, Y, 0.1, thorough=False, **ROUGH)


def test_a_plain_loop_of_roots():
    def total(squares):
        roots = np.zeros(len(squares))
        for i in range(len(squares)):
            try:
                roots[i] = brentq(lambda x: x * x - squares[i], 0, 10)
            except ValueError:
                roots[i] = 0
        return roots.sum()

    squares = np.linspace(1, 150, 2000)
    expected = np.where(squares < 100, 0.5 / np.sqrt(squares), 0)
    np.testing.assert_allclose(dg.grad(total)(squares), expected, 1e-9)


@pytest.mark.parametrize(
    ("solve", "error", "text"),
    [
        (lambda a: brentq(lambda x: x * x + a, 0, 1), ValueError, "different signs"),
        (lambda a: brentq(lambda x: np.log(x - a / 2), 0, 3), ValueError, "NaN"),
        (lambda a: brentq(lambda x: x**9 - a, 0, 9, maxiter=3), RuntimeError, "3 iterations"),
        (lambda a: newton(lambda x: x * x + a, 0.3), RuntimeError, "50 iterations"),
        (lambda a: newton(lambda x: x * x + a, 0.0, lambda x: 2 * x), RuntimeError, "was zero"),
        (lambda a: curve_fit(decay, X, a * Y, maxfev=2), RuntimeError, "not found"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_failures_raise_as_in_scipy(solve, error, text):
    with pytest.raises(error):
        solve(1.0)
    with pytest.raises(error, match=text):
        dg.defn(solve)(1.0)


def test_failures_are_reported():
    def failures(a):
        return (
            optimize.root(lambda x: x * x + a, [0.5]),
            minimize(lambda x: a * x[0], [0.0]),
            optimize.minimize_scalar(lambda x: a * x),
            fsolve(lambda x: np.cosh(a * x), 1.0),
        )

    with pytest.warns(RuntimeWarning, match="good progress"):
        *results, _ = dg.defn(failures)(1.0)
    assert all(type(x) is optimize.OptimizeResult and not x.success for x in results)
    assert type(results[0].message) is str and "progress" in results[0].message


def test_a_failure_has_no_derivative_unless_it_is_not_used():
    def used(a, is_checked):
        found = optimize.root(lambda x: x * x + a, [0.5])
        return found.x[0] if found.success or not is_checked else a

    slope = dg.grad(used)
    assert float(slope(-4.0, False)) == pytest.approx(-0.25) and slope(1.0, True) == 1
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert np.isnan(slope(1.0, False))


@pytest.mark.parametrize(
    "option", [{"constraints": [{}]}, {"callback": print}, {"options": {"direc": 1}}]
)
def test_an_unsupported_option_names_itself(option):
    name = next(iter(option.get("options", option)))
    with pytest.raises(dg.TraceError, match=f"scipy.optimize.minimize.*{name}"):
        dg.defn(lambda a: minimize(valley, [0, 0], (a,), **option).x)(np.ones(2))


@pytest.mark.parametrize(
    "place",
    [
        lambda a: brentq(lambda x: x + 9 * np.sign(x - a), -5, 5),
        lambda a: minimize(lambda x: abs(np.arange(5) * a - x[0]).sum(), [0.3]).x[0],
    ],
    ids=["jump", "kink"],
)
def test_a_solution_at_a_jump_or_a_kink_has_no_derivative(place):
    with pytest.warns(RuntimeWarning, match="kink"):
        assert np.isnan(dg.grad(place)(1.0))
