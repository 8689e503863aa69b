"""Sparse matrices and their solvers."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import defgrad as dg
from defgrad.ops.sparse import factors
from tests.scipy.agreement import agrees

N = 6
_rng = np.random.default_rng(0)
ROWS, COLUMNS = _rng.integers(0, N, (2, 14))
VALUES, X = _rng.normal(size=14), _rng.normal(size=N)
K = sparse.diags([-1.0, 2.5, -1.3], [-1, 0, 1], shape=(N, N)).tocsr()
SYMMETRIC = sparse.csc_array(K + K.T)


def assembled(values):
    return (K + 0.1 * sparse.coo_matrix((values, (ROWS, COLUMNS)), shape=(N, N))).tocsc()


def dense(*matrices):
    return [x.toarray() for x in matrices]


def test_constant_matrices_meet_traced_values():
    def products(x):
        scaled, summed = K.copy(), K.copy()
        scaled.data = scaled.data * x[0]
        summed *= x[1]
        summed += sparse.diags(x)
        matrices = dense(
            K * x[0], x[1] * SYMMETRIC, SYMMETRIC * x, K.multiply(x[:, None]), K / x[0]
        )
        vectors = K @ x, x @ K, K.dot(x), K * x, scaled @ X, summed @ X
        return matrices, vectors, K.T @ np.outer(x, x[:2]), np.asarray(K + np.outer(x, x))

    agrees(products, X, thorough=False)


def test_algebra():
    def results(values, x):
        a = sparse.coo_matrix((values, (ROWS, COLUMNS)), shape=(N, N))
        b, d = sparse.csr_array((values, (COLUMNS, ROWS)), (N, N)), sparse.diags([x[1:], x], [1, 0])
        assert sparse.issparse(a) and isinstance(b, sparse.csr_array)
        sums = dense(K - a, sum([a, a, d]), a @ d, K @ b, b * b, a * a, b**2, a.tocsc().T, abs(b))
        blocks = dense(
            sparse.kron(d, K[:2, :3]), sparse.bmat([[a, None], [K, d]]), sparse.vstack([b, K])
        )
        parts = dense(b[1:4, ::2], a.tocsr()[[0, 3]], b[:, X > 0], b[2], sparse.triu(a, 1))
        built = dense(
            sparse.spdiags(np.stack([x, x * x]), [-1, 2], N, N),
            sparse.csr_matrix((b.data, b.indices, b.indptr), shape=b.shape),
        )
        vectors = b.diagonal(-1), b.sum(0), a.sum(1).A1, b[COLUMNS[:3], ROWS[:3]], b.data, X @ b
        return sums, blocks, parts, built, vectors, np.asarray(a.todense() * a.todense())

    agrees(results, VALUES, X, thorough=False)


def test_spsolve_under_all_transforms():
    agrees(lambda values, x: linalg.spsolve(assembled(values), x), VALUES, X)


def test_factors():
    def solutions(values, x):
        lu = linalg.splu(assembled(values) * (1 + 0.5j) + 1j * SYMMETRIC)
        constant = linalg.factorized(SYMMETRIC)(x), linalg.splu(K.tocsc()).solve(x, "T")
        return lu.solve(x + 1j, "T"), lu.solve(np.outer(x, x[:2]) + 1j, "H"), constant

    agrees(solutions, VALUES, X, thorough=False)


def test_iterations_and_operators():
    def solutions(values, x):
        operator = linalg.LinearOperator((N, N), lambda v: SYMMETRIC @ v + values[:N] ** 2 * v)
        guess, a = linalg.LinearOperator((N, N), linalg.spilu(K.tocsc()).solve), assembled(values)
        return (
            linalg.cg(operator, x, rtol=1e-12),
            linalg.gmres(a, x, rtol=1e-12, M=guess),
            linalg.bicgstab(a, x, rtol=1e-12),
            (2 * operator + linalg.aslinearoperator(K).T) @ x,
        )

    agrees(solutions, VALUES, X, thorough=False)


def test_exponentials():
    def flows(values, x):
        a = assembled(values)
        return linalg.expm_multiply(-3j * a, x), linalg.expm_multiply(-a, x, 0.5, 2, 4)

    agrees(flows, VALUES, X, thorough=False)


def test_eigenvalues():
    def lowest(x):
        a, mass = SYMMETRIC + sparse.diags(x), sparse.diags(1 + x * x).tocsc()
        values, vectors = linalg.eigsh(a, 2, mass, sigma=0)
        return linalg.eigsh(a, 2, which="SA", return_eigenvectors=False), values, vectors**2

    agrees(lowest, X)


@pytest.mark.parametrize("count", [4, 2000])
def test_elements_assembled_in_a_loop(count, monkeypatch):
    def tip(stiffness):
        rows, columns, values = [], [], []
        for e in range(count):
            element = stiffness[e] * np.array([[1, -1], [-1, 1]])
            for i in range(2):
                for j in range(2):
                    rows.append(e + i)
                    columns.append(e + j)
                    values.append(element[i, j])
        matrix = sparse.coo_matrix((values, (rows, columns))).tolil()
        matrix[0, :] = 0
        matrix[0, 0] = 1
        return linalg.spsolve(matrix.tocsr(), np.eye(1, count + 1, count)[0])[-1]

    calls, stiffness = [], np.linspace(1, 2, count)
    monkeypatch.setattr(factors, "splu", lambda *args: calls.append(1) or linalg.splu(*args))
    np.testing.assert_allclose(dg.grad(tip)(stiffness), -1 / stiffness**2, 1e-7)
    assert len(calls) == 1


def test_matrices_and_indices_as_arguments():
    slope = dg.grad(lambda a, x: x @ (a @ x))
    for matrix in (K, sparse.coo_array(K[::-1]), K.todia()):
        gradient = slope(matrix, X)
        assert type(gradient) is type(matrix)
        np.testing.assert_allclose(gradient.toarray(), np.outer(X, X) * (matrix.toarray() != 0))

    slope = dg.grad(lambda v, i, j: (sparse.csr_array((v, (i, j)), (N, N)) @ X).sum())
    for columns in (COLUMNS, ROWS):
        np.testing.assert_allclose(slope(VALUES, ROWS, columns), X[columns])


def test_failures():
    singular = sparse.csc_array(np.ones((2, 2)))
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(dg.defn(lambda a: linalg.spsolve(a * singular, X[:2]))(1.0)).all()
    with pytest.raises(RuntimeError, match="singular"):
        dg.defn(lambda a: linalg.splu(a * singular).solve(X[:2]))(1.0)
    assert dg.defn(lambda x: linalg.cg(SYMMETRIC, x, maxiter=2)[1])(X) == 2


def _written(x):
    matrix = sparse.lil_array((N, N))
    matrix[0, 0] = x[0]
    return matrix


def _changed_in_a_branch(x):
    matrix = sparse.diags(x).tolil()
    if x[0] > 0:
        matrix[0, 1] = 1
    return matrix


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (_written, "coo_array"),
        (_changed_in_a_branch, "traced branch"),
        (lambda x: sparse.coo_array((x, (np.argsort(x), ROWS[:N]))), "depends on the data"),
        (lambda x: sparse.diags(x).tocsr().argmax(), "csr_matrix.argmax"),
        (lambda x: linalg.lsqr(sparse.diags(x), x), "scipy.sparse.linalg.lsqr"),
    ],
)
def test_refusals(function, text):
    with pytest.raises(dg.TraceError, match=text):
        dg.defn(function)(X)
