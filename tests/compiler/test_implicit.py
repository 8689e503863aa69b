"""`implicit` on hand-written solvers, and the warning for those that lack it."""

import linecache
import warnings

import numpy as np
import pytest

import defgrad as dg
from defgrad.compiler.transforms import implicit, zero_gradients

RNG = np.random.default_rng(0)


def cg(matvec, b):
    x, r = np.zeros_like(b), b.copy()
    p = r.copy()
    while r @ r > 1e-26 * (b @ b):
        q = matvec(p)
        a = (r @ r) / (p @ q)
        x = x + a * p
        rn = r - a * q
        p = rn + (rn @ rn) / (r @ r) * p
        r = rn
    return x


def bisect(f, low, high):
    for _ in range(60):
        middle = (low + high) / 2
        if f(middle) > 0:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def cube_root(a):
    return dg.implicit(bisect(lambda x: x**3 - a, 0.0, 10.0), lambda x: x**3 - a)


def test_conjugate_gradients_that_end_early():
    def first(d):
        x = cg(lambda p: d * p, np.ones(3))
        return dg.implicit(x, lambda x: d * x - 1)[0]

    np.testing.assert_allclose(dg.grad(first)(np.ones(3)), [-1, 0, 0])


@pytest.mark.parametrize("modes", ["r", "f", "rr", "fr", "rf", "ff", "rfr"])
def test_a_bisection_in_each_mode_and_order(modes):
    f, factor = cube_root, 1.0
    for order, mode in enumerate(modes):
        f = dg.grad(f) if mode == "r" else (lambda f: lambda a: dg.jvp(f, (a,), (1.0,))[1])(f)
        factor *= 1 / 3 - order
    np.testing.assert_allclose(f(5.0), factor * 5 ** (1 / 3 - len(modes)), rtol=1e-12)


def test_under_vmap_in_a_loop_and_without_a_derivative():
    def looped(a):
        total = 0.0
        for i in range(len(a)):
            total += cube_root(a[i])
        return total

    a = RNG.uniform(1, 9, 40)
    for gradient in (
        dg.vmap(dg.grad(cube_root)),
        dg.grad(lambda a: dg.vmap(cube_root)(a).sum()),
        dg.grad(looped),
    ):
        np.testing.assert_allclose(gradient(a), a ** (-2 / 3) / 3)
    np.testing.assert_allclose([cube_root(8.0), dg.defn(cube_root)(8.0)], 2)


def test_separate_equations_need_no_matrix():
    def roots(a):
        return dg.implicit(dg.stop_grad(np.sqrt(a)), lambda x: x * x - a).sum()

    a = np.geomspace(1e-12, 1e12, 20_000).reshape(100, -1)
    np.testing.assert_allclose(dg.grad(roots)(a), 0.5 / np.sqrt(a))


@pytest.mark.parametrize("solver", ["dense", "gmres", "own"])
def test_a_nonsymmetric_fixed_point_to_second_order(solver, monkeypatch):
    monkeypatch.setattr(implicit, "MOST_DENSE", 0 if solver == "gmres" else 1000)
    w, b = np.random.default_rng(1).normal(size=(2, 7, 7)) / 6

    def by_matrix(matvec, b):
        return np.linalg.solve(np.stack([matvec(e) for e in np.eye(7)], axis=1), b)

    def iterated(w, b):
        x = np.zeros(7)
        for _ in range(200):
            x = np.tanh(w @ x + b)
        return x

    def solved(w, b):
        solve = by_matrix if solver == "own" else None
        return dg.implicit(iterated(w, b), lambda x: np.tanh(w @ x + b) - x, solve=solve)

    def derivatives(f):
        curvature = dg.hessian(lambda b: (f(w, b) ** 3).sum())(b[0])
        return [*dg.jacobian(f, (0, 1))(w, b[0]), dg.jvp(f, (w, b[0]), (b, w[0]))[1], curvature]

    for got, wanted in zip(derivatives(solved), derivatives(iterated), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-11)


def diffusion(k, u):
    flux = k * np.diff(np.concatenate([[0.0], u, [0.0]]))
    return 0.01 * u - np.diff(flux)


