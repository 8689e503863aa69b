"""`defn(varying=...)` against the same function at exact shapes."""

import numpy as np
import pytest

import defgrad as dg
from defgrad import nn
from tests.oracle import assert_same

V, D, H, LONGEST = 11, 8, 2, 14
_RNG = np.random.default_rng(0)
_SHAPES = {"emb": (V, D), "pos": (LONGEST, D), "qkv": (D, 3 * D), "out": (D, V), "gain": (D,)}
PARAMS = {name: _RNG.normal(size=shape) / 2 for name, shape in _SHAPES.items()}
KEY = dg.random.key(0)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def norm(x, gain):
    return gain * (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def by_matmul(p, x, y):
    B, T = x.shape
    assert x.shape == y.shape and T <= LONGEST
    h = p["pos"][:T] + p["emb"][x]
    q, k, v = (z.reshape(B, T, H, -1).transpose(0, 2, 1, 3) for z in np.split(h @ p["qkv"], 3, -1))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = softmax(np.where(np.tril(np.ones((T, T))) == 0, -np.inf, scores))
    h += (weights @ v).transpose(0, 2, 1, 3).reshape(B, T, D)
    logits = (norm(h, p["gain"]) @ p["out"]).reshape(-1, V)
    return -np.log(softmax(logits))[np.arange(B * T), y.reshape(-1)].mean()


def by_einsum(p, x, y):
    time = np.arange(x.shape[1])
    waves = np.zeros((len(time), D))
    waves[:, ::2] = np.sin(time[:, None] / 10 ** np.arange(D // 2))
    h = np.eye(V)[x] @ p["emb"] + waves[None]
    qkv = np.einsum("btd,de->bte", norm(h, p["gain"]), p["qkv"]).reshape(*h.shape[:2], 3, H, D // H)
    q, k, v = np.moveaxis(qkv, 2, 0)
    scores = np.einsum("bthd,bshd->bhts", q, k)
    scores[..., time[:, None] < time] = -1e9
    h = h + np.einsum("bhts,bshd->bthd", softmax(scores), v).reshape(h.shape)
    logs = np.log(softmax(h @ p["out"]))
    counted = y != 0
    return -(np.take_along_axis(logs, y[..., None], -1).squeeze(-1) * counted).sum() / y.size


def by_layers(p, x, y):
    B, T = y.shape
    h = nn.dropout(KEY, nn.embedding(x, p["emb"]) + p["pos"][np.arange(T)], 0.2)
    qkv = nn.linear(nn.layer_norm(h, D, p["gain"]), p["qkv"].T).reshape(B, T, 3 * H, -1)
    q, k, v = dg.split(qkv.swapaxes(1, 2), 3, 1)
    mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
    mixed += nn.scaled_dot_product_attention(q, k, v, (x > 0)[:, None, None], 0.2, dropout_key=KEY)
    h = nn.conv1d(h.mT, p["qkv"].reshape(D, D, 3), padding=1).reshape(B * D, T).reshape(B, -1, T).mT
    logits = nn.rms_norm(h + nn.gelu(mixed.swapaxes(1, 2).reshape(B, T, -1)), D) @ p["out"]
    return (
        nn.cross_entropy(logits.reshape(B * T, V), y.ravel(), label_smoothing=0.1)
        + nn.nll_loss(nn.log_softmax(logits, -1).swapaxes(1, 2), y, reduction="none").mean()
        + nn.cross_entropy(h.mean(1) @ h[:, -1].T, np.arange(B))
        + nn.mse_loss(logits, nn.one_hot(y, V) * 1.0)
        + nn.binary_cross_entropy_with_logits(logits[..., 0], (y > 4) * 1.0)
    )


def by_example(p, x, y):
    @dg.checkpoint
    def block(h):
        q, k, v = np.split(h @ p["qkv"], 3, -1)
        return h + softmax(q @ k.T + np.triu(np.full((len(h), len(h)), -np.inf), 1)) @ v

    def one(tokens, labels):
        logits = block(p["emb"][tokens] + p["pos"][: len(tokens)]) @ p["out"]
        return dg.special.logsumexp(logits, -1) - logits[np.arange(len(labels)), labels]

    return dg.vmap(one)(x, y).mean()


def recurrent(p, x, y):
    def step(h, row):
        h = np.tanh(h @ p["qkv"][:, :D] + row)
        return h, h @ p["out"]

    _, logits = dg.scan(step, np.zeros((len(x), D)), p["emb"][x.T])
    return nn.cross_entropy(logits.transpose(1, 2, 0), y)


def batch(size, length):
    tokens = np.random.default_rng(size).integers(V, size=(size, length + 1))
    return tokens[:, :-1], tokens[:, 1:]


@pytest.mark.parametrize("loss", [by_matmul, by_einsum, by_layers, by_example, recurrent])
def test_a_training_step_is_compiled_once_for_a_bucket(loss):
    def step(p, x, y):
        value, gradients = dg.value_and_grad(loss)(p, x, y)
        return value, dg.tree.map(lambda w, g: w - 0.1 * g, p, gradients)

    varying = dg.defn(step, varying={"x": (0, 1), "y": (0, 1)})
    for shape in [(1, 9), (8, LONGEST), (3, 10)]:
        result = varying(PARAMS, *batch(*shape))
    assert_same(result, dg.defn(step)(PARAMS, *batch(3, 10)))
    assert varying.cache_info().traces == 1


def test_a_convolutional_network_with_the_gradient_outside():
    def loss(w, images, labels):
        h = nn.conv2d(images.reshape(-1, 1, 6, 6), w[0], padding=1)
        h, mean, var = nn.batch_norm(h, np.zeros(2), np.ones(2), training=True)
        h = nn.max_pool2d(nn.relu(h), 2)
        logits = h.reshape(len(h), -1) @ w[1]
        return nn.cross_entropy(logits, labels), (mean, var, logits.argmax(1) == labels)

    rng = np.random.default_rng(0)
    w = rng.normal(size=(2, 1, 3, 3)), rng.normal(size=(18, 3))
    varying = dg.grad(dg.defn(loss, varying={"images": 0, "labels": 0}), (0, 1), has_aux=True)
    for n in (8, 2, 5):
        args = w, rng.normal(size=(n, 36)), rng.integers(3, size=n)
        result = varying(*args)
    assert_same(result, dg.grad(loss, (0, 1), has_aux=True)(*args))
    assert varying.cache_info().traces == 1


def test_compilations_grow_with_the_logarithm_of_the_length():
    f = dg.defn(lambda x: x - x.mean(), varying={"x": 0})
    for n in range(1, 201):
        assert_same(f(np.arange(n) * 1.0), np.arange(n) - (n - 1) / 2)
    assert f.cache_info().compiles <= 6


def test_draws_equal_those_at_the_exact_shape():
    def noisy(x):
        return x + dg.random.normal(KEY, x.shape), dg.random.bernoulli(KEY, 0.5, x.shape)

    f = dg.defn(noisy, varying={"x": (0, 1)})
    for shape in [(3, 5), (2, 7)]:
        assert_same(f(np.ones(shape)), noisy(np.ones(shape)))
    assert f.cache_info().traces == 1


def test_exact_shapes_serve_where_padding_cannot():
    spectrum = dg.defn(lambda x: abs(np.fft.fft(x)), varying={"x": 0})
    assert_same(spectrum(np.arange(5.0)), abs(np.fft.fft(np.arange(5.0))))
    add = dg.defn(lambda x, y: x + y, varying={"x": 0, "y": 0})
    assert_same(add(np.ones(1), np.arange(3.0)), np.arange(1.0, 4))
    assert_same(add(np.ones(0), np.ones(0)), np.ones(0))

    @dg.defn(varying={"x": 0, "y": 0}, mutates=())
    def aliased(x, y):
        x += 1
        return y

    x = np.zeros(3)
    assert_same(aliased(x, x), np.ones(3))


def test_errors():
    with pytest.raises(ValueError, match="lengths 2 and 3"):
        dg.defn(lambda x, y: x + y, varying={"x": 0, "y": 0})(np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="names the axes"):
        dg.defn(lambda x: x, varying={"x": 1})(np.ones(2))
    with pytest.raises(ValueError, match="varying"):
        dg.defn(lambda x: x, varying={"z": 0})
    with pytest.raises(ValueError, match="an axis or a tuple"):
        dg.defn(lambda x: x, varying={"x": "rows"})
