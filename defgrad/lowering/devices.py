"""Where programs run, and where buffers are.

As in JAX, a buffer that was placed on purpose is *committed*, and a program runs where its
committed arguments are. The others go along; with none, it runs on the default device.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.core import eval_context
from numpy.typing import NDArray

from defgrad.errors import DeviceError, OutOfMemoryError, ShapeError
from defgrad.lowering.forks import process
from defgrad.lowering.settings import JAX_DEVICE
from defgrad.options import options

#: A JAX device.
Device: TypeAlias = Any
#: For each argument of a program, its sharding if it is committed, or else `None`.
Placement: TypeAlias = tuple[Any, ...]

_INSTALL = {
    "cuda": 'Install its plugin with `pip install ".[cuda]"` in a clone of defgrad.',
    "tpu": 'Install its plugin with `pip install ".[tpu]"` in a clone of defgrad.',
    "rocm": 'Install its plugin with `pip install "jax[rocm7-local]"`.',
}
_INSTALL["gpu"] = _INSTALL["cuda"]


def devices(platform: str | None = None) -> list[Device]:
    """The devices of the best platform that is present, or of one such as "cpu" or "cuda"."""
    process.use_devices()
    try:
        return list(jax.devices(platform))
    except RuntimeError:
        hint = _INSTALL.get(platform or "", "The platforms are cpu, cuda (or gpu), rocm and tpu.")
        raise DeviceError(
            f"There is no {platform} device here, only {jax.devices()}. {hint}"
        ) from None


@functools.cache
def _named(name: str | None) -> Device:
    platform, _, number = (name or "").lower().partition(":")
    own = [d for d in devices(platform or None) if d.process_index == jax.process_index()]
    if number and not (number.isdigit() and int(number) < len(own)):
        raise DeviceError(f"There is no device {name!r}. This process has {own}.")
    return own[int(number or 0)]


def resolve(device: Any, *, shardings: bool = False) -> Device:
    """The device for a name such as "cuda:1". A device, or a sharding if allowed, is itself."""
    if device is None or isinstance(device, str):
        return _named(device)
    if isinstance(device, jax.Device) or (shardings and is_sharding(device)):
        return device
    raise DeviceError(f'Expected a name such as "cpu" or one of `dg.devices()`, not {device!r}.')


def is_sharding(x: object) -> bool:
    return isinstance(x, jax.sharding.Sharding)


def for_partitioner(target: Any) -> Any:
    """A sharding whose axes are left to XLA. Explicit axes would make JAX check each operation."""
    if not isinstance(target, jax.NamedSharding) or not isinstance(target.mesh, jax.sharding.Mesh):
        return target
    return jax.NamedSharding(
        jax.sharding.Mesh(target.mesh.devices, target.mesh.axis_names), target.spec
    )


def spelled(target: Any) -> str:
    """Text that is equal only for equal devices or shardings."""
    return f"{target} {getattr(getattr(target, 'mesh', None), 'device_ids', np.zeros(0)).tolist()}"


def require_fit(shape: tuple[int, ...], sharding: Any) -> None:
    try:
        sharding.shard_shape(shape)
    except (ValueError, IndexError, AssertionError):
        raise ShapeError(f"The shape {shape} does not split evenly by {sharding}.") from None


def default_device() -> Device:
    """The configured device, or else JAX's default, or else the best one that JAX finds."""
    return resolve(options().device or JAX_DEVICE.value)


@functools.cache
def has_one_device() -> bool:
    """Whether every buffer of this process is in the same place."""
    return len(devices()) == 1 and jax.default_backend() == "cpu"


def device_of(buffer: Any) -> Device:
    """The device of a buffer or, if it spans several, its sharding."""
    return buffer.device if isinstance(buffer, jax.Array) else default_device()


def _is_committed(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) and x.committed


def adopted(x: jax.Array) -> jax.Array:
    """The user's JAX array, with its sharding left to XLA."""
    if has_one_device() or for_partitioner(x.sharding) == x.sharding:
        return x
    return moved(x, x.sharding)  # type: ignore[no-any-return]


def placement_of(buffers: Sequence[Any]) -> Placement:
    return tuple([x.sharding if _is_committed(x) else None for x in buffers])


def devices_in(placement: Placement) -> list[Device]:
    """The devices that a program with such arguments runs on."""
    groups = {frozenset(x.device_set) for x in placement if x is not None}
    if len(groups) > 1:
        shown = " and ".join(sorted(str(sorted(group, key=lambda d: d.id)) for group in groups))
        raise DeviceError(
            f"These arrays are on different devices: {shown}. Move them with `.to_device`."
        )
    return sorted(groups.pop(), key=lambda d: d.id) if groups else [default_device()]


def platform_of(device: Device) -> str:
    """Such as "cpu", "gpu" or "tpu"."""
    return str(device.platform)


@contextlib.contextmanager
def calling_jax(device: Device | None = None) -> Iterator[None]:
    """Around our calls of JAX: 64-bit types, the chosen device, and our errors.

    The caller may be inside `jax.jit`, which must not record this work.
    """
    process.use_devices()
    try:
        with jax.enable_x64(True), jax.default_device(device or default_device()), eval_context():
            yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        raise translated(error) from None


def translated(error: Exception) -> Exception:
    """Our error for one that JAX raised while running a program, if there is one."""
    text = str(error)
    if isinstance(error, OutOfMemoryError):
        return error
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text:
        return OutOfMemoryError(
            f"The device is out of memory: {text.splitlines()[0] if text else 'no detail'}\n"
            "Use a smaller batch, or recompute instead of storing with `dg.checkpoint`. "
            "`f.compile(...).temp_bytes` says what a program needs."
        )
    if "Gloo" in text or "NCCL" in text:
        return DeviceError(f"Another process of this job has stopped answering: {text}")
    return error


def moved(buffer: Any, target: Any) -> Any:
    """`buffer`, committed to a device or a sharding."""
    target = for_partitioner(target)
    with calling_jax():
        if isinstance(buffer, np.ndarray) and is_sharding(target):
            return jax.make_array_from_callback(buffer.shape, target, lambda part: buffer[part])
        return jax.device_put(buffer, target)


def on_default_device(buffer: Any) -> Any:
    """A buffer that nothing will write to, on the device but free to move."""
    if type(buffer) is not np.ndarray:
        return buffer
    with calling_jax():
        return jax.device_put(buffer)


def duplicate(buffer: Any) -> Any:
    """A buffer on the device with the same contents, and memory of its own."""
    with calling_jax():
        return jax.numpy.array(buffer, copy=True)


def to_host(buffer: Any) -> Any:
    """`buffer` as a NumPy array, once it has been computed."""
    if process.is_forked and isinstance(buffer, jax.Array):
        process.use_devices()
    try:
        # Converting a buffer whose allocation failed would crash; waiting for it raises.
        return np.asarray(buffer.block_until_ready() if isinstance(buffer, jax.Array) else buffer)
    except (RuntimeError, MemoryError) as error:
        if "non-addressable" in str(error):
            raise DeviceError(
                "Parts of this array are in other processes. Reduce it to a value that all hold."
            ) from None
        raise translated(error) from None


def wait_for(buffers: Sequence[Any]) -> None:
    try:
        for buffer in buffers:
            if type(buffer) is not np.ndarray:
                if process.is_forked:
                    process.use_devices()
                buffer.block_until_ready()
    except (RuntimeError, MemoryError) as error:
        raise translated(error) from None


def given_to_numpy(buffer: Any) -> NDArray[Any]:
    """A result that nothing else holds, as a writable array. On a CPU that is the same memory."""
    view = to_host(buffer)
    interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=view))
