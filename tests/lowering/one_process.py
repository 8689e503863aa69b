"""One of the two processes of `test_devices.py`: the coordinator, its number, and its fate."""

import os
import sys

import numpy as np

import defgrad as dg


def loss(w, x):
    return (dg.tanh(x @ w) ** 2).mean()


def problem():
    rng = np.random.default_rng(0)
    return rng.standard_normal(3), rng.standard_normal((8, 3))


if __name__ == "__main__":
    number = int(sys.argv[2])
    dg.init_distributed(sys.argv[1], 2, number, timeout=20)
    w, x = problem()
    batch = dg.shard(x[4 * number : 4 * number + 4])
    print(dg.grad(loss)(w, batch).tolist(), flush=True)
    if sys.argv[3] == "dies":
        os._exit(0)
    print(dg.grad(loss)(2 * w, batch).tolist(), flush=True)
