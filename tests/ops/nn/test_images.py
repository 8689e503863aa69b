"""Resizing, sampling, padding and shuffling images, against PyTorch under random cotangents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import defgrad as dg
from defgrad import nn

torch = pytest.importorskip("torch")
functional = torch.nn.functional

INF, NAN = np.inf, np.nan


def real(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_agrees(name, arrays, *args, **options):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    y = getattr(functional, name)(*tensors, *args, **options)
    g = np.random.default_rng(1).standard_normal(y.shape)
    wanted = [y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(g))]

    @dg.defn
    def ours(arrays, g):
        value, pull_back = dg.vjp(lambda *xs: getattr(nn, name)(*xs, *args, **options), *arrays)
        return value, *pull_back(g)

    for got, right in zip(ours(arrays, g), wanted, strict=True):
        assert_allclose(np.asarray(got), right.numpy(), 1e-11, 1e-11, strict=True)


@pytest.mark.parametrize(
    ("mode", "lengths", "options"),
    [
        # Repeated, strided and gathered elements.
        ("nearest", (3, 6, 5), {"size": (6, 2, 7)}),
        ("nearest", (10, 7), {"scale_factor": (0.7, 1.7)}),
        ("nearest-exact", (6, 7), {"size": (2, 10)}),
        ("area", (7, 4), {"scale_factor": (0.5, 1.5)}),
        ("linear", (7,), {"scale_factor": 1.7}),
        ("linear", (7,), {"scale_factor": 1.7, "recompute_scale_factor": True}),
        ("linear", (1,), {"size": 3}),
        ("bilinear", (4, 9), {"scale_factor": (2, 1.05)}),
        ("bilinear", (5, 4), {"size": (1, 9), "align_corners": True}),
        ("trilinear", (2, 6, 11), {"size": (3, 2, 4)}),
        ("bicubic", (2, 13), {"size": (6, 5)}),
        ("bicubic", (5, 4), {"scale_factor": (1.05, 2)}),
        ("bicubic", (4, 13), {"size": (7, 5), "align_corners": True}),
        ("bilinear", (8, 31), {"size": (4, 3), "antialias": True}),
        ("bilinear", (9, 4), {"size": (4, 7), "antialias": True, "align_corners": True}),
        ("bicubic", (11, 3), {"scale_factor": (0.4, 2), "antialias": True}),
        ("lanczos", (17, 4), {"size": (5, 6), "antialias": True}),
    ],
    ids=str,
)
def test_interpolate(mode, lengths, options):
    assert_agrees("interpolate", [real(2, 2, *lengths)], mode=mode, **options)


@pytest.mark.parametrize(
    ("length", "options"),
    [
        # In these two, a position lies on the border of two elements.
        (76, {"size": 112}),
        (18, {"scale_factor": 2.3, "mode": "nearest-exact"}),
        # These round to once and twice the length, but the factor still sets the spacing.
        (5, {"scale_factor": 1.05}),
        (6, {"scale_factor": 2.1}),
    ],
)
def test_nearest_picks_the_same_elements(length, options):
    x = np.arange(length, dtype=np.float32)[None, None]
    assert_array_equal(
        nn.interpolate(x, **options), functional.interpolate(torch.tensor(x), **options)
    )


def test_nearest_on_an_axis_too_long_for_float32():
    x = np.zeros((1, 1, 3 * 6_000_000), np.int8)
    x[..., ::3] = 1
    assert nn.interpolate(x, 6_000_000).all()


def test_scale_factors_are_not_rounded_to_the_default_float():
    with dg.configure(default_float="float32"):
        for factor in (0.7, [0.7]):
            assert nn.interpolate(np.ones((1, 1, 10)), scale_factor=factor).shape == (1, 1, 7)


def test_antialiasing_to_a_single_column():
    """PyTorch gets one row right, but gives every element of one column the same value."""
    x, options = real(1, 1, 4, 3), {"mode": "bilinear", "antialias": True}
    row = functional.interpolate(torch.tensor(x.mT), (1, 7), **options)
    assert_allclose(nn.interpolate(x, (7, 1), **options), row.mT, rtol=1e-11)


@pytest.mark.parametrize("size", [17, 27], ids=["by gathers", "by slices"])
def test_a_nan_reaches_only_the_results_that_weigh_it(size):
    x, options = np.eye(9)[None, 4:5], {"mode": "linear", "align_corners": size == 17}
    weights = functional.interpolate(torch.tensor(x), size, **options)
    y = nn.interpolate(np.where(x, NAN, 1), size, **options)
    assert_array_equal(np.isnan(y), weights > 1e-9)


@pytest.mark.parametrize(
    ("mode", "padding_mode", "align_corners"),
    [
        ("bilinear", "zeros", True),
        ("bilinear", "border", False),
        ("bilinear", "reflection", False),
        ("nearest", "zeros", False),
        ("nearest", "reflection", True),
        ("bicubic", "zeros", False),
        ("bicubic", "reflection", True),
    ],
)
def test_grid_sample(mode, padding_mode, align_corners):
    # Multiples of an eighth fall on elements, on ties between them, and on the edges.
    eighths = np.random.default_rng(0).integers(-25, 26, (2, 40, 3, 2)) / 8
    grid = np.concatenate([2 * real(2, 10, 3, 2), eighths], 1)
    assert_agrees("grid_sample", [real(2, 2, 5, 4), grid], mode, padding_mode, align_corners)


@pytest.mark.parametrize(
    "options", [("bilinear", "reflection", True), ("nearest", "border", False)]
)
def test_grid_sample_of_a_volume(options):
    assert_agrees("grid_sample", [real(2, 2, 3, 1, 4), real(2, 3, 2, 4, 3)], *options)


def test_bicubic_sampling_of_a_volume():
    """PyTorch has none, but it is separable: sample each plane, and then across the planes."""
    x, point = real(1, 1, 4, 3, 5), real(1, 1, 1, 1, 3) / 3
    options = {"mode": "bicubic", "align_corners": False}
    planes = functional.grid_sample(torch.tensor(x[0]), torch.tensor(point[0, ..., :2]), **options)
    across = torch.tensor([[[[0, point.flat[2]]]]])
    wanted = functional.grid_sample(planes.reshape(1, 1, 4, 1), across, **options)
    assert_allclose(nn.grid_sample(x, point, **options)[0], wanted, rtol=1e-11)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_points_that_are_not_finite(mode):
    x, grid = np.array([[[[INF, 2.0]]]]), np.array([[[[NAN, 0], [INF, 0], [-INF, 0], [-1e30, 0]]]])
    assert_array_equal(nn.grid_sample(x, grid, mode).ravel(), [NAN, 0, 0, 0])


def test_integer_pixels():
    x, grid = np.uint8([[[[254, 255]]]]), np.float32([[[[-0.4375, 0]]]])
    assert_array_equal(nn.interpolate(x, (1, 4)), x.repeat(2, -1), strict=True)
    mixed = nn.interpolate(x, (1, 17), mode="bilinear", align_corners=True)
    assert_array_equal(mixed.ravel(), np.linspace(254, 255, 17), strict=True)
    assert_array_equal(nn.grid_sample(x, grid).ravel(), np.array([254.0625]), strict=True)


def test_bfloat16_is_rounded_only_once():
    @dg.defn
    def layers(x, grid):
        return nn.interpolate(x, (7, 3), mode="bicubic"), nn.grid_sample(x, grid)

    narrow = [x.astype(dg.bfloat16) for x in (real(1, 2, 4, 300), real(1, 5, 5, 2) / 2)]
    wide = layers(*(x.astype(np.float32) for x in narrow))
    for got, right in zip(layers(*narrow), wide, strict=True):
        assert got.dtype == dg.bfloat16
        assert_array_equal(np.float32(got), np.float32(right.astype(dg.bfloat16)))


@pytest.mark.parametrize(
    ("widths", "mode", "value"),
    [
        ((2, -1, 0, 7, -1, 0), "constant", 1.5),
        ((), "constant", None),
        ((4, -1, 1, 3), "reflect", None),
        ((-5, 3, 0, 0), "reflect", 0),
        ((7, -2, 1, 0, 2, 1), "replicate", None),
        ((3, -1, 4, 2), "circular", None),
    ],
)
def test_pad(widths, mode, value):
    assert_agrees("pad", [real(2, 3, 4, 5)], widths, mode, value)


@pytest.mark.parametrize(
    ("name", "shape", "factor"),
    [("pixel_shuffle", (18, 2, 3), 3), ("pixel_unshuffle", (2, 1, 3, 4, 6), 2)],
)
def test_shuffles(name, shape, factor):
    assert_agrees(name, [real(*shape)], factor)


def test_an_empty_batch():
    @dg.defn
    def layers(x):
        return nn.interpolate(x, 6, mode="bicubic"), nn.grid_sample(x, x), nn.pixel_shuffle(x, 2)

    shapes = [y.shape for y in layers(np.ones((0, 4, 3, 2)))]
    assert shapes == [(0, 4, 6, 6), (0, 4, 4, 3), (0, 1, 6, 4)]