@pytest.mark.parametrize("solve", [None, cg])
@pytest.mark.parametrize("scale", [1.0, 1e-100])
def test_a_large_system(solve, scale):
    def energy(k):
        u = cg(lambda u: diffusion(k, u), load)
        return scale * dg.implicit(u, lambda u: diffusion(k, u) - load, solve=solve) @ load

    load, k = RNG.normal(size=1500), RNG.uniform(1, 2, 1501)
    u = cg(lambda u: diffusion(k, u), load)
    wanted = -(np.diff(np.concatenate([[0.0], u, [0.0]])) ** 2)
    np.testing.assert_allclose(dg.grad(energy)(k) / scale, wanted, atol=1e-7)


def test_gmres_that_stalls_raises_and_names_the_way_out():
    def shifted(b):
        return dg.implicit(np.roll(b, -1), lambda x: np.roll(x, 1) + 1e-9 * x.sum() - b)[0]

    with pytest.raises(dg.GradError, match=r"(?s)stalled.*`solve=`.*test_implicit.py"):
        dg.grad(shifted)(np.ones(2000))
    np.testing.assert_array_equal(dg.grad(lambda b: 0 * shifted(b))(np.ones(2000)), 0)


def test_containers_with_complex_numbers_other_dtypes_and_counts():
    def exact(a):
        return {"z": (a[0] + 1j * a[1]).conj() / 2, "r": np.sqrt(a[2:]).astype(np.float32), "n": 3}

    def solved(a):
        equations = lambda s: [s["r"] ** 2 - a[2:], 2 * s["z"].conj() - a[0] - 1j * a[1]]
        return dg.implicit(dg.stop_grad(exact(a)), equations)

    def gradient(f):
        def loss(a):
            s = f(a)
            assert s["r"].dtype == np.float32
            return (s["z"] ** s["n"]).imag * s["r"].sum()

        return dg.grad(loss)(np.array([1.0, 2.0, 3.0, 4.0]))

    np.testing.assert_allclose(gradient(solved), gradient(exact), rtol=1e-6)


def test_a_minimum_through_its_gradient():
    def best(target):
        objective = lambda x: ((x - target) ** 2).sum() + (x**2).sum() + x[0] * x[1]
        x = np.zeros(2)
        for _ in range(100):
            x = x - 0.2 * dg.grad(objective)(x)
        return dg.implicit(x, dg.grad(objective))

    wanted = 2 * np.linalg.inv([[4.0, 1.0], [1.0, 4.0]])
    np.testing.assert_allclose(dg.jacobian(best)(np.ones(2)), wanted)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda a: dg.implicit(a, lambda x: (x - a).sum()),
            dg.ShapeError,
            "3 real numbers.* has 1",
        ),
        (lambda a: dg.implicit(a, a - 1), ValueError, "must be a function"),
        (lambda a: dg.implicit(a.argsort(), lambda x: x - a), dg.DTypeError, "no floats"),
        (lambda a: dg.implicit(a[a > 0], lambda x: x - 1), dg.ShapeError, "depends on the data"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        dg.grad(lambda a: call(a).sum())(np.ones(3))


def halvings(a):
    count = 0.0
    while a > 1:
        a, count = a / 2, count + 1
    return count


@pytest.mark.parametrize(
    ("f", "line"),
    [
        (lambda a: bisect(lambda x: x**3 - a, 0.0, 10.0), "if f(middle) > 0"),
        (halvings, "while a > 1"),
    ],
)
def test_a_gradient_that_must_be_zero_warns_once(f, line, monkeypatch):
    monkeypatch.setattr(zero_gradients, "_warned", set())
    with pytest.warns(RuntimeWarning, match="dg.implicit") as caught:
        assert dg.grad(f)(5.0) == dg.grad(f)(np.float32(5)) == 0
    (warning,) = caught
    assert line in linecache.getline(warning.filename, warning.lineno)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: halvings(dg.stop_grad(a)),
        lambda a: halvings(a) + a,
        lambda a: np.floor(a),
        lambda a: 2.0,
        dg.grad(lambda a: np.maximum(a, 0.0)),
        cube_root,
    ],
)
def test_other_gradients_do_not_warn(f, monkeypatch):
    monkeypatch.setattr(zero_gradients, "_warned", set())
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(float(dg.grad(f)(5.0)))
