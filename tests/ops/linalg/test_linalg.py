"""What the table cannot say: hard points, failures, precision and refusals."""

import itertools

import array_api_strict
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import defgrad as dg
from defgrad import linalg as la


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def rotated(values, seed=0):
    q = np.linalg.qr(normal(len(values), len(values), seed=seed)).Q
    return q * values @ q.T


def gradients(functions, x):
    """The gradient of each function, from one program."""
    return [np.asarray(g) for g in dg.defn(lambda x: [dg.grad(f)(x) for f in functions])(x)]


def slope(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def assert_two_slopes(f, x):
    """The first two derivatives along a line, in both modes, match differences."""
    e = normal(*x.shape, seed=7)

    def along(t):
        return sum((y.ravel() @ np.cos(np.arange(y.size))) for y in f(x + t * e))

    def derivatives(t):
        value, forward = dg.jvp(along, (t,), (1.0,))
        return dg.stack([value, forward, *dg.value_and_grad(dg.grad(along))(t)])

    compiled = dg.defn(derivatives)
    first, second = np.asarray(slope(compiled, 0.0, 1.0))[:2]
    assert_allclose(np.asarray(compiled(0.0))[1:], [first, first, second], rtol=1e-6)


def test_has_the_whole_standard():
    assert set(array_api_strict.linalg.__all__) <= set(dir(la))
    assert set(array_api_strict.fft.__all__) | set(np.fft.__all__) <= set(dir(dg.fft))
    assert set(np.linalg.__all__) - {"LinAlgError"} <= set(dir(la))


def test_det_at_singular_matrices():
    assert_allclose(dg.grad(la.det)(np.diag([0.0, 2, 3, 4])), np.diag([24, 0, 0, 0]), atol=1e-13)
    assert_array_equal(dg.grad(la.det)(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


@pytest.mark.parametrize("dtype", [float, complex])
def test_second_derivatives_of_det_at_every_rank(dtype):
    left, right, e = normal(3, 4, 4) + (1j * normal(3, 4, 4, seed=1) if dtype is complex else 0)
    stack = [left[:, :rank] @ right[:rank] for rank in range(5)]
    stack = np.stack([*stack, np.diag([0, 0, 2, 3]), np.triu(left, 1)])

    def replaced(a, rows):
        return np.linalg.det(np.where(np.isin(range(4), rows)[:, None], e, a))

    def change(a):
        return dg.jvp(la.det, (a,), (dg.broadcast_to(e, a.shape),))[1]

    first, second = dg.jvp(change, (stack,), (np.broadcast_to(e, stack.shape),))
    assert_allclose(first, sum(replaced(stack, [i]) for i in range(4)), atol=1e-11)
    wanted = sum(replaced(stack, pair) for pair in itertools.permutations(range(4), 2))
    assert_allclose(second, wanted, atol=1e-11)
    backward = dg.grad(lambda a: change(a).real.sum())(stack)
    assert_allclose((np.conj(backward) * e).sum((1, 2)).real, wanted.real, atol=1e-11)


def test_the_third_derivative_of_det_is_right_or_nan():
    third = dg.grad(dg.grad(dg.grad(lambda t, a: la.det(a + t * np.eye(4)))))
    assert float(third(0.0, np.diag([1.0, 2, 3, 4]))) == pytest.approx(60)
    assert np.isnan(third(0.0, np.diag([0.0, 2, 3, 4])))


def test_small_determinants():
    stack = np.random.default_rng(0).integers(-2, 3, (300, 3, 3)).astype(float)
    for a in (stack, stack[:, :2, :2], stack[:, :1, :1], stack + 1j * stack[::-1]):
        sign, log_size = map(np.asarray, la.slogdet(a))
        assert_allclose([la.det(a), sign * np.exp(log_size)], [np.linalg.det(a)] * 2, atol=1e-13)
    assert float(la.det(rotated([1, 1e-8, 1e-8]))) == pytest.approx(1e-16, rel=1e-6, abs=0)


def test_det_outlasts_overflow_on_the_way():
    a = np.diag([1e200, 1e200, 1e-200, 1e-200])
    assert float(la.det(a)) == pytest.approx(1)
    assert_allclose(dg.grad(la.det)(np.diag([1e-90] * 4)), np.diag([1e-270] * 4), rtol=1e-12)


def test_matrix_functions_at_repeated_values():
    def root(a):
        return la.sqrtm((a + a.T) / 2)[0, 1]

    assert_allclose(dg.grad(root)(4 * np.eye(2)), [[0, 1 / 8], [1 / 8, 0]])
    assert_allclose(dg.grad(lambda a: la.polar(a)[0][0, 1])(np.eye(2)), [[0, 0.5], [-0.5, 0]])
    assert_two_slopes(lambda a: [la.sqrtm(a), *la.polar(a), la.pinv(a)], rotated([2.0, 2, 3]))


def test_functions_of_repeated_values_have_gradients():
    a = rotated([2.0, 2, 2, 0, 0])
    functions = [
        lambda a: (la.eigvalsh(a) ** 2).sum(),
        lambda a: (la.eigh(a).eigenvalues ** 2).sum(),
        lambda a: (la.eig(a).eigenvalues ** 2).real.sum(),
        lambda a: (la.svdvals(a) ** 2).sum(),
        lambda a: (la.svd(dg.concatenate([a, 0 * a])).S ** 2).sum(),
    ]
    for gradient in gradients(functions, a):
        assert_allclose(gradient, 2 * a, atol=1e-12)


def test_a_simple_vector_has_a_gradient_beside_repeated_ones():
    a, e, w = np.diag([5.0, 1, 1, 0, 0]), normal(5, 5), normal(5)
    functions = [
        lambda a: (np.linalg.eigh(a)[1][:, -1] @ w) ** 2,
        lambda a: (np.linalg.eigh(a + 0j)[1][:, -1] @ w).real ** 2,
        lambda a: (np.linalg.svd(a[:, :3])[0][:, 0] @ w) ** 2,
        lambda a: (np.linalg.svd(a[:3])[2][0] @ w) ** 2,
        lambda a: abs(np.linalg.eig(a)[1][:, np.argmax(abs(np.linalg.eigvals(a)))] @ w) ** 2,
    ]
    for f, gradient in zip(functions, gradients(functions, a), strict=True):
        assert np.vdot(gradient, e) == pytest.approx(slope(f, a, e), rel=1e-5)


def test_derivatives_that_do_not_exist_are_nan():
    functions = [
        lambda a: la.eigh(a).eigenvectors[1, 0],
        lambda a: la.svd(a).U[1, 2],
        lambda a: la.svd(a[:, :1]).U[1, 2],
        lambda a: la.qr(a[:, :1], mode="complete").Q[1, 2],
        lambda a: (la.eigvals(dg.triu(a, 1) + np.eye(3)) ** 2).real.sum(),
    ]
    for gradient in gradients(functions, rotated([2.0, 2, 5])):
        assert np.isnan(gradient).any()


def test_full_matrices():
    a, e, w = normal(5, 2), normal(5, 2, seed=1), normal(5)
    functions = [
        lambda a: ((w @ np.linalg.svd(a)[0][:, 2:]) ** 2).sum(),
        lambda a: ((np.linalg.svd(a.T)[2][2:] @ w) ** 2).sum(),
        lambda a: ((w @ np.linalg.qr(a, "complete")[0][:, 2:]) ** 2).sum(),
        lambda a: (w @ np.linalg.svd(a)[0] @ np.eye(5, 2))[1] ** 2,
    ]
    for f, gradient in zip(functions, gradients(functions, a), strict=True):
        assert np.vdot(gradient, e) == pytest.approx(slope(f, a, e), rel=1e-6)
    assert_two_slopes(lambda a: [la.svd(a).U[:, :2] ** 2], a)


def test_every_norm_has_gradient_zero_at_zero():
    vector = [lambda x, p=p: la.norm(x[0], p) for p in (None, 0, 1, 3, 0.5, -2, np.inf, -np.inf)]
    matrix = [lambda x, p=p: la.norm(x, p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
    others = [lambda x: la.norm(x) ** 2, lambda x: la.norm(x * 1j), lambda x: la.norm(x * 1j, 2)]
    assert_array_equal(gradients(vector + matrix + others, np.zeros((2, 3))), 0)
    assert_array_equal(dg.hessian(lambda x: la.norm(x) ** 2)(np.zeros(2)), 2 * np.eye(2))


def test_norms_neither_overflow_nor_underflow():
    scales = np.array([[1e-36], [1e-20], [1], [1e20], [1e37], [2e37]], "float32")
    x = np.array([3, 0, -4], "float32")
    for p in (2, 3):
        value, pull_back = dg.vjp(lambda x: la.norm(x, p, axis=1), scales * x)
        size = np.linalg.norm(x, p)
        assert_allclose(value, scales[:, 0] * size, rtol=1e-6)
        wanted = np.sign(x) * abs(x / size) ** (p - 1)
        assert_allclose(pull_back(np.ones(6, "float32"))[0], np.tile(wanted, (6, 1)), rtol=1e-5)
    assert_array_equal(la.norm([[np.inf, 1], [np.nan, 1], [3, 4]], axis=1), [np.inf, np.nan, 5])
    for scale in scales[:, 0]:
        assert_allclose(la.norm(np.full((2, 64, 64), scale / 64), axis=(1, 2)), scale, rtol=1e-6)
    assert_allclose(la.norm(scales * np.ones(16, "float32"), axis=1), 4 * scales[:, 0], rtol=1e-6)
    assert np.isnan(dg.grad(la.norm)(np.full(2, 3e38, "float32"))).all()
    assert la.norm(np.full(4, 300, "float16")).item() == 600


def test_deficient_rank():
    left, right, b = normal(4, 2), normal(2, 3, seed=1), normal(4)
    a = left @ right
    for got, wanted in zip(np.linalg.lstsq(dg.asarray(a), b), np.linalg.lstsq(a, b), strict=True):
        assert got.shape == wanted.shape
        assert_allclose(got, wanted, atol=1e-12)
    assert int(la.matrix_rank(a)) == 2

    def solutions(factors):
        a = factors[:4] @ factors[4:].T
        return la.pinv(a), la.lstsq(a, b)[0]

    assert_two_slopes(solutions, np.concatenate([left, right.T]))
    assert_array_equal(dg.grad(lambda a: la.pinv(a).sum())(np.zeros((2, 3))), 0)


def test_a_failed_factorisation_is_nan_and_spares_its_neighbours():
    @dg.defn
    def results(a):
        spectra = [*la.eigh(a), *la.svd(a), la.eigvals(a), la.svdvals(a), la.pinv(a), la.expm(a)]
        return [la.cholesky(a), la.sqrtm(a)], [la.inv(a), la.solve(a, dg.zeros(2))], spectra

    good, bad = np.eye(2), [-np.eye(2), np.ones((2, 2)), np.full((2, 2), np.inf)]
    for i, group in enumerate(results(np.stack([*bad, good]))):
        for x in map(np.asarray, group):
            assert np.isnan(x[i]).any()
            assert np.isfinite(x[-1]).all()
    assert [float(x) for x in la.slogdet(bad[1])] == [0, -np.inf]
    assert float(la.cond(bad[1], 1)) == np.inf


def test_hermitian_input():
    a = np.array([[2.0, 0.5], [0.5, 1]])
    spoiled = np.tril(a) + np.triu(np.full((2, 2), np.nan), 1)
    assert_allclose(np.linalg.cholesky(dg.asarray(spoiled)), np.linalg.cholesky(a))
    assert_allclose(la.eigvalsh(spoiled, UPLO="L"), np.linalg.eigvalsh(a))
    gradient = dg.grad(lambda a: 2 * np.log(np.diag(la.cholesky(a))).sum())(a)
    assert_allclose(gradient, np.linalg.inv(a))


def test_expm_at_hard_points():
    stack = np.array(
        [[[0, 0], [0, 0]], [[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]], [[0, 1e9], [0, 0]]]
    )
    assert_allclose(la.expm(stack), scipy.linalg.expm(stack), rtol=1e-11)
    e = np.broadcast_to(normal(2, 2), stack.shape)
    tangents = np.asarray(dg.jvp(la.expm, (stack,), (e,))[1])
    assert_allclose(tangents[0], e[0])
    assert_allclose(tangents[2], scipy.linalg.expm_frechet(stack[2], e[0])[1], rtol=1e-10)


def test_single_precision_stays_single():
    def loss(a):
        spd = a @ a.T + dg.eye(4, dtype=a.dtype)
        results = [
            *(la.cholesky(spd), la.sqrtm(spd), la.eigvalsh(spd), la.inv(spd), la.det(a), la.lu(a)),
            *(
                la.slogdet(a),
                la.qr(a),
                la.svd(a),
                la.pinv(a),
                la.expm(a),
                la.polar(a),
                la.norm(a, 2),
            ),
            *(la.norm(a[0], 3), abs(dg.fft.rfft2(a, norm="ortho")), dg.fft.hfft(a)),
        ]
        return sum((x**2 * 0.1 + x**4 * 1e-4).sum() for x in dg.tree.leaves(results))

    a, f = normal(4, 4), dg.grad(loss)
    compiled = f.compile(a.astype("float32"))
    assert "f64" not in compiled.stablehlo()
    assert_allclose(compiled(a.astype("float32")), f(a), rtol=1e-3, atol=1e-3)


def test_gradients_reuse_the_factorisation():
    def count(f, op):
        graph = dg.value_and_grad(f).compile(normal(4, 4)).graph
        return sum(node.op.name in op for node in graph._graph.nodes)

    assert count(lambda a: la.solve(a, a[0]).sum() + la.slogdet(a)[1], ["lu"]) == 1
    assert count(lambda a: la.norm(a, "nuc"), ["svd", "singular_values"]) == 1


def test_numpy_results():
    a = np.array([[2, 1], [1, 3]], "int8")
    for name in ("eigvals", "det", "norm", "matrix_rank", "pinv"):
        got, wanted = (getattr(np.linalg, name)(x) for x in (dg.asarray(a), a))
        assert got.dtype == wanted.dtype
        assert_allclose(got, wanted)
    assert la.eigvals(a).dtype == np.complex128
    assert np.linalg.svd(dg.asarray(a), compute_uv=False).shape == (2,)
    assert_array_equal(la.svd(np.zeros((0, 2))).Vh, np.eye(2))
    assert_array_equal(la.matrix_rank(np.diag([4.0, 2, 1]), rtol=[0.1, 0.3, 0.6]), [3, 2, 1])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: la.inv(np.ones((2, 3))), dg.ShapeError, r"square.*f64\[2, 3\]"),
        (lambda: la.svd(np.ones(3)), dg.ShapeError, r"matrix.*f64\[3\]"),
        (lambda: la.solve(np.ones((4, 3, 3)), np.ones((4, 3))), dg.ShapeError, "3 rows"),
        (lambda: la.lstsq(np.ones((4, 3)), np.ones(3)), dg.ShapeError, "4 rows"),
        (lambda: la.solve_triangular(np.eye(2), np.ones(3), left=False), dg.ShapeError, "2 col"),
        (lambda: la.solve_triangular(np.eye(2), np.ones(2), trans="H"), ValueError, "'H'"),
        (lambda: la.cholesky(np.eye(2, dtype="float16")), dg.DTypeError, "float32"),
        (lambda: la.qr(np.eye(2), mode="raw"), ValueError, "'raw'"),
        (lambda: la.norm(np.ones(2), "fro"), ValueError, "'fro'"),
        (lambda: la.norm(np.eye(2), 3), ValueError, "matrix norm"),
        (lambda: la.norm(np.ones((2, 2, 2)), 1), dg.ShapeError, "vector_norm"),
        (lambda: la.cross(np.ones(2), np.ones(2)), dg.ShapeError, "size 3"),
        (lambda: la.multi_dot([np.ones(2)] * 3), dg.ShapeError, "multi_dot"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, dg.Error)


@pytest.mark.parametrize("place", [(0, 0), (2, 0), (1, 1), (2, 2)])
def test_a_nan_fills_the_cholesky_factor_of_its_own_matrix(place):
    a = np.stack(2 * [np.eye(3)])
    a[(0, *place)] = np.nan
    expected = [np.where(np.tri(3), np.nan, 0), np.eye(3)]
    for factorise in (la.cholesky, dg.defn(la.cholesky)):
        assert_array_equal(factorise(a), expected)
