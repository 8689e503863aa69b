"""`tree.update`."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from defgrad.errors import ShapeError
from defgrad.lowering.foreign import is_jax_tracer
from defgrad.ops.core import basic
from defgrad.tracer import tree
from defgrad.tracer.intake import from_foreign, is_array

_T = TypeVar("_T")


def _added(param: Any, change: Any, path: str) -> Any:
    if change is None or not is_array(param):
        return param
    if np.shape(change) not in ((), np.shape(param)):
        raise ShapeError(
            f"`{path}` has the shape {np.shape(param)}, but its update {np.shape(change)}."
        )
    if is_jax_tracer(param) or is_jax_tracer(change):
        return (param + change).astype(getattr(param, "dtype", type(param)))
    old = from_foreign(param)
    return basic.cast(old + change, old.dtype)._detached(old._weak)


def update(params: _T, updates: Any) -> _T:
    """`params + updates`, leaf by leaf. Each leaf keeps its dtype, and `None` leaves it as it is.

    >>> dg.tree.update({"w": np.ones(2, "float32"), "n": 3}, {"w": np.full(2, 0.5), "n": None})
    {'w': Array([1.5, 1.5], dtype=float32), 'n': 3}
    """
    leaves, structure = tree.flatten(params)
    changes = tree.flatten_up_to(structure, updates, "The updates", gaps=True)
    return tree.unflatten(structure, map(_added, leaves, changes, tree.paths(structure, "params")))  # type: ignore[no-any-return]
