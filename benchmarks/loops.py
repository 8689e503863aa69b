"""Loops of a known length: an LSTM, an elementwise ODE, and a recurrence in place."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import defgrad as dg
from benchmarks.workload import loss_workload, normal

_STEPS, _BATCH, _WIDTH = 100, 8, 512


def _lstm_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    shape, scale = (_WIDTH, 4 * _WIDTH), _WIDTH**-0.5
    params = (
        normal(rng, *shape, scale=scale),
        normal(rng, *shape, scale=scale),
        normal(rng, 4 * _WIDTH),
    )
    return params, normal(rng, _STEPS, _BATCH, _WIDTH)


def _lstm(xp: Any, scan: Any, sigmoid: Any) -> Any:
    def loss(params: Any, xs: Any) -> Any:
        wx, wh, b = params

        def step(state: Any, x: Any) -> Any:
            h, c = state
            i, f, g, o = xp.split(x @ wx + h @ wh + b, 4, axis=-1)
            c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
            h = sigmoid(o) * xp.tanh(c)
            return (h, c), h

        start = xp.zeros((_BATCH, _WIDTH), xs.dtype)
        return xp.mean(scan(step, (start, start), xs)[1] ** 2)

    return loss


def _lstm_in_torch(torch: Any, params: Any, xs: Any) -> Any:
    wx, wh, b = params
    start = xs.new_zeros(1, _BATCH, _WIDTH)
    weights = [wx.T.contiguous(), wh.T.contiguous(), b, torch.zeros_like(b)]
    return (
        torch.lstm(xs, (start, start), weights, True, 1, 0.0, True, False, False)[0].pow(2).mean()
    )


_ODE_STATES, _ODE_STEPS = 10_000, 500


def ode_step(xp: Any, y: Any, a: Any, b: Any, dt: float = 0.01) -> Any:
    return y + dt * (a * xp.tanh(y) - b * y**3 + y * (1 - y))


def _ode_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    return (tuple(rng.uniform(0.5, 1.5, (3, _ODE_STATES)).astype(np.float32)),)


def _ode(xp: Any, scan: Any) -> Any:
    def loss(params: Any) -> Any:
        start, a, b = params
        return xp.sum(
            scan(lambda y, _: (ode_step(xp, y, a, b), None), start, None, _ODE_STEPS)[0] ** 2
        )

    return loss


def _ode_in_torch(torch: Any, params: Any) -> Any:
    y, a, b = params
    for _ in range(_ODE_STEPS):
        y = ode_step(torch, y, a, b)
    return y.pow(2).sum()


def _recurrence(x: Any) -> Any:
    def step(i: Any, x: Any) -> Any:
        x[i] = dg.tanh(0.9 * x[i - 1] + x[i])
        return x

    return (dg.fori_loop(1, len(x), step, x) ** 2).sum()


def _recurrence_in_jax(x: Any) -> Any:
    def step(i: Any, x: Any) -> Any:
        return x.at[i].set(jnp.tanh(0.9 * x[i - 1] + x[i]))

    return (jax.lax.fori_loop(1, len(x), step, x) ** 2).sum()


def _recurrence_in_torch(torch: Any, x: Any) -> Any:
    rows = list(x.unbind())
    for i in range(1, len(rows)):
        rows[i] = torch.tanh(0.9 * rows[i - 1] + rows[i])
    return torch.stack(rows).pow(2).sum()


WORKLOADS = [
    loss_workload(
        "lstm",
        2,
        _lstm_inputs,
        _lstm(dg, dg.scan, dg.special.expit),
        _lstm(jnp, jax.lax.scan, jax.nn.sigmoid),
        _lstm_in_torch,
    ),
    loss_workload("ode", 3, _ode_inputs, _ode(dg, dg.scan), _ode(jnp, jax.lax.scan), _ode_in_torch),
    loss_workload(
        "recurrence",
        10,
        lambda rng: (normal(rng, 4000, 64),),
        _recurrence,
        _recurrence_in_jax,
        _recurrence_in_torch,
    ),
]
