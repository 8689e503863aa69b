"""On random graphs, every way to a derivative agrees, and optimising changes nothing."""

import os

import numpy as np
import pytest

import defgrad as dg
from defgrad.lowering.executable import Executable, lower
from defgrad.lowering.status import Failures
from defgrad.passes.pipeline import legalise
from tests.random_graphs import SIZE, random_function

FIRST, COUNT = map(int, os.environ.get("SEEDS", "0 8").split())
pytestmark = pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))


def test_modes_differences_and_lanes_agree(seed):
    rng = np.random.default_rng(seed)
    f = random_function(rng)
    xs, (v, w) = rng.standard_normal((4, 2, SIZE)), rng.standard_normal((2, 2, SIZE))

    def loss(x):
        return f(x[0], x[1]) @ w[0]

    single = dg.defn(lambda x: (dg.jvp(loss, (x,), (v,)), dg.jvp(dg.grad(loss), (x,), (v,))))
    per_lane = dg.vmap(dg.grad(loss))(xs)
    summed = dg.grad(lambda xs: dg.vmap(loss)(xs).sum())(xs)
    for x, one, other in zip(xs, per_lane, summed, strict=True):
        (_, slope), (gradient, curvature) = single(x)
        (up, _), (gradient_up, _) = single(x + 1e-6 * v)
        (down, _), (gradient_down, _) = single(x - 1e-6 * v)
        assert float(slope) == pytest.approx(float(up - down) / 2e-6, rel=1e-5, abs=1e-7)
        assert float(slope) == pytest.approx(np.vdot(np.asarray(gradient), v), rel=1e-9, abs=1e-12)
        np.testing.assert_allclose(
            curvature, (gradient_up - gradient_down) / 2e-6, rtol=1e-4, atol=1e-6, equal_nan=False
        )
        np.testing.assert_allclose([one, other], [gradient] * 2, rtol=1e-9, atol=1e-12)


def test_optimised_and_plain_graphs_agree(seed):
    rng = np.random.default_rng(seed)
    f = random_function(rng)
    compiled = dg.value_and_grad(
        lambda x: (lambda y: (y[0] + y[2], y))(f(x[0], x[1])), has_aux=True
    )
    program, _ = compiled._prepare((np.ones((2, SIZE)),), {})
    failures = Failures(program.graph)
    plain = Executable.of(
        lower(legalise(program.graph), failures, (None,) * len(program.graph.params)), failures
    )
    awkward = rng.choice([0.0, -0.0, 1.0, 1.0, -1.0, 0.3, np.nan, -np.inf], (30, 2, SIZE))
    for x in [*rng.standard_normal((3, 2, SIZE)), *awkward]:
        for ours, expected in zip(
            dg.tree.leaves(compiled(x)), plain([*program.captures, x]), strict=True
        ):
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-12)
