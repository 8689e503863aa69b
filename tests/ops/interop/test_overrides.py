"""Other array types: those that we take in, those that we give way to, and those that we refuse."""

import operator

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import defgrad as dg
from tests.oracle import assert_same_values

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


class Duck:
    """It has only the two protocols, and can be converted, which would lose them."""

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return f"{ufunc.__name__}.{method}{sorted(kwargs)}"

    def __array_function__(self, function, types, args, kwargs):
        return function.__name__


class DuckArray(np.ndarray):
    __array_ufunc__, __array_function__ = Duck.__array_ufunc__, Duck.__array_function__


class OptsOut:
    __array_ufunc__ = None

    def __dlpack__(self, **options):
        return np.ones(2).__dlpack__(**options)

    def __rmul__(self, other):
        return "rmul"


class Wrapper:
    """Like an array with units, it forwards what it lacks to its magnitude."""

    def __getattr__(self, name):
        return getattr(np.ones(2), name)

    def __rmul__(self, other):
        return "rmul"


@pytest.mark.parametrize("other", [Duck(), np.ones(2).view(DuckArray)], ids=["duck", "subclass"])
def test_an_override_runs(other):
    def f(x):
        return (
            (np.add(x, other), np.add.outer(x, other), np.sin(x, out=other), x * other, other - x),
            (x < other, x @ other, operator.iadd(x.copy(), other)),
            (np.concatenate([x, other]), np.where(x > 0, x, other)),
        )

    expected = f(np.ones(2))
    assert f(dg.ones(2)) == expected
    assert dg.defn(f)(np.ones(2)) == expected


def test_a_type_can_opt_out_of_ufuncs():
    assert dg.ones(2) * OptsOut() == dg.ones(2) * Wrapper() == "rmul"
    for refused in (operator.add, operator.imul, np.multiply):
        with pytest.raises(TypeError):
            refused(dg.ones(2), OptsOut())


def tensor(values):
    return pytest.importorskip("torch").tensor(values)


@pytest.mark.parametrize("make", [jnp.asarray, tensor, pd.Series, np.array])
def test_known_libraries_are_taken_in(make):
    other = make([2.0, 3.0])
    gradient = dg.grad(lambda x: np.multiply(x, other).sum() + np.dot(x, other))(np.ones(2))
    assert gradient.tolist() == [4, 6]


class Doubling(np.ndarray):
    def __radd__(self, other):
        return 2 * other


@pytest.mark.parametrize(
    ("convert", "text"),
    [
        (np.matrix, r"`np.asarray\(x\)`, and write `@`"),
        (lambda m: m.view(Doubling), "`Doubling` has its own arithmetic"),
    ],
)
def test_a_subclass_with_its_own_arithmetic_is_refused(convert, text):
    m, x = convert(np.array([[1.0, 2], [3, 4]])), np.eye(2)
    for f in (lambda x: m * x, lambda x: x * m, lambda x: np.dot(x, m), lambda x: m[x.argmax()]):
        with pytest.raises(dg.DTypeError, match=text):
            dg.defn(f)(x)
    with pytest.raises(dg.DTypeError, match=text):
        dg.defn(lambda m: m * m)(m)


def test_a_matrix_works_where_only_its_elements_count(tmp_path):
    m = np.matrix([[1.0, 2], [3, 4]])

    def f(x):
        y = x.copy()
        y[:1] = m[1]
        y *= m
        if x[0, 0] > 0:
            y = y * np.asarray(m * m)
        return y + m.A + dg.asarray(m)

    assert_same_values(f, np.eye(2))
    dg.save(tmp_path / "m.npz", m)
    assert dg.load(tmp_path / "m.npz", like=m).tolist() == m.tolist()


def test_subclasses_that_compute_as_arrays_are_taken_in(tmp_path):
    mapped = np.memmap(tmp_path / "m", float, "w+", shape=2)
    mapped[:] = 2, 3
    records = np.rec.fromarrays([[1.0, 5.0]], names="a")
    as_records = np.ones(2).view(np.recarray)
    assert_same_values(lambda x: mapped * x + records.a * x - as_records, mapped, records.a)
