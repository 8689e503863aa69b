"""`python -m benchmarks.solvers [name ...]`: gradients through SciPy, beside SciPy, Diffrax and JAX."""

import itertools
import math
import os
import sys

os.environ["DEFGRAD_CACHE_DIR"] = "off"

import diffrax
import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from scipy import linalg, sparse
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.sparse.linalg import spsolve
from scipy.stats import norm

import defgrad as dg
from benchmarks.timing import interleaved, require_agreement, seconds, turn

rng = np.random.default_rng(0)
YEARS = np.arange(21.0)


def predation(t, y, a, b, c, d):
    return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]


def lotka_volterra(p):
    run = solve_ivp(
        predation, (0, 20), p[4:], t_eval=YEARS, args=tuple(p[:4]), rtol=1e-8, atol=1e-8
    )
    return np.sum(np.log(run.y / 20) ** 2)


def by_diffrax(slope, solver, end, y0, args, times, rtol, atol):
    term = diffrax.ODETerm(lambda t, y, args: jnp.stack(slope(t, y, *args)))
    options = {
        "saveat": diffrax.SaveAt(ts=times),
        "stepsize_controller": diffrax.PIDController(rtol, atol),
    }
    return diffrax.diffeqsolve(term, solver, 0, end, None, y0, args, **options).ys


def lotka_volterra_peer(p):
    y = by_diffrax(predation, diffrax.Dopri5(), 20, p[4:], p[:4], YEARS, 1e-8, 1e-8)
    return jnp.sum(jnp.log(y / 20) ** 2)


def reactions(t, y, k1, k2, k3):
    a, b, c = k1 * y[0], k2 * y[1] * y[2], k3 * y[1] ** 2
    return [b - a, a - b - c, c]


def robertson(log_k):
    run = solve_ivp(
        reactions, (0, 1e4), [1, 0, 0], "Radau", args=np.exp(log_k), rtol=1e-6, atol=1e-10
    )
    return run.y[0, -1]


def robertson_peer(log_k):
    y0, times = jnp.array([1.0, 0, 0]), np.array([1e4])
    return by_diffrax(reactions, diffrax.Kvaerno5(), 1e4, y0, jnp.exp(log_k), times, 1e-6, 1e-10)[
        0, 0
    ]


def poisson(log_k):
    n, k = len(log_k), np.pad(np.exp(log_k), 1, mode="edge")
    across, down = (k[1:-1, 1:] + k[1:-1, :-1]) / 2, (k[1:, 1:-1] + k[:-1, 1:-1]) / 2
    steps, same = sparse.diags([1.0, -1.0], [0, -1], shape=(n + 1, n)), sparse.identity(n)
    dx, dy = sparse.kron(same, steps, "csr"), sparse.kron(steps, same, "csr")
    matrix = dx.T @ sparse.diags(across.ravel()) @ dx + dy.T @ sparse.diags(down.ravel()) @ dy
    return np.mean(spsolve(matrix.tocsc(), np.ones(n * n) / n**2) ** 2)


STRIKES, EXPIRIES = rng.uniform(85, 120, 10_000), rng.uniform(0.3, 2, 10_000)


def call_price(volatility, strike, expiry):
    spread = volatility * np.sqrt(expiry)
    d = (np.log(100 / strike) + 0.03 * expiry) / spread + spread / 2
    return 100 * norm.cdf(d) - strike * np.exp(-0.03 * expiry) * norm.cdf(d - spread)


def excess(volatility, strike, expiry, price):
    return call_price(volatility, strike, expiry) - price


def implied_volatilities(prices):
    volatilities = np.zeros(len(prices))
    for i in range(len(prices)):
        volatilities[i] = brentq(excess, 0.01, 3, (STRIKES[i], EXPIRIES[i], prices[i]))
    return np.sum(volatilities**2)


POINTS = rng.uniform(0, 10, 1000)
HEIGHTS = np.sin(POINTS) + 0.1 * rng.normal(size=1000)


def gaussian_process(p, xp=np, solvers=linalg):
    length, size, noise = xp.exp(p)
    kernel = size**2 * xp.exp(-0.5 * ((POINTS[:, None] - POINTS) / length) ** 2)
    factor = solvers.cho_factor(kernel + noise**2 * xp.eye(len(POINTS)), lower=True)
    fit = HEIGHTS @ solvers.cho_solve(factor, HEIGHTS)
    return 0.5 * fit + xp.log(xp.diag(factor[0])).sum() + 0.5 * len(POINTS) * math.log(2 * math.pi)


#: Each program, its argument, its port to JAX, and its targets against SciPy and against the port.
WORKLOADS = [
    (lotka_volterra, np.array([0.5, 0.025, 0.8, 0.025, 30, 4]), lotka_volterra_peer, 0.02, 0.5),
    (robertson, np.log([0.04, 1e4, 3e7]), robertson_peer, 0.1, 0.1),
    (poisson, rng.normal(size=(300, 300)), None, 1.5, None),
    (
        implied_volatilities,
        call_price(rng.uniform(0.2, 0.5, 10_000), STRIKES, EXPIRIES),
        None,
        0.02,
        None,
    ),
    (
        gaussian_process,
        np.log([1, 1, 0.1]),
        lambda p: gaussian_process(p, jnp, jax.scipy.linalg),
        4,
        1,
    ),
]


def measure(f, x, port):
    """The time of the first call, and those of later calls."""
    ours, calls = dg.value_and_grad(f), itertools.count(1)
    first = seconds(lambda: ours(x))
    value, gradient = map(np.asarray, ours(x))
    direction = np.sign(gradient) * abs(x)
    ahead, behind = (f(x + h * direction) for h in (1e-4, -1e-4))
    require_agreement(f.__name__, value, f(x), 1e-5)
    require_agreement(f.__name__, np.vdot(gradient, direction), (ahead - behind) / 2e-4, 1e-3)

    def timed(function):
        # Each call has new numbers, so that none finds its factors in a cache.
        return lambda: turn(lambda: function(x * (1 + 1e-12 * next(calls))))

    turns = {"scipy": timed(f), "ours": timed(ours)}
    if port:
        theirs = jax.jit(jax.value_and_grad(port))
        require_agreement(f.__name__, (value, gradient), theirs(x), 1e-4)
        turns["port"] = timed(theirs)
    return first, interleaved(turns, 3 if f is implied_volatilities else 7)


def main(names):
    jax.config.update("jax_enable_x64", True)
    dg.grad(lambda x: x * x)(1.0)
    print(f"JAX {jax.__version__}\n")
    print("| Program | First call, s | Gradient, ms | / SciPy's | Target | / JAX's | Target |")
    print(f"{'| --- ' * 7}|")
    for f, x, port, *targets in WORKLOADS:
        if not names or f.__name__ in names:
            first, times = measure(f, x, port)
            cells = [first, 1e3 * times["ours"], times["ours"] / times["scipy"], targets[0]]
            cells += [port and times["ours"] / times["port"], targets[1]]
            print(
                f"| {f.__name__} | {' | '.join(f'{x:.3g}' if x else '' for x in cells)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
