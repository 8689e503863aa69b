"""`scipy.linalg` on traced values, against SciPy."""

import numpy as np
import pytest
import scipy.linalg as la

import defgrad as dg
from defgrad.grad.rules import factors
from defgrad.ir import prim
from tests.passes.harness import optimised
from tests.scipy.agreement import agrees

rng = np.random.default_rng(1)
A, B, V = rng.normal(size=(4, 4)), rng.normal(size=(4, 4)), rng.normal(size=4)
EYE = np.eye(4)


def hermitian(a):
    return a @ a.conj().T + np.eye(len(a))


def lopsided(a):
    """Positive definite by either triangle, but not by the same matrix."""
    return hermitian(a) + 0.1 * np.triu(a, 1)


def strong_band(a, lower):
    return 0.3 * a[:3] + 5 * EYE[:3, :1][:: 1 if lower else -1]


def unsigned(arrays):
    return [abs(x) for x in arrays]


VALUES = {
    "solves": lambda a, b, v: [
        [la.solve(lopsided(a), b, assume_a=kind) for kind in ("pos", "sym", "tridiagonal")],
        la.solve(a, v, transposed=True),
        la.solve_triangular(a, v, trans="T", lower=True),
        (la.inv(a), la.det(a), la.norm(a, 1)),
    ],
    "ranks": lambda a, b, v: [la.lstsq(a[:, :2], v), la.pinv(a[:, :2], return_rank=True)],
    "factors": lambda a, b, v: [
        (la.lu(a, p_indices=True), la.lu_factor(a), la.qr(a[:, :2], mode="r")),
        (la.lu_solve(la.lu_factor(a), v, trans=1), la.lu_solve(la.lu_factor(A), b)),
    ],
    "spectra": lambda a, b, v: [
        unsigned(la.eigh(a, lopsided(b), subset_by_index=[1, 2])),
        (la.eigvals(a), (la.eigvals(a, b) ** 2).sum(), la.svdvals(a), la.polar(a)[0]),
    ],
    "bands": lambda a, b, v: [
        la.solve_banded((2, 1), np.stack([a, b]), v),
        la.solveh_banded(strong_band(a, False), v),
        la.cholesky_banded(strong_band(a, False)),
        la.cho_solve_banded((strong_band(a, True), True), v),
    ],
    "structures": lambda a, b, v: [
        (la.toeplitz(a, v[:3]), la.circulant(v), la.hankel(v, a[0, :2])),
        la.block_diag(a, v, 2, [[v[0]], [1]]),
    ],
    "functions": lambda a, b, v: [la.expm(a), la.sqrtm(a + 4 * EYE)],
}
GRADIENTS = {
    "complex": lambda a, b, v: [
        la.solve_banded((1, 2), a + 1j * b, v),
        la.solve_sylvester(a + 1j * b, b[:2, :2], b[:, :2]),
    ],
    "hosted": lambda a, b, v: [
        (la.solve_continuous_lyapunov(a, b), la.solve_discrete_lyapunov(a / 4, b)),
        (la.sqrtm(a + 4 * EYE), la.logm(a + 4 * EYE)),
        la.solve_continuous_are(a, b[:, :2], hermitian(b), np.eye(2)),
        la.solve_discrete_are(a / 3, b[:, :2], EYE, hermitian(b[:2]), EYE + b / 9, a[:, :2] / 9),
    ],
    "structured": lambda a, b, v: [
        la.solve_toeplitz((v, a[0]), b[0]),
        unsigned(la.eigh_tridiagonal(v, a[0, :3], select="i", select_range=(1, 2))),
    ],
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    ours, theirs = dg.defn(VALUES[name])(A, B, V), VALUES[name](A, B, V)
    for x, y in zip(dg.tree.leaves(ours), dg.tree.leaves(theirs), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, 1e-10, 1e-12)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    agrees(GRADIENTS[name], A, B, V, step=1e-4, thorough=False)


def test_every_transform_of_a_banded_and_a_hosted_solve():
    agrees(lambda a, v: (la.solve_banded((1, 1), a[:3], v), la.sqrtm(a + 4 * EYE)), A, V, step=1e-4)


def likelihood(k, y, lower=False):
    factor = la.cho_factor(k, lower=lower)
    return y @ la.cho_solve(factor, y) / 2 + np.log(np.diag(factor[0])).sum()


def test_a_likelihood_has_the_gradient_of_the_triangle_that_is_read(monkeypatch):
    monkeypatch.setattr(factors, "_LARGEST_BLOCK", 2)
    agrees(lambda k, y: (likelihood(k, y), likelihood(k, y, True)), lopsided(A), V)


def test_a_likelihoods_gradient_has_one_factorisation_and_no_whole_solve():
    nodes = list(optimised(dg.grad(likelihood), np.eye(600), np.ones(600))[0].graph.walk())
    assert sum(x.op is prim.cholesky for x in nodes) == 1
    assert all(x.type.size <= 300**2 for x in nodes if x.op is prim.triangular_solve)


def test_a_banded_solve_takes_linear_memory():
    ab, b = rng.normal(size=(3, 200_000)) + 5 * EYE[:3, 1:2], np.ones(200_000)
    gradient = dg.grad(lambda b: la.solve_banded((1, 1), ab, b).sum())(b)
    transposed = np.stack([np.roll(ab[2], 1), ab[1], np.roll(ab[0], -1)])
    np.testing.assert_allclose(gradient, la.solve_banded((1, 1), transposed, b), 1e-9, 1e-12)


def test_a_factor_and_its_flag_may_be_arguments():
    factor = la.cho_factor(hermitian(A), lower=True)[0], np.array(True)
    np.testing.assert_allclose(
        dg.defn(lambda f, v: la.cho_solve(f, v))(factor, V), la.cho_solve(factor, V)
    )


def test_a_handler_catches_a_failed_factorisation():
    @dg.defn
    @dg.value_and_grad
    def f(x):
        try:
            return la.cholesky(x * EYE).sum()
        except la.LinAlgError:
            return 3 * x

    np.testing.assert_allclose([f(4.0), f(-1.0)], [(8, 1), (-3, 3)])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda a: la.solve(0 * a, V), la.LinAlgError, "singular"),
        (lambda a: la.solve_banded((1, 1), 0 * a[:3], V), la.LinAlgError, "singular"),
        (lambda a: la.solveh_banded(-(a[:2] ** 2), V), la.LinAlgError, "positive definite"),
        (lambda a: la.norm(a * np.nan), ValueError, "NaN"),
        (lambda a: la.solve_continuous_are(a, a, EYE, 0 * EYE), la.LinAlgError, "stabil"),
        (lambda a: la.sqrtm(-hermitian(a)), TypeError, "astype"),
        (lambda a: la.solve_sylvester(a, a, a[:2]), ValueError, "shapes"),
        (lambda a: la.qr(a, pivoting=True), TypeError, "pivoting"),
        (lambda a: la.eigh(a, subset_by_value=(0, 1)), TypeError, "subset_by_value"),
        (lambda a: la.lstsq(a[a[:, 0] > 0], V[a[:, 0] > 0]), TypeError, "depends on the data"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(A)
