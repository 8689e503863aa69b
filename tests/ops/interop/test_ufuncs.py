"""The keywords and the methods of ufuncs, with NumPy as the oracle."""

import itertools
import operator

import numpy as np
import pytest

import defgrad as dg
from tests.oracle import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = ["bool", "uint8", "int8", "int64", "float32", "float64", "complex128"]


def sample(dtype, values=(3.5, 1.25, 100.0, 0.0)):
    return np.array(values).astype(dtype)


def assert_equal(got, expected, case=""):
    for x, y in zip(dg.tree.leaves(got), dg.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(x), y, rtol=2e-6, strict=True, err_msg=str(case))


def assert_as_numpy(f, *arrays, case=""):
    """On concrete arrays of ours, `f` gives what it gives on NumPy's, or both raise."""
    ours = [dg.asarray(x) for x in arrays]
    try:
        expected = f(*[x.copy() for x in arrays])
    except (TypeError, ValueError, OverflowError):
        with pytest.raises(dg.Error):
            f(*ours)
    else:
        assert_equal(f(*ours), expected, (case, [x.dtype for x in arrays]))


@pytest.mark.parametrize(
    "ufunc",
    [
        *(np.add, np.divide, np.less, np.equal, np.abs, np.sqrt, np.isnan, np.logical_and),
        *(np.ldexp, np.frexp, np.modf, np.divmod, np.signbit, np.bitwise_count, np.float_power),
    ],
)
@pytest.mark.parametrize("casting", ["same_kind", "safe", "equiv"])
def test_dtype_and_casting_choose_the_loop(ufunc, casting):
    for source, dtype in itertools.product(DTYPES, [None, *DTYPES]):
        if ufunc is np.less and source == "complex128":
            continue
        operands = [sample(source), sample("int8", (2, 1, 3, 5))][: ufunc.nin]
        assert_as_numpy(lambda *xs: ufunc(*xs, dtype=dtype, casting=casting), *operands, case=dtype)


@pytest.mark.parametrize("casting", ["same_kind", "unsafe", "no"])
def test_casting_rules_the_store_in_out(casting):
    for source, target in itertools.product(DTYPES[:-1], DTYPES):
        assert_as_numpy(
            lambda x, out: np.fmax(x, x, out, casting=casting, where=x > 2),
            *(sample(source), np.ones(4, target)),
        )


def keywords(x, i, u, k):
    quotient, rest, large = np.ones(3), np.ones((2, 3)), np.full(3, 2**62 + 1)
    returned = np.divmod(x, 2, out=(quotient, None))
    np.modf(np.stack([x, x]), None, rest, where=x > 0)
    np.add(x, 1, out=large, where=x > 2, casting="unsafe")
    return (
        (np.less(x, 2.0, dtype=bool), np.abs(x * 1j, dtype=float), np.less(u, 300, dtype=bool)),
        (np.add(x, x, dtype=int, casting="unsafe"), np.add(u, k, dtype="int16")),
        (np.add(u, u, signature="dd->d"), np.add(u, u, signature=(None, None, "int32"))),
        (np.less(x, 1.6, signature=(int, int, bool), casting="unsafe"), np.sin(x, order="F")),
        (returned, quotient, rest, large, np.power(2, i, where=i > 0, out=np.ones(3, int))),
        (np.add.outer(u, u, dtype=int), np.multiply.outer(x, x, out=np.ones((3, 3)))),
        (np.maximum.reduce(x, dtype=int), np.add.reduce(u, 0, None, np.ones(()))),
        np.add.accumulate(x.astype("f4") * 1e7, out=np.ones(3)),
    )


def test_keywords_when_compiled():
    args = np.array([1.5, -2.5, 3.25]), np.array([3, -1, 2]), np.array([200, 7, 9], "u1"), 300
    assert_equal(dg.defn(keywords)(*args), keywords(*args))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_where_without_out_keeps_the_dtype_and_broadcasts():
    result = np.less(dg.asarray([1, 5]), 3, where=np.array([[True], [False]]))
    assert (result.dtype, result.shape, result[0].tolist()) == (bool, (2, 2), [True, False])


def test_a_python_int_must_fit_the_loop():
    with pytest.raises(OverflowError, match="300 does not fit"):
        dg.defn(lambda u, k: np.add(u, k, dtype="uint8"))(np.ones(2, "uint8"), 300)


def test_numpy_writes_to_our_out_where_we_lack_the_function():
    x = dg.asarray([8.0, 2.0, 1.0])
    earlier, out = x.copy(), dg.zeros(3)
    assert np.subtract.accumulate(x, out=out) is out
    np.spacing.at(x, [0])
    assert (out.tolist(), earlier.tolist()) == ([8, 6, 5], [8, 2, 1])
    assert x.tolist() == [np.spacing(8.0), 2, 1]


