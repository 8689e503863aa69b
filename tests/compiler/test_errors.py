"""Each error has its type, names the user's line and the way out, and leaves the library usable."""

import queue
import traceback

import numpy as np
import pytest

import defgrad as dg

LEAKED = queue.SimpleQueue()


def leak(x):
    LEAKED.put(2 * x)
    return x


def use_leaked():
    with pytest.warns(RuntimeWarning, match="cannot check whether it has changed"):
        dg.defn(leak)(1.0)
    return LEAKED.get() + 1


V = np.ones(3)
CASES = [
    (
        lambda: dg.defn(lambda x: x + np.ones(4))(V),
        dg.ShapeError,
        r"\(3,\) and \(4,\) do not broadcast",
    ),
    (lambda: dg.defn(lambda x: x @ np.ones((4, 2)))(V), dg.ShapeError, "has size 3, but"),
    (
        lambda: dg.defn(
            lambda x: dg.while_loop(lambda a: a.sum() < 9, lambda a: dg.outer(a, a), x)
        )(V),
        dg.ShapeError,
        r"(?s)before the loop: +f64\[3\].*after one step: +f64\[3, 3\].*final shape",
    ),
    (
        lambda: dg.defn(lambda x: dg.cond(x[0] > 0, lambda: x, lambda: x[None]))(V),
        dg.ShapeError,
        "Either branch may run",
    ),
    (
        lambda: dg.defn(lambda x: dg.cond(x[0] > 0, lambda: x, lambda: (x, x)))(V),
        dg.TraceError,
        "structure",
    ),
    (lambda: dg.grad(lambda x: 2 * x)(V), dg.ShapeError, r"returns f64\[3\]. Reduce it"),
    (lambda: dg.grad(lambda x: (x, x))(1.0), dg.ShapeError, "has_aux=True"),
    (lambda: dg.grad(lambda x: x, has_aux=True)(1.0), dg.GradError, "must return a pair"),
    (lambda: dg.grad(lambda x: 1j * x)(1.0), dg.DTypeError, "Take `.real`"),
    (
        lambda: dg.grad(lambda x: 1.0 * x.sum())(np.arange(3)),
        dg.DTypeError,
        r"holds i64\[3\]. Convert",
    ),
    (lambda: dg.grad(lambda x: x, 1)(1.0), ValueError, "argnums=1"),
    (lambda: dg.jvp(dg.sin, (V,), (np.ones(2),)), dg.ShapeError, r"must be f64\[3\]"),
    (lambda: dg.jacobian(dg.sin)(V * 1j), dg.DTypeError, "real and imaginary"),
    (lambda: dg.vmap(dg.add)(V, np.ones(4)), dg.ShapeError, r"args\[0\] has 3, args\[1\] has 4"),
    (lambda: dg.vmap(dg.add)(V, 1.0), dg.ShapeError, "Give it `None`"),
    (lambda: dg.vmap(dg.sin, out_axes=None)(V), dg.ShapeError, "differs between lanes"),
    (lambda: dg.defn(lambda x, i: x[i])(V, 5), IndexError, "index 5 is out of bounds"),
    (lambda: dg.asarray([10, 20, 30])[[5]], IndexError, "index 5 is out of bounds"),
    (use_leaked, dg.TraceError, r"(?s)used outside `leak`.*LEAKED.put"),
]


@pytest.mark.parametrize(("call", "error", "message"), CASES)
def test_error(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, dg.Error)
    assert "test_errors.py:" in str(caught.value)
    assert float(dg.grad(lambda x: x * x)(3.0)) == 6


def test_the_traceback_ends_in_the_users_code():
    def inner(x):
        return x + np.ones(4)

    with pytest.raises(dg.ShapeError) as caught:
        dg.vmap(dg.grad(lambda x: inner(x).sum()))(np.ones((2, 3)))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert (frames[-1].name, frames[-1].line) == ("inner", "return x + np.ones(4)")
    assert len(frames) <= 4
