"""Random programs that update, view, swap and mask arrays agree both ways, with their gradients.

The arrays are too large for registers, so each program tries the choice between writing in place and
copying. `DEFGRAD_TEST_SEEDS=100:400` runs other seeds.
"""

import numpy as np
import pytest

import defgrad as dg
from tests.lowering.native.both_ways import assert_agree
from tests.test_properties import seeds

ROWS, COLUMNS = 5, 19
MATRIX = np.random.default_rng(0).standard_normal((COLUMNS, COLUMNS)) / 5
PLACES = np.random.default_rng(0).integers(0, COLUMNS, 23)


def _masked(a, b, i):
    return dg.where(dg.arange(COLUMNS) < 3 * i, a, b)


#: From two matrices and an index in `range(ROWS)` to a matrix.
STEPS = [
    lambda a, b, i: a,
    lambda a, b, i: dg.tanh(a + b),
    lambda a, b, i: a[::-1] - 0.5 * b[:, ::-1],
    lambda a, b, i: a.at[i, 2 * i].set(b[i, 3] * a[0, i]),
    lambda a, b, i: a.at[i].set(a[ROWS - 1 - i] * dg.cos(b[i])),
    lambda a, b, i: a.at[i, 1:].set(0.5 * (a[i, :-1] + b[0, 1:])),
    lambda a, b, i: a.at[i, :-1].add(0.3 * a[i, 1:]),
    lambda a, b, i: a.at[1:].set(a[:-1]),
    lambda a, b, i: a.at[:, i].add(b[:, 0] * a[:, -1]),
    lambda a, b, i: a.at[i, PLACES].add(0.1 * b[1, PLACES[::-1]] * a[i, PLACES]),
    lambda a, b, i: a[:, PLACES[:COLUMNS]] * dg.sin(b),
    lambda a, b, i: dg.pad(a[1:, :-2], ((0, 1), (2, 0))) + dg.roll(b, 1, axis=1),
    lambda a, b, i: dg.concat([a[:, 7:], b[:, :3], a[:, :2], b[:, 4:6]], axis=1),
    lambda a, b, i: a.T.reshape(ROWS, COLUMNS),
    lambda a, b, i: a.at[:, ::2].set(b[:, 5:15]),
    _masked,
    lambda a, b, i: a + _masked(b, 0.0, i).mean(axis=1, keepdims=True),
    lambda a, b, i: a.at[i].set(_masked(dg.sin(b[i] @ MATRIX), a[i], i)),
    lambda a, b, i: dg.tril(a, 2) + dg.triu(b, 4).sum(0) / 5,
    lambda a, b, i: dg.sin(a @ MATRIX) + dg.tanh(a @ b.T) @ b / 5,
    lambda a, b, i: a / 2 + dg.outer(b.max(1), a.min(0)) / 9 + b.max() / 4,
    lambda a, b, i: a.at[b[:, 0].argmax(), a[i].argmin()].set(b.std()),
    lambda a, b, i: dg.cumsum(a, axis=1) / 9 + dg.cumsum(b[::-1], axis=0) / 5,
]


def block(rng, depth):
    """A function from three matrices and an index to three matrices."""
    parts = [statement(rng, depth) for _ in range(rng.integers(1, 4))]

    def run(state, i):
        for part in parts:
            state = part(state, i)
        return state

    return run


def statement(rng, depth):
    kind, (x, y, z) = rng.integers(7 if depth else 3), rng.integers(3, size=3).tolist()
    if kind < 2:
        step, z = STEPS[rng.integers(len(STEPS))], x if kind else z
        return lambda s, i: [step(s[x], s[y], i) if k == z else s[k] for k in range(3)]
    if kind == 2:
        order = rng.permutation(3).tolist()
        return lambda s, i: [s[k] for k in order]
    first, second, reverse = block(rng, depth - 1), block(rng, depth - 1), bool(rng.integers(2))
    if kind == 3:
        return lambda s, i: dg.cond(s[x][i, y] > 0.123, lambda: first(s, i), lambda: second(s, i))
    if kind == 4:
        return lambda s, i: dg.cond(s[x][i, y] > 0.123, lambda: first(s, i), lambda: s)
    if kind == 5:
        return lambda s, i: dg.fori_loop(
            0, i, lambda j, t: first([t[0], t[1], t[2] + s[x] / 9], j), s
        )

    def scanned(s, i):
        def trip(t, row):
            new = first(t, row[0])
            return new, t[y][row[0]] * row[1] + new[z][0]

        end, rows = dg.scan(trip, s, (dg.arange(ROWS), s[x]), reverse=reverse)
        return [end[0], end[1], dg.tanh(end[2] + rows)]

    return scanned


@pytest.mark.parametrize("seed", seeds(10))
def test_agree(seed):
    rng = np.random.default_rng(seed)
    body, (start, weights) = block(rng, 2), rng.standard_normal((2, 3, ROWS, COLUMNS))

    def loss(x):
        end = dg.stack(dg.fori_loop(0, ROWS, lambda i, s: body([dg.sin(s[0]), *s[1:]], i), list(x)))
        return (end * weights).sum(), end

    assert_agree(dg.value_and_grad(loss, has_aux=True), start, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.complex128])
def test_reductions_of_long_rows_with_nan_and_ties(dtype):
    x = np.random.default_rng(0).integers(-3, 4, (3, 4, 40)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 1, [7, 20]], x[1, 2], x[2, 0, 5] = np.nan, -np.inf, np.inf

    def trip(carry, a):
        ordered = [] if a.dtype.kind == "c" else [np.max, np.min, np.argmax, np.argmin]
        return carry, [
            f(a, axis=axis) for f in [np.sum, np.cumsum, *ordered] for axis in (0, 1, None)
        ]

    assert_agree(lambda x: dg.scan(trip, 0, x)[1], x)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_small_solves(dtype):
    rng = np.random.default_rng(0)
    real, imag = rng.standard_normal((2, 3, 2, 6, 6))
    matrices = real + 1j * imag if dtype is np.complex128 else real

    def loss(matrices):
        def trip(x, a):
            low = dg.linalg.cholesky(a @ a.conj().mT + np.eye(6))
            return dg.linalg.solve(a + low, x), dg.linalg.slogdet(a)[1] + dg.linalg.det(low).real

        x, sizes = dg.scan(trip, matrices[0, :, :, :2], matrices)
        return abs(x).sum() + sizes.sum()

    assert_agree(dg.value_and_grad(loss), matrices, rtol=1e-9)


def test_flops_include_those_in_kernels():
    compiled = dg.defn(lambda w, x: dg.scan(lambda c, _: (w @ c, None), x, None, length=5)[0])
    assert compiled.compile(np.ones((20, 20)), np.ones(20)).flops == 5 * 2 * 20 * 20
