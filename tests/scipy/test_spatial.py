"""`scipy.spatial`'s distances on traced arrays."""

import numpy as np
import pytest
from scipy.spatial import distance

import defgrad as dg
from tests.scipy.agreement import agrees

rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(5, 3)), rng.normal(size=(2, 3)), rng.uniform(1, 2, 3)
WEIGHTED = ["sqeuclidean", "cityblock", "chebyshev", "correlation", "canberra", "braycurtis"]


def test_metrics():
    def distances(x, y, w):
        return [
            *(distance.cdist(x, y, metric, w=w) for metric in WEIGHTED),
            *(distance.pdist(x, metric) for metric in ("cosine", "seuclidean", "mahalanobis")),
            distance.cdist(x > 0, y > 0, "hamming"),
            distance.cdist(x, x, "minkowski", p=1 + w[0]),
            distance.pdist(x, lambda u, v: u @ v if u[0] > v[0] else w[0]),
            distance.euclidean(x[0], y[0], w),
        ]

    for ours, theirs in zip(dg.defn(distances)(X, Y, W), distances(X, Y, W), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-12)


def test_gradients_of_options():
    def distances(x, w):
        return [distance.cdist(x, x, "minkowski", p=w[0]), distance.cdist(x, Y, "cosine", w=w)]

    agrees(distances, X, W, step=1e-4, thorough=False)


def test_zero_distances_leave_derivatives_finite():
    def distances(x):
        return [distance.squareform(distance.cdist(x, x))]

    agrees(distances, X)


def test_many_points():
    x = rng.normal(size=(401, 2))
    agrees(lambda x: distance.squareform(distance.pdist(x)), x, step=1e-6, thorough=False)


def test_a_traced_number_of_points():
    x = np.r_[[[np.nan] * 3], X]
    total = lambda x: distance.cdist(Y, x[np.isfinite(x[:, 0])]).sum()
    value, gradient = dg.value_and_grad(total)(x)
    assert value == pytest.approx(total(x))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: distance.cdist(x, x[:, :2]), ValueError, "columns"),
        (lambda x: distance.pdist(x[0]), ValueError, "two axes"),
        (lambda x: distance.pdist(x, w=-W), ValueError, "negative"),
        (lambda x: distance.pdist(x, p=3), TypeError, "`p`"),
        (lambda x: distance.pdist(x, "yule"), dg.TraceError, "metric='yule'"),
        (lambda x: distance.squareform(x[:3]), ValueError, "symmetric"),
        (lambda x: distance.squareform(x[:, 0]), ValueError, "5 pairs"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(X)
