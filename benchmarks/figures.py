"""Figures other than a workload's run time. Each yields rows of (what, measured, target)."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import equinox.internal
import jax
import jax.numpy as jnp
import numpy as np

import defgrad as dg
from benchmarks.loops import ode_step
from benchmarks.timing import interleaved, require_agreement, seconds, turn
from benchmarks.workload import all_workloads, normal
from examples import lynx_hare

_Rows = Iterator[tuple[str, str, str]]


def _timed(rounds: int, **calls: Callable[[], Any]) -> dict[str, float]:
    for call in calls.values():
        seconds(call)
    return interleaved(
        {name: functools.partial(turn, call) for name, call in calls.items()}, rounds
    )


def _while_case(step: Any, params: Any, trips: int, rounds: int) -> tuple[dict[str, float], int]:
    def ours(params: Any, trips: Any) -> Any:
        y, done = params[0], 0
        while done < trips:
            y, done = step(dg, y, *params[1:]), done + 1
        return (y**2).sum()

    def in_equinox(params: Any, limit: Any) -> Any:
        _, y = equinox.internal.while_loop(
            lambda state: state[0] < limit,
            lambda state: (state[0] + 1, step(jnp, state[1], *params[1:])),
            (0, params[0]),
            max_steps=trips,
            kind="checkpointed",
        )
        return (y**2).sum()

    forward, gradient, peer = (
        dg.defn(ours),
        dg.value_and_grad(ours),
        jax.jit(jax.value_and_grad(in_equinox)),
    )
    args, peer_args = (
        (dg.tree.map(dg.asarray, params), np.array(trips)),
        jax.device_put((params, trips)),
    )
    require_agreement("while", gradient(*args), peer(*peer_args), 1e-3)
    times = _timed(
        rounds,
        forward=lambda: forward(*args),
        gradient=lambda: gradient(*args),
        equinox=lambda: peer(*peer_args),
    )
    return times, gradient.compile(*args).temp_bytes


def unbounded_while(rounds: int) -> _Rows:
    rng = np.random.default_rng(0)
    newest = jax.__version_info__ >= (0, 12)
    cases: list[tuple[str, Any, Any, int, int]] = [
        (
            f"elementwise, {states} states",
            functools.partial(ode_step, dt=2 / trips),
            tuple(rng.uniform(0.5, 1.5, (3, states)).astype(np.float32)),
            trips,
            5 if newest else 7,
        )
        for states, trips in [(1000, 1000), (1000, 100_000), (10_000, 1000)]
    ]
    matrices = normal(rng, 8, 128), normal(rng, 128, 128, scale=128**-0.5)
    cases.append(
        ("matmul, 1024 states", lambda xp, y, w: y + 0.001 * xp.tanh(y @ w), matrices, 1000, 8)
    )
    for name, step, params, trips, target in cases:
        times, memory = _while_case(step, params, trips, rounds)
        yield (
            f"Gradient of `while` over its forward pass: {name}, {trips} trips",
            f"{times['gradient'] / times['forward']:.1f} in {memory / 2**20:.1f} MB; Equinox takes "
            f"{times['equinox'] / times['gradient']:.1f} times as long",
            f"at most {target}; ahead of Equinox",
        )


def checkpointing(rounds: int) -> _Rows:
    def loss(weights: Any, x: Any, every: int) -> Any:
        layers = [lambda x, w=w: dg.tanh(x @ w) for w in weights]
        return (dg.checkpoint_sequential(layers, x, every=every) ** 2).mean()

    rng, gradient = np.random.default_rng(0), dg.value_and_grad(loss)
    weights = [dg.asarray(normal(rng, 128, 128, scale=0.1)) for _ in range(64)]
    x = dg.asarray(normal(rng, 1024, 128))
    require_agreement("checkpointing", gradient(weights, x, 8), gradient(weights, x, 64), 1e-3)
    times = _timed(
        rounds, saving=lambda: gradient(weights, x, 8), plain=lambda: gradient(weights, x, 64)
    )
    saving, plain = (gradient.compile(weights, x, every).temp_bytes for every in (8, 64))
    yield (
        "`checkpoint_sequential(every=8)` on 64 layers, width 128, batch 1,024",
        f"{saving / plain:.2f} of the memory, {times['saving'] / times['plain']:.2f} times the time",
        "at most 1/3 and 1.5",
    )


def long_python_loop(rounds: int) -> _Rows:
    def loss(xp: Any, w: Any, x: Any) -> Any:
        for _ in range(1000):
            x = x + 0.001 * xp.tanh(w @ x)
        return (x**2).sum()

    rng = np.random.default_rng(0)
    args = normal(rng, 32, 32, scale=0.2), normal(rng, 32)
    ours, theirs = (
        dg.grad(functools.partial(loss, dg)),
        jax.jit(jax.grad(functools.partial(loss, jnp))),
    )
    first, peer = seconds(lambda: ours(*args)), seconds(lambda: theirs(*args))
    require_agreement("Python loop", ours(*args), theirs(*args), 1e-3)
    yield (
        "First call of the gradient of a 1,000-step Python loop",
        f"{first:.2f} s, {peer / first:.0f} times sooner than JAX",
        "20 times",
    )


def first_call() -> None:
    """Run in a process of its own by `second_process`."""
    workload = all_workloads()["transformer"]
    args = workload.inputs(np.random.default_rng(0))
    print(seconds(lambda: workload.ours(*args)), workload.ours.cache_info().compiles)


def second_process(rounds: int) -> _Rows:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from benchmarks.figures import first_call; first_call()"]
        environment = os.environ | {"DEFGRAD_CACHE_DIR": folder}
        runs = [
            subprocess.check_output(command, env=environment, text=True).split() for _ in range(2)
        ]
    yield (
        "First call of the transformer in a second process",
        f"{float(runs[1][0]):.2f} s and {runs[1][1]} compilations, "
        f"after {float(runs[0][0]):.2f} s in the first",
        "no compilation",
    )


def cached_call(rounds: int) -> _Rows:
    def loss(x: Any) -> Any:
        return (x * x).sum()

    ours, theirs = dg.grad(loss), jax.jit(jax.grad(loss))
    x = np.ones(3, np.float32)
    require_agreement("tiny gradient", ours(x), theirs(x), 1e-6)
    our_x, their_x = ours(x), theirs(x)
    cases = {
        "its own array, without waiting": (lambda: ours(our_x), lambda: theirs(their_x)),
        "its own array, until ready": (
            lambda: ours(our_x).block_until_ready(),
            lambda: theirs(their_x).block_until_ready(),
        ),
        "a NumPy array, until ready": (
            lambda: ours(x).block_until_ready(),
            lambda: theirs(x).block_until_ready(),
        ),
    }
    for name, pair in cases.items():
        calls = dict(zip(("ours", "jax"), pair, strict=True))
        times = interleaved(
            {
                key: functools.partial(timeit.timeit, call, number=5000)
                for key, call in calls.items()
            },
            rounds,
        )
        yield (
            f"A cached call of a tiny gradient, on {name}",
            f"{200 * times['ours']:.1f} µs, {times['ours'] / times['jax']:.2f} times `jax.jit`'s",
            "at most 1.3",
        )


def _flight_range(angle: Any, drag: Any) -> Any:
    """The example of notebook 1."""
    pos, vel = dg.zeros(2), 30 * dg.stack([np.cos(angle), np.sin(angle)])
    while True:
        vel = vel - 0.01 * (drag * np.linalg.norm(vel) * vel + np.array([0.0, 9.81]))
        ahead = pos + 0.01 * vel
        if ahead[1] < 0:
            return pos[0] - pos[1] * vel[0] / vel[1]
        pos = ahead


def _run(f: Any, args: tuple[Any, ...], native: bool) -> Any:
    with dg.configure(native=native):
        return f(*args)


def native_examples(rounds: int) -> _Rows:
    for name, f, args in (
        ("The demo's adaptive solver", lynx_hare.loss, (np.log(lynx_hare.GUESS),)),
        ("The gradient of a ball's flight, from notebook 1", _flight_range, (0.7, 0.02)),
    ):
        native, plain = (
            functools.partial(_run, dg.value_and_grad(f), args, x) for x in (True, False)
        )
        require_agreement(name, native(), plain(), 1e-6)
        times = _timed(rounds, native=native, plain=plain)
        yield (
            f"{name}, value and gradient",
            f"{1000 * times['native']:.2f} ms, "
            f"{times['plain'] / times['native']:.1f} times as fast as with `native=False`",
            "none",
        )


def _conv_in_jax(x: Any, w: Any, stride: int, channels_last: bool) -> Any:
    geometry = (stride, stride), [(w.shape[-1] // 2,) * 2] * 2
    if not channels_last:
        return jax.lax.conv_general_dilated(x, w, *geometry)
    x, w, layout = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, *geometry, None, None, layout).transpose(0, 3, 1, 2)


def dense_convolutions(rounds: int) -> _Rows:
    rng = np.random.default_rng(0)
    for channels, side, features, size, stride in (
        (3, 224, 64, 7, 2),
        (64, 56, 64, 3, 1),
        (128, 28, 256, 3, 2),
        (256, 28, 128, 1, 1),
        (512, 7, 512, 3, 1),
    ):
        args = normal(rng, 8, channels, side, side), normal(rng, features, channels, size, size)
        layer = dg.defn(functools.partial(dg.nn.conv2d, stride=stride, padding=size // 2))
        calls = {"ours": functools.partial(layer, *map(dg.asarray, args))}
        for name in ("first", "last"):
            peer = functools.partial(_conv_in_jax, stride=stride, channels_last=name == "last")
            calls[name] = functools.partial(jax.jit(peer), *jax.device_put(args))
            require_agreement("convolution", calls["ours"](), calls[name](), 1e-5)
        times = _timed(rounds, **calls)
        ratio = min(times["first"], times["last"]) / times["ours"]
        yield (
            f"A {size}x{size} convolution of {args[0].shape} to {features} channels, stride {stride}",
            f"{1000 * times['ours']:.1f} ms, {ratio:.2f} times as fast as JAX",
            "0.95",
        )


def scaling(rounds: int) -> _Rows:
    def loss(w: Any, xs: Any) -> Any:
        h = dg.zeros_like(xs[0])
        for x in xs:
            h = dg.tanh(h @ w + x)
        return (h**2).sum()

    rng, gradient = np.random.default_rng(0), dg.grad(loss)
    w = dg.asarray(normal(rng, 128, 128, scale=0.1))
    sizes = {"base": (50, 32), "batch": (50, 320), "steps": (500, 32)}
    calls = {
        name: functools.partial(gradient, w, dg.asarray(normal(rng, *size, 128)))
        for name, size in sizes.items()
    }
    times = _timed(rounds, **calls)
    for name in ("batch", "steps"):
        yield (
            f"An RNN's gradient with ten times the {name}",
            f"{times[name] / times['base']:.1f} times the time",
            "about 10",
        )


def long_chain(rounds: int) -> _Rows:
    def trace(length: int) -> float:
        # `reduce` is no `for` statement, so the chain stays a chain.
        gradient = dg.grad(
            dg.defn(lambda x: functools.reduce(lambda y, _: dg.sin(y), range(length), x))
        )
        return seconds(lambda: gradient.trace(1.0))

    times = interleaved({"short": lambda: trace(10_000), "long": lambda: trace(100_000)}, 3)
    yield (
        "Tracing and differentiating a chain of 100,000 nodes",
        f"{times['long']:.1f} s, {times['long'] / times['short']:.1f} times as long as 10,000",
        "about 10",
    )


FIGURES: dict[str, Callable[[int], _Rows]] = {
    figure.__name__: figure
    for figure in (
        unbounded_while,
        checkpointing,
        long_python_loop,
        second_process,
        cached_call,
        native_examples,
        dense_convolutions,
        scaling,
        long_chain,
    )
}
