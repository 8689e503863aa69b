import numpy as np
import pytest

import defgrad as dg


def log1pexp(x):
    return dg.custom_grad(dg.log1p(dg.exp(x)), [x], lambda g: [g * dg.special.expit(x)])


@dg.custom_grad
def sin(x):
    return dg.stop_grad(dg.sin(x)), lambda g: [g * cos(x)]


@dg.custom_grad
def cos(x):
    return dg.stop_grad(dg.cos(x)), lambda g: [-g * sin(x)]


def clipped(x, **forward):
    return dg.custom_grad(x, [x], lambda g: [dg.clip(g, -1, 1)], **forward)


def test_one_rule_serves_every_mode_and_order():
    assert dg.grad(log1pexp)(1000.0) == dg.jvp(log1pexp, (1000.0,), (1.0,))[1] == 1
    dg.check_grads(sin, (np.array([0.3, 1.0]),), order=3)
    x = np.array([0.0, 1.0])
    np.testing.assert_allclose(dg.vmap(dg.hessian(sin))(x), -np.sin(x))
    np.testing.assert_allclose(dg.grad(lambda x: dg.vmap(sin)(x).sum())(x), np.cos(x))
    assert float(sin(1.0)) == pytest.approx(np.sin(1))


def test_inside_loops_and_checkpoints():
    def f(x):
        while x < 3:
            x = x + dg.checkpoint(sin)(x) ** 2 + 0.3
        return dg.scan(lambda c, _: (cos(c), None), x, length=2)[0]

    dg.check_grads(f, (1.0,))


def test_other_uses_of_the_value_keep_their_derivative():
    def f(x):
        y = 2 * x
        return y + dg.custom_grad(y, [x], lambda g: [10 * g])

    assert dg.grad(f)(1.0) == 12


def test_inside_the_rule_the_value_has_the_custom_derivative():
    def exp(x):
        y = dg.stop_grad(dg.exp(x))
        return dg.custom_grad(y, [x], lambda g: [g * y])

    assert float(dg.grad(dg.grad(dg.grad(exp)))(1.0)) == pytest.approx(np.e)


def test_the_rule_sees_its_closure_as_it_was():
    def f(x):
        k = 2.0
        y = dg.custom_grad(x, [x], lambda g: [k * g])
        k = 5.0
        return y

    assert dg.grad(f)(1.0) == 2


def test_containers_and_inputs_without_a_gradient():
    @dg.custom_grad
    def f(p, scale, n):
        return {"s": p[0] + p[1], "n": n}, lambda g: [(scale(g["s"]), 3 * g["s"]), None, None]

    assert dg.grad(lambda p: f(p, lambda g: 7 * g, 2)["s"])((1.0, 2.0)) == (7, 3)


def test_a_shared_input_under_vmap_sums_its_gradient():
    def scaled(w, x):
        return dg.custom_grad(w * x, [w, x], lambda g: [g * x, g * w])

    assert dg.grad(lambda w: dg.vmap(scaled, (None, 0))(w, np.arange(4.0)).sum())(2.0) == 6


def test_another_path_to_a_differentiated_value_is_named():
    def f(w, wrap):
        @dg.custom_grad
        def times(x):
            return wrap(w) * x, lambda g: [g * w]

        return times(w)

    with pytest.raises(dg.GradError, match="`w`"):
        dg.grad(f)(3.0, lambda w: w)
    assert dg.grad(f)(3.0, dg.stop_grad) == 3


def test_forward_mode_refuses_a_rule_that_it_cannot_transpose():
    @dg.custom_grad
    def doubled(x):
        def solve(g):
            u = 0 * g
            while abs(u / 2 - g) > 1e-12:
                u = u / 2 + g
            return [u]

        return 2 * x, solve

    assert dg.grad(lambda x: 5 * clipped(x))(1.0) == 1
    assert float(dg.grad(doubled)(1.0)) == pytest.approx(2)
    assert float(dg.jacobian(doubled)(1.0)) == pytest.approx(2)
    for f in (clipped, doubled):
        with pytest.raises(dg.GradError, match="jvp="):
            dg.jvp(f, (1.0,), (1.0,))
    assert dg.jvp(lambda x: clipped(x, jvp=lambda t: 3 * t), (1.0,), (2.0,))[1] == 6


def test_a_callback_is_differentiable_with_a_rule():
    def sinh(x):
        y = dg.callback(np.sinh, x, x)
        return dg.custom_grad(y, [x], lambda g: [g * dg.sqrt(1 + y**2)])

    dg.check_grads(dg.vmap(sinh), (np.array([0.5, 1.0]),))
    with pytest.raises(dg.GradError, match="custom_grad"):
        dg.grad(lambda x: dg.callback(np.sinh, x, x))(1.0)


def test_a_rule_of_the_wrong_shape_or_length():
    with pytest.raises(dg.ShapeError, match=r"must be f64\[3\]"):
        dg.grad(lambda x: dg.custom_grad(x.sum(), [x], lambda g: [g * x[:2]]))(np.ones(3))
    with pytest.raises(dg.GradError, match="list of 1 gradients"):
        dg.grad(lambda x: dg.custom_grad(x, [x], lambda g: [g, g]))(1.0)


def test_the_inputs_do_not_depend_on_which_defaults_a_call_uses():
    @dg.custom_grad
    def scaled(x, k=2.0, w=1.0):
        return x * k * w, lambda g: [g * k * w, None, g * x * k]

    assert dg.grad(scaled)(3.0) == 2
    assert dg.grad(lambda x: scaled(x, w=x))(3.0) == 12
    short = dg.custom_grad(lambda x, tolerance=1e-6: (x, lambda g: [5 * g]))
    assert dg.grad(short)(3.0) == 5
