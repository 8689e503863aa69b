"""The vocabulary of ops and rules: intake, promotion, and thin forms of the shape primitives.

Nothing here makes a view. A function may return its argument if there is nothing to do.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from defgrad.errors import AxisError, DTypeError, IntegerOverflowError, ShapeError
from defgrad.ir import DType, Primitive, Shape, Type, prim
from defgrad.ir.types import BOOL, FLOAT32, INT64, as_dtype, is_complex, is_inexact, is_integer
from defgrad.ir.types import extremes as extremes
from defgrad.options import options
from defgrad.source import user_source
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind, bind_all
from defgrad.tracer.intake import (
    WEAK_DTYPES,
    ArrayLike,
    StandIn,
    from_foreign,
    from_number,
    is_array,
)
from defgrad.tracer.lifting import as_traced
from defgrad.tracer.promotion import default_dtype, inexact_dtype, rank, result_dtype
from defgrad.upcalls import ops

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]


def _holds_arrays(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return not set(map(type, x)) <= WEAK_DTYPES.keys() and any(map(_holds_arrays, x))
    return isinstance(x, StandIn) or (is_array(x) and type(x) not in WEAK_DTYPES)


def _from_sequence(x: Any, dtype: DType | None) -> Array:
    if isinstance(x, StandIn):
        return x._operand()
    if _holds_arrays(x):
        items = [operand(item, dtype) for item in x]
        if any(item._value is None for item in items):
            return ops.stack(items)
        if len({item.shape for item in items}) > 1:
            shapes = ", ".join(dict.fromkeys(str(item.shape) for item in items))
            raise ShapeError(f"The items of an array need one shape, but these have {shapes}.")
        return stack(promote(*items))
    try:
        buffer = np.asarray(x, dtype)
    except ValueError as error:
        raise ShapeError(f"Cannot make an array of this {type(x).__name__}: {error}") from None
    if buffer.dtype.kind in "OUSMm":
        raise DTypeError(
            f"Expected an array or numbers, but got this {type(x).__name__}: {x!r:.80}."
        )
    result = from_foreign(buffer)
    plain = dtype is None and isinstance(x, list | tuple)
    return cast(result, default_dtype(result.dtype)) if plain else result


def weak_operand(x: ArrayLike) -> Array:
    """`x` as an array. A Python number stays weak."""
    if isinstance(x, Array):
        return x if type(x) is Array else x._operand()
    return from_foreign(x) if is_array(x) else _from_sequence(x, None)


def operand(x: ArrayLike, dtype: DType | None = None) -> Array:
    """`x` as a strong array, of `dtype` if one is given."""
    if type(x) in WEAK_DTYPES:
        own = WEAK_DTYPES[type(x)]
        if dtype is None or rank(own) <= rank(dtype):
            return from_number(x, default_dtype(own) if dtype is None else dtype)
    array = weak_operand(x) if is_array(x) else _from_sequence(x, dtype)
    if dtype is None:
        dtype = default_dtype(array.dtype) if array._weak else array.dtype
    elif array._weak:
        require_fit(array, dtype)
    return cast(array, dtype)


def cast(x: Array, dtype: DType) -> Array:
    """`x` as a strong array of `dtype`. Complex to real keeps the real part."""
    if x.dtype == dtype:
        return x._detached(weak=False) if x._weak else x
    if x._value is None:
        return x.astype(dtype) if is_complex(dtype) or dtype == BOOL else x.real.astype(dtype)
    if is_complex(x.dtype) and not is_complex(dtype):
        if dtype == BOOL:
            return bind(prim.ne, x, zeros_like(x))
        return cast(bind(prim.real, x), dtype)
    return bind(prim.convert, x, dtype=dtype)


def optional_dtype(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def common_dtype(*xs: ArrayLike) -> DType:
    return result_dtype(
        (WEAK_DTYPES[type(x)], True) if type(x) in WEAK_DTYPES else (x.dtype, x._weak)
        for x in (x if type(x) in WEAK_DTYPES else weak_operand(x) for x in xs)
    )


def promote(*xs: ArrayLike, inexact: bool = False) -> list[Array]:
    """The operands in their common dtype, which with `inexact` is a float or complex one."""
    items = [x if type(x) in WEAK_DTYPES else weak_operand(x) for x in xs]
    dtype = common_dtype(*items)
    if inexact:
        dtype = inexact_dtype(dtype)
    if is_integer(dtype) and dtype != INT64:
        for x in items:
            require_fit(x, dtype)
    if any(map(is_traced, items)):
        # Cast and broadcast concrete arrays in the graph, or it would hold enlarged copies.
        items = [as_traced(x) if _is_data(x) else x for x in items]
    return [cast(x, dtype) if isinstance(x, Array) else from_number(x, dtype) for x in items]


def floating(*xs: ArrayLike) -> list[Array]:
    """The operands in one float or complex dtype. Integers of any width take the default float."""
    arrays = [operand(x) for x in xs]
    default = options().default_float
    return promote(*[x if is_inexact(x.dtype) else cast(x, default) for x in arrays])


def widened(x: Array) -> Array:
    """16-bit floats as float32, in which long sums and small terms survive."""
    return cast(x, FLOAT32) if is_inexact(x.dtype) and x.itemsize == 2 else x


def require_fit(x: Any, dtype: DType) -> None:
    """As in NumPy, a Python int must fit the narrow array that it meets."""
    if not (isinstance(x, Array) and x._weak and x.dtype == INT64):
        return
    if not is_traced(x):
        from_number(x.item(), dtype)
    elif is_integer(dtype) and dtype != INT64:
        low, high = extremes(dtype)
        message = f"The Python integer {{}} does not fit in {dtype.name}. Cast to a wider dtype."
        failure = prim.Failure(IntegerOverflowError, message, user_source())
        fits = (x >= low) & (x <= min(high, extremes(INT64)[1]))
        bind_all(prim.check, [fits, x], {"failure": failure})


def _is_data(x: Any) -> bool:
    """Whether `x` is a concrete array other than a scalar or the broadcast of one."""
    if not isinstance(x, Array) or not x.shape or is_traced(x):
        return False
    buffer = x._now()._value
    return not isinstance(buffer, np.ndarray) or any(buffer.strides)


def as_shape(shape: Any) -> Shape:
    """A size or sizes as a tuple of Python ints."""
    is_scalar = not isinstance(shape, Iterable) or getattr(shape, "ndim", 1) == 0
    try:
        return tuple(map(operator.index, [shape] if is_scalar else shape))
    except TypeError as error:
        if type(error) is not TypeError:
            raise
        raise DTypeError(f"Sizes and axes must be integers, not {shape!r}.") from None


def natural_shape(shape: Any) -> Shape:
    sizes = as_shape(shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(f"The shape {sizes} has a negative size.")
    return sizes


def one_axis(axis: Any, ndim: int) -> int:
    """`axis` counted from the front."""
    (index,) = as_shape([axis])
    if not -ndim <= index < ndim:
        raise AxisError(f"axis {index} is out of bounds for an array of {ndim} dimensions.")
    return index % ndim


def many_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """`axes` counted from the front, in the order given. `None` is all of them."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(one_axis(axis, ndim) for axis in as_shape(axes))
    if len(set(result)) < len(result):
        raise AxisError(f"The axes {axes} name an axis twice.")
    return result


