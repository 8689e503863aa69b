"""Arithmetic, reductions, shapes, products and indexing."""

import numpy as np

import defgrad as dg
from tests.table.row import Op, between, bools, cplx, ints, positive, real


def _assigned(index):
    def fn(x, v, *positions):
        x = x.copy()
        x[index(*positions)] = v
        return x

    return fn


def _by_ufunc(ufunc):
    def oracle(x, v, i):
        x = x.copy()
        ufunc.at(x, i, v)
        return x

    return oracle


def _scaled_where_positive(x):
    x = x.copy()
    x[x > 0] *= 2
    x[x < -1] = 0.5
    return x


ROWS = [
    Op("arithmetic", lambda x, y: (x + y, x - y, x * y, x / y, -x), real(2, 3), positive(3)),
    Op("arithmetic complex", lambda x, y: (x + y, x * y, x / y, x**3), cplx(3), cplx(3)),
    Op(
        "arithmetic integer",
        lambda x, y: (x + y, x * y, x // y, x % y, x / y),
        ints(-9, 9, 4),
        ints(1, 5, 4),
    ),
    Op("arithmetic empty", lambda x, y: (x * y).sum(), real(0, 3), real(3)),
    Op("power", lambda x, y: (x**y, x**3, x**-2, x**1.5, 2.0**y), positive(3), real(3)),
    Op("exp and log", lambda x: (np.exp(x), np.log(x), np.log1p(x), np.sqrt(x)), positive(4)),
    Op("trigonometry", lambda x: (np.sin(x), np.cos(x), np.tan(x), np.tanh(x)), between(-1, 1, 4)),
    Op("abs", lambda x, z: (abs(x), abs(z), z.real * z.imag, z.conj()), real(4), cplx(2)),
    Op(
        "comparisons",
        lambda x, y: (x < y, x <= y, x == y, x != y, x > y),
        ints(0, 3, 6),
        ints(0, 3, 6),
    ),
    Op("logic", lambda a, b: (a & b, a | b, a ^ b, ~a), bools(5), bools(5)),
    Op("where", lambda c, x, y: np.where(c, x * y, y), bools(2, 3), real(2, 3), real(3)),
    Op("maximum", lambda x, y: (np.maximum(x, y) * x, np.minimum(x, y)), real(5), real(5)),
    Op("clip", lambda x, a, b: np.clip(x, a, b) ** 2, real(8), between(-1, 0), between(0, 1)),
    Op(
        "casts",
        lambda x, i: (x.astype(complex), i.astype(float) * x, x.astype(int)),
        real(3),
        ints(0, 5, 3),
    ),
    Op("sum and mean", lambda x: (x.sum(), x.sum(0), x.mean((0, 2), keepdims=True)), real(2, 3, 2)),
    Op("max and min", lambda x: (x.max(), x.min(1), x.argmax(0), x.argmin()), real(3, 4)),
    Op("any and all", lambda x: (x.any(0), x.all(1)), bools(3, 2)),
    Op("var and std", lambda x: (x.var(0), x.std(ddof=1)), real(3, 4)),
    Op("cumsum", lambda x: x.cumsum(1), real(2, 4)),
    Op("matmul", lambda a, b, v: (a @ b, b @ v, v @ b.T), real(2, 3, 4), real(4, 2), real(2)),
    Op("matmul broadcast", lambda a, b: a @ b, real(2, 1, 3, 4), real(3, 4, 2)),
    Op("matmul complex", lambda a, b: a @ b, cplx(2, 3), cplx(3, 2)),
    Op(
        "outer and trace",
        lambda a, v: (np.outer(v, v), np.trace(a), np.diag(v), np.diag(a)),
        real(3, 3),
        real(3),
    ),
    Op(
        "reshape",
        lambda x: (x.reshape(3, -1), x.T, x[None].squeeze(), np.flip(x, 1)),
        real(2, 3, 2),
    ),
    Op(
        "join",
        lambda x, y: (np.stack([x, y], 1), np.concatenate([x, y * x])),
        real(2, 3),
        real(2, 3),
    ),
    Op("creation", lambda x: (np.full_like(x, 2) * x, np.linspace(x[0], x[1], 4)), real(2)),
    Op("slices", lambda x: (x[1], x[::-2, 1:], x[..., None, -1]), real(4, 3)),
    Op("traced index", lambda x, i: (x[i], x[:, i], x[i : i + 2]), real(4, 3), ints(0, 3)),
    Op(
        "gather",
        lambda x, i, j: (x[i], x[i, :, j], x[:, i]),
        real(3, 3, 3),
        ints(-3, 3, 4),
        ints(0, 3, 2, 1),
    ),
    Op("assign row", _assigned(lambda i: i), real(4, 3), real(3), ints(-4, 4)),
    Op("assign strided", _assigned(lambda: np.s_[::2, 1]), real(5, 3), real(3)),
    Op("assign repeated", _assigned(lambda i: i), real(3, 2), real(5, 2), ints(0, 3, 5)),
    Op("assign mask", _scaled_where_positive, real(8)),
    *(
        Op(
            f"at {name}",
            lambda x, v, i, name=name: getattr(dg.asarray(x).at[i], name)(v),
            *(real(3), real(5), ints(0, 3, 5)),
            oracle=_by_ufunc(ufunc),
        )
        for name, ufunc in {
            "add": np.add,
            "multiply": np.multiply,
            "min": np.minimum,
            "max": np.maximum,
        }.items()
    ),
]
