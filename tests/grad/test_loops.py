import jax
import jax.numpy as jnp
import numpy as np
import pytest

import defgrad as dg

RNG = np.random.default_rng(0)
W, X = RNG.standard_normal((3, 3)), RNG.standard_normal(3)


def step(xp, x, w, i):
    """Its Jacobians do not commute, and it never settles."""
    return x + 0.02 * xp.sin(w @ x + 0.1 * i)[::-1]


def looped(x, w, n):
    x, _ = dg.while_loop(lambda c: c[1] < n, lambda c: (step(dg, c[0], w, c[1]), c[1] + 1), (x, 0))
    return (x**2).sum()


def with_a_full_tape(x, w, n):
    return (jax.lax.scan(lambda x, i: (step(jnp, x, w, i), None), x, jnp.arange(n))[0] ** 2).sum()


@pytest.mark.parametrize("memory", ["30M", 1])
def test_any_number_of_trips_matches_a_full_tape(memory):
    for n in (0, 1, 2, 8, 9, 17, 64, 65, 129, 1000, 4097, 20_000):
        with dg.configure(loop_memory=memory):
            ours = dg.grad(looped, (0, 1))(X, W, n)
        with jax.enable_x64(True):
            theirs = jax.grad(with_a_full_tape, (0, 1))(X, W, n)
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-12)


def test_a_million_trips():
    def turned(angle, n):
        x, y, done = 1.0, 0.0, 0
        while done < n:
            x, y, done = (
                np.cos(angle) * x - np.sin(angle) * y,
                np.sin(angle) * x + np.cos(angle) * y,
                done + 1,
            )
        return x

    assert float(dg.grad(turned)(1e-6, 10**6)) == pytest.approx(-1e6 * np.sin(1), rel=1e-7)


def test_memory_is_bounded_at_first_and_second_order():
    state = dg.Spec(10**5, "float32")

    def f(x):
        while x[0] < 9:
            x = dg.tan(x) + x
        return x.sum()

    first, second = (
        dg.grad(f).compile(state),
        dg.defn(lambda x: dg.jvp(dg.grad(f), (x,), (x,))).compile(state),
    )
    assert first.temp_bytes < 40e6
    assert second.temp_bytes < 2.5 * first.temp_bytes
    assert dg.grad(lambda x: dg.grad(f)(x).sum()).compile(state).temp_bytes < 4 * first.temp_bytes


def test_a_carry_that_is_differentiated_only_after_several_steps():
    def f(x):
        _, _, c, _ = dg.while_loop(
            lambda s: s[3] < 5, lambda s: (x, s[0] * 2, s[1] * s[2], s[3] + 1), (1.0, 1.0, 1.0, 0)
        )
        return c

    assert dg.value_and_grad(f)(3.0) == (2 * 6**3, 2 * 8 * 3 * 9)


def nested(x, w):
    def row(carry, scale):
        def inner(a):
            return dg.cond(
                a[0] > 0, lambda: a * 1.3 + 0.1 * dg.sin(w @ a) ** 2, lambda: a[::-1] * 1.1 + 0.4
            )

        def outer(i, a):
            return dg.while_loop(lambda a: abs(a).sum() < 3 + i, inner, 0.5 * a)

        carry = dg.switch(
            scale.astype(int), [lambda: dg.fori_loop(0, 2, outer, carry), lambda: carry * scale]
        )
        return carry, carry.sum()

    return dg.scan(row, x, np.array([0.2, 1.5, 0.7]), reverse=True)


def test_nested_in_every_way_to_second_order():
    dg.check_grads(nested, (X, W))


def test_a_loop_in_a_branch_to_third_order():
    def f(x):
        return dg.cond(
            x > 1, lambda: dg.while_loop(lambda a: a < 10, lambda a: a * x, x), lambda: -x
        )

    assert [
        dg.grad(f)(2.0),
        dg.grad(f)(0.5),
        dg.hessian(f)(2.0),
        dg.grad(dg.grad(dg.grad(f)))(2.0),
    ] == [32, -1, 48, 48]


def test_a_branch_that_is_not_taken_does_not_run():
    def f(x):
        return dg.cond(x > 0, lambda: x, lambda: dg.while_loop(lambda a: a > 0, lambda a: a + 1, x))

    assert dg.grad(f)(1.0) == 1


def test_a_loop_whose_body_takes_a_gradient():
    def root(k):
        x = k
        while abs(x * x - k) > 1e-14:
            x = x - (x * x - k) / dg.grad(lambda x: x * x - k)(x)
        return x

    assert float(dg.grad(root)(2.0)) == pytest.approx(0.5 / np.sqrt(2))
    assert float(dg.hessian(root)(2.0)) == pytest.approx(-0.25 * 2**-1.5)


def test_scan_is_jaxs():
    def f(xp, scan, xs, start):
        return scan(lambda c, x: (xp.sin(c * x["a"]) + x["b"], (c, None)), start, xs, reverse=True)

    xs = {"a": RNG.standard_normal((4, 2)), "b": RNG.standard_normal(4)}
    ours = dg.jacobian(lambda xs: f(dg, dg.scan, xs, np.ones(2)), mode="reverse")(xs)
    with jax.enable_x64(True):
        theirs = jax.jacobian(lambda xs: f(jnp, jax.lax.scan, xs, np.ones(2)))(xs)
    for a, b in zip(dg.tree.leaves(ours), dg.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12)
    assert dg.grad(lambda x: dg.scan(lambda c, _: (c * x, c), x, length=0)[0])(2.0) == 1
