"""`scipy.ndimage` on traced arrays."""

import numpy as np
import pytest
from scipy import ndimage

import defgrad as dg
from tests.scipy.agreement import agrees

rng = np.random.default_rng(0)
IMAGE, KERNEL = rng.normal(size=(5, 6)), rng.normal(size=(2, 3))
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]


def same_values(f, *args):
    for ours, theirs in zip(dg.defn(f)(*args), f(*args), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-12, 1e-12, strict=True)


def test_filters():
    def filtered(x, k, c):
        return [
            ndimage.convolve(x, k, mode="constant", cval=c, origin=(-1, 1)),
            ndimage.correlate1d(x, k[0] * (1 + 2j), 0, mode="mirror"),
            ndimage.uniform_filter(x, (4, 13), mode=("wrap", "nearest"), origin=1),
            ndimage.gaussian_filter(x, 1.5, order=1, axes=-1),
            ndimage.gaussian_gradient_magnitude(x, 0.5),
            ndimage.laplace(x, mode="wrap"),
            ndimage.sobel(x, 0),
        ]

    same_values(filtered, IMAGE, KERNEL, 0.7)


def test_gradients_of_weights_and_cval():
    convolved = lambda x, k, c: ndimage.convolve(x, k, mode="constant", cval=c)
    agrees(convolved, IMAGE, KERNEL, 0.7, thorough=False)


def test_a_traced_sigma():
    agrees(lambda x, sigma: ndimage.gaussian_filter(x, sigma, order=2), IMAGE[0], 0.8)


def test_the_radius_follows_a_traced_sigma():
    x = rng.normal(size=70)
    x[3] = np.nan
    blur = dg.defn(lambda x, sigma: ndimage.gaussian_filter(x, sigma))
    for sigma in (0.0, 0.6, 3.0, 7.0):
        np.testing.assert_allclose(blur(x, sigma), ndimage.gaussian_filter(x, sigma), atol=1e-14)


def test_a_weight_of_zero_passes_on_no_nan():
    x, cross = IMAGE.copy(), np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])
    x[1, 1], x[3, 4] = np.nan, np.inf
    same_values(lambda x, k: [ndimage.convolve(x, k), ndimage.convolve(x, cross)], x, cross)


def test_integer_images():
    def filtered(x):
        return [
            ndimage.gaussian_filter(x, 1.0),
            ndimage.uniform_filter1d(x, 3),
            ndimage.prewitt(x),
            ndimage.gaussian_laplace(x, 0.5, output=np.float64),
            ndimage.shift(x, 0.3),
        ]

    same_values(filtered, np.where(IMAGE > 1, 255, 100).astype(np.uint8))


def test_output_arrays():
    def diffused(x):
        out = np.zeros((5, 6))
        ndimage.laplace(x, out)[0] = 1
        ndimage.uniform_filter(out, output=out)
        return [out]

    same_values(diffused, IMAGE)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_every_mode_at_and_beyond_the_edges(order):
    points = np.r_[np.arange(-14, 20, 0.5), rng.uniform(-20, 25, 30)][None]
    same_values(
        lambda x, at: [ndimage.map_coordinates(x, at, order=order, mode=m, cval=2) for m in MODES],
        IMAGE[0],
        points,
    )


def test_map_coordinates():
    agrees(lambda x, at: ndimage.map_coordinates(x, at), IMAGE[0], [[0.3, 4.2, 6.4]])


def test_shifts_and_matrices():
    def moved(x, shift, matrix, cval):
        return [
            ndimage.shift(x, shift, order=1, cval=cval),
            ndimage.affine_transform(x, matrix, shift, (2, 2), order=1, mode="nearest"),
        ]

    agrees(moved, IMAGE, [0.4, -1.3], [[0.9, 0.3], [-0.2, 1.1]], 2.0, thorough=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ndimage.zoom(x, (1.5, 0.5), order=2),
        lambda x: ndimage.zoom(x, 2, order=1, mode="grid-wrap", grid_mode=True),
        lambda x: ndimage.affine_transform(x, [[1, 0.3, 1], [0, 1, -1], [0, 0, 1]], order=0),
        lambda x: ndimage.affine_transform(x[0], [0.7], 0.2, order=5, mode="mirror"),
        lambda x: ndimage.rotate(x[..., None], 90, order=0),
        lambda x: ndimage.rotate(x, 110 + x[0, 0], reshape=False),
        lambda x: ndimage.spline_filter1d(np.tile(x.ravel(), 5), mode="reflect"),
    ],
)
def test_other_forms_of_resampling(call):
    same_values(lambda x: [call(x)], IMAGE)


def test_many_points():
    points = rng.uniform(0, 5, (1, 70_001))
    agrees(lambda x: ndimage.map_coordinates(x, points), IMAGE[0], thorough=False)


def test_the_last_sample_has_the_slope_of_the_last_cell():
    slope = dg.grad(lambda at: ndimage.map_coordinates([0.0, 1.0, 4.0], [[at]], order=1)[0])
    assert slope(2.0) == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ndimage.sobel(x, mode="edge"), RuntimeError, "'nearest'"),
        (lambda x: ndimage.convolve(x, KERNEL, origin=2), ValueError, "origin"),
        (lambda x: ndimage.convolve(x, KERNEL[0]), RuntimeError, "2 axes"),
        (lambda x: ndimage.gaussian_filter(x, (1, 2, 3)), RuntimeError, "sigma"),
        (lambda x: ndimage.laplace(x, np.zeros(3)), RuntimeError, "output"),
        (lambda x: ndimage.shift(x, 1, order=6), RuntimeError, "order"),
        (lambda x: ndimage.affine_transform(x, x[:3, :3], order=0), ValueError, "last row"),
        (lambda x: ndimage.zoom(x, x[0, 0]), dg.TraceError, "affine_transform"),
        (lambda x: ndimage.rotate(x, x[0, 0]), dg.TraceError, "reshape=False"),
        (lambda x: ndimage.uniform_filter(x[x > 0]), dg.TraceError, "depends on the data"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(IMAGE)
