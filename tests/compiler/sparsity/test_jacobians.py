"""Sparse Jacobians and Hessians: tight patterns, few passes, and their uses."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from scipy.sparse.linalg import spsolve

import defgrad as dg
from defgrad.compiler.sparsity import colouring, running
from tests.scipy.agreement import agrees

N = 100
_rng = np.random.default_rng(0)
X, EDGES = _rng.uniform(0.5, 1.5, N), _rng.integers(0, N, (2, 150))
BAND = sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(N, N)).tocsr()


def rolls(x):
    u = x.reshape(10, 10)
    return np.roll(u, 1, 0) * u + np.roll(u, -1, 1) ** 2


def slices(x):
    out = x**2
    out[1:-1] += np.sin(x[2:]) - x[:-2] * x[1:-1]
    return out


def fluxes(x, edges=EDGES):
    out, flux = np.zeros(N), np.sin(x[edges[0]] - 2 * x[edges[1]])
    np.add.at(out, edges[0], flux)
    np.add.at(out, edges[1], -3 * flux)
    return out


def products(x):
    return BAND @ x**2 + np.tanh(x @ BAND.toarray()) + np.convolve(x, [1, 0, 3.0], "same")


def cells(x):
    u, out = x.reshape(10, 10), np.zeros((10, 10))
    for i in range(1, 9):
        for j in range(1, 9):
            level = u[i, j] ** 2 + 1
            while level > 1.5:
                level = level**0.5
            if i == 1:
                out[i, j] = level
            elif u[i, j] > 1:
                out[i, j] = level * u[i - 1, j] + u[i, j + 1]
            else:
                out[i, j] = level * u[i - 1, j] - u[i, j + 1]
    return out


def blocks(x):
    solved = np.linalg.solve(3 * np.eye(2) + x.reshape(25, 2, 2), np.ones((25, 2, 1)))
    return solved, np.cumsum(x.reshape(20, 5), 1) ** 2


def arrow(x):
    return np.concatenate([[np.sum(x**2)], x[1:] * x[0]])


def chain(x):
    return np.sum((x[1:] - x[:-1] ** 2) ** 2)


def star(x):
    total = 0
    for i in range(1, N):
        total += np.sin(x[i] * x[0])
    return total


def joined(blocks):
    return np.concatenate([np.reshape(x, (-1, N)) for x in dg.tree.leaves(blocks)])


@pytest.mark.parametrize("f", [rolls, slices, fluxes, products, cells, blocks, arrow])
def test_the_pattern_is_tight(f):
    matrix, dense = dg.jacobian(f, sparse=True)(X), joined(dg.jacobian(f)(X))
    assert type(matrix) is sparse.csr_array and matrix.has_canonical_format
    assert matrix.nnz == np.count_nonzero(dense)
    np.testing.assert_allclose(matrix.toarray(), dense, 1e-12)


@pytest.mark.parametrize(("f", "passes"), [(chain, 3), (star, 2)])
def test_a_hessian_uses_its_symmetry(f, passes):
    matrix, dense = dg.hessian(f, sparse=True)(X), dg.hessian(f)(X)
    assert matrix.nnz == 3 * N - 2 and colouring.by_symmetry(matrix).counts == (passes, 0)
    np.testing.assert_allclose(matrix.toarray(), dense, 1e-12)
    np.testing.assert_allclose(dg.hvp(f, (X,), (X,)), matrix @ X, 1e-10)


def test_the_hessian_of_a_long_loop_stays_sparse():
    def energy(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += (x[i + 1] - x[i]) ** 4 if x[i] > 0 else x[i] * x[i + 1]
        return total

    x = _rng.normal(size=30_000)
    matrix = dg.hessian(energy, sparse=True)(x)
    assert matrix.nnz == 3 * len(x) - 2
    np.testing.assert_allclose(matrix @ x, dg.hvp(energy, x, x), 1e-9, 1e-9)


def test_a_full_row_and_column_take_few_passes():
    pattern = dg.sparsity(arrow, X)
    assert pattern.dtype == bool and sum(colouring.in_both_modes(pattern, "auto").counts) == 3
    for mode in ("forward", "reverse"):
        matrix = dg.jacobian(arrow, sparse=True, mode=mode)(X)
        np.testing.assert_allclose(matrix.toarray(), dg.jacobian(arrow)(X))


def test_the_compiled_searches_agree_with_pythons(monkeypatch):
    monkeypatch.setattr(running, "_MOST_IN_PYTHON", 0)
    matrix = dg.jacobian(lambda x: fluxes(slices(x)), sparse=True)(X)
    np.testing.assert_allclose(matrix.toarray(), dg.jacobian(lambda x: fluxes(slices(x)))(X), 1e-11)


def test_indices_that_are_arguments():
    jacobian = dg.jacobian(fluxes, sparse=True)
    for edges in (EDGES, (EDGES * 7) % N, EDGES):
        matrix, dense = jacobian(X, edges), dg.jacobian(fluxes)(X, edges)
        assert matrix.nnz == np.count_nonzero(dense)
        np.testing.assert_allclose(matrix.toarray(), dense)


def test_containers_and_extras():
    def f(p, scale):
        return {"y": p["b"] * scale, "x": p["a"][::-1]}, 2 * scale

    matrix, aux = dg.jacobian(f, (0, 1), sparse=True, has_aux=True)({"a": X[:2], "b": 3.0}, 4.0)
    assert aux == 8 and matrix.toarray().tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 4, 3]]


def test_an_infinite_entry_spoils_no_other():
    matrix = dg.jacobian(lambda x: (np.sqrt(x[:, 0]) + x[:, 1]).reshape(2, 1).sum(1), sparse=True)(
        np.zeros((2, 2))
    )
    assert matrix.data.tolist() == [np.inf, 1, np.inf, 1]


def test_a_rule_that_serves_reverse_mode_only():
    def clipped(x):
        return dg.custom_grad(x**2, [x], lambda g: [np.clip(g, -0.5, 0.5) * x])

    np.testing.assert_allclose(dg.jacobian(clipped, sparse=True)(X).toarray(), np.diag(X / 2))


def test_a_result_is_the_callers_own():
    jacobian = dg.jacobian(slices, sparse=True)
    first = jacobian(X)
    expected, same = first.toarray(), dg.defn(lambda matrix: matrix)(first)
    for matrix in (same, jacobian(X)):
        matrix.data[:] = matrix.indices[:] = 0
    assert (first.toarray() == expected).all() and (jacobian(X).toarray() == expected).all()


def test_a_dense_jacobian_is_refused_at_its_line():
    def centred(x):
        squares = x**2
        mean = squares.mean()
        return np.sin(squares - mean)

    with pytest.raises(MemoryError, match=r"(?s)dense.*mean = squares.mean"):
        dg.jacobian(centred, sparse=True)(np.ones(10**6))


def bratu(u, heat=2.0):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + heat * np.exp(u)


def test_scipy_takes_the_result():
    jacobian, start = dg.jacobian(bratu, sparse=True), np.zeros(20)
    steady = optimize.fsolve(bratu, start)
    run = integrate.solve_ivp(
        lambda t, u: bratu(u), (0, 9), start, "BDF", jac=lambda t, u: jacobian(u)
    )
    np.testing.assert_allclose(run.y[:, -1], steady, 1e-3)
    np.testing.assert_allclose(optimize.least_squares(bratu, start, jacobian).x, steady, 1e-4)
    derivatives = {"jac": dg.grad(chain), "hess": dg.hessian(chain, sparse=True)}
    assert optimize.minimize(chain, X[:5], method="trust-constr", **derivatives).fun < 1e-8


def test_a_newton_loop_is_differentiated_whole():
    def peak(heat):
        u = np.zeros(50)
        while np.linalg.norm(residual := bratu(u, heat)) > 1e-9:
            u = u - spsolve(dg.jacobian(bratu, sparse=True)(u, heat), residual)
        return u.max()

    agrees(peak, 2.0, thorough=False)


@pytest.mark.parametrize(
    "solved",
    [
        lambda heat, u: optimize.root(bratu, u, (heat,)).x,
        lambda heat, u: optimize.least_squares(bratu, u, args=(heat,)).x,
        lambda heat, u: dg.implicit(optimize.root(bratu, u, (heat,)).x, lambda u: bratu(u, heat)),
    ],
    ids=["root", "least_squares", "implicit"],
)
def test_solvers_use_it_for_large_systems(solved):
    peak, start = dg.value_and_grad(lambda heat: solved(heat, start).max()), np.zeros(1201)
    assert peak.compile(2.0).temp_bytes < 8 * len(start) ** 2 / 4
    # Bratu's equation has a closed form, in the angle that solves this.
    angle = optimize.brentq(lambda a: a - 2 * np.cosh(a / 4), 0, 4)
    slope = np.tanh(angle / 4) / 2 * (angle / 4) / (1 - np.sinh(angle / 4) / 2)
    np.testing.assert_allclose(peak(2.0), [2 * np.log(np.cosh(angle / 4)), slope], 1e-4)


def test_a_large_implicit_can_still_be_exported():
    def total(b):
        return dg.implicit(np.zeros(1001), lambda x: 3 * x + np.roll(x, 1) - b).sum()

    gradient = dg.export(dg.grad(total), dg.Spec((), "float32"), platforms=["cpu"])
    assert float(gradient.call(np.float32(0))) == pytest.approx(1001 / 4)
