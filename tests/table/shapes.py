"""Gathers, padding, joins and grids."""

import numpy as np

import defgrad as dg
from tests.table.row import Op, bools, cplx, ints, positive, real


def _takes(x, i):
    return (
        np.take(x, i, 1),
        np.take(x, 5 * i, mode="wrap"),
        np.take(x, 3 * i, axis=0, mode="clip"),
        np.take_along_axis(x, i, 1),
        np.take_along_axis(x[:1], i, 1),
        np.choose(i % 2, [x[:, :2], 1.5]),
    )


def _copies(x, shift):
    return (
        np.roll(x, 1),
        np.roll(x, (shift, -1), (1, 0)),
        np.repeat(x, 2, axis=1),
        np.repeat(x, [0, 3], 0),
        np.tile(x, (2, 1, 2)),
        np.resize(x, (2, 4)),
    )


def _windows(x, update, i):
    return dg.dynamic_slice(x, (i, 1), (2, 2)), dg.dynamic_update_slice(x, update, (i, i))


def _windows_oracle(x, update, i):
    top, left = (min(i + size if i < 0 else i, size - 2) for size in x.shape)
    updated = x.copy()
    updated[top : top + 2, left : left + 2] = update
    return x[top : top + 2, 1:3], updated


def _pad_general_oracle(x, value):
    spread = np.full((6, 7), value)
    spread[1:4:2, :7:3] = x
    return spread[:, 1:-2]


def _joins(x, y):
    return (
        np.hstack([y, 1.0]),
        np.hstack((x, x)),
        np.vstack([x, y]),
        np.dstack([y, y]),
        np.column_stack([y, x.T]),
        np.block([[x, x[:, :1]], [y, 2.0]]),
        np.append(x, y),
        np.atleast_3d(x, y),
        np.split(x, [1, 2], axis=1),
        np.array_split(y, 2),
        np.unstack(x, axis=1),
    )


def _edits(x, y, i):
    return (
        np.delete(x, i, 1),
        np.delete(x, [0, -1]),
        np.delete(x, slice(None, None, 2), axis=1),
        np.insert(x, i, y, axis=0),
        np.insert(x, 1, y[:2], axis=1),
        np.insert(x, [6, 0, -2], y),
    )


def _grids(x, y):
    return np.tril(x), np.triu(x, 1), np.diagflat(y, -1), np.meshgrid(y, x[:, 0]), np.vander(y, 4)


ROWS = [
    Op("takes", _takes, real(2, 3), ints(-3, 3, 2, 2)),
    Op("rolls and repeats", _copies, cplx(2, 3), ints(-5, 5)),
    Op("dynamic windows", _windows, real(4, 3), real(2, 2), ints(-3, 5), oracle=_windows_oracle),
    Op(
        "select",
        lambda x, y, a, b: np.select([a, b], [x, y], -1),
        real(2, 3),
        real(3),
        bools(2, 3),
        bools(3),
    ),
    Op(
        "pad_general",
        lambda x, value: dg.pad_general(x, value, [(1, 2, 1), (-1, -2, 2)]),
        cplx(2, 3),
        cplx(),
        oracle=_pad_general_oracle,
    ),
    Op(
        "pad modes",
        lambda x, value: (
            np.pad(x, 1, constant_values=value),
            np.pad(x, [(1, 0), (1, 2)], constant_values=(value, 2)),
            np.pad(x, (1, 4), "reflect", reflect_type="odd"),
            np.pad(x, (3, 1), "wrap"),
            np.pad(x, 2, "linear_ramp", end_values=value),
            np.pad(x, 1, "mean", stat_length=2),
        ),
        real(2, 3),
        real(),
    ),
    Op("joins and splits", _joins, cplx(2, 3), real(3)),
    Op("insert and delete", _edits, real(2, 3), real(3), ints(-2, 3)),
    Op("triangles and meshes", _grids, cplx(2, 3), real(3)),
    Op(
        "ladders",
        lambda a, b: (np.logspace(a, b, 4, base=2.0, axis=1), np.geomspace(-a, -b, 4)),
        positive(2),
        positive(),
    ),
    Op(
        "shapes empty",
        lambda x: (
            np.take(x, [1, 0], 0),
            np.take_along_axis(x, np.zeros((2, 0), int), 1),
            np.roll(x, 1, (0, 1)),
            np.repeat(x, 2, 0),
            np.tile(x, 2),
            np.pad(x, 1),
            np.vstack([x, x]),
            np.triu(x),
            np.resize(x, 3),
        ),
        real(2, 0),
    ),
]
