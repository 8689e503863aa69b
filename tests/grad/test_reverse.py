import numpy as np
import pytest

import defgrad as dg


def test_inputs_are_not_found_by_identity():
    assert dg.defn(lambda x: dg.grad(lambda y: x * y)(x))(3.0) == 3
    assert dg.grad(lambda x: x * dg.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_any_order():
    f = dg.sin
    for _ in range(5):
        f = dg.grad(f)
    assert float(f(0.3)) == pytest.approx(np.cos(0.3))


def test_argnums_aux_and_unused_arguments():
    f = dg.value_and_grad(
        lambda x, y, z, k: (k * x * y.sum(), {"y": y, "n": "name"}), (0, 1, -1), has_aux=True
    )
    (value, aux), (dx, dy, dz) = f(2, np.ones(2, "float32"), np.ones(3), k=3.0)
    assert (value, aux["n"], dx, dy.tolist(), dz.tolist()) == (12, "name", 6, [6, 6], [0, 0, 0])
    assert (dx.dtype, dy.dtype) == (np.float64, np.float32)


def test_complex_gradients_descend():
    assert complex(dg.grad(lambda z: abs(z) ** 2)(1 + 2j)) == pytest.approx(2 + 4j)


def test_a_pullback_can_be_called_again_returned_and_transformed():
    x = np.array([0.5, 1.0])
    for y, pullback in (dg.vjp(dg.exp, x), dg.defn(lambda x: dg.vjp(dg.exp, x))(x)):
        np.testing.assert_allclose(pullback(np.array([1.0, 0.0]))[0], [y[0], 0])
        np.testing.assert_allclose(dg.vmap(pullback)(np.eye(2))[0], np.diag(y))


def test_stop_grad_and_no_grad():
    def f(x):
        with dg.no_grad():
            assert not dg.is_grad_enabled()
            scale, slope = x * x, dg.grad(lambda y: y**3)(x)
        return x * (scale + slope + dg.stop_grad({"x": x})["x"])

    assert dg.grad(f)(2.0) == dg.jvp(f, (2.0,), (1.0,))[1] == 4 + 12 + 2
    assert dg.grad(dg.grad(f))(2.0) == 0


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: dg.where(x > 1, dg.sqrt(x - 1), 3 * x), 0.5, 3),
        (lambda x: dg.log(x)[1], np.array([0.0, 2.0]), [0, 0.5]),
        (lambda x: dg.log(x)[np.array([1, 1])].sum(), np.array([0.0, 2.0]), [0, 1]),
        (lambda x: dg.maximum(dg.sqrt(x), 1.0) + dg.clip(dg.log(x), 0, 1), 0.0, 0),
        (lambda x: dg.sqrt(x).max(), np.array([0.0, 4.0]), [0, 0.25]),
        (lambda x: dg.sqrt(x).sum(1)[1], np.array([[0.0], [4.0]]), [[0], [0.25]]),
        (lambda x: (lambda y: dg.cond(x > 1, lambda: y, lambda: 3 * x))(dg.sqrt(x - 1)), 0.5, 3),
        (dg.grad(lambda x: (dg.sqrt(x) - 2) ** 2), 4.0, 0.125),
        (lambda x: dg.sqrt(x) ** 2, 0.0, np.nan),
    ],
)
def test_an_unused_value_contributes_exactly_nothing(f, x, expected):
    np.testing.assert_allclose(dg.grad(f)(x), expected)
    np.testing.assert_allclose(dg.jacobian(f, mode="forward")(x), expected)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobians_zeros_stay_zero(mode):
    assert dg.jacobian(dg.sqrt, mode=mode)(np.array([0.0, 4.0])).tolist() == [
        [np.inf, 0],
        [0, 0.25],
    ]


def test_ties_split_evenly():
    assert dg.grad(lambda x: x.max())(np.array([1.0, 3.0, 3.0])).tolist() == [0, 0.5, 0.5]
    assert dg.grad(dg.maximum, (0, 1))(1.0, 1.0) == (0.5, 0.5)


def test_the_maximum_of_a_fused_expression_has_a_winner():
    a, b, c = np.random.default_rng(0).standard_normal((3, 300, 37)).astype("float32")
    gradient = dg.grad(lambda c: (a * dg.sin(c) + b * c / 3 + c).max(1).sum())(c)
    assert (np.count_nonzero(gradient, axis=1) == 1).all()
    assert np.isfinite(gradient).all()


def test_jacobians_have_the_results_structure_and_then_the_arguments():
    def f(p, k):
        return {"v": p["a"] @ p["b"] * k, "n": p["a"].argmax()}

    p = {"a": np.arange(6.0).reshape(2, 3), "b": np.ones(3)}
    for mode in ("forward", "reverse", "auto"):
        result = dg.jacobian(f, (0, 1), mode=mode)(p, 2.0)
        assert result["n"] is None
        np.testing.assert_allclose(result["v"][0]["a"], 2 * np.eye(2)[:, :, None] * np.ones(3))
        np.testing.assert_allclose(result["v"][0]["b"], 2 * p["a"])
        np.testing.assert_allclose(result["v"][1], [3, 12])


def test_auto_takes_the_cheaper_mode():
    assert "backward" in str(dg.jacobian(lambda x: dg.sin(x)[:2]).trace(np.ones(9)))
    assert "backward" not in str(dg.jacobian(lambda x: dg.outer(x, x)).trace(np.ones(2)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_check_grads_finds_a_wrong_rule_at_either_order(mode):
    def wrong(x):
        return dg.custom_grad(dg.sin(x), [x], lambda g: [1.001 * g * dg.cos(x)])

    def wrong_twice(x):
        return dg.custom_grad(dg.sin(x), [x], lambda g: [g * dg.stop_grad(dg.cos(x))])

    dg.check_grads(wrong_twice, (1.0,), order=1, modes=[mode])
    for f in (wrong, wrong_twice):
        with pytest.raises(AssertionError, match="finite differences"):
            dg.check_grads(f, (1.0,), modes=[mode])
    dg.check_grads(dg.tanh, (np.linspace(-1, 1, 5, dtype="float32"),), modes=[mode])
