"""Constant powers as products and square roots."""

import numpy as np
import pytest

import defgrad as dg

EXPONENTS = [0.5, -0.5, 1.5, -1.5, 0.25, -0.75, 7.75, -2.5]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_are_those_of_pow(dtype):
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, 1, *np.logspace(-37, 38, 200)], dtype)
    program = dg.defn(lambda x: [x**c for c in EXPONENTS]).compile(x)
    assert "stablehlo.power" not in program.stablehlo()
    info = np.finfo(dtype)
    for c, got in zip(EXPONENTS, program(x), strict=True):
        wanted = np.power(x, np.full_like(x, c))
        np.testing.assert_allclose(got, wanted, rtol=16 * info.eps, atol=info.tiny)
        assert not np.signbit(np.asarray(got)[:4]).any()


def test_other_exponents_stay():
    assert "stablehlo.power" in dg.defn(lambda x: x**1.3).compile(np.ones(3)).stablehlo()


def test_derivatives_have_no_pow_either():
    program = dg.grad(dg.grad(lambda x: x**2.5)).compile(4.0)
    assert "stablehlo.power" not in program.stablehlo()
    assert program(4.0) == 7.5
