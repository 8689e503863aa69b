"""SciPy's intake of matrices, and its rule for stacks of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.compiler.transforms.vmap import vmap
from defgrad.errors import ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.padded import first_padded
from defgrad.ops.linalg import matrices
from defgrad.scipy.binding import require_finite
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on


def taken(*xs: Any, check_finite: Any = False) -> list[Array]:
    """The arguments in one dtype that LAPACK has."""
    arrays = [basic.widened(x) for x in basic.floating(*xs)]
    if (padded := first_padded(arrays)) is not None:
        padded.refuse("scipy.linalg")
    if check_finite:
        require_finite(*arrays)
    return arrays


def matrix(name: str, a: Any, check_finite: Any = False, *, square: bool = True) -> Array:
    return matrices.intake(name, taken(a, check_finite=check_finite)[0], square=square)


def either(flag: Any, on_true: Array, on_false: Array) -> Array:
    """One of two stacks of matrices. The flag came with a factor, so it may be traced, or a stack."""
    if is_traced(flag):
        specialise_on(flag)
    elif np.all(flag) or not np.any(flag):
        return on_true if np.all(flag) else on_false
    return ops.where(matrices.by_matrix(basic.operand(flag)), on_true, on_false)


def side_axes(name: str, b: Array, rows: int) -> int:
    """How many axes one right-hand side has. As in SciPy, only a 1-D array is a vector."""
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != rows:
        raise ShapeError(f"`{name}` needs a right-hand side with {rows} rows, but got {b._type}.")
    return min(b.ndim, 2)


def over_stacks(function: Callable[..., Any], arrays: Sequence[Array], axes: Sequence[int]) -> Any:
    """`function` of the last `axes` axes of each array, for each place in the others."""
    if any(x.ndim < count for x, count in zip(arrays, axes, strict=True)):
        given = ", ".join(str(x._type) for x in arrays)
        raise ShapeError(f"Expected arrays of at least {tuple(axes)} dimensions, but got {given}.")
    cores = [x.shape[x.ndim - count :] for x, count in zip(arrays, axes, strict=True)]
    batch = basic.common_shape(*[x.shape[:-count] for x, count in zip(arrays, axes, strict=True)])
    if not batch:
        return function(*arrays)
    lanes = [
        basic.reshape(basic.broadcast(x, batch + core), (math.prod(batch), *core))
        for x, core in zip(arrays, cores, strict=True)
    ]
    return tree.map(lambda x: basic.reshape(x, batch + x.shape[1:]), vmap(function)(*lanes))
