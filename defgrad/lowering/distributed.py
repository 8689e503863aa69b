"""Several devices, and several processes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from defgrad.errors import ArgumentError, DeviceError, ShapeError
from defgrad.lowering.devices import calling_jax, moved, to_host


def over_all_devices(shape: tuple[int, ...], axis: int | None) -> jax.NamedSharding:
    """The sharding that splits `axis` over every device or, for `None`, copies the array to each."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("devices",))
    if axis is not None and shape[axis] % jax.local_device_count():
        raise ShapeError(
            f"Axis {axis} of the shape {shape} does not split evenly over "
            f"{jax.local_device_count()} devices. Pad it, or drop the remainder."
        )
    return jax.NamedSharding(mesh, jax.P(*([] if axis is None else [None] * axis + ["devices"])))


def assembled(part: Any, sharding: jax.NamedSharding) -> Any:
    """The array of which each process holds its own `part`."""
    if jax.process_count() == 1:
        return moved(part, sharding)
    with calling_jax():
        return jax.make_array_from_process_local_data(sharding, to_host(part))


def init_distributed(
    coordinator: str, num_processes: int, process_id: int, *, timeout: int = 60
) -> None:
    """Join a job of several processes. Call it in each, before anything else uses a device.

    Args:
        coordinator: The "host:port" at which process 0 listens. Nothing else is contacted.
        num_processes: How many processes there are.
        process_id: Which one this is, from 0.
        timeout: Seconds to wait for the others to join, and for a silent one to count as dead.
    """
    if not str(coordinator).rpartition(":")[2].isdigit() or not 0 <= process_id < num_processes:
        raise ArgumentError(
            f'Expected a coordinator such as "node0:1234" and a process id below {num_processes}, '
            f"not {coordinator!r} and {process_id}."
        )
    try:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
            initialization_timeout=timeout,
            heartbeat_timeout_seconds=timeout,
            shutdown_timeout_seconds=timeout,
        )
    except RuntimeError as error:
        raise DeviceError(
            f"Could not join the job at {coordinator}. Call `init_distributed` once, before any "
            f"array is computed. JAX said: {error}"
        ) from None
