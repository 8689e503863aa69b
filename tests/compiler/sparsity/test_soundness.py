"""A pattern is never too small: it covers the dense Jacobian at any point."""

import numpy as np
import pytest

import defgrad as dg
from defgrad.compiler.sparsity import dependence
from tests.random_graphs import MOTIFS, SIZE, STEPS, random_function
from tests.table import all_rows
from tests.test_properties import seeds
from tests.test_table import expected, float_part, is_float, with_floats


@pytest.mark.parametrize("op", [op for op in all_rows() if op.smooth], ids=lambda op: op.name)
def test_the_op_table(op):
    """The dense Jacobian is the oracle's, by differences. A complex input is a pair of real ones."""
    args = op.sample(op.rng())
    floats = [x for x in args if is_float(x)]
    parts = [y for x in floats for y in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    edges = np.cumsum([0, *(x.size for x in parts)])

    def unpacked(vector):
        pieces = (
            vector[a:b].reshape(x.shape) for a, b, x in zip(edges, edges[1:], parts, strict=False)
        )
        return [
            next(pieces) + 1j * next(pieces) if x.dtype.kind == "c" else next(pieces)
            for x in floats
        ]

    def oracle(vector):
        results = expected(op, with_floats(args, map(np.asarray, unpacked(vector))))
        return np.concatenate([[], *(x.ravel() for x in results if is_float(x))])

    point = np.concatenate([[], *(x.ravel() for x in parts)])
    if not (point.size and (middle := oracle(point)).size):
        pytest.skip("It has no floats to relate.")
    pattern = dg.sparsity(lambda x: float_part(op, args)(*unpacked(x)), point).toarray()
    for j in op.rng().permutation(point.size)[:24]:
        change = oracle(point + 1e-6 * (np.arange(point.size) == j)) - middle
        assert not (abs(change) > 1e-10 * (1 + abs(middle)))[~pattern[:, j]].any()


_MASK = np.arange(SIZE * 4) % 3 > 0


def _writes(a, b):
    out = np.zeros(80)
    out[: 2 * SIZE] = np.concatenate([a, b])
    for i in range(40):
        if a[0] > 0.3 * i - 1:
            out[i] = out[i + 1] * b[1]
        elif i % 2:
            out[i + 1] += a[2]
    return out[:SIZE]


#: Steps that mix few elements, so that a missing entry would show.
_SPARSE_STEPS = [
    *STEPS[:3],
    *STEPS[4:6],
    STEPS[-1],
    lambda a, b: np.roll(a, 1) * np.array([1.0, 0, 2]) + np.where(_MASK[:SIZE], b, 0),
    lambda a, b: np.cumsum(a) * b[0],
    lambda a, b: dg.zeros(SIZE).at[np.array([0, 0, 2])].add(a * b),
    lambda a, b: a[b[:2].argmax()] * np.eye(SIZE)[0] + b,
    _writes,
]


@pytest.mark.parametrize("seed", seeds(8))
def test_random_programs(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 4 == 3:
        monkeypatch.setattr(dependence, "_MOST_LINKS", 8)
    steps = _SPARSE_STEPS + [MOTIFS[seed % len(MOTIFS)](rng)] * (seed % 3 == 0)
    inner = random_function(rng, steps=steps)

    def f(x):
        return inner(x[0], x[1])

    def loss(x):
        return (f(x) ** 2)[0]

    transform, function = (dg.hessian, loss) if seed % 6 == 5 else (dg.jacobian, f)
    both = dg.defn(lambda x: (transform(function, sparse=True)(x), transform(function)(x)))
    for x in rng.standard_normal((6, 2, SIZE)):
        sparse, dense = both(x)
        np.testing.assert_allclose(sparse.toarray(), dense.reshape(sparse.shape), 1e-9, 1e-12)
