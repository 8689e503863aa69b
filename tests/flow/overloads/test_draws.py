"""Generators that the traced function seeds. The oracle is the plain run."""

import random
import types

import numpy as np
import pytest
from scipy import stats

import defgrad as dg
from defgrad.ir import prim

X = np.array([0.5, 1.5, 2.5])
OUTER = np.random.default_rng(0)


def same(f, *args):
    compiled = dg.defn(f)
    for _ in range(2):
        for ours, theirs in zip(*map(dg.tree.leaves, (compiled(*args), f(*args))), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-11)
            assert np.shape(ours) == np.shape(theirs)
    return compiled


def callbacks(f, *args):
    return sum(node.op is prim.callback for node in f._prepare(args, {})[0].graph.walk())


def constructors(x):
    children = np.random.SeedSequence(4).spawn(2)
    return x[0] * np.array(
        [
            np.random.default_rng(0).normal(),
            np.random.default_rng(seed=[1, 2]).spawn(2)[1].random(),
            np.random.RandomState(1).randn(),
            np.random.RandomState(np.random.PCG64(1)).rand(),
            np.random.Generator(np.random.Philox(2)).integers(9),
            np.random.Generator(np.random.PCG64(2).jumped()).random(),
            np.random.default_rng(children[1]).random(),
            random.Random(3).gauss(0, 1),
            stats.norm.rvs(random_state=5),
            stats.gamma(2).rvs(2, np.random.default_rng(6))[1],
        ]
    )


def traced_parameters(x):
    rng, old, own = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    return [
        (
            (
                g.normal(x, x[0]),
                g.normal(x[0], size=(2, 2)),
                g.uniform(-x, x[1]),
                g.uniform(high=x),
            ),
            (g.laplace(x, 2), g.logistic(scale=x), g.gumbel(1, x), g.exponential(x), g.rayleigh(x)),
            (g.gamma([2, 3, 4], x[0]), g.lognormal(x, x[0]), g.choice(x, 2), g.permutation(x)),
            (g.multivariate_normal(x, np.eye(3) + 1, 2), own.gauss(x[0], 2), own.uniform(0, x[1])),
        )
        for g in (rng, old)
    ]


def draws_that_depend_on_the_data(x):
    rng, y, z = np.random.default_rng(0), x * 2, np.zeros(2)
    counts = rng.poisson(10 * x), rng.binomial(9, x[0]), rng.choice(3, 4, p=x / x.sum())
    rng.shuffle(y)
    rng.random(out=z)
    return counts, y, z, rng.integers(5, size=2), stats.t.rvs(3, size=2, random_state=rng)


def branches(x):
    rng, total = np.random.default_rng(0), 0.0
    if x[0] > 1:
        total += rng.normal()
    if x[1] > 1:
        total += rng.random(3).sum()
    return total, rng.normal()


def metropolis(x):
    rng, position, steps = np.random.RandomState(0), x[0], 0
    while steps < 12 * x[1]:
        proposal = position + rng.normal(0, x[2])
        change = (proposal**2 - position**2) / 2
        if change < 0 or rng.rand() < np.exp(-change):
            position = proposal
        steps += 1
    return position, rng.randn(2)


def python_generator(x):
    rng, total, items = random.Random(1), x[0], [1.0, 2.0, 5.0]
    for _ in range(50):
        total = total * 0.9 + rng.gauss(0, 1) + rng.randint(1, 6) + rng.choice(items)
    rng.shuffle(items)
    return total, items, rng.random()


def minibatches(x):
    rng, data, order = np.random.default_rng(0), np.arange(20.0), np.arange(20)
    for _ in range(40):
        rng.shuffle(order)
        x = 0.9 * x + data[order[:3]] + rng.choice(data, 3, replace=False)
    return x, order


def a_seed_for_each_trip(x):
    for i in range(40):
        x = x + np.random.default_rng(i).normal()
    return x


def a_library_draws(x):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x = x + stats.ortho_group.rvs(2, random_state=rng)[0, 0]
        x = x * stats.qmc.LatinHypercube(1, seed=rng).random(1)[0]
    return x


