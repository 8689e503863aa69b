"""Products, running totals, sorts and quantiles."""

import numpy as np

import defgrad as dg
from tests.table.row import Op, between, bools, cplx, ints, real


def _products(x):
    return np.prod(x), np.prod(x, (0, 2), keepdims=True), np.cumprod(x, 1), np.cumprod(x[0])


def _with_zeros(*shape):
    return lambda rng: rng.standard_normal(shape) * (rng.random(shape) < 0.6)


def _running_extremes(x):
    return dg.cummax(x, 1), dg.cummin(x), dg.cummax(x, 1, reverse=True)


def _running_extremes_oracle(x):
    backwards = np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1]
    return np.maximum.accumulate(x, 1), np.minimum.accumulate(x), backwards


def _descending(x):
    return dg.sort(x, 0, descending=True), dg.argsort(x, descending=True), dg.top_k(x, 2, axis=0)


def _descending_oracle(x):
    order = np.argsort(-x, 0, stable=True)
    values = np.take_along_axis(x, order, 0)
    return values, np.argsort(-x, stable=True), (values[:2], order[:2])


def _sorts(x):
    return np.sort(x), np.sort(x, None), np.argsort(x, 0, stable=True)


def _searches(table, x):
    edges = np.sort(table)
    return (
        np.searchsorted(edges, x),
        np.searchsorted(edges[::9], x, "right"),
        np.searchsorted(table, x, side="right", sorter=np.argsort(table)),
        np.digitize(x, edges[::-9], right=True),
        np.isin(x, table),
        np.isin(x, table[:5], invert=True),
        np.lexsort((table, table % 3)),
    )


ROWS = [
    Op("products at zeros", _products, _with_zeros(2, 3, 2)),
    Op("products complex", lambda x: (np.prod(x), np.cumprod(x)), cplx(3)),
    Op(
        "products masked",
        lambda x, m, i: (np.prod(x, where=m, initial=2.0), np.prod(i), np.cumprod(i)),
        real(4),
        bools(4),
        ints(1, 4, 3, dtype=np.int8),
    ),
    Op("running extremes", _running_extremes, real(3, 4), oracle=_running_extremes_oracle),
    Op(
        "cumulative and differences",
        lambda x, y: (
            np.cumulative_sum(x, axis=1, include_initial=True),
            np.cumulative_prod(y, include_initial=True),
            np.diff(x, 2),
            np.diff(x, axis=0, prepend=y[0], append=y[None]),
            np.ediff1d(x, to_begin=y),
            np.diff(x > 0),
        ),
        real(2, 3),
        real(3),
    ),
    Op("sorts", _sorts, real(3, 4)),
    Op("sorts float32 ties", lambda i: _sorts(i.astype(np.float32)), ints(-2, 3, 3, 9)),
    Op("sorts complex", _sorts, cplx(2, 3)),
    Op("sorts descending", _descending, real(4, 3), oracle=_descending_oracle),
    Op("sorts descending ties", _descending, ints(-2, 3, 6, 5), oracle=_descending_oracle),
    Op("searches", _searches, ints(0, 40, 45), ints(-3, 43, 2, 6)),
    Op(
        "quantiles",
        lambda x, q: (np.median(x, 0), np.median(x, keepdims=True), np.quantile(x, q, axis=1)),
        real(3, 4),
        between(0, 1, 2),
    ),
    Op(
        "ordering empty",
        lambda x: (_products(x), _sorts(x), np.diff(x, axis=1), np.median(x, 0), np.ediff1d(x)),
        real(2, 0, 3),
    ),
]
