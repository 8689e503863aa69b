"""`python -m benchmarks.sparse_jacobians [name ...]`: beside NumPy, SciPy and asdex.

The targets are 4 NumPy evaluations for the Brusselator's Jacobian, and 4 s for its first call; 10
gradients for the chain's Hessian; and to be behind neither asdex nor SciPy's `BDF`.
"""

import importlib.util
import os
import sys
import tracemalloc

os.environ["DEFGRAD_CACHE_DIR"] = "off"

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import defgrad as dg
from benchmarks.timing import interleaved, require_agreement, seconds, turn
from defgrad.compiler.sparsity import colouring

rng = np.random.default_rng(0)


def brusselator(y, xp=np):
    n = round((len(y) / 2) ** 0.5)
    u, v = y[: n * n].reshape(n, n), y[n * n :].reshape(n, n)

    def diffusion(z):
        around = xp.roll(z, 1, 0) + xp.roll(z, -1, 0) + xp.roll(z, 1, 1) + xp.roll(z, -1, 1)
        return 0.1 * n * n * (around - 4 * z)

    reaction = u * u * v
    du, dv = 1 + reaction - 4.4 * u + diffusion(u), 3.4 * u - reaction + diffusion(v)
    return xp.concatenate([du.ravel(), dv.ravel()])


def timed(**calls):
    return interleaved({name: lambda call=call: turn(call) for name, call in calls.items()}, 7)


def require_products(name, matrix, product):
    v = rng.normal(size=matrix.shape[1])
    require_agreement(name, matrix @ v, product(v), 1e-10)


def passes(pattern):
    return sum(colouring.in_both_modes(pattern, "auto").counts)


def jacobian():
    y, ours = rng.uniform(1, 2, 2 * 300**2), dg.jacobian(brusselator, sparse=True)
    first = seconds(lambda: ours(y))
    require_products("brusselator", ours(y), lambda v: dg.jvp(brusselator, (y,), (v,))[1])
    calls = {"ours": lambda: ours(y).data, "numpy": lambda: brusselator(y)}
    if importlib.util.find_spec("asdex"):
        import asdex

        theirs, x = jax.jit(asdex.jacobian(lambda y: brusselator(y, jnp), y)), jnp.asarray(y)
        require_products("asdex", ours(y), lambda v: theirs(x) @ v)
        calls["asdex"] = lambda: theirs(x).data
    times = timed(**calls)
    print(
        f"Brusselator: first {first:.1f} s, {passes(ours(y))} colours, {1e3 * times['ours']:.1f} ms,"
    )
    for peer in sorted(times.keys() - {"ours"}):
        print(f"  {times['ours'] / times[peer]:.2f} of {peer}'s time")


def scaling():
    for n in (301, 952):
        y, ours = (
            rng.uniform(1, 2, 2 * n * n),
            dg.jacobian(lambda y: brusselator(y) / 2, sparse=True),
        )
        tracemalloc.start()
        first = seconds(lambda ours=ours, y=y: ours(y))
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{len(y):,} unknowns, under tracemalloc: first {first:.1f} s, peak {peak:.0f} MB")


def chain(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def hessian():
    x, ours, gradient = rng.normal(size=10**5), dg.hessian(chain, sparse=True), dg.grad(chain)
    first = seconds(lambda: ours(x))
    require_products("chain", ours(x), lambda v: dg.hvp(chain, x, v))
    times, count = (
        timed(ours=lambda: ours(x).data, gradient=lambda: gradient(x)),
        colouring.by_symmetry(ours(x)).counts[0],
    )
    print(
        f"Chain of 100,000: first call {first:.1f} s, {count} colours, {1e3 * times['ours']:.2f} ms,"
    )
    print(f"  {times['ours'] / times['gradient']:.1f} gradients")


def reprojection(parameters, cameras, points, pixels):
    camera = parameters[: 9 * 50].reshape(50, 9)[cameras]
    point = parameters[9 * 50 :].reshape(-1, 3)[points]
    angle = np.linalg.norm(camera[:, :3], axis=1, keepdims=True)
    axis, cos = camera[:, :3] / angle, np.cos(angle)
    along = np.sum(axis * point, axis=1, keepdims=True) * (1 - cos) * axis
    seen = cos * point + np.sin(angle) * np.cross(axis, point) + along + camera[:, 3:6]
    flat = -seen[:, :2] / seen[:, 2:]
    square = np.sum(flat**2, axis=1, keepdims=True)
    return (
        camera[:, 6:7] * (1 + camera[:, 7:8] * square + camera[:, 8:] * square**2) * flat - pixels
    ).ravel()


def bundle_adjustment():
    x, ours = rng.uniform(1, 2, 9 * 50 + 3 * 10_000), dg.jacobian(reprojection, sparse=True)
    data = (
        rng.integers(0, 50, 50_000),
        rng.integers(0, 10_000, 50_000),
        rng.normal(size=(50_000, 2)),
    )
    first, matrix = seconds(lambda: ours(x, *data)), ours(x, *data)
    require_products(
        "bundle", matrix, lambda v: dg.jvp(lambda x: reprojection(x, *data), (x,), (v,))[1]
    )
    time = timed(ours=lambda: ours(x, *data).data)["ours"]
    print(f"Bundle adjustment: first {first:.1f} s, {passes(matrix)} passes, {1e3 * time:.0f} ms")


def stiff():
    x = np.linspace(0, 1, 32)
    start = np.concatenate(
        [np.tile(22 * (x * (1 - x)) ** 1.5, 32), np.repeat(27 * (x * (1 - x)) ** 1.5, 32)]
    )
    pattern = dg.sparsity(brusselator, start)

    def end(start, tolerance):
        options = {"jac_sparsity": pattern, "rtol": tolerance, "atol": tolerance, "t_eval": [11.5]}
        return solve_ivp(lambda t, y: brusselator(y), (0, 11.5), start, "BDF", **options).y

    ours, truth = dg.defn(end), end(start, 1e-10)
    print(f"Stiff Brusselator, 32 by 32: first {seconds(lambda: ours(start, 1e-3)):.1f} s")
    for tolerance in (1e-3, 1e-6):
        require_agreement("stiff", ours(start, tolerance), truth, 10 * tolerance)
        errors = [float(abs(f(start, tolerance) - truth).max()) for f in (ours, end)]
        # Each call has new numbers, so that none finds its factors in a cache.
        times = timed(
            ours=lambda x=tolerance: ours(start + 1e-9 * rng.random(), x),
            scipy=lambda x=tolerance: end(start, x),
        )
        print(f"  tolerance {tolerance}: {times['ours'] / times['scipy']:.2f} of the time of BDF,")
        print("  with an error of {:.0e} against its {:.0e}".format(*errors))


def main(names):
    jax.config.update("jax_enable_x64", True)
    dg.grad(lambda x: x * x)(1.0)
    print(f"JAX {jax.__version__}\n")
    for workload in (jacobian, scaling, hessian, bundle_adjustment, stiff):
        if not names or workload.__name__ in names:
            workload()


if __name__ == "__main__":
    main(sys.argv[1:])
