"""Integrals of functions and of samples."""

import numpy as np
import pytest
from scipy import integrate
from scipy.integrate import quad

import defgrad as dg
from tests.scipy.agreement import agrees


def test_all_transforms():
    agrees(lambda a, b: quad(lambda x, k: np.exp(-k * x * x), a, b, (a,))[0], 0.5, 2.0)


@pytest.mark.parametrize(
    ("integral", "value", "slope"),
    [
        (
            lambda a: quad(lambda x: x**3 / (np.exp(a * x) - 1), 0, np.inf),
            np.pi**4 / 240,
            -(np.pi**4) / 120,
        ),
        (lambda a: quad(lambda x: x / np.sqrt(a * a - x * x), 0, a), 2, 1),
        (lambda a: quad(lambda x: np.log(a * x), 1, 0), 1 - np.log(2), -0.5),
        (lambda a: quad(lambda x: 1.0 if x < 0.7 else 3.0, 0, a), 4.6, 3),
        (lambda a: quad(lambda x: 1.0 if x < a else 0.0, -1, 5, points=[a]), 3, 1),
        (lambda a: quad(lambda x: (a - 2) * np.cos(40 * x), 0, 5), 0, np.sin(200) / 40),
        (lambda a: quad(np.exp, 2, a), 0, np.exp(2)),
    ],
    ids=["tail", "moving pole", "backwards", "jump", "moving jump", "zero", "empty"],
)
def test_hard_integrals(integral, value, slope):
    found = dg.value_and_grad(lambda a: integral(a)[0])(2.0)
    np.testing.assert_allclose(found, (value, slope), 1e-6, 1e-9)


def test_vectors_and_areas():
    def integrals(a):
        waves = integrate.quad_vec(lambda x: np.exp(-a * x * x * (1 + 1j)), -np.inf, np.inf)
        area = integrate.dblquad(lambda y, x: np.sin(a[0] * x * y), 0, a[1], 0, lambda x: a[0] * x)
        return waves[0], area[0]

    agrees(integrals, [0.5, 2.0], value=1e-8, thorough=False)


def test_a_divergent_integral_warns():
    with pytest.warns(integrate.IntegrationWarning, match="diverge"):
        dg.defn(lambda a: quad(lambda x: a / x, 0, 1))(1.0)


def test_a_weight_is_refused_by_name():
    with pytest.raises(dg.TraceError, match="weight='cos'"):
        dg.defn(lambda a: quad(lambda x: a, 0, 1, weight="cos", wvar=1))(1.0)


def test_samples():
    def integrals(y, x):
        simpsons = integrate.simpson(y, x), integrate.simpson(y[:, :5].T, dx=x[1], axis=0)
        running = integrate.cumulative_trapezoid(y, x, initial=0)
        return simpsons, running, integrate.trapezoid(y, x), integrate.simpson(y, axis=0)

    agrees(integrals, np.arange(12).reshape(2, 6) ** 2, np.arange(6) ** 1.5, thorough=False)
