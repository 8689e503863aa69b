"""Statistics, sampled functions, polynomials and writes in place."""

import functools

import numpy as np

import defgrad as dg
from tests.table.row import Op, between, bools, cplx, ints, positive, real

HOLES = np.array([[0, np.nan, 0, 0], [np.nan, 0, 0, np.nan], [0, 0, 0, 0]])


def _nan_totals(x):
    x = x + HOLES
    return np.nansum(x, 0), np.nanprod(x, 1), np.nancumsum(x), np.nanmean(x, 1), np.nancumprod(x, 0)


def _nan_spreads(x):
    x = x + HOLES
    return (
        np.nanvar(x, 0, ddof=1),
        np.nanstd(x),
        np.nanmax(x, 1),
        np.nanmin(x, 0, keepdims=True),
        np.nanargmax(x, 1),
        np.nanargmin(x),
        np.nanpercentile(x, [30, 90], axis=0),
    )


def _averages(x, w):
    return (
        np.average(x, 1, w, returned=True),
        np.cov(x, x[0], fweights=[1, 2, 1, 3], aweights=w),
        np.corrcoef(x),
        np.ptp(x.real, 0),
        np.count_nonzero(x.real > 0, 1),
    )


def _counts(x, w, i):
    return (
        np.bincount(i, w, minlength=4),
        np.histogram(x, 3, weights=w),
        np.histogram(x, [-1, 0, 0.5, 3], density=True),
        np.histogram2d(x, w, (2, 3), [(-3, 3), (0, 2)], weights=w),
    )


def _interpolations(x, gaps, y):
    knots = np.cumsum(gaps)
    return (
        np.interp(x, knots, y),
        np.interp(x, knots, y, period=3),
    )


def _calculus(y, gaps):
    x = np.cumsum(gaps)
    return (
        np.trapezoid(y, x),
        np.trapezoid(y, dx=gaps[0], axis=0),
        np.gradient(y, gaps[0]),
        np.gradient(y, 2.0, x, edge_order=2),
        np.unwrap(4 * y),
    )


def _polynomials(p, x):
    return (
        np.polyval(p, x),
        np.polyadd(p, x),
        np.polysub(x, p),
        np.polyder(p, 2),
        np.polyint(p, 2, x),
    )


def _writes(x, v, i, mask):
    a, b, c, d, e, f, g = (x.copy() for _ in range(7))
    np.fill_diagonal(a, v)
    np.put_along_axis(b, i[None], v[0], 0)
    np.copyto(c, v[1], where=mask)
    d.put(i, v)
    np.putmask(e, mask, v)
    np.place(f, mask, v)
    g.flat[::4] += v[0]
    g.T.sort()
    return a, b, c, d, e, f, g


def _composed(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


def _reductions(a, b):
    return dg.reduce((a, b), (1, 0), _composed, 1), dg.reduce(a, -9, lambda x, y: x if x > y else y)


def _reductions_oracle(a, b):
    return functools.reduce(_composed, zip(a.T, b.T, strict=True)), a.max()


ROWS = [
    Op("nan totals", _nan_totals, real(3, 4)),
    Op("nan spreads", _nan_spreads, real(3, 4)),
    Op("averages", _averages, cplx(2, 4), positive(4)),
    Op("counts", _counts, real(6), positive(6), ints(0, 4, 6)),
    Op("interp", _interpolations, between(0, 6, 2, 3), positive(4), cplx(4)),
    Op("sampled calculus", _calculus, real(3, 4), positive(4)),
    Op("polynomials", _polynomials, cplx(4), real(2)),
    Op("polyfit", lambda x, y, w: np.polyfit(x, y, 2, w=w), real(7), real(7, 2), positive(7)),
    Op("writes in place", _writes, real(3, 3), real(2), ints(-3, 3, 3), bools(3, 3)),
    Op("reduce", _reductions, real(2, 4), real(2, 4), oracle=_reductions_oracle),
    Op(
        "functions of functions",
        lambda x: (
            np.apply_along_axis(lambda row: np.outer(row, row), 1, x),
            np.piecewise(x, [x < -0.5, x > 0.5], [lambda x: np.sqrt(-x), np.log, 3]),
        ),
        real(2, 3, 2),
    ),
    Op(
        "turns and index arrays",
        lambda x, i: (
            [np.rot90(x, k) for k in range(4)],
            (np.flipud(x), np.fliplr(x), np.rollaxis(x, 1), np.broadcast_arrays(x, x[0])),
            np.unravel_index(i, (2, 3), "F"),
            np.ravel_multi_index((i, i), (6, 2), ("raise", "wrap")),
            (x[np.ix_(i % 2, [2, 0])], x[np.triu_indices_from(x, 1)], x.compress([0, 1], 1)),
            (np.array_equal(x, x), np.array_equiv(x, x[0])),
        ),
        real(2, 3),
        ints(0, 6, 3),
    ),
    Op(
        "statistics empty",
        lambda x: (
            (np.nansum(x), np.nanprod(x, 1), np.trapezoid(x), np.unwrap(x), np.histogram(x, 2)),
            (np.interp(x, [0, 1], [1, 2]), np.polyval(x[0], 2.0), np.count_nonzero(x, 1)),
        ),
        real(2, 0),
    ),
]