def a_saved_state(x):
    rng = np.random.default_rng(0)
    saved = rng.bit_generator.state
    for _ in range(40):
        x = x + rng.normal()
    rng.bit_generator.state = saved
    return x, rng.normal()


@pytest.mark.parametrize(
    "f",
    [
        *(constructors, traced_parameters, draws_that_depend_on_the_data, branches, metropolis),
        *(python_generator, minibatches, a_seed_for_each_trip, a_library_draws, a_saved_state),
    ],
)
def test_the_numbers_are_those_of_the_plain_run(f):
    same(f, X)


def paths(x, steps=100):
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(50):
        y = x
        for _ in range(steps):
            y = y - 0.01 * y + rng.normal(0, x[0]) * rng.standard_normal(3) + 0.01 * rng.random()
        total += (y**2).sum()
    return total + rng.normal()


def test_a_loop_of_known_trips_draws_beforehand():
    assert callbacks(same(paths, X), X) == 0


@pytest.mark.parametrize("f", [lambda x: paths(x, 40), lambda x: metropolis(x)[0]])
def test_the_gradient_sees_the_same_numbers(f):
    v = np.array([1e-6, 0, 2e-6])
    np.testing.assert_allclose(dg.grad(f)(X) @ v, (f(X + v) - f(X - v)) / 2, 1e-6)


def test_each_lane_has_its_own_generator():
    rows = np.stack([X, X[::-1]])
    np.testing.assert_allclose(dg.vmap(branches)(rows), np.transpose([*map(branches, rows)]))


def test_an_integer_argument_is_a_seed():
    f = dg.defn(lambda x, seed, n: x * np.random.default_rng(seed + 1).normal(size=n))
    for seed in (0, 1):
        assert f(1.0, seed, 2).tolist() == np.random.default_rng(seed + 1).normal(size=2).tolist()


def test_a_global_generator_is_left_as_python_leaves_it():
    def f(x):
        np.random.seed(0)
        random.seed(1)
        while x < 3:
            x += np.random.rand() * random.random()
        return x

    compiled, states = dg.defn(f), (np.random.get_state(), random.getstate())
    for x in (0.0, 2.0):
        expected = f(x), np.random.rand(), random.random()
        assert (float(compiled(x)), np.random.rand(), random.random()) == pytest.approx(expected)
    np.random.set_state(states[0])
    random.setstate(states[1])


MODEL = types.SimpleNamespace(rng=None)


def kept(x):
    MODEL.rng = MODEL.rng or np.random.default_rng(0)
    return x + MODEL.rng.normal()


def shared_by_lanes(x):
    rng = np.random.default_rng(0)
    return dg.vmap(lambda y: y + rng.normal())(x)


def unconverted_in_a_loop(x):
    rng = np.random.default_rng(0)
    while x[0] < 9:
        x = x + eval("rng.random()", {"rng": rng})
    return x


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: x + OUTER.normal(), "every call would reuse"),
        (lambda x: x + np.random.default_rng(OUTER).normal(), "every call would reuse"),
        (lambda x: x + OUTER.spawn(1)[0].normal(), "every call would reuse"),
        (lambda x: x + stats.norm.rvs(random_state=OUTER), "every call would reuse"),
        (lambda x: np.random.default_rng(np.random.SeedSequence()).normal(), "every call"),
        (lambda x: np.random.default_rng(x.argmax()).normal(), "A seed must be known"),
        (lambda x: stats.norm.rvs(x, random_state=0), "must be known"),
        (kept, "outlives the call"),
        (shared_by_lanes, "seeded outside"),
        (unconverted_in_a_loop, "not converted"),
    ],
)
def test_what_would_be_frozen_is_refused(f, text):
    with pytest.raises(dg.TraceError, match=text):
        dg.defn(f)(X)


def test_errors_of_parameters():
    with pytest.raises(ValueError, match="negative"):
        dg.defn(lambda x: np.random.default_rng(0).normal(0, x))(-X)
    with pytest.raises(dg.GradError, match="opaque"):
        dg.grad(lambda x: np.random.default_rng(0).beta(x, 2))(1.0)
