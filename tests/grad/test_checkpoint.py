import functools

import numpy as np
import pytest

import defgrad as dg

W = np.random.default_rng(0).standard_normal((5, 3, 3))


def layer(w, x):
    return dg.tanh(x @ w)


@pytest.mark.parametrize("policy", ["all", "cheap"])
def test_it_changes_no_derivative_and_repeats_no_effect(policy):
    seen = []

    def f(w, x):
        return dg.checkpoint(
            lambda x: layer(w[1], dg.hook(layer(w[0], x), seen.append)), policy=policy
        )(x).sum()

    dg.grad(f)(W, W[0])
    assert len(seen) == 1
    dg.check_grads(dg.vmap(f, (None, 0)), (W, W[:2]))


def test_the_cheap_policy_keeps_products():
    def products(policy):
        f = dg.checkpoint(lambda w: layer(w, layer(w, W[0])).sum(), policy=policy)
        return str(dg.value_and_grad(f).trace(W[1])).count("= dot")

    assert products("all") == products("cheap") + 2


def test_a_sequence():
    def f(w, x, every):
        return dg.checkpoint_sequential(
            [functools.partial(layer, one) for one in w], x, every=every
        ).sum()

    expected = dg.grad(lambda w, x: functools.reduce(lambda x, one: layer(one, x), w, x).sum())(
        W, W[0]
    )
    for every in (1, 2, 9):
        np.testing.assert_allclose(dg.grad(f)(W, W[0], every), expected, atol=1e-12)
    assert float(f(W, W[0], 2)) == pytest.approx(float(dg.defn(f)(W, W[0], 2)))