def at(ufunc, x, index, *values):
    x = x.copy()
    ufunc.at(x, index, *values)
    return x


AT_UFUNCS = [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.divide, np.logical_xor]


@pytest.mark.parametrize("ufunc", AT_UFUNCS)
@pytest.mark.parametrize("index", [[0, 1, 0], [2, 0, 1], slice(3)], ids=str)
def test_at_computes_in_the_promoted_dtype(ufunc, index):
    dtypes = ["bool", "uint8", "int64", "float32", "float64"]
    for target, source in itertools.product(dtypes[:-1], dtypes):
        values = (0.5, 2, 1.75) if target == "uint8" and source[0] == "f" else (0.5, 260, -1.75)
        values = np.array(values).astype("int64" if source == "uint8" else source).astype(source)
        if not (ufunc is np.divide and source[0] != "f"):
            x = sample(target, (7.5, 9.25, 100, 0))
            assert_as_numpy(lambda x, v: at(ufunc, x, index, v), x, values)


def updates(x, n, u, i, k):
    flags = n > 4
    return (
        (at(np.subtract, x, [0, 1], u[:2]), at(np.subtract, x, i, flags), at(np.add, u, i, 200)),
        (at(np.add, n, i, -x), at(np.multiply, n, i, x), at(np.maximum, u, i, k)),
        (at(np.add, flags, i, -n), at(np.negative, x, i), at(np.power, x, i, 2)),
        (at(np.multiply, n, flags, 0.5), at(np.logical_or, flags, i, x), at(np.add, u, i, k)),
        at(np.multiply, np.outer(n, n), (slice(None), i), x),
        at(np.add, x.astype("f4"), [0], -1.5 - 1e-9),
        at(np.subtract, np.zeros(3), i, u),
    )


def test_at_when_compiled():
    args = [1.5, -2.5, 0.75], [3, 5, 8], np.array([1, 2, 250], "u1"), [0, 2, 0]
    args = (*map(np.array, args), 200)
    assert_equal(dg.defn(updates)(*args), updates(*args))


@pytest.mark.parametrize("number", [-2, 300])
@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_at_takes_a_number_that_does_not_fit_as_this_numpy_does(ufunc, number):
    u, f = np.array([1, 2, 250], "u1"), lambda u, k: at(ufunc, u, [0, 2, 0], k)
    calls = [lambda: dg.defn(f)(u, number), lambda: dg.defn(lambda u: f(u, number))(u)]
    try:
        expected = f(u, number)
    except OverflowError:
        for call in calls:
            with pytest.raises(OverflowError):
                call()
    else:
        assert_equal([call() for call in calls], [expected, expected])


@pytest.mark.skipif(not hasattr(np, "top_k"), reason="this NumPy lacks them")
def test_the_newest_order_statistics():
    def f(m):
        return (
            (np.top_k(m, 2), np.top_k(m, 1, axis=0, mode="smallest"), np.top_k(m, 3, axis=None)),
            (np.minmax(m[0]), np.minmax(m, 1, keepdims=True, initial=0.0)),
            np.partition(m, 1, descending=True)[:, 1],
            np.argpartition(m, 1, descending=True)[:, 1],
        )

    m = np.array([[1.0, 5.0, 3.0], [4.0, np.nan, 2.0]])
    assert_equal(dg.defn(f)(m), f(m))
    assert dg.grad(lambda x: np.top_k(x, 2)[0].sum())(m[0]).tolist() == [0, 1, 1]


def test_at_has_a_gradient():
    def f(x, v):
        return (
            at(np.divide, x, [0, 0, 1], v),
            at(np.subtract, x, [1, 1, 0], v),
            at(np.sin, x, [0, 0]),
        )

    assert_agrees(f, (np.array([1.5, -2.5]), np.array([2.0, 3.0, 4.0])))


def test_an_indexed_update_casts_last():
    assert dg.asarray([4, 6]).at[[0, 0]].multiply(0.5).tolist() == [1, 6]


@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.ifloordiv])
def test_an_operator_through_an_index_follows_the_casting_rule(update):
    def f(x, v):
        x[[0, 1, 0]] = update(x[[0, 1, 0]], v)
        return x

    for target, source in itertools.product(DTYPES[1:-1], repeat=2):
        assert_as_numpy(f, sample(target), sample(source, (2.5, 3, 100)))


def test_an_operator_through_a_traced_mask_follows_the_casting_rule():
    @dg.defn
    def halve(n):
        n = n.copy()
        n[n > 1] *= 0.5
        return n

    with pytest.raises(dg.DTypeError, match="float64 result"):
        halve(np.arange(4))
