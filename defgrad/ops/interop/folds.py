"""`reduce`, `accumulate` and `reduceat` of any binary ufunc, as scans in NumPy's order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.errors import BoundsError, ShapeError
from defgrad.ir import Type, prim
from defgrad.ir.types import BOOL
from defgrad.ops.core import basic
from defgrad.ops.core.static_values import foreknown
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

_Binary = Callable[[Array, Array], Array]
_ABSENT: Any = object()


def _miniature(x: Array) -> Any:
    """An array on which NumPy's own method shows its dtype, and raises its errors."""
    return np.ones([min(size, 1) for size in x.shape], x.dtype)


def _running(combine: _Binary, rows: Array, starts: Array | None = None) -> Array:
    """The fold of each prefix of `rows`, begun again at each row for which `starts` holds."""
    if len(rows) < 2:
        return rows

    def step(carry: list[Array], row: list[Array]) -> list[Array]:
        def combined() -> list[Array]:
            return [basic.cast(combine(carry[0], row[0]), rows.dtype)]

        return 2 * (staging.branch(row[1], [combined, lambda: row[:1]]) if row[1:] else combined())

    xs = [rows[1:]] if starts is None else [rows[1:], starts[1:]]
    return basic.concatenate([rows[:1], staging.scan(step, [rows[0]], xs, len(rows) - 1)[1]])


def reduce(
    ufunc: Any,
    combine: _Binary,
    x: Array,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> Array:
    axis = None if axis is None or not x.ndim else basic.as_shape(axis)
    has_initial = initial is not _ABSENT and initial is not None
    options = {} if initial is _ABSENT else {"initial": 1 if has_initial else None}
    mask = True if where is True else np.True_
    dtype = ufunc.reduce(_miniature(x), axis, dtype, where=mask, **options).dtype
    axes = basic.many_axes(axis, x.ndim)
    kept = basic.other_axes(x.ndim, axes)
    shape, count = tuple(x.shape[i] for i in kept), basic.count_along(x.shape, axes)

    def as_rows(y: Array) -> Array:
        return basic.reshape(basic.transpose(y, [*sorted(axes), *kept]), (count, *shape))

    xs = [as_rows(basic.cast(x, dtype))]
    if where is not True:
        xs.append(as_rows(basic.broadcast(basic.operand(where, BOOL), x.shape)))
    is_integers = dtype.kind in "biu" and ufunc.identity is not None and initial is not None
    if has_initial or is_integers or where is not True or not count:
        start = initial if has_initial else np.asarray(ufunc.identity).astype(dtype)
        result = basic.full(Type(shape, dtype), start)
    else:
        # `hypot` of one element is its magnitude. Elsewhere the identity would add a kink or a NaN.
        result, xs = abs(xs[0][0]) if ufunc is np.hypot else xs[0][0], [xs[0][1:]]

    def step(carry: list[Array], row: list[Array]) -> list[Array]:
        new = basic.cast(combine(carry[0], row[0]), dtype)
        return [basic.select(row[1], new, carry[0]) if row[1:] else new]

    if len(xs[0]):
        (result,) = staging.scan(step, [result], xs, len(xs[0]))
    return basic.reshape(result, basic.kept_shape(x.shape, axes)) if keepdims else result


def accumulate(ufunc: Any, combine: _Binary, x: Array, axis: Any = 0, dtype: Any = None) -> Array:
    axis = basic.one_axis(axis, x.ndim)
    x = basic.cast(x, ufunc.accumulate(_miniature(x), axis, dtype).dtype)
    return basic.move_axis(_running(combine, basic.move_axis(x, axis, 0)), 0, axis)


def reduceat(
    ufunc: Any, combine: _Binary, x: Array, indices: Any, axis: Any = 0, dtype: Any = None
) -> Array:
    axis = basic.one_axis(axis, x.ndim)
    x = basic.cast(x, ufunc.reduceat(np.ones(1, x.dtype), [0], dtype=dtype).dtype)
    way_out = "For groups that depend on it, use `np.add.at` or `np.bincount`."
    first = foreknown(indices, "Each index of `reduceat`", way_out)
    first, size = first.astype(np.int64, casting="safe" if first.size else "unsafe"), x.shape[axis]
    if first.ndim != 1:
        raise ShapeError(f"The indices of `reduceat` must be a vector, not of shape {first.shape}.")
    for index in first[(first < 0) | (first >= size)]:
        raise BoundsError(f"index {index} is out of bounds for `reduceat` on {size} elements.")
    # Segments may overlap, so they are laid end to end. One that would be empty has one element.
    lengths = np.maximum(np.diff(first, append=size), 1)
    segment, ends = np.repeat(np.arange(len(first)), lengths), np.cumsum(lengths)
    offset = np.arange(len(segment)) - (ends - lengths)[segment]
    rows = basic.move_axis(x, axis, 0)[first[segment] + offset]
    if ufunc is np.add and x.dtype != BOOL:
        empty = basic.zeros(rows._type.with_shape((len(first), *rows.shape[1:])))
        places = basic.operand(segment)
        result = bind(prim.scatter, empty, rows, places, axes=(0,), in_bounds=True, combine="add")
    else:
        result = _running(combine, rows, basic.operand(offset == 0))[ends - 1]
    return basic.move_axis(result, 0, axis)


METHODS: dict[str, Callable[..., Array]] = {
    method.__name__: method for method in (reduce, accumulate, reduceat)
}