def common_shape(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0] if shapes else ()
    ndim = max(map(len, shapes))
    result = []
    for axis in range(-ndim, 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            raise ShapeError(
                f"The shapes {' and '.join(map(str, shapes))} do not broadcast: along axis {axis} "
                f"they have the sizes {sorted(sizes)}. Sizes must be equal, or 1; add an axis with "
                "`x[:, None]`, or reshape."
            )
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def expand(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Broadcast `x`, whose axes become `axes` of `shape`."""
    return x if x.shape == shape else bind(prim.broadcast, x, shape=shape, axes=tuple(axes))


def broadcast(x: Array, shape: Shape) -> Array:
    """Broadcast by NumPy's rule."""
    if x.shape == shape:
        return x
    offset = len(shape) - x.ndim
    if offset < 0 or any(size not in (1, shape[offset + i]) for i, size in enumerate(x.shape)):
        raise ShapeError(f"Cannot broadcast {x._type} to the shape {shape}.")
    axes = [offset + i for i, size in enumerate(x.shape) if size == shape[offset + i]]
    return expand(reshape(x, tuple(shape[axis] for axis in axes)), shape, axes)


def broadcast_together(xs: Sequence[Array]) -> list[Array]:
    shape = common_shape(*[x.shape for x in xs])
    return [broadcast(x, shape) for x in xs]


def aligned(*xs: ArrayLike, inexact: bool = False) -> list[Array]:
    """The operands in one dtype and one shape."""
    return broadcast_together(promote(*xs, inexact=inexact))


def pointwise(op: Primitive, *xs: ArrayLike, inexact: bool = False) -> Array:
    return bind(op, *aligned(*xs, inexact=inexact))


def reshape(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else bind(prim.reshape, x, shape=tuple(shape))


def flat(x: ArrayLike) -> Array:
    array = operand(x)
    return reshape(array, (array.size,))


def transpose(x: Array, permutation: Sequence[int]) -> Array:
    if list(permutation) == list(range(x.ndim)):
        return x
    return bind(prim.transpose, x, permutation=tuple(permutation))


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def reverse(x: Array, axes: Sequence[int]) -> Array:
    return bind(prim.reverse, x, axes=tuple(axes)) if axes else x


def sliced(x: Array, bounds: Sequence[tuple[int, int, int]]) -> Array:
    """One (start, stop, step) for each axis."""
    if all(bound == (0, size, 1) for bound, size in zip(bounds, x.shape, strict=True)):
        return x
    return bind(prim.slice, x, bounds=tuple(bounds))


def slice_axis(x: Array, axis: int, start: int, stop: int, step: int = 1) -> Array:
    return sliced(
        x, [(start, stop, step) if i == axis else (0, n, 1) for i, n in enumerate(x.shape)]
    )


def padded(x: Array, widths: Sequence[tuple[int, int, int]], value: ArrayLike = 0) -> Array:
    """One (low, high, interior) for each axis."""
    if not any(map(any, widths)):
        return x
    return bind(prim.pad, x, operand(value, x.dtype), widths=tuple(widths))


def concatenate(xs: Sequence[Array], axis: int = 0) -> Array:
    return xs[0] if len(xs) == 1 else bind(prim.concatenate, *xs, axis=axis)


def stack(xs: Sequence[Array], axis: int = 0) -> Array:
    shape = (*xs[0].shape[:axis], 1, *xs[0].shape[axis:])
    return concatenate([reshape(x, shape) for x in xs], axis)


def row(x: Array, index: Array) -> Array:
    """`x[index]` for a scalar index that is known to be in range."""
    return reshape(bind(prim.dynamic_slice, x, index, axes=(0,), sizes=(1,)), x.shape[1:])


def rows_at(x: Array, indices: Array) -> Array:
    """`x[indices]` for an array of indices that are known to be in range."""
    return bind(prim.gather, x, indices, axes=(0,), in_bounds=True)


def with_row(x: Array, index: Array, value: Array) -> Array:
    """`x` with `value` at a scalar index that is known to be in range."""
    return bind(prim.dynamic_update_slice, x, reshape(value, (1, *value.shape)), index, axes=(0,))


def full(type: Type, value: ArrayLike) -> Array:
    return broadcast(operand(value, type.dtype), type.shape)


def zeros(type: Type) -> Array:
    return expand(concrete(np.zeros((), type.dtype)), type.shape, ())


def blank(type: Type) -> Array:
    """An array to be filled, whose other elements nothing will read."""
    return bind(prim.blank, shape=type.shape, dtype=type.dtype)


def zeros_like(x: Array) -> Array:
    return zeros(x._type)


def iota(shape: Shape, axis: int, dtype: Any = INT64) -> Array:
    """Each element's position along `axis`."""
    return expand(bind(prim.iota, length=shape[axis], dtype=as_dtype(dtype)), shape, [axis])


def select(pred: Array, on_true: Array, on_false: Array) -> Array:
    """`where` for values of one type and a predicate that broadcasts to them."""
    return bind(prim.select, broadcast(pred, on_true.shape), on_true, on_false)


def keep(pred: Array, x: Array) -> Array:
    """`x` where `pred` holds and exactly zero elsewhere, whatever `x` has there."""
    return select(pred, x, zeros_like(x))


def gate(pred: Array, x: Array, fill: float = 0) -> Array:
    """`where(pred, x, fill)` for a network's layers: products do not pay to honour its mask."""
    pred, x = broadcast_together([pred, x])
    return bind(prim.gate, pred, x, full(x._type, fill))


def total(x: Array, axes: Sequence[int]) -> Array:
    """The sum or, of bools, whether any is true."""
    op = prim.reduce_any if x.dtype == BOOL else prim.reduce_sum
    return bind(op, x, axes=tuple(sorted(axes))) if axes else x


def other_axes(ndim: int, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(ndim) if axis not in axes)


def unreduce(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Broadcast the result of a reduction over `axes` back to `shape`."""
    return expand(x, shape, other_axes(len(shape), axes))


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def count_along(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def conj(x: Array) -> Array:
    return bind(prim.conj, x) if is_complex(x.dtype) else x


def stop_grad(x: Array) -> Array:
    return bind(prim.stop_grad, x)
