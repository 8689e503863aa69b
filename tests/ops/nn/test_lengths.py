"""Layers and losses on arrays whose lengths depend on the data, against the same on fixed shapes."""

import numpy as np
import pytest

import defgrad as dg
from defgrad import nn
from tests.oracle import assert_same

KEY = dg.random.key(0)


def images(x):
    return [
        nn.interpolate(x, (3, 4), mode="bilinear"),
        nn.pad(x, (1, 0, 0, 1), value=2.0),
        nn.pixel_shuffle(x, 2),
        nn.pixel_unshuffle(x, 2),
        nn.instance_norm(x)[0],
        nn.dropout2d(KEY, x),
        nn.grid_sample(x, x / 2),
        nn.grid_sample(dg.arange(6.0).reshape(1, 1, 2, 3), x[None, :, 0]),
    ]


def vectors(x):
    x = x[:, :, 0, 0]
    return [
        nn.normalize(x),
        nn.cosine_similarity(x, np.arange(4.0)),
        nn.cosine_similarity(x, x[:, :1] + 1, 0),
        nn.huber_loss(x, 3 * x, weight=x * x),
        nn.kl_div(x, x * x, reduction="batchmean"),
        nn.kl_div(x, 2 * x, log_target=True),
    ]


@pytest.mark.parametrize("layers", [images, vectors])
def test_a_batch_whose_length_depends_on_the_data(layers):
    def score(x):
        results = layers(x)
        return sum(np.sin(y).sum() for y in results), results

    x = np.random.default_rng(0).standard_normal((3, 4, 2, 2))
    x[2] = np.nan
    masked = dg.value_and_grad(lambda x, mask: score(x[mask]), has_aux=True)
    fixed = dg.value_and_grad(lambda x: score(x[:2]), has_aux=True)
    assert_same(masked(x, np.arange(3) < 2), fixed(x))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.interpolate(x.T, 3),
        lambda x: nn.pad(x, (1,) * 8),
        lambda x: nn.instance_norm(x, np.zeros(4), np.ones(4)),
        lambda x: nn.dropout2d(KEY, x.swapaxes(0, 1)),
        lambda x: nn.grid_sample(x.T, np.zeros((2, 1, 1, 2))),
    ],
)
def test_work_across_the_padding_is_refused(layer):
    with pytest.raises(dg.TraceError, match="length of this array depends on the data"):
        dg.defn(lambda x, mask: layer(x[mask]))(np.ones((3, 4, 2, 2)), np.arange(3) < 2)
