"""Three float64 tasks, as the GradBench suite defines them: gmm, kmeans and ba."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import defgrad as dg
from benchmarks.workload import Workload, loss_workload

_POINTS, _DIMENSIONS, _COMPONENTS = 1000, 32, 50
#: Below the diagonal, column after column.
_COLUMNS, _ROWS = np.triu_indices(_DIMENSIONS, 1)


def _gmm_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    shapes = [(), (_DIMENSIONS,), (_DIMENSIONS,), (len(_ROWS),)]
    params = tuple(0.3 * rng.standard_normal((_COMPONENTS, *shape)) for shape in shapes)
    return params, rng.standard_normal((_POINTS, _DIMENSIONS))


def _gmm(xp: Any, logsumexp: Any, params: Any, x: Any, below: Any) -> Any:
    alpha, mu, q, lower = params
    factors = below + xp.exp(q)[:, :, None] * xp.eye(_DIMENSIONS)
    scaled = xp.einsum("kij,knj->kni", factors, x[None] - mu[:, None])
    terms = (alpha + q.sum(1))[:, None] - 0.5 * (scaled**2).sum(2)
    prior = 0.5 * ((xp.exp(q) ** 2).sum() + (lower**2).sum())
    return logsumexp(terms, 0).sum() - _POINTS * logsumexp(alpha, 0) - prior


def _functional_gmm(xp: Any, logsumexp: Any) -> Any:
    def loss(params: Any, x: Any) -> Any:
        below = (
            xp.zeros((_COMPONENTS, _DIMENSIONS, _DIMENSIONS)).at[:, _ROWS, _COLUMNS].set(params[3])
        )
        return _gmm(xp, logsumexp, params, x, below)

    return loss


def _gmm_in_torch(torch: Any, params: Any, x: Any) -> Any:
    below = x.new_zeros(_COMPONENTS, _DIMENSIONS, _DIMENSIONS)
    below[:, _ROWS, _COLUMNS] = params[3]
    return _gmm(torch, torch.logsumexp, params, x, below)


def _kmeans_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    points = rng.random((10_000, 16))
    return points[-100:].copy(), points


def _squared_distances(centroids: Any, points: Any) -> Any:
    return (points**2).sum(1)[:, None] + (centroids**2).sum(1) - 2 * (points @ centroids.T)


def _kmeans(xp: Any, grad: Any, jvp: Any) -> Any:
    def newton_step(centroids: Any, points: Any) -> Any:
        gradient = grad(lambda c: xp.amin(_squared_distances(c, points), 1).sum())
        slope, curvature = jvp(gradient, (centroids,), (xp.ones_like(centroids),))
        return slope / curvature

    return newton_step


def _ba_inputs(rng: np.random.Generator) -> tuple[Any, ...]:
    count = 200_000
    variables = rng.uniform(0.1, 0.5, (count, 15))
    variables[:, 13] += 5
    return variables, rng.random((count, 2))


def _reprojection(xp: Any, choose: Any) -> Any:
    def error(variables: Any, pixel: Any) -> Any:
        r, centre, focal, principal = variables[:3], variables[3:6], variables[6], variables[7:9]
        k1, k2, v, weight = variables[9], variables[10], variables[11:14] - centre, variables[14]
        square = (r**2).sum()

        def turned() -> Any:
            angle = xp.sqrt(square)
            axis, cosine = r / angle, xp.cos(angle)
            return (
                v * cosine
                + xp.linalg.cross(axis, v) * xp.sin(angle)
                + axis * (axis * v).sum() * (1 - cosine)
            )

        y = choose(square != 0, turned, lambda: v + xp.linalg.cross(r, v))
        s = y[:2] / y[2]
        radius = (s**2).sum()
        return weight * (focal * s * (1 + k1 * radius + k2 * radius**2) + principal - pixel)

    return error


def _ba_in_torch(torch: Any, *args: Any) -> Any:
    error = _reprojection(torch, lambda pred, a, b: torch.where(pred, a(), b()))
    return torch.vmap(torch.func.jacrev(error))(*args)


_EXACT: dict[str, Any] = {"float64": True, "tolerance": 1e-9}

WORKLOADS = [
    loss_workload(
        "gmm",
        1,
        _gmm_inputs,
        _functional_gmm(dg, lambda x, axis: dg.special.logsumexp(x, axis)),
        _functional_gmm(jnp, jax.nn.logsumexp),
        _gmm_in_torch,
        **_EXACT,
    ),
    Workload(
        "kmeans",
        1,
        _kmeans_inputs,
        dg.defn(_kmeans(dg, dg.grad, dg.jvp)),
        jax.jit(_kmeans(jnp, jax.grad, jax.jvp)),
        lambda torch, *args: _kmeans(torch, torch.func.grad, torch.func.jvp)(*args),
        **_EXACT,
    ),
    Workload(
        "ba",
        1,
        _ba_inputs,
        dg.vmap(dg.jacobian(_reprojection(dg, dg.cond))),
        jax.jit(jax.vmap(jax.jacrev(_reprojection(jnp, jax.lax.cond)))),
        _ba_in_torch,
        **_EXACT,
    ),
]
