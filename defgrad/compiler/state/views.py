"""Arrays in the state that share memory, as `self.u` and `self.interior = self.u[1:-1]` do."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ops.core import basic
from defgrad.tracer import aliasing, intake
from defgrad.tracer.aliasing import Window
from defgrad.tracer.array import Array


def layout_of(view: Any) -> Hashable:
    """Where the elements of `view` lie in the array that owns its memory."""
    if isinstance(view, Array):
        return view._alias and view._alias.windows
    owner = intake.owner(view)
    return view.ctypes.data - owner.ctypes.data, view.shape, view.strides, owner.strides, view.dtype


def _addresses(x: NDArray[Any]) -> NDArray[Any]:
    steps: Iterable[Any] = zip(np.indices(x.shape, sparse=True), x.strides, strict=True)
    return np.ravel(x.ctypes.data + sum(i * stride for i, stride in steps))


def _window(view: NDArray[Any]) -> Window:
    owner = intake.owner(view)
    if view.dtype != owner.dtype:
        raise TraceError(
            f"An array that the function writes to is held both as {owner.dtype.name} and as "
            f"{view.dtype.name}. Take such a view, as `.real` is, inside the function."
        )
    order = np.argsort(known := _addresses(owner))
    positions = order[np.searchsorted(known, _addresses(view), sorter=order)]
    coordinates = np.unravel_index(positions, owner.shape)
    box = tuple(slice(int(x[0]), int(x[-1]) + 1) for x in coordinates)
    in_box = np.arange(owner.size).reshape(owner.shape)[box]
    is_box = np.array_equal(in_box.ravel(), positions)
    index, shape = (box, in_box.shape) if is_box else (coordinates, positions.shape)
    return Window(
        lambda whole: basic.reshape(whole[index], view.shape),
        lambda whole, part: whole.at[index].set(basic.reshape(part, shape)),
    )


def twin_of(view: Any, base: Array) -> Array:
    """The view of `base` that `view` is of its own base."""
    is_ours = isinstance(view, Array)
    for window in view._alias.windows if is_ours else [_window(view)]:
        base = aliasing.view(base, window, even_0d=True)
    return base
