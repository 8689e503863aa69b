"""Elementwise derivatives at the points where the plain chain rule goes wrong."""

import math

import mpmath as mp
import numpy as np
import pytest

import defgrad as dg
from defgrad import special

f32, INF = np.float32, math.inf


def second(f):
    return dg.grad(dg.grad(f))


CASES = {
    "unused branch": (lambda x: dg.where(x > 1, dg.sqrt(x - 1), 3 * x), 0.5, 3),
    "unused special functions": (
        lambda x: dg.where(x > 0, special.ndtri(x) + special.gamma(x) + dg.acosh(x), x),
        -1.0,
        1,
    ),
    "unused element": (lambda x: dg.log(x + np.array([0.0, 2.0]))[1], 0.0, 0.5),
    "replaced NaN": (lambda x: dg.nan_to_num(dg.sqrt(x)) + dg.fmax(dg.log(x), x), -1.0, 1),
    "a zero with a derivative": (dg.grad(lambda x: (dg.sqrt(x) - 2) ** 2), 4.0, 0.125),
    "xlogy(0, y)": (lambda y: special.xlogy(0, y), 0.0, 0),
    "xlogy(x, 3)": (lambda x: special.xlogy(x, 3), 0.0, math.log(3)),
    "xlog1py(0, y)": (lambda y: special.xlog1py(0, y), -1.0, 0),
    "logaddexp of nothing": (lambda x: dg.logaddexp(dg.logaddexp(x - INF, x - INF), x), 1.5, 1),
    "logaddexp at a tie": (dg.grad(lambda x: dg.logaddexp(x, 2.0)), 2.0, 0.25),
    "powers of zero": (lambda x: (x ** np.array([0.0, 1.0, 2.0])).sum(), 0.0, 1),
    "powers of zero, twice": (dg.grad(lambda x: (x ** np.array([0.0, 1.0, 2.0])).sum()), 0.0, 2),
    "zero to a power": (lambda y: 0.0**y, 2.0, 0),
    "infinity to a power": (lambda y: INF**y, -2.0, 0),
    "hypot at the origin": (lambda x: dg.hypot(x, x), 0.0, 0),
    "atan2 at the origin": (lambda x: dg.atan2(x, 0.0) + dg.angle(x * 1j), 0.0, 0),
    "abs at zero": (lambda x: abs(x) + abs(x * 1j), 0.0, 0),
    "squared abs": (
        dg.grad(lambda x: abs(x) ** 2 + abs(x * 2j) ** 2 + dg.hypot(x, x) ** 2),
        0.0,
        14,
    ),
    "i0": (special.i0, 0.0, 0),
    "i1": (special.i1, 0.0, 0.5),
    "i1e": (special.i1e, 0.0, 0.5),
    "sinc twice": (dg.grad(dg.sinc), 0.0, -(math.pi**2) / 3),
    "sinc near zero": (dg.sinc, f32(1e-5), -3.28987e-5),
    "tanh thrice": (second(dg.tanh), 0.0, -2),
    "log_ndtr thrice": (
        second(special.log_ndtr),
        -1.0,
        float(mp.diff(lambda x: mp.log(mp.ncdf(x)), -1, 3)),
    ),
    "expit tail": (special.expit, f32(20), 2.06115e-9),
    "tanh tail": (dg.tanh, f32(10), 8.24461e-9),
    "expm1 tail": (dg.expm1, f32(-20), 2.06115e-9),
    "complex tan tail": (lambda x: dg.tan(x + 20j).real, 0.0, 4 * math.exp(-40)),
    "asinh of a large number": (lambda x: dg.asinh(dg.exp(x)), f32(50), 1),
    "acosh of a large number": (lambda x: dg.acosh(dg.exp(x)), f32(50), 1),
    "hypot of large numbers": (lambda x: dg.log(dg.hypot(dg.exp(x), 1)), f32(50), 1),
    "written-out expit": (lambda x: 1 / (1 + dg.exp(-x)), f32(-120), 0),
    "clip": (lambda x: -3 * dg.clip(x, 0, 1), 0.5, -3),
    "clip at a bound": (lambda x: dg.clip(x, 0, 1), 1.0, 1),
    "remainder by a rounded quotient": (lambda y: 1.0 % y, 0.1, -9),
    "rounding": (lambda x: dg.round(x, 1) + x // 0.3 + dg.sign(x) + dg.trunc(x), 1.26, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes(name):
    f, x, wanted = CASES[name]
    both = dg.defn(lambda x: [dg.grad(f)(x), dg.jvp(f, [x], [dg.ones_like(x)])[1]])
    np.testing.assert_allclose(both(np.asarray(x)), [wanted] * 2, rtol=1e-5)


def test_an_undefined_product_is_not_zero():
    got = float(dg.grad(lambda x: dg.sqrt(x) ** 2)(0.0))
    assert math.isnan(got) or got == 1


def test_hessian_of_a_power_at_exponent_zero():
    got = dg.hessian(lambda v: v[0] ** v[1])(np.array([4.0, 0.0]))
    np.testing.assert_allclose(got, [[0, 0.25], [0.25, math.log(4) ** 2]], atol=1e-15)


def test_limits_at_infinity():
    flat = [dg.tanh, dg.atan, dg.asinh, special.expit, special.erf, special.ndtr, special.i0e]
    slopes = {
        **{f: [0, 0] for f in flat},
        special.log_expit: [1, 0],
        lambda x: dg.hypot(x, 2): [-1, 1],
        lambda x: dg.atan2(2, x): [0, 0],
        lambda x: dg.logaddexp(x, 2): [0, 1],
    }
    derivatives = dg.defn(dg.vmap(lambda x: [(dg.grad(f)(x), second(f)(x)) for f in slopes]))
    got = derivatives(np.array([-INF, INF]))
    np.testing.assert_array_equal(got, [(first, [0, 0]) for first in slopes.values()])


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "acosh", "atanh", "asinh"])
def test_the_sign_of_zero_picks_the_side_of_a_branch_cut(name):
    f, on_imaginary_axis = getattr(dg, name), name == "asinh"

    def slopes(zero):
        parts = [(side, -2.0) if on_imaginary_axis else (-2.0, side) for side in (zero, -zero)]
        z = np.array([complex(*part) for part in parts])
        return dg.jvp(f, [z], [np.ones(2, complex)])[1]

    np.testing.assert_allclose(slopes(0.0), slopes(1e-12), atol=1e-9)


def test_higher_derivatives_in_double_precision():
    oracles = {
        dg.sinc: mp.sincpi,
        special.i1: lambda x: mp.besseli(1, x),
        special.i0e: lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
        special.i1e: lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
        special.log_ndtr: lambda x: mp.log(mp.ncdf(x)),
    }
    x = np.array([-40.3, -27.1, -24.9, -8.1, -7.9, -0.49, 1e-3, 0.51, 1.01, 5.2])
    got = dg.vmap(lambda x: [second(f)(x) for f in oracles])(x)
    with mp.workdps(40):
        wanted = [[float(mp.diff(f, mp.mpf(t), 2)) for t in x] for f in oracles.values()]
    np.testing.assert_allclose(got, wanted, rtol=1e-12)
