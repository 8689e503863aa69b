"""Random functions of two vectors, with branches and loops, for the property tests."""

import numpy as np

import defgrad as dg

SIZE = 3
_MATRIX = np.random.default_rng(0).standard_normal((SIZE, SIZE)) / 2
_STEPS = [
    lambda a, b: a + b,
    lambda a, b: dg.sin(a * b),
    lambda a, b: dg.tanh(a) - 0.5 * b[::-1],
    lambda a, b: dg.cos(a @ _MATRIX) * b.mean(),
    lambda a, b: dg.where(a > 0.1, dg.sqrt(a), b),
    lambda a, b: dg.maximum(a, 0.3 - b) * 1.0 + 0.0,
    lambda a, b: a.at[b.argmax()].set(b.min()),
    lambda a, b: a[b.argsort()] - a[(b.argmin() + 1) % SIZE],
    lambda a, b: dg.tanh(dg.outer(a, b)).T.sum(0),
    lambda a, b: dg.custom_grad(dg.sin(a), [a], lambda g: [g * dg.cos(a)]) + b,
]


def random_function(rng, depth=2):
    if depth == 0:
        return _STEPS[rng.integers(len(_STEPS))]
    f, g, h = (
        random_function(rng, depth - 1),
        random_function(rng, depth - 1),
        random_function(rng, 0),
    )

    def branch(a, b):
        return dg.cond(a[0] > b[1], f, g, a, h(a, b))

    def loop(a, b):
        def step(state):
            x, y, clock = state
            return f(x, b), h(y, x), clock + 0.3 + dg.abs(dg.sin(x[0]))

        x, y, _ = dg.while_loop(lambda state: state[2] < 1 + b[0], step, (a, g(a, b), 0.0))
        return x - y

    def scan(a, b):
        carry, ys = dg.scan(
            lambda c, row: (f(c, row), h(c, b)), a, dg.stack([b, g(b, a), a]), reverse=depth == 1
        )
        return carry + ys[1]

    def checkpointed(a, b):
        return g(dg.checkpoint(f)(a, b), h(b, a))

    return [branch, loop, loop, scan, checkpointed][rng.integers(5)]
