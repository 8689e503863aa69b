"""Arguments that share memory, or that hold more than their fields."""

import dataclasses
import functools

import numpy as np
import pytest

import defgrad as dg


def _doubles_the_first(a, b):
    a[0] *= 2
    return a @ b


def test_one_array_passed_twice_is_one_array():
    f, x = dg.defn(_doubles_the_first, mutates=()), np.array([1.0, 2.0])
    assert [f(x, x.copy()), f(x, x), f(x, x.copy())] == [6, 8, 6]


def test_a_write_to_one_of_two_overlapping_arguments_is_refused():
    x = np.array([1.0, 2.0])
    with pytest.raises(dg.TraceError, match=r"(?s)memory.*test_arguments\.py"):
        dg.defn(_doubles_the_first, mutates=())(x, x[::-1])


def test_overlapping_arguments_may_be_read():
    x = np.array([1.0, 2.0])
    assert dg.defn(lambda a, b: a @ b)(x, x) == 5


def test_a_cached_property_is_computed_from_the_traced_fields():
    @dataclasses.dataclass
    class Kernel:
        length: float

        @functools.cached_property
        def precision(self):
            return 1 / self.length**2

    kernel = Kernel(2.0)
    assert kernel.precision == 0.25
    assert dg.grad(lambda k: 3 * k.precision)(kernel).length == -0.75


def test_a_write_under_checkpoint_reaches_the_caller():
    @dg.checkpoint
    def scale(a):
        a[0] *= a[1]

    def f(x):
        y = x.copy()
        scale(y)
        return y.sum()

    value, gradient = dg.value_and_grad(f)(np.array([2.0, 5.0]))
    assert value == 15 and gradient.tolist() == [5, 3]


def test_a_write_through_index_arrays_adds_to_a_numpy_buffer():
    def f(x):
        k = np.zeros((3, 3))
        k[np.ix_([0, 2], [0, 2])] += np.outer(x, x)
        k[1, [0, 1]] += x
        return k

    x = np.array([1.0, 2.0])
    assert dg.defn(f)(x).tolist() == f(x).tolist()


@pytest.mark.parametrize("pick", [max, min])
@pytest.mark.parametrize("x", [[2.0, np.nan, 1.0], [np.nan, 2.0, 1.0]])
def test_the_builtins_order_nan_as_python_does(pick, x):
    np.testing.assert_equal(float(dg.defn(lambda x: pick(x))(np.array(x))), pick(x))
