"""pandas' objects as operands, indices, arguments and results. The oracle is the plain run."""

import operator
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.polynomial import polyval

import defgrad as dg
from tests.scipy.agreement import agrees

X = np.array([1.3, -3.1, 0.6, 2.2])
TABLE = pd.DataFrame(
    {
        "x": [0.5, 1.5, 2.5, 4.0],
        "name": list("abab"),
        "group": [1, 0, 3, 1],
        "y": [1.0, np.nan, 2.0, 5.0],
    },
    index=[10, 30, 20, 40],
)


def same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, pd.Series | pd.DataFrame):
            (pd.testing.assert_series_equal if b.ndim == 1 else pd.testing.assert_frame_equal)(a, b)
        else:
            np.testing.assert_allclose(a, b, 1e-12)


def test_operands_and_indices():
    def f(x):
        r, numbers = x - TABLE["y"], TABLE[["x", "group"]]
        return (
            (operator.sub(TABLE.y, x).mean(), operator.mul(x, TABLE.y).mean()),
            (
                r.std(),
                np.std(r),
                r.mean(),
                np.sum(r),
                r.var(ddof=0),
                r.median(),
                r.max(),
                r.count(),
            ),
            (np.exp(TABLE.x * x).sum(), np.add(TABLE.x, x).std(), np.clip(TABLE.x, x[0], 3).std()),
            (x[TABLE.group], x[TABLE.name == "a"], TABLE.x @ x, np.dot(x, TABLE.x), r.loc[20]),
            ((numbers @ x[:2]).std(), (numbers * x[:2]).mean().values, numbers.dot(x[2:]).values),
            (operator.iadd(x.copy(), TABLE.y).sum(), polyval(TABLE.x, x).std(), sum(TABLE.x * x)),
            (r[r > -2].mean(), (TABLE.x > x).sum(), r.cumsum().fillna(0).to_numpy()),
        )

    agrees(f, X, thorough=False)


def model(w, table):
    r = w[table["group"]] * table.x - table["y"]
    table = table.assign(r=r)
    for _ in range(40):
        r = 0.9 * r + w[0]
    if w[0] > 0:
        r -= table.x
    return (
        *(r, table, r.std(), table[table.name == "a"].r.sum(), table.iloc[1:, 0].diff()),
        *(table.x.values @ w, table[["x", "y"]].to_numpy(), table.drop(columns="name").std()),
        *(len(table), isinstance(r, pd.Series), pd.Series(w).var(), pd.DataFrame({"w": w, "k": 1})),
    )


def test_an_argument_is_traced_once_for_all_its_values():
    f = dg.defn(model)
    for table in (TABLE, TABLE.assign(x=X, group=[0, 0, 1, 2])):
        same(f(X, table), model(X, table))
    assert f.cache_info().traces == 1
    table = TABLE.assign(name=list("bbba"))
    same(f(X, table), model(X, table))


def test_a_gradient_has_the_labels_of_its_argument():
    numbers = TABLE[["x", "y"]]
    gradients = dg.grad(lambda a, b: (a**2).sum() + (3 * b).sum().sum(), (0, 1))(TABLE.x, numbers)
    same(gradients, [2 * TABLE.x, 3.0 * numbers.notna()])
    rows = dg.vmap(lambda a, row: a * row["x"])(TABLE.x, numbers)
    same([rows], [TABLE.x.values**2])


def test_missing_data_stay_out_of_a_gradient():
    def loss(w, table):
        return ((w[0] * table.x - table.y) ** 2).mean()

    np.testing.assert_allclose(dg.grad(loss)(X, TABLE), dg.grad(loss)(X, TABLE.dropna()))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, t: x[0] * t.groupby("name")["x"].mean(),
        lambda x, t: x * (t.x + t.x.iloc[::-1]).to_numpy(),
        lambda x, t: x[0] * t[t.x > 1].y.sum() * hasattr(t, "rolling"),
    ],
)
def test_an_argument_that_needs_more_of_pandas_is_a_constant(f):
    same([dg.defn(f)(X, TABLE)], [f(X, TABLE)])


def test_a_static_argument_is_the_object_itself():
    assert dg.defn(lambda x, t: x * (t is TABLE), static="t")(2.0, TABLE) == 2


def overwrites(x):
    column = TABLE.x
    column += x


@pytest.mark.parametrize(
    ("f", "error", "text"),
    [
        (lambda x: x * TABLE.x + TABLE.x.sort_index(), dg.TraceError, "aligned"),
        (lambda x: (x * TABLE.x).rolling(2), dg.TraceError, "rolling"),
        (lambda x: (x * TABLE.x).sum(min_count=9), dg.TraceError, "min_count"),
        (lambda x: (x * TABLE.x)[0], KeyError, "0"),
        (lambda x: x[0] * TABLE, dg.DTypeError, "'name' is not numeric"),
        (lambda x: x[:, None] * TABLE.x, ValueError, "one value for each label"),
        (overwrites, dg.TraceError, "Make a new one"),
    ],
)
def test_errors(f, error, text):
    with pytest.raises(error, match=text):
        dg.defn(f)(X)


def test_a_trace_imports_no_library():
    code = (
        "import sys, numpy as np, defgrad as dg; dg.defn(lambda x: np.sin(x)).trace(1.0); "
        "assert not {'pandas', 'scipy.special', 'numpy.polynomial'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
