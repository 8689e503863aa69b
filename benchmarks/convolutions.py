"""A small CNN, and the kinds of convolution that XLA is slow at on a CPU.

All three libraries get the same channels-first arrays. JAX moves the channels last, which is faster
there, and so does PyTorch where that pays. A single convolution is differentiated in its input and
its weight, as it would be inside a network.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import defgrad as dg
from benchmarks.workload import Workload, loss_workload, normal


def _last(x: Any, w: Any) -> tuple[Any, Any]:
    return jnp.moveaxis(x, 1, -1), jnp.moveaxis(w, (0, 1), (-1, -2))


def _conv_in_jax(x: Any, w: Any, groups: int = 1) -> Any:
    space = "DHW"[5 - x.ndim :]
    numbers = f"N{space}C", f"{space}IO", f"N{space}C"
    return jax.lax.conv_general_dilated(
        x, w, (1,) * len(space), "SAME", None, None, numbers, groups
    )


def _cnn_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    def layer(*shape: int) -> tuple[Any, Any]:
        weight = normal(rng, *shape, scale=math.prod(shape[1:]) ** -0.5)
        return weight, normal(rng, shape[0], scale=0.1)

    params = [layer(32, 3, 3, 3), layer(64, 32, 3, 3), layer(10, 64 * 8 * 8)]
    return params, normal(rng, 32, 3, 32, 32), rng.integers(0, 10, 32, np.int32)


def _cnn(nn: Any, params: Any, x: Any, labels: Any) -> Any:
    for w, b in params[:-1]:
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, w, b, padding=1)), 2)
    return nn.cross_entropy(nn.linear(x.reshape(len(x), -1), *params[-1]), labels)


def _cnn_in_jax(params: Any, x: Any, labels: Any) -> Any:
    x, window = jnp.moveaxis(x, 1, -1), (1, 2, 2, 1)
    for w, b in params[:-1]:
        x = jax.nn.relu(_conv_in_jax(x, w.transpose(2, 3, 1, 0)) + b)
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    w, b = params[-1]
    logits = jnp.moveaxis(x, -1, 1).reshape(len(x), -1) @ w.T + b
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _cnn_in_torch(torch: Any, params: Any, x: Any, labels: Any) -> Any:
    x = x.contiguous(memory_format=torch.channels_last)
    return _cnn(torch.nn.functional, params, x, labels.long())


def _one_convolution(
    name: str,
    target: float,
    shapes: tuple[tuple[int, ...], tuple[int, ...]],
    layer: Callable[[Any, Any, Any], Any],
    in_jax: Callable[[Any, Any], Any],
    torch_format: str = "contiguous_format",
) -> Workload:
    """`layer(nn, x, w)` serves defgrad and PyTorch, whose functions have the same arguments."""

    def in_torch(torch: Any, operands: Any) -> Any:
        x, w = (z.contiguous(memory_format=getattr(torch, torch_format)) for z in operands)
        return layer(torch.nn.functional, x, w).pow(2).mean()

    return loss_workload(
        name,
        target,
        lambda rng: ((normal(rng, *shapes[0]), normal(rng, *shapes[1], scale=0.1)),),
        lambda operands: (layer(dg.nn, *operands) ** 2).mean(),
        lambda operands: (in_jax(*_last(*operands)) ** 2).mean(),
        in_torch,
    )


WORKLOADS = [
    loss_workload(
        "cnn", 2.5, _cnn_inputs, lambda *args: _cnn(dg.nn, *args), _cnn_in_jax, _cnn_in_torch
    ),
    _one_convolution(
        "depthwise",
        3,
        ((32, 64, 32, 32), (64, 1, 3, 3)),
        lambda nn, x, w: nn.conv2d(x, w, padding=1, groups=64),
        lambda x, w: _conv_in_jax(x, w, 64),
    ),
    _one_convolution(
        "grouped",
        20,
        ((32, 64, 16, 16), (64, 16, 3, 3)),
        lambda nn, x, w: nn.conv2d(x, w, padding=1, groups=4),
        lambda x, w: _conv_in_jax(x, w, 4),
    ),
    _one_convolution(
        "transposed",
        8,
        ((32, 64, 16, 16), (64, 32, 4, 4)),
        lambda nn, x, w: nn.conv_transpose2d(x, w, stride=2, padding=1),
        lambda x, w: jax.lax.conv_transpose(x, w, (2, 2), "SAME", transpose_kernel=True),
    ),
    _one_convolution(
        "conv3d",
        5,
        ((4, 16, 16, 16, 16), (16, 16, 3, 3, 3)),
        lambda nn, x, w: nn.conv3d(x, w, padding=1),
        _conv_in_jax,
        "channels_last_3d",
    ),
]
