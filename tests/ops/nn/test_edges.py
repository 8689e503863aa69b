"""`dg.nn` in the tails, at kinks and infinities, and on what is masked away."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import defgrad as dg
from defgrad import nn

INF, NAN = np.inf, np.nan


def _bce(target):
    return lambda x: nn.binary_cross_entropy_with_logits(x, target)


def _expit(x):
    return 1 / (1 + mp.exp(-x))


def _softplus(x):
    return mp.log1p(mp.exp(x))


#: Each function, its exact form, and its slopes far to the left and far to the right.
SMOOTH = {
    "softplus": (nn.softplus, _softplus, (0, 1)),
    "elu": (nn.elu, lambda x: x if x > 0 else mp.expm1(x), (0, 1)),
    "silu": (nn.silu, lambda x: x * _expit(x), (0, 1)),
    "gelu": (nn.gelu, lambda x: x * mp.ncdf(x), (0, 1)),
    "gelu tanh": (
        lambda x: nn.gelu(x, "tanh"),
        lambda x: x * _expit(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        (0, 1),
    ),
    "bce of 0": (_bce(0.0), _softplus, (0, 1)),
    "bce of 1": (_bce(1.0), lambda x: _softplus(-x), (-1, 0)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_tails_to_second_order(name):
    f, exact, slopes = SMOOTH[name]

    @dg.vmap
    def orders(x):
        forward = dg.jvp(dg.grad(f), [x], [dg.ones_like(x)])
        return f(x), dg.jvp(f, [x], [dg.ones_like(x)])[1], *forward, dg.grad(dg.grad(f))(x)

    near = [-70, -30, -12, -8, -5, -0.25, 1e-6, 0.5, 5, 8, 12, 30, 70] + [0] * (name != "elu")
    far = [-INF, -3e38, -1e15, -1e3, 1e3, 1e15, 3e38, INF]
    got = np.array(orders(np.float32(near + far)))
    assert got.dtype == np.float32
    with mp.workdps(80):
        right = [[float(mp.diff(exact, mp.mpf(x), n)) for x in near] for n in (0, 1, 1, 2, 2)]
    assert_allclose(got[:, : len(near)], right, rtol=1e-4, atol=1e-35)
    slope = np.repeat(slopes, 4)
    assert_array_equal(got[1:, len(near) :], [slope, slope, 0 * slope, 0 * slope])
    value = np.where(slope == 0, -(name == "elu"), np.abs(np.float32(far)))
    assert_array_equal(got[0, len(near) :], value)


def test_kinks():
    assert [dg.grad(f)(0.0) for f in (nn.relu, nn.leaky_relu, nn.elu)] == [0, 0.01, 1]
    assert dg.grad(nn.l1_loss)(1.0, 1.0) == 0
    assert dg.hessian(nn.smooth_l1_loss)(1.0, 1.0) == 1
    assert dg.grad(lambda x: nn.relu(np.log(x)))(0.0) == 0
    assert np.isnan(nn.relu(NAN))
    assert_array_equal(nn.relu(np.int8([-1, 2])), np.int8([0, 2]), strict=True)


def jacobians(f, x):
    """The value, the gradient in both modes, and the Hessian."""
    modes = [dg.jacobian(f, mode=mode) for mode in ("forward", "reverse")]
    return dg.defn(lambda x: [g(x) for g in (f, *modes, dg.hessian(f))])(x)


@pytest.mark.parametrize(
    "loss",
    [
        nn.cross_entropy,
        lambda x, y: nn.cross_entropy(x, y, np.array([0.0, 2, 3]), label_smoothing=0.1),
        lambda x, y: nn.nll_loss(nn.log_softmax(x, 1), y),
    ],
)
def test_ignored_rows_may_hold_anything(loss):
    x = np.array([[0.5, -1, 2], [NAN, 0, 0], [INF, 1, -INF], [-INF, -INF, -INF]])
    value, forward, reverse, hessian = jacobians(lambda x: loss(x, [1, -100, -100, -100]), x)
    alone, _, gradient, curvature = jacobians(lambda x: loss(x, [1]), x[:1])
    assert value == pytest.approx(alone)
    assert_allclose([forward, reverse], [np.pad(np.asarray(gradient), [(0, 3), (0, 0)])] * 2)
    assert_allclose(hessian, np.pad(np.asarray(curvature), [(0, 3), (0, 0)] * 2))


def test_every_label_ignored():
    value, gradient = dg.value_and_grad(nn.cross_entropy)(np.ones((2, 3)), np.full(2, -100))
    assert np.isnan(value)
    assert_array_equal(gradient, 0)


@pytest.mark.parametrize("target", [0, np.array([1.0, 0, 0])])
def test_an_impossible_class_costs_nothing(target):
    value, forward, reverse, hessian = jacobians(
        lambda x: nn.cross_entropy(x, target), np.array([0, 0, -INF])
    )
    assert value == pytest.approx(np.log(2))
    assert_allclose([forward, reverse], [[-0.5, 0.5, 0]] * 2)
    assert_allclose(hessian, np.outer([0.5, -0.5, 0], [0.5, -0.5, 0]))


def test_an_impossible_label_has_a_finite_gradient():
    value, gradient = dg.value_and_grad(nn.cross_entropy)(np.array([0, 0, -INF]), 2)
    assert value == INF
    assert_allclose(gradient, [0.5, 0.5, -1])


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_without_keys_gives_zeros(additive):
    x = np.random.default_rng(0).standard_normal((3, 2))
    mask = np.array([[True, False, True], [False] * 3, [True] * 3])
    mask = np.where(mask, 0.0, -INF) if additive else mask
    assert_array_equal(nn.scaled_dot_product_attention(x, x, x, mask)[1], 0)

    def total(rows):
        return lambda x: np.sin(nn.scaled_dot_product_attention(x[rows], x, x, mask[rows])).sum()

    for got, right in zip(jacobians(total([0, 1, 2]), x), jacobians(total([0, 2]), x), strict=True):
        assert_allclose(got, right, equal_nan=False)


def test_unused_lanes_of_a_norm_give_no_nan():
    x = np.array([[1.0, 2, 4], [NAN, 0, INF]])
    _, forward, reverse, _ = jacobians(lambda x: nn.layer_norm(x, 3)[0, 0], x)
    right = dg.grad(lambda x: (x[0] - x.mean()) / np.sqrt(x.var() + 1e-5))(x[0])
    assert_allclose([forward, reverse], [[np.asarray(right), np.zeros(3)]] * 2)


def test_norms_survive_a_large_mean():
    x = np.float32([1, 2, 3, 6])
    assert_allclose(nn.layer_norm(x + 10_000, 4), nn.layer_norm(x, 4), atol=1e-6)


@pytest.mark.parametrize("dtype", [dg.float16, dg.bfloat16, dg.float32])
def test_dtypes_are_kept_and_nothing_becomes_float64(dtype):
    def layers(x, y, key, rate):
        image, grid = x[None, None], x.reshape(1, 1, 3, 2)
        return [
            *(f(x) for f in (nn.relu, nn.gelu, nn.silu, nn.softplus, nn.elu, nn.softmax)),
            nn.layer_norm(x, 3, x[0]),
            nn.rms_norm(x, 3),
            *nn.batch_norm(x, x[0], x[1], training=True),
            nn.scaled_dot_product_attention(x, x, x, is_causal=True),
            nn.cross_entropy(x, y, label_smoothing=rate),
            nn.binary_cross_entropy_with_logits(x, x),
            nn.smooth_l1_loss(x, 2 * x),
            nn.dropout(key, x, rate),
            nn.dropout2d(key, image, rate),
            nn.huber_loss(x, 2 * x, delta=rate),
            nn.kl_div(x, x, reduction="batchmean"),
            nn.normalize(x, eps=rate),
            nn.cosine_similarity(x, x),
            *nn.instance_norm(image, x[0, :1], x[1, :1], momentum=rate),
            *(nn.interpolate(image, (4, 17), mode=mode) for mode in ("nearest", "area", "bicubic")),
            *(nn.grid_sample(image, grid, mode, "reflection") for mode in ("nearest", "bicubic")),
            nn.pad(x, (1, 1), value=rate),
            nn.pixel_shuffle(nn.pixel_unshuffle(image[..., :2], 2), 2),
        ]

    args = dg.ones((2, 3), dtype), np.arange(2), dg.random.key(0), np.float32(0.1)
    assert {x.dtype for x in dg.defn(layers).trace(*args).outputs} == {np.dtype(dtype)}
    gradient = dg.grad(lambda *args: sum(x.sum() for x in layers(*args)))
    assert "f64" not in str(gradient.trace(*args))


def test_dropout():
    key, x = dg.random.key(0), np.ones(20_000, np.float32)
    y, gradient = nn.dropout(key, x, 0.75), dg.grad(lambda x: nn.dropout(key, x, 0.75).sum())(x)
    assert set(np.unique(np.asarray(y))) == {0, 4}
    assert (y == 0).mean() == pytest.approx(0.75, abs=0.01)
    assert_array_equal(gradient, y)
    assert_array_equal(dg.defn(nn.dropout)(key, x, 0.75), y)
    assert_array_equal(nn.dropout(key, x * NAN, 1.0), 0)
    assert_array_equal([nn.dropout(key, x, 0.0), nn.dropout(key, x, training=False)], [x, x])


def test_dropout2d_draws_once_for_each_channel_of_each_example():
    key, x = dg.random.key(0), np.random.default_rng(0).standard_normal((4, 5, 2, 3))
    y, pull_back = dg.vjp(lambda x: nn.dropout2d(key, x, 0.75), x)
    factors = np.asarray(nn.dropout(key, np.ones((4, 5)), 0.75))[..., None, None]
    assert set(factors.flat) == {0, 4}
    assert_array_equal([y, *pull_back(x)], [factors * x] * 2)
    assert_array_equal(nn.dropout2d(key, x, training=False), x)


@pytest.mark.parametrize(("log_target", "target"), [(False, [1.0, 0, 0]), (True, [0, -INF, -INF])])
def test_kl_div_ignores_what_is_impossible(log_target, target):
    def loss(pair):
        return nn.kl_div(*pair, reduction="sum", log_target=log_target)

    value, forward, reverse, hessian = jacobians(loss, np.array([[-0.5, -1, -INF], target]))
    assert value == 0.5
    assert_array_equal([forward, reverse], [[[-1, 0, 0], [1.5, 0, 0]]] * 2)
    assert np.isfinite(hessian).all()


def test_vectors_shorter_than_eps():
    x, y = np.array([[0.0, 0], [0.3, 0.4]]), np.array([3.0, 4])
    value, gradient = dg.value_and_grad(lambda x: nn.cosine_similarity(x, y, eps=2).sum())(x)
    assert value == pytest.approx(0.25)
    assert_allclose(gradient, [y / 10] * 2)


def test_unit_vectors_at_the_ends_of_the_range():
    assert_allclose(nn.normalize(np.float32([[3e30, 4e30]])), [[0.6, 0.8]], rtol=1e-6)
    assert_array_equal(nn.normalize(np.float16([[0, 0], [0, 6e4]])), [[0, 0], [0, 1]])


def test_attention_drops_its_weights():
    key, x = dg.random.key(1), np.random.default_rng(0).standard_normal((4, 4))
    got = nn.scaled_dot_product_attention(x, x, np.eye(4), dropout_p=0.5, dropout_key=key)
    assert_allclose(got, nn.dropout(key, nn.softmax(x @ x.T / 2, 1)))


def test_narrow_labels_and_inferred_classes():
    x = np.random.default_rng(0).standard_normal((2, 300))
    assert nn.cross_entropy(x, np.uint8([156, 255])) == nn.cross_entropy(x, [156, 255])
    assert_array_equal(nn.one_hot([2, 0]), np.array([[0, 0, 1], [1, 0, 0]]), strict=True)


def test_many_classes_on_a_middle_axis():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 3, 4, 300)), rng.integers(0, 300, (2, 3, 4))
    got = nn.cross_entropy(np.moveaxis(x, 3, 1), y, reduction="none")
    right = np.log(np.exp(x).sum(3)) - np.take_along_axis(x, y[..., None], 3)[..., 0]
    assert_allclose(got, right)
