"""What a workload is, and where they all are."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import defgrad as dg

#: The modules that have `WORKLOADS`.
_FAMILIES = ("dense", "convolutions", "loops", "sorting", "gradbench")


@dataclasses.dataclass(frozen=True)
class Workload:
    """One computation, written for each library. All three return the same container of arrays."""

    name: str
    #: The least that JAX's time over ours should be.
    target: float
    #: Makes the arguments, as containers of NumPy arrays.
    inputs: Callable[[np.random.Generator], tuple[Any, ...]]
    ours: dg.Function[..., Any]
    jax: Any
    #: Takes the `torch` module and then the arguments as tensors. It runs in another process.
    torch: Callable[..., Any] | None
    float64: bool = False
    #: The largest difference allowed in a result, relative to that result's norm.
    tolerance: float = 1e-3


def loss_workload(
    name: str,
    target: float,
    inputs: Callable[[np.random.Generator], tuple[Any, ...]],
    ours: Callable[..., Any],
    in_jax: Callable[..., Any],
    in_torch: Callable[..., Any],
    **options: Any,
) -> Workload:
    """The value of a loss together with its gradient in the first argument."""

    def with_gradient(torch: Any, params: Any, *rest: Any) -> Any:
        leaves, structure = dg.tree.flatten(params)
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        loss = in_torch(torch, dg.tree.unflatten(structure, leaves), *rest)
        return loss.detach(), dg.tree.unflatten(structure, torch.autograd.grad(loss, leaves))

    compiled = dg.value_and_grad(ours), jax.jit(jax.value_and_grad(in_jax))
    return Workload(name, target, inputs, *compiled, with_gradient, **options)


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> Any:
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def all_workloads() -> dict[str, Workload]:
    modules = [importlib.import_module(f"benchmarks.{name}") for name in _FAMILIES]
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
