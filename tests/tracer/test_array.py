import collections
import dataclasses
import itertools
import operator
import pickle

import jax
import numpy as np
import pytest
import scipy.optimize

import defgrad as dg

DTYPES = [
    "bool",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def test_promotion_is_numpys():
    pairs = [(np.ones(2, a), np.ones(2, b)) for a, b in itertools.product(DTYPES, repeat=2)]
    pairs += [(np.ones(2, a), number) for a in DTYPES for number in (True, 1, 1.0, 1j)]
    for function in (operator.add, operator.truediv):
        specs = dg.defn(lambda pairs: [function(a, b) for a, b in pairs]).trace(pairs).outputs
        assert [spec.dtype for spec in specs] == [function(a, b).dtype for a, b in pairs]


def test_python_numbers_stay_weak_and_results_of_functions_do_not():
    x = np.ones(2, "float32")
    assert dg.defn(lambda x, k: x * (k + 1) / 2)(x, 3.0).dtype == np.float32
    assert dg.defn(lambda x, k: x * dg.sin(k))(x, 3.0).dtype == np.float64
    assert (dg.ones(2, "bfloat16") * 2.5).dtype.name == "bfloat16"


def test_float64_needs_and_changes_no_jax_flag():
    assert float(dg.defn(lambda x: x - 1)(1 + 1e-10)) == pytest.approx(1e-10, rel=1e-5)
    assert not jax.config.jax_enable_x64


def test_operators_take_numpy_on_either_side():
    a, b = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[2.0, 1.0], [0.5, 3.0]])
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "lt", "mod", "floordiv"):
        function = getattr(operator, name)
        for result in (function(a, dg.asarray(b)), function(dg.asarray(a), b)):
            assert isinstance(result, dg.Array)
            np.testing.assert_allclose(result, function(a, b))


def test_a_concrete_array_converts_and_prints_like_numpy():
    x = dg.asarray([[1.5, 2.0], [3.0, 4.0]], "float32")
    assert str(x) == str(np.asarray(x))
    assert repr(x) == repr(np.asarray(x)).replace("array", "Array")
    assert (float(x[0, 0]), int(x[1, 0]), bool(x[0, 1]), f"{x[0, 0]:.2f}") == (1.5, 3, True, "1.50")
    assert pickle.loads(pickle.dumps(x)).tolist() == x.tolist()


def test_arrays_feed_scipy_and_matplotlib():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    for method in ("BFGS", "L-BFGS-B", "SLSQP", "Newton-CG", "trust-ncg"):
        second = {"hess": dg.hessian(rosenbrock)} if "cg" in method.lower() else {}
        found = scipy.optimize.minimize(
            dg.value_and_grad(rosenbrock), np.zeros(3), jac=True, method=method, **second
        )
        np.testing.assert_allclose(found.x, 1, atol=1e-2)

    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), dg.linspace(0, 1, 5)
    (line,) = axes.plot(x, x**2)
    axes.scatter(x, x, c=x)
    axes.hist(x)
    axes.imshow(dg.outer(x, x))
    axes.figure.draw_without_rendering()
    assert line.get_xydata()[2].tolist() == [0.5, 0.25]


@dataclasses.dataclass(frozen=True)
class Model:
    w: object
    name: str = "model"


Pair = collections.namedtuple("Pair", "first second")


def test_containers_nest_in_and_out():
    tree = {"m": Model([1.0, np.ones(2)]), "p": Pair(None, (2.0, 3))}
    gradient = dg.grad(
        lambda t: t["m"].w[0] * t["m"].w[1].sum() * t["p"].second[0] ** t["p"].second[1]
    )(tree)
    assert dg.tree.map(lambda x: x.tolist(), gradient) == {
        "m": Model([16.0, [8.0, 8.0]], None),
        "p": Pair(None, (24.0, None)),
    }
    assert dg.defn(lambda t: t)(tree)["m"].name == "model"


def test_a_traced_python_int_must_fit_a_narrow_array():
    f, x = dg.defn(lambda x, k: x + k), np.ones(2, "uint8")
    assert f(x, 200).tolist() == [201, 201]
    for k in (300, -1):
        with pytest.raises(OverflowError, match=f"{k} does not fit in uint8"):
            f(x, k)
