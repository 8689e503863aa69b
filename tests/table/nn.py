"""The softmax family, and the activations, norms, layers and losses of `dg.nn`."""

import numpy as np
from scipy import ndimage, special

import defgrad as dg
from defgrad import nn
from tests.table.row import Op, between, bools, cplx, ints, positive, real


def _softmaxes(library):
    def fn(x):
        return (
            library.logsumexp(x, (0, 2), keepdims=True),
            library.softmax(x, 1),
            library.log_softmax(x, -1),
            library.softmax(x),
        )

    return fn


def _weighted(library):
    def fn(x, b, z):
        return (
            library.logsumexp(x, 1, b=b * b),
            *library.logsumexp(x, 0, b=b, return_sign=True),
            library.logsumexp(0.3 * z),
        )

    return fn


def _activations(x):
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    return (
        np.maximum(x, 0),
        np.where(x > 0, x, 0.2 * x),
        np.where(x > 0, x, 1.5 * np.expm1(x)),
        special.expit(x),
        np.log1p(np.exp(2 * x)) / 2,
        x * special.ndtr(x),
        x * (1 + np.tanh(inner)) / 2,
        x * special.expit(x),
    )


def _standardised(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def _batch_norms(x, mean, var):
    return (
        _standardised(x, (0, 2)),
        0.9 * mean + 0.1 * x.mean((0, 2)),
        0.9 * var + 0.1 * x.var((0, 2), ddof=1),
        (x - mean[:, None]) / np.sqrt(var[:, None] + 1e-5),
        _standardised(x.reshape(2, 2, 6), 2).reshape(x.shape) * var[:, None],
    )


def _attention(q, k, v, bias):
    k, v = np.repeat(k, 2, 0), np.repeat(v, 2, 0)
    scores = np.where(np.tri(3, 4, dtype=bool), q @ k.mT / np.sqrt(2) + bias, -np.inf)
    return special.softmax(scores, -1) @ v


def _label_losses(x, y, w):
    logs = special.log_softmax(x, 1)
    picked = -np.take_along_axis(logs, y[:, None], 1)[:, 0]
    return (
        picked,
        (w[y] * picked).sum() / w[y].sum(),
        (0.8 * picked - 0.2 * logs.mean(1)).sum(),
        -np.take_along_axis(x, y[:, None], 1).mean(),
    )


def _pointwise_losses(x, y):
    error = abs(x - y)
    return (
        (error**2).mean(),
        error.sum(),
        np.where(error < 1, error**2 / 2, error - 0.5),
        (np.logaddexp(0, x) - x * y).mean(),
        -(y * special.log_softmax(x, 1)).sum(1).mean(),
    )


def _instance_norms(x, mean, var):
    return (
        _standardised(x, 2) * var[:, None],
        0.9 * mean + 0.1 * x.mean((0, 2)),
        0.9 * var + 0.1 * x.var(2, ddof=1).mean(0),
    )


def _unit(x, p=2):
    return x / np.linalg.norm(x, p, 1, keepdims=True)


def _resized(x):
    def zoom(*size):
        factors = np.divide((*x.shape[:2], *size), x.shape)
        return ndimage.zoom(x, factors, order=1, mode="nearest", grid_mode=True)

    # The first axis is resampled by slices, and the second by gathers.
    return zoom(4, 4), x[..., [0, 0, 1], :][..., [0, 2, 4, 6]]


def _sampled(x, grid):
    def sample(mode):
        positions = ((grid[..., ::-1] + 1) * x.shape[2:] - 1) / 2
        return np.array([
            [ndimage.map_coordinates(channel, at, order=1, mode=mode) for channel in image]
            for image, at in zip(x, np.moveaxis(positions, -1, 1), strict=True)
        ])  # fmt: skip

    return sample("grid-constant"), sample("reflect")


def _rearranged(x, value):
    widths = [(0, 0), (0, 1), (1, 0)]
    return (
        np.pad(x, widths, constant_values=value)[..., :-1],
        *(np.pad(x, widths, mode) for mode in ("reflect", "edge", "wrap")),
        np.block([[x[:, i, j].reshape(2, 2) for j in range(2)] for i in range(2)])[None],
        x.reshape(16, 1, 1),
    )


ROWS = [
    Op("softmax family", _softmaxes(dg.special), real(2, 3, 2), oracle=_softmaxes(special)),
    Op(
        "softmax family, peaked",
        lambda x: (dg.special.softmax(4 * x, 1), dg.special.log_softmax(4 * x, 1)),
        real(4, 3),
        oracle=lambda x: (special.softmax(4 * x, 1), special.log_softmax(4 * x, 1)),
    ),
    Op(
        "logsumexp weighted and complex",
        _weighted(dg.special),
        real(2, 3),
        real(2, 3),
        cplx(3),
        oracle=_weighted(special),
    ),
    Op(
        "nn empty",
        lambda x, y: (
            nn.softmax(x, 1),
            nn.layer_norm(x, 3),
            nn.cross_entropy(x, y, reduction="sum"),
            nn.scaled_dot_product_attention(dg.ones((2, 3)), x, x),
        ),
        real(0, 3),
        ints(0, 3, 0),
        oracle=lambda x, y: (x, x, x.sum(), np.zeros((2, 3))),
    ),
    Op(
        "activations",
        lambda x: (
            nn.relu(x),
            nn.leaky_relu(x, 0.2),
            nn.elu(x, 1.5),
            nn.sigmoid(x),
            nn.softplus(x, 2),
            nn.gelu(x),
            nn.gelu(x, "tanh"),
            nn.silu(x),
        ),
        real(6),
        oracle=_activations,
    ),
    Op(
        "layer and rms norm",
        lambda x, w, b, eps: (nn.layer_norm(x, 4, w, b, eps), nn.rms_norm(x, (3, 4), eps=eps)),
        real(2, 3, 4),
        real(4),
        real(4),
        positive(),
        oracle=lambda x, w, b, eps: (
            _standardised(x, 2, eps) * w + b,
            x / np.sqrt((x**2).mean((1, 2), keepdims=True) + eps),
        ),
    ),
    Op(
        "batch and group norm",
        lambda x, mean, var: (
            *nn.batch_norm(x, mean, var, training=True),
            nn.batch_norm(x, mean, var)[0],
            nn.group_norm(x, 2, var),
        ),
        real(2, 4, 3),
        real(4),
        positive(4),
        oracle=_batch_norms,
    ),
    Op(
        "linear, embedding and one_hot",
        lambda w, b, i: (nn.linear(nn.embedding(i, w), w, b), nn.one_hot(i, 4)),
        cplx(4, 3),
        real(4),
        ints(0, 4, 2, 3),
        oracle=lambda w, b, i: (w[i] @ w.T + b, np.eye(4, dtype=np.int64)[i]),
    ),
    Op(
        "attention",
        lambda q, k, v, bias: nn.scaled_dot_product_attention(
            q, k, v, bias, is_causal=True, enable_gqa=True
        ),
        real(4, 3, 2),
        real(2, 4, 2),
        real(2, 4, 3),
        real(3, 4),
        oracle=_attention,
    ),
    Op(
        "attention with a bool mask",
        lambda q, k, mask: nn.scaled_dot_product_attention(q, k, k, mask | (np.arange(4) == 0)),
        real(3, 1),
        real(4, 1),
        bools(3, 4),
        oracle=lambda q, k, mask: (
            special.softmax(np.where(mask | (np.arange(4) == 0), q @ k.T, -np.inf), 1) @ k
        ),
    ),
    Op(
        "losses with labels",
        lambda x, y, w: (
            nn.cross_entropy(x, y, reduction="none"),
            nn.cross_entropy(x, y, w),
            nn.cross_entropy(x, y, reduction="sum", label_smoothing=0.2),
            nn.nll_loss(x, y),
        ),
        real(2, 4, 3),
        ints(0, 4, 2, 3),
        positive(4),
        oracle=_label_losses,
    ),
    Op(
        "losses with float targets",
        lambda x, y: (
            nn.mse_loss(x, y),
            nn.l1_loss(x, y, reduction="sum"),
            nn.smooth_l1_loss(x, y, reduction="none"),
            nn.binary_cross_entropy_with_logits(x, y),
            nn.cross_entropy(x, y),
        ),
        real(3, 4),
        between(0, 1, 3, 4),
        oracle=_pointwise_losses,
    ),
    Op(
        "huber loss and kl_div",
        lambda x, y, delta: (
            nn.huber_loss(x, y, "none", delta),
            nn.huber_loss(x, y, weight=y),
            nn.kl_div(x, y, reduction="batchmean"),
        ),
        real(2, 3),
        positive(2, 3),
        positive(),
        oracle=lambda x, y, delta: (
            special.huber(delta, x - y),
            (y * special.huber(1, x - y)).mean(),
            special.rel_entr(y, np.exp(x)).sum() / 2,
        ),
    ),
    Op(
        "instance norm",
        lambda x, mean, var: nn.instance_norm(x, mean, var, var),
        real(2, 2, 4),
        real(2),
        positive(2),
        oracle=_instance_norms,
    ),
    Op(
        "normalize and cosine_similarity",
        lambda x, y: (nn.normalize(x, 1), nn.cosine_similarity(x, y)),
        real(2, 5),
        real(1, 5),
        oracle=lambda x, y: (_unit(x, 1), (_unit(x) * _unit(y)).sum(1)),
    ),
    Op(
        "interpolate",
        lambda x: (nn.interpolate(x, 4, mode="bilinear"), nn.interpolate(x, (3, 4))),
        real(1, 2, 2, 9),
        oracle=_resized,
    ),
    Op(
        "grid_sample",
        lambda x, grid: (
            nn.grid_sample(x, grid),
            nn.grid_sample(x, grid, "bilinear", "reflection"),
        ),
        real(2, 2, 2, 3),
        between(-1.5, 1.5, 2, 1, 3, 2),
        oracle=_sampled,
    ),
    Op(
        "nn.pad and the pixel shuffles",
        lambda x, value: (
            nn.pad(x, (1, -1, 0, 1), value=value),
            *(nn.pad(x, (1, 0, 0, 1), mode) for mode in ("reflect", "replicate", "circular")),
            nn.pixel_shuffle(x, 2),
            nn.pixel_unshuffle(x, 2),
        ),
        real(4, 2, 2),
        real(),
        oracle=_rearranged,
    ),
]
