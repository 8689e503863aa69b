"""`python -m benchmarks.nests [name ...]`: loop nests beside NumPy, Numba and JAX, as tables.

The targets for the first table are 3 s for a first call; a gradient of 3 Numba passes on average and
8 at most; a forward pass of 1.2 on average; and 8 in the last column.
"""

import os
import statistics
import sys
import time
import warnings

os.environ["DEFGRAD_CACHE_DIR"] = "off"

import jax
import numba
import numpy as np

import defgrad as dg
from benchmarks.nests import fields, jax_ports, kernels
from benchmarks.timing import require_agreement

ROUNDS, CALLS = 3, 3
#: Each column's title, and its figure from the times in seconds.
COLUMNS = {
    "First call, s": lambda t: t["first"],
    "Forward, ms": lambda t: 1e3 * t["forward"],
    "Gradient, ms": lambda t: 1e3 * t["gradient"],
    "Gradient / NumPy": lambda t: t["gradient"] / t["numpy"],
    "Forward / Numba": lambda t: t["forward"] / t["numba"],
    "Gradient / Numba": lambda t: t["gradient"] / t["numba"],
    "Gradient / JAX port's": lambda t: t["gradient"] / t["jax"],
    "Not native: first call, s": lambda t: t["plain first"],
    "gradient / forward": lambda t: t["plain gradient"] / t["plain forward"],
    "gradient / NumPy": lambda t: t["plain gradient"] / t["numpy"],
}


def timed(call):
    start = time.perf_counter()
    result = dg.tree.map(np.asarray, call())
    return time.perf_counter() - start, result


def ours(f, args, expected, native):
    """The time of the gradient's first call, then calls of the forward pass and of the gradient."""
    forward, both = dg.defn(f), dg.defn(dg.value_and_grad(f))

    def run(function, first=args[0]):
        with dg.configure(native=native):
            return function(first, *args[1:])

    first, (value, gradient) = timed(lambda: run(both))
    np.testing.assert_allclose([value, run(forward)], expected, rtol=1e-8)
    direction = np.random.default_rng(1).normal(size=args[0].shape)
    up, down = (float(run(forward, args[0] + h * direction)) for h in (1e-7, -1e-7))
    np.testing.assert_allclose(np.vdot(gradient, direction), (up - down) / 2e-7, rtol=1e-3)
    return first, lambda: run(forward), lambda: run(both)


def by_numba(f, args, expected):
    """A call of the same text under `numba.njit`, or `None` if Numba refuses it."""
    compiled = numba.njit(f)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = compiled(*args)
    # Numba refuses some calls with a bare `assert`.
    except (numba.core.errors.NumbaError, AssertionError):
        return None
    np.testing.assert_allclose(value, expected, rtol=1e-8)
    return lambda: compiled(*args)


def by_jax(port, args, expected):
    """A call of the value and gradient of a port, which must agree with ours."""
    both = jax.jit(jax.value_and_grad(port))

    def call():
        with jax.enable_x64(True):
            return both(*args)

    require_agreement(port.__name__, call(), expected, 1e-7)
    return call


def measure(f, args):
    times, calls = {"numba": np.nan, "jax": np.nan}, {}
    times["numpy"], expected = timed(lambda: f(*(x.copy() for x in args)))
    for prefix, native in (("", True), ("plain ", False)):
        first, forward, gradient = ours(f, args, expected, native)
        times[f"{prefix}first"] = first
        calls |= {f"{prefix}forward": forward, f"{prefix}gradient": gradient}
    if peer := by_numba(f, args, expected):
        calls["numba"] = peer
    if port := getattr(jax_ports, f.__name__, None):
        calls["jax"] = by_jax(port, args, calls["gradient"]())
    if times["numpy"] < 0.05:
        calls["numpy"] = lambda: f(*args)
    rounds = [
        {name: min(timed(call)[0] for _ in range(CALLS)) for name, call in calls.items()}
        for _ in range(ROUNDS)
    ]
    return times | {name: statistics.median(x[name] for x in rounds) for name in calls}


def print_row(name, figures):
    cells = (
        "" if np.isnan(x) else np.format_float_positional(x, 2, False, False, "-") for x in figures
    )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def table(inputs, names):
    print(f"| Program | {' | '.join(COLUMNS)} |\n{'| --- ' * (len(COLUMNS) + 1)}|")
    rows = []
    for f, args in inputs.items():
        if not names or f.__name__ in names:
            times = measure(f, args)
            rows.append([column(times) for column in COLUMNS.values()])
            print_row(f.__name__, rows[-1])
    if rows:
        means = np.ma.masked_invalid(np.log(rows)).mean(axis=0)
        print_row("Geometric mean", np.exp(means.filled(np.nan)))
    print()


def main(names):
    print(f"JAX {jax.__version__}\n")
    dg.grad(lambda x: x * x)(1.0)
    table(kernels.inputs(1), names)
    table(fields.inputs(1), names)
    if not names:
        f, (load,) = kernels.obstacle_problem, kernels.inputs(3.2)[kernels.obstacle_problem]
        first = timed(lambda: dg.defn(dg.value_and_grad(f))(load))[0]
        print(f"With ten times the trips, the first call of `{f.__name__}` takes {first:.1f} s.")


main(sys.argv[1:])
