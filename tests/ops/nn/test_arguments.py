"""Arguments of `dg.nn` that make no sense raise our errors, with the numbers involved."""

import numpy as np
import pytest

import defgrad as dg
from defgrad import nn

X, Y, IMAGES = np.ones((2, 3)), np.array([0, 1]), np.ones((2, 6, 4))
PIXELS, GRID, KEY = np.ones((2, 6, 4, 3)), np.zeros((2, 1, 1, 2)), dg.random.key(0)
attend, resize = nn.scaled_dot_product_attention, nn.interpolate


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.softmax(X, 2), dg.ShapeError, "axis 2 .* 2 dimensions"),
        (lambda: nn.gelu(X, "erf"), ValueError, "'erf'"),
        (lambda: nn.relu(X, inplace=True), ValueError, "inplace"),
        (lambda: nn.relu(X * 1j), dg.DTypeError, "complex128"),
        (lambda: nn.softplus(X, 0), ValueError, "beta"),
        (lambda: nn.leaky_relu(X, X), ValueError, r"one real number.*\[2, 3\]"),
        (lambda: nn.linear(X, X.T), dg.ShapeError, r"\[2, 3\] and f64\[3, 2\]"),
        (lambda: nn.linear(X, X, X[0]), dg.ShapeError, r"bias f64\[3\].*\[2, 2\]"),
        (lambda: nn.embedding(X, X), dg.DTypeError, "integers"),
        (lambda: nn.embedding(Y, X[0]), dg.ShapeError, r"f64\[3\]"),
        (lambda: nn.embedding(Y, X, padding_idx=2), ValueError, "is 2.* 2 rows"),
        (lambda: nn.embedding(Y, X, max_norm=1.0), ValueError, "in place"),
        (lambda: nn.embedding(Y, X, sparse=True), ValueError, "sparse"),
        (lambda: dg.defn(nn.one_hot)(Y), dg.TraceError, "num_classes"),
        (lambda: nn.dropout(dg.random.key(0), X, 1.5), ValueError, "between 0 and 1.*1.5"),
        (lambda: dg.defn(nn.dropout)(dg.random.key(0), X, -0.5), ValueError, "-0.5"),
        (lambda: nn.layer_norm(X, 2), dg.ShapeError, r"\[2, 3\].*\(2,\)"),
        (lambda: nn.layer_norm(X, 3, X), dg.ShapeError, r"weight.*\(3,\).*\[2, 3\]"),
        (lambda: nn.rms_norm(X, 3, eps=-1), ValueError, "at least 0.*-1"),
        (lambda: nn.group_norm(IMAGES, 4), dg.ShapeError, "6 channels .* 4 groups"),
        (lambda: nn.group_norm(X[0], 1), dg.ShapeError, "batch, channels"),
        (lambda: nn.batch_norm(X, None, None), ValueError, "running statistics"),
        (lambda: nn.batch_norm(X, X[0], None, training=True), ValueError, "both"),
        (lambda: nn.batch_norm(IMAGES, X[0], X[0]), dg.ShapeError, r"running_mean.*\(6,\)"),
        (lambda: nn.batch_norm(X[:1], None, None, training=True), dg.ShapeError, "more than one"),
        (lambda: attend(X, X.T, X), dg.ShapeError, r"key f64\[3, 2\]"),
        (lambda: attend(X, X, X, X > 0), dg.ShapeError, r"mask bool\[2, 3\].*\[2, 2\]"),
        (lambda: attend(X, X, X, np.eye(2, dtype=int)), dg.DTypeError, "attn_mask"),
        (lambda: attend(X, X, X, dropout_p=0.1), ValueError, "dropout_key"),
        (lambda: attend(np.ones((4, 6, 4)), IMAGES, IMAGES), dg.ShapeError, "enable_gqa"),
        (lambda: attend(np.ones((3, 6, 4)), IMAGES, IMAGES, enable_gqa=True), ValueError, "divide"),
        (lambda: nn.cross_entropy(X, Y[:1]), dg.ShapeError, r"shape \(2,\).*i64\[1\]"),
        (lambda: nn.cross_entropy(X, 1.0 * Y), dg.ShapeError, "probabilities"),
        (lambda: nn.cross_entropy(X, X, ignore_index=1), ValueError, "needs labels"),
        (lambda: nn.cross_entropy(X, Y, Y), dg.ShapeError, r"weight.*\(3,\)"),
        (lambda: nn.cross_entropy(X, Y, label_smoothing=2), ValueError, "between 0 and 1"),
        (lambda: nn.nll_loss(X, 1.0 * Y), dg.DTypeError, "integers"),
        (lambda: nn.mse_loss(X, X, reduction="max"), ValueError, "'max'"),
        (lambda: nn.smooth_l1_loss(X, X, beta=-1), ValueError, "at least 0"),
        (lambda: nn.binary_cross_entropy_with_logits(X, X[0]), dg.ShapeError, r"\(2, 3\)"),
        (lambda: nn.binary_cross_entropy_with_logits(X, X, Y), dg.ShapeError, "weight"),
        (lambda: nn.huber_loss(X, X, delta=0), ValueError, "positive.*0"),
        (lambda: dg.defn(lambda d: nn.huber_loss(X, X, delta=d))(-1.0), ValueError, "positive.*-1"),
        (lambda: nn.huber_loss(X, X, weight=Y), dg.ShapeError, r"weight.*\(2, 3\)"),
        (lambda: nn.huber_loss(X, X, "batchmean"), ValueError, "not 'batchmean'"),
        (lambda: nn.kl_div(X, X, reduction="max"), ValueError, "batchmean.*'max'"),
        (lambda: nn.kl_div(X, X.T), dg.ShapeError, "do not broadcast"),
        (lambda: nn.normalize(X[0]), dg.ShapeError, "axis 1 .* 1 dimensions"),
        (lambda: nn.normalize(X, eps=-1), ValueError, "at least 0"),
        (lambda: nn.cosine_similarity(X, X.T), dg.ShapeError, "do not broadcast"),
        (lambda: nn.instance_norm(X), dg.ShapeError, "more than one value"),
        (lambda: nn.instance_norm(IMAGES, use_input_stats=False), ValueError, "use_input_stats"),
        (lambda: nn.dropout2d(KEY, X), dg.ShapeError, r"height, width\), not f64\[2, 3\]"),
        (lambda: nn.dropout2d(KEY, PIXELS, inplace=True), ValueError, "inplace"),
        (lambda: resize(X, 2), dg.ShapeError, "one to three spatial axes"),
        (lambda: resize(IMAGES), ValueError, "exactly one"),
        (lambda: resize(IMAGES, 2, 2), ValueError, "exactly one"),
        (lambda: resize(IMAGES, 0), ValueError, "at least 1"),
        (lambda: resize(IMAGES, (2, 2)), dg.ShapeError, "`size` is"),
        (lambda: resize(IMAGES, None, (2, 2)), dg.ShapeError, "`scale_factor` is"),
        (lambda: resize(IMAGES, None, np.nan), ValueError, "positive and finite"),
        (lambda: resize(IMAGES, None, 2j), ValueError, "real numbers"),
        (lambda: resize(IMAGES, None, 0.2), dg.ShapeError, "leaves nothing"),
        (lambda: dg.defn(resize)(IMAGES, None, 2.0), dg.TraceError, "static argument"),
        (lambda: resize(IMAGES, 2, recompute_scale_factor=True), ValueError, "not `size`"),
        (lambda: resize(IMAGES, 2, mode="cubic"), ValueError, "bicubic.*'cubic'"),
        (lambda: resize(IMAGES, 2, mode="bilinear"), dg.ShapeError, "4 axes.*use 'linear'"),
        (lambda: resize(IMAGES, 2, align_corners=False), ValueError, "no `align_corners`"),
        (lambda: resize(IMAGES, 2, mode="area", antialias=True), ValueError, "no `antialias`"),
        (lambda: resize(PIXELS, 2, mode="lanczos"), ValueError, "antialias=True"),
        (lambda: nn.pad(X, (1, 1, 1)), dg.ShapeError, "two widths"),
        (lambda: nn.pad(X, (1,) * 6), dg.ShapeError, "up to 2 last axes"),
        (lambda: nn.pad(X, [(1, 1), (1, 1)]), ValueError, "dg.pad"),
        (lambda: nn.pad(X, (1, 1), "edge"), ValueError, "replicate.*'edge'"),
        (lambda: nn.pad(X, (-4, 2)), dg.ShapeError, "crop more than the 3"),
        (lambda: nn.pad(X, (3, 0), "reflect"), dg.ShapeError, "at most 2"),
        (lambda: nn.pad(X, (3, -1), "circular"), dg.ShapeError, "at most 2"),
        (lambda: nn.pad(X, (1, 1), value=Y), ValueError, "one number"),
        (lambda: nn.pad(Y, (1, 1), "reflect", 0.5), ValueError, 'mode "constant"'),
        (lambda: nn.pad(Y, (1, 1), value=-np.inf), ValueError, "-inf does not fit in int64"),
        (lambda: nn.pad(np.uint8(Y), (1, 1), value=256.0), ValueError, "fit in uint8"),
        (lambda: nn.pixel_shuffle(X, 1), dg.ShapeError, "channels, height, width"),
        (lambda: nn.pixel_shuffle(PIXELS, 2), dg.ShapeError, "multiple of 4 .* has 6"),
        (lambda: nn.pixel_shuffle(PIXELS, None), dg.DTypeError, "integers"),
        (lambda: nn.pixel_unshuffle(PIXELS, 0), ValueError, "at least 1"),
        (lambda: nn.pixel_unshuffle(PIXELS, 2), dg.ShapeError, "must divide"),
        (lambda: nn.grid_sample(PIXELS, GRID[:1]), dg.ShapeError, r"f64\[1, 1, 1, 2\]"),
        (lambda: nn.grid_sample(PIXELS, PIXELS), dg.ShapeError, r"grid \(batch, h, w, 2\)"),
        (lambda: nn.grid_sample(PIXELS[:, :, :0], GRID), dg.ShapeError, "empty"),
        (lambda: nn.grid_sample(PIXELS, GRID, "linear"), ValueError, "'linear'"),
        (lambda: nn.grid_sample(PIXELS, GRID, padding_mode="wrap"), ValueError, "'wrap'"),
    ],
)
def test_refused(call, error, words):
    with pytest.raises(error, match=words) as raised:
        call()
    assert isinstance(raised.value, dg.Error)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, y: nn.cross_entropy(x, y),
        lambda x, y: nn.nll_loss(x, y),
        lambda x, y: nn.embedding(y, x.T).sum(),
        lambda x, y: (nn.one_hot(y, 3) * x).sum(),
    ],
)
def test_labels_out_of_range(pick):
    for f in (pick, dg.grad(pick)):
        for bad in (3, -1):
            with pytest.raises(IndexError, match=f"{bad} is out of bounds for 3"):
                f(X, np.array([0, bad]))


def test_likely_mistakes_warn():
    with pytest.warns(UserWarning, match=r"broadcast to \(2, 2\)") as caught:
        nn.mse_loss(X[:, :1], X[:, 0])
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="along axis 0"):
        nn.softmax(IMAGES)
    with pytest.warns(UserWarning, match="channels, length") as caught:
        nn.dropout2d(KEY, IMAGES)
    assert caught[0].filename == __file__
