"""Train a small convolutional network on scikit-learn's handwritten digits.

The gradient, the batch norms' running statistics and optax's update are one compiled step.
"""

import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import defgrad as dg
from defgrad import nn

CHANNELS = [(1, 16), (16, 32)]
EPOCHS, BATCH = 12, 64
OPTIMISER = optax.adam(optax.cosine_decay_schedule(1e-2, decay_steps=250))


def initial_state(rng):
    """The parameters, and each batch norm's running mean and variance."""

    def weight(*shape):
        return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def zeros_and_ones(size):
        return np.zeros(size, np.float32), np.ones(size, np.float32)

    params = {
        "blocks": [(weight(new, old, 3, 3), *zeros_and_ones(new)) for old, new in CHANNELS],
        "head": (weight(10, 32 * 2 * 2), np.zeros(10, np.float32)),
    }
    return params, [zeros_and_ones(new) for _, new in CHANNELS]


def network(params, statistics, x, key=None):
    """The logits, and the new statistics. With a `key`, it is in training."""
    training, updated = key is not None, []
    for (kernel, shift, scale), (mean, var) in zip(params["blocks"], statistics, strict=True):
        x = nn.conv2d(x, kernel, padding=1)
        x, mean, var = nn.batch_norm(x, mean, var, scale, shift, training)
        x = nn.max_pool2d(nn.relu(x), 2)
        updated.append((mean, var))
    x = nn.dropout(key, x.reshape(len(x), -1), 0.2, training)
    return nn.linear(x, *params["head"]), updated


@dg.defn
def step(params, statistics, state, key, images, labels):
    def loss(params):
        logits, updated = network(params, statistics, images, dropout_key)
        return nn.cross_entropy(logits, labels), updated

    key, dropout_key = dg.random.split(key)
    (value, statistics), grads = dg.value_and_grad(loss, has_aux=True)(params)
    updates, state = dg.from_jax(OPTIMISER.update)(grads, state)
    return dg.tree.map(dg.add, params, updates), statistics, state, key, value


@dg.defn
def accuracy(params, statistics, images, labels):
    logits, _ = network(params, statistics, images)
    return (logits.argmax(axis=1) == labels).mean()


def main():
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, held_x, y, held_y = train_test_split(images, digits.target, test_size=0.25, random_state=0)

    rng, key = np.random.default_rng(0), dg.random.key(0)
    params, statistics = initial_state(rng)
    state = OPTIMISER.init(params)
    for epoch in range(1, EPOCHS + 1):
        # Whole batches only, so that one compiled step serves them all.
        for batch in rng.permutation(len(x))[: len(x) // BATCH * BATCH].reshape(-1, BATCH):
            params, statistics, state, key, loss = step(
                params, statistics, state, key, x[batch], y[batch]
            )
        score = float(accuracy(params, statistics, held_x, held_y))
        print(f"epoch {epoch:2}: loss {loss:.3f}, held-out accuracy {score:.1%}")
    return score


if __name__ == "__main__":
    main()
