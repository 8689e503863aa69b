"""A row of the table, and the kinds of sample input. An input is a function of a generator."""

import zlib

import numpy as np


class Op:
    """`fn(*inputs)`, which may return a container. Several related ops may share a row.

    `oracle` computes the same on NumPy arrays without defgrad. By default it is `fn` itself, which
    is then written with `np.*`. Float and complex inputs are differentiated, unless `smooth` is
    false. `exports` is false for the few ops that cannot be lowered for accelerators.
    """

    def __init__(self, name, fn, *inputs, oracle=None, smooth=True, exports=True, rtol=1e-9):
        self.name, self.fn, self.inputs, self.oracle = name, fn, inputs, oracle or fn
        self.smooth, self.exports, self.rtol = smooth, exports, rtol

    def rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def sample(self, rng):
        return [np.asarray(draw(rng)) for draw in self.inputs]


def real(*shape):
    return lambda rng: rng.standard_normal(shape)


def between(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return between(0.5, 2.0, *shape)


def cplx(*shape):
    return lambda rng: rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def ints(low, high, *shape, dtype=np.int64):
    return lambda rng: rng.integers(low, high, shape, dtype=dtype)


def bools(*shape):
    return lambda rng: rng.random(shape) < 0.5
