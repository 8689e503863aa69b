"""A weighted sum of sorted values."""

import jax.numpy as jnp

import defgrad as dg
from benchmarks.workload import loss_workload, normal

WORKLOADS = [
    loss_workload(
        "sort",
        3,
        lambda rng: (normal(rng, 200_000), abs(normal(rng, 200_000)).cumsum()),
        lambda x, w: dg.sort(x) @ w,
        lambda x, w: jnp.sort(x) @ w,
        lambda torch, x, w: torch.sort(x, stable=True).values @ w,
    )
]
