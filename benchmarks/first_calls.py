"""Time the first call of gradients that are hard to compile, at a size and at ten times that size.

The target is 3 s at the smaller size, about ten times as long at the larger, and 6 s for the eighth
derivative.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import itertools
import linecache
import math
import platform
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import defgrad as dg
from benchmarks.timing import finished, require_agreement


class Case(NamedTuple):
    """A derivative that has not been called yet."""

    derivative: Callable[[Any], Any]
    argument: Any
    #: Raises unless it is given the right result.
    check: Callable[[Any], None]


def gradient_of(function: Callable[[Any], Any], argument: Any) -> Case:
    """Checked against a complex step of the plain Python function, in a random direction."""

    def check(gradient: Any) -> None:
        rng = np.random.default_rng(0)
        direction = dg.tree.map(lambda x: rng.uniform(0.5, 1.5, np.shape(x)), argument)
        stepped = dg.tree.map(lambda x, v: x + 1e-30j * v, argument, direction)
        terms = dg.tree.map(lambda g, v: np.sum(np.asarray(g) * v), gradient, direction)
        slope = sum(dg.tree.leaves(terms))
        require_agreement(function.__name__, slope, function(stepped).imag / 1e-30, 1e-6)

    return Case(dg.grad(function), argument, check)


def written_out(name: str, lines: Iterable[str]) -> Callable[[Any], Any]:
    """The function of `x` with these lines, imported from a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        body = "".join(f"    {line}\n" for line in lines)
        path.write_text(f"import numpy as np\n\n\ndef {name}(x):\n{body}")
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        # The compiler reads the source at the first call, when the file is gone.
        linecache.cache[str(path)] = (0, None, path.read_text().splitlines(True), str(path))
    return getattr(module, name)  # type: ignore[no-any-return]


def _vector() -> Any:
    return np.linspace(0.1, 0.9, 8)


def periodic_branch(trips: int) -> Case:
    def damped(x: Any) -> Any:
        for i in range(trips):
            x = np.sin(x) + 0.1
            if i % 10 == 0:
                x = x * 0.9
        return np.sum(x)

    return gradient_of(damped, _vector())


def kalman_filter(steps: int) -> Case:
    rng = np.random.default_rng(0)
    readings = np.where(rng.random(steps) < 0.2, np.nan, rng.standard_normal(steps))
    motion, sensor = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([1.0, 0.0])

    def surprise(noise: Any) -> Any:
        mean, covariance, total = np.zeros(2), np.eye(2), 0.0
        for z in readings:
            mean = motion @ mean
            covariance = motion @ covariance @ motion.T + noise[0] * np.eye(2)
            if np.isnan(z):
                continue
            error, variance = z - sensor @ mean, sensor @ covariance @ sensor + noise[1]
            gain = covariance @ sensor / variance
            mean = mean + gain * error
            covariance = covariance - np.outer(gain, sensor @ covariance)
            total = total + np.log(variance) + error**2 / variance
        return total

    return gradient_of(surprise, np.array([0.1, 0.5]))


def constant_in_loop(trips: int) -> Case:
    def smoothed(x: Any) -> Any:
        y = x
        for _ in range(trips):
            y = np.tanh(np.tri(50) @ y / 50 + x)
        return np.sum(y)

    return gradient_of(smoothed, np.linspace(0.1, 0.9, 50))


def fill_diagonal_in_loop(trips: int) -> Case:
    def coupled(x: Any) -> Any:
        y = x
        for _ in range(trips):
            coupling = np.outer(y, y)
            np.fill_diagonal(coupling, 0.0)
            y = np.tanh(coupling @ y / 50 + x)
        return np.sum(y)

    return gradient_of(coupled, np.linspace(0.1, 0.9, 50))


def long_range(trips: int) -> Case:
    def settled(x: Any) -> Any:
        y = x
        for _ in range(trips):
            y, last = np.cos(y) * x, y
            if abs(y - last) < 1e-12:
                break
        return y

    return gradient_of(settled, 0.9)


def like_lines(count: int) -> Case:
    lines = [f"x = np.sin(x) * {1 + 1 / (i + 50)}" for i in range(count)]
    return gradient_of(written_out("like_lines", [*lines, "return np.sum(x)"]), _vector())


_STEPS = (
    "np.sin(x) * {}",
    "np.tanh(x) * {}",
    "x * {} - 0.01 * x * x",
    "x / np.sqrt({} + 0.01 * x)",
)


def unlike_lines(count: int) -> Case:
    steps = np.random.default_rng(0).choice(_STEPS, count)
    lines = [f"x = {step.format(1 + 1 / (i + 50))}" for i, step in enumerate(steps)]
    return gradient_of(written_out("unlike_lines", [*lines, "return np.sum(x)"]), _vector())


