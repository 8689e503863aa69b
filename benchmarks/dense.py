"""Models made of matrix products: a multilayer perceptron and a transformer block."""

from __future__ import annotations

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import defgrad as dg
from benchmarks.workload import Workload, loss_workload, normal


def _layer(rng: np.random.Generator, inputs: int, outputs: int) -> tuple[Any, Any]:
    return normal(rng, inputs, outputs, scale=inputs**-0.5), normal(rng, outputs, scale=0.1)


def _dense(x: Any, layer: Any) -> Any:
    return x @ layer[0] + layer[1]


def _torch_dense(torch: Any, x: Any, layer: Any) -> Any:
    return torch.nn.functional.linear(x, layer[0].T, layer[1])


def mlp(widths: tuple[int, ...] = (784, 512, 512, 10), batch: int = 128) -> Workload:
    def inputs(rng: np.random.Generator) -> tuple[Any, ...]:
        layers = [_layer(rng, *pair) for pair in itertools.pairwise(widths)]
        return layers, normal(rng, batch, widths[0]), rng.integers(0, widths[-1], batch, np.int32)

    def ours(layers: Any, x: Any, labels: Any) -> Any:
        for layer in layers[:-1]:
            x = dg.nn.relu(_dense(x, layer))
        return dg.nn.cross_entropy(_dense(x, layers[-1]), labels)

    def in_jax(layers: Any, x: Any, labels: Any) -> Any:
        for layer in layers[:-1]:
            x = jax.nn.relu(_dense(x, layer))
        return optax.softmax_cross_entropy_with_integer_labels(_dense(x, layers[-1]), labels).mean()

    def in_torch(torch: Any, layers: Any, x: Any, labels: Any) -> Any:
        for layer in layers[:-1]:
            x = torch.relu(_torch_dense(torch, x, layer))
        return torch.nn.functional.cross_entropy(_torch_dense(torch, x, layers[-1]), labels.long())

    return loss_workload("mlp", 0.95, inputs, ours, in_jax, in_torch)


def _jax_layer_norm(x: Any, layer: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * layer[0] + layer[1]


def transformer(
    width: int = 256, heads: int = 4, batch: int = 8, length: int = 128, vocabulary: int = 8000
) -> Workload:
    """An embedding, one pre-norm causal block, a last norm, and the loss of the next tokens."""
    by_head = batch, length, 3, heads, width // heads

    def inputs(rng: np.random.Generator) -> tuple[Any, ...]:
        params = {
            "tokens": normal(rng, vocabulary, width),
            "positions": normal(rng, length, width),
            "norms": [(1 + normal(rng, width, scale=0.1), normal(rng, width)) for _ in range(3)],
            "qkv": _layer(rng, width, 3 * width),
            "mix": _layer(rng, width, width),
            "up": _layer(rng, width, 4 * width),
            "down": _layer(rng, 4 * width, width),
            "head": normal(rng, width, vocabulary, scale=width**-0.5),
        }
        return params, *rng.integers(0, vocabulary, (2, batch, length), np.int32)

    def ours(p: Any, tokens: Any, labels: Any) -> Any:
        x = dg.nn.embedding(tokens, p["tokens"]) + p["positions"]
        qkv = _dense(dg.nn.layer_norm(x, width, *p["norms"][0]), p["qkv"])
        q, k, v = qkv.reshape(by_head).transpose(2, 0, 3, 1, 4)
        mixed = dg.nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + _dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), p["mix"])
        hidden = dg.nn.gelu(_dense(dg.nn.layer_norm(x, width, *p["norms"][1]), p["up"]), "tanh")
        x = x + _dense(hidden, p["down"])
        logits = dg.nn.layer_norm(x, width, *p["norms"][2]) @ p["head"]
        return dg.nn.cross_entropy(logits.reshape(-1, vocabulary), labels.reshape(-1))

    def in_jax(p: Any, tokens: Any, labels: Any) -> Any:
        x = p["tokens"][tokens] + p["positions"]
        qkv = _dense(_jax_layer_norm(x, p["norms"][0]), p["qkv"])
        q, k, v = jnp.unstack(qkv.reshape(by_head), axis=2)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + _dense(mixed.reshape(x.shape), p["mix"])
        hidden = jax.nn.gelu(_dense(_jax_layer_norm(x, p["norms"][1]), p["up"]), approximate=True)
        x = x + _dense(hidden, p["down"])
        logits = _jax_layer_norm(x, p["norms"][2]) @ p["head"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def in_torch(torch: Any, p: Any, tokens: Any, labels: Any) -> Any:
        nn = torch.nn.functional
        x = nn.embedding(tokens, p["tokens"]) + p["positions"]
        qkv = _torch_dense(torch, nn.layer_norm(x, [width], *p["norms"][0]), p["qkv"])
        q, k, v = qkv.view(by_head).permute(2, 0, 3, 1, 4)
        mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + _torch_dense(torch, mixed.transpose(1, 2).reshape(x.shape), p["mix"])
        hidden = _torch_dense(torch, nn.layer_norm(x, [width], *p["norms"][1]), p["up"])
        x = x + _torch_dense(torch, nn.gelu(hidden, approximate="tanh"), p["down"])
        logits = nn.layer_norm(x, [width], *p["norms"][2]) @ p["head"]
        return nn.cross_entropy(logits.view(-1, vocabulary), labels.view(-1).long())

    return loss_workload("transformer", 1.3, inputs, ours, in_jax, in_torch)


WORKLOADS = [mlp(), transformer()]
