"""Logistic functions that are written out."""

import mpmath as mp
import numpy as np
import pytest

import defgrad as dg

FORMS = {
    "plain": lambda x, exp: 1 / (1 + exp(-x)),
    "falling": lambda x, exp: 3 / (exp(2 * x) + 1),
    "ratio": lambda x, exp: exp(x) / (1 + exp(x)),
    "power": lambda x, exp: (1 + exp(-x)) ** -2,
    "swish": lambda x, exp: x / (1 + exp(-x)),
    "density": lambda x, exp: exp(-x) / (1 + exp(-x)) ** 2,
}


@pytest.mark.parametrize("name", FORMS)
def test_value_and_derivative(name):
    form, x = FORMS[name], np.array([-120, -20, -1, 0.5, 20, 120], "float32")
    got = dg.vmap(dg.value_and_grad(lambda x: form(x, np.exp)))(x)
    with mp.workdps(40):
        wanted = [
            [float(mp.diff(lambda t: form(t, mp.exp), float(t), n)) for t in x] for n in (0, 1)
        ]
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-37)


def test_a_broadcast_divisor_inside_a_loop():
    def f(gate, v):
        return dg.fori_loop(0, 2, lambda i, v: v / (1 + np.exp(-gate)), v).sum()

    assert dg.grad(f)(-1000.0, np.ones(3)) == 0
    assert dg.grad(f)(0.0, np.ones(3)) == 0.75


def test_look_alikes_keep_their_meaning():
    def f(x):
        return [1 / (2 + np.exp(x)), 1 / (1 - np.exp(x)), 1 / (1 + np.exp(x)) ** -1, abs(x) ** 3]

    np.testing.assert_allclose(dg.defn(f)(-0.5), f(-0.5))