def unrolled_loop(trips: int) -> Case:
    choices = [np.sin, np.tanh, np.arctan]
    layers = [choices[i] for i in np.random.default_rng(0).integers(3, size=trips)]

    def layered(x: Any) -> Any:
        for layer in layers:
            x = layer(x) * 1.01
        return np.sum(x)

    return gradient_of(layered, _vector())


def elif_chain(count: int) -> Case:
    lines = []
    for i in range(count):
        lines += [f"{'elif' if i else 'if'} x.real < {i + 1}:", f"    y = np.sin(x * {i + 2})"]
    lines += ["else:", "    y = x", "return y"]
    return gradient_of(written_out("elif_chain", lines), 0.7 * count + 0.5)


def early_returns(count: int) -> Case:
    lines = []
    for i in range(count):
        lines += [f"if x.real < {i + 1}:", f"    return np.sin(x * {i + 2})"]
    return gradient_of(written_out("early_returns", [*lines, "return x"]), 0.7 * count + 0.5)


def nested_ifs(count: int) -> Case:
    lines = ["y = x"]
    for i in range(count):
        lines += [" " * i + f"if x.real > {i}:", " " * i + f" y = np.sin(y) + x / {i + 2}"]
    return gradient_of(written_out("nested_ifs", [*lines, "return y"]), 0.7 * count + 0.5)


def many_arrays(count: int) -> Case:
    def penalty(arrays: Any) -> Any:
        return sum(np.sum(np.sin(x) ** 2) for x in arrays)

    return gradient_of(penalty, list(np.random.default_rng(0).random((count, 8))))


def many_floats(count: int) -> Case:
    def rosenbrock(xs: Any) -> Any:
        return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(xs))

    return gradient_of(rosenbrock, np.random.default_rng(0).random(count).tolist())


def nested_derivatives(order: int) -> Case:
    def bump(x: Any) -> Any:
        return np.exp(np.sin(x)) / (1 + x * x)

    def check(derivative: Any) -> None:
        # Cauchy's integral formula, on a circle that stays clear of the poles.
        circle = 0.5 * np.exp(2j * np.pi * np.arange(64) / 64)
        coefficient = np.mean(bump(0.3 + circle) / circle**order).real
        require_agreement("bump", derivative, coefficient * math.factorial(order), 1e-6)

    derivative: Any = bump
    for _ in range(order):
        derivative = dg.grad(derivative)
    return Case(derivative, 0.3, check)


#: What each measures, and its two sizes.
CASES: dict[Callable[[int], Case], tuple[str, int, int]] = {
    periodic_branch: ("Trips of a loop with `if i % 10 == 0`", 100, 1000),
    kalman_filter: ("Steps of a Kalman filter that skips missing readings", 50, 500),
    constant_in_loop: ("Trips of a loop that makes a 50 by 50 constant", 100, 1000),
    fill_diagonal_in_loop: ("Trips of a loop that calls `fill_diagonal`", 100, 1000),
    long_range: ("Length of a `range` that a `break` leaves", 10**8, 10**9),
    like_lines: ("Lines of `x = np.sin(x) * c`", 150, 1500),
    unlike_lines: ("Lines of four kinds, in a random order", 150, 1500),
    unrolled_loop: ("Trips of a loop over a list of functions", 150, 1500),
    elif_chain: ("Branches of an `elif` chain", 30, 300),
    early_returns: ("Early returns", 10, 100),
    nested_ifs: ("Nested `if` statements", 9, 90),
    many_arrays: ("Arrays in the argument", 300, 3000),
    many_floats: ("Python floats in the argument", 100, 1000),
    nested_derivatives: ("Order of a derivative of `exp(sin x) / (1 + x*x)`", 4, 8),
}


def first_call(case: Case) -> float:
    """The seconds of CPU that it takes, in all threads."""
    dg.clear_caches()
    gc.collect()
    start = time.process_time()
    result = finished(case.derivative(case.argument))
    spent = time.process_time() - start
    case.check(result)
    return spent


def main() -> None:
    cases = {make.__name__: make for make in CASES}
    parser = argparse.ArgumentParser("python -m benchmarks.first_calls", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(cases)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(cases):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")

    dg.configure(cache_dir=None)
    # Start XLA before any first call is timed.
    finished(dg.grad(dg.sin)(1.0))
    print(f"Python {platform.python_version()}, JAX {jax.__version__}\n")
    print("| What is counted | Count | CPU seconds | Larger count | CPU seconds | Ratio |")
    print("| --- " * 6 + "|")
    for make in map(cases.__getitem__, names or cases):
        title, *sizes = CASES[make]
        small, large = (first_call(make(size)) for size in sizes)
        cells = f"{sizes[0]:,} | {small:.2f} | {sizes[1]:,} | {large:.2f} | {large / small:.1f}"
        print(f"| {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
