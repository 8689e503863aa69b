"""Linear filters. A separable one is a pass along each axis, and each pass has the result's dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from defgrad import ops
from defgrad.errors import ArgumentError
from defgrad.flow.hooks import callback
from defgrad.ir import DType, prim
from defgrad.ir.types import is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.scipy.binding import fixed, overloads
from defgrad.scipy.ndimage.arguments import delivered, for_each, output_dtype, working_dtype
from defgrad.scipy.stencils import extended, is_small, on_axes, slid, truncated, valid_shape
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind


def _slid_skipping_zeros(x: Array, weights: Array) -> Array:
    """`slid`, where a weight of zero passes on no NaN or infinity, as if it were not there."""
    if is_small(weights) or (not is_traced(weights) and np.asarray(weights).all()):
        return slid(x, weights, skip_zeros=True)
    finite, axes, shape = ops.isfinite(x), tuple(range(x.ndim)), valid_shape(x, weights)
    nothing = ops.zeros(shape, x.dtype)

    def add_tap(carry: list[Array], rows: list[Array]) -> list[Array]:
        weight, *start = rows
        window = bind(prim.dynamic_slice, basic.stop_grad(x), *start, axes=axes, sizes=shape)
        return [carry[0] + basic.keep((weight != 0) & ~ops.isfinite(window), weight * window)]

    def spread() -> list[Array]:
        taps = [basic.stop_grad(weights), *(basic.iota(weights.shape, axis) for axis in axes)]
        return staging.scan(add_tap, [nothing], list(map(basic.flat, taps)), weights.size)

    (not_finite,) = staging.branch(ops.all(finite), [spread, lambda: [nothing]])
    return slid(basic.keep(finite, x), weights) + not_finite


def _on_host(
    x: Any, weights: Any, cval: Any, dtype: str, mode: str, axes: Any, origins: Any
) -> Any:
    """`dtype` comes as a name, by which the compile cache can tell calls apart."""
    output = np.dtype(dtype)
    if weights.ndim == 1:
        return scipy.ndimage.correlate1d(x, weights, axes[0], output, mode, float(cval), origins[0])
    return scipy.ndimage.correlate(x, weights, output, mode, float(cval), origins, axes=axes)


def _summed(
    x: Array,
    weights: Array,
    origins: dict[int, int],
    dtype: DType,
    mode: str,
    cval: Any,
    skip_zeros: bool = False,
) -> Array:
    """Slide `weights` over the axes in `origins`, in the working dtype for a result of `dtype`."""
    weights, widths = on_axes(weights, tuple(origins), x.ndim), {}
    for axis, origin in origins.items():
        size = weights.shape[axis]
        if not 0 <= (before := size // 2 + origin) < size:
            raise ArgumentError(
                f"`origin` lies outside a filter of size {size}. Move it towards 0."
            )
        widths[axis] = before, size - 1 - before
    if is_complex(basic.operand(cval).dtype) and not is_complex(x.dtype):
        raise ArgumentError("`cval` is complex, but the input is real. Cast the input.")
    work = working_dtype(x, dtype)
    x, weights = extended(basic.cast(x, work), widths, mode, cval), basic.cast(weights, work)
    return _slid_skipping_zeros(x, weights) if skip_zeros else slid(x, weights)


def correlated(
    x: Array,
    weights: Array,
    origins: dict[int, int],
    dtype: DType,
    mode: str,
    cval: Any,
    skip_zeros: bool = False,
) -> Array:
    """One pass of a filter, with the result in `dtype`."""
    result = truncated(_summed(x, weights, origins, dtype, mode, cval, skip_zeros), dtype)
    if is_inexact(dtype) or not is_inexact(weights.dtype):
        return result
    if not is_traced(weights) and not (np.asarray(weights, float) * 2**16 % 1).any():
        return result
    # The last bit of a rounded sum decides whether a flat 100 is truncated to 99. Only SciPy's own
    # order of summation gives SciPy's integers, and they have no derivative to lose.
    axes, shifts = zip(*sorted(origins.items()), strict=True)
    operands = map(basic.stop_grad, (x, weights, basic.operand(cval)))
    options = dtype.name, mode, np.array(axes), np.array(shifts)
    return basic.operand(callback(_on_host, result, *operands, *options))


def _overload_weighted(along_one: Any, along_many: Any, *, convolving: bool) -> None:
    def filtered(
        x: Array, w: Array, axes: Any, output: Any, mode: str, cval: Any, origin: Any, skip: bool
    ) -> Array:
        axes = basic.many_axes(axes, x.ndim)
        if w.ndim != len(axes) or not w.size:
            raise RuntimeError(f"`weights` needs {len(axes)} axes, none empty, but is {w._type}.")
        # Given every axis, SciPy pairs `origin` with them in ascending order.
        axes = sorted(axes) if len(axes) == x.ndim else axes
        origins = dict(
            zip(axes, basic.as_shape(for_each(origin, len(axes), "origin")), strict=True)
        )
        if convolving:
            sizes = zip(sorted(axes), w.shape, strict=True)
            origins = {axis: size % 2 - 1 - origins[axis] for axis, size in sizes}
        w = ops.flip(w) if convolving else basic.conj(w)
        result = correlated(x, w, origins, output_dtype(output, x, w), mode, cval, skip)
        return delivered(result, output)

    @overloads(along_one)
    def filter1d(
        input: Any, weights: Any, axis: Any, output: Any, mode: str, cval: Any, origin: Any
    ) -> Array:
        return filtered(fixed(input), fixed(weights), [axis], output, mode, cval, origin, False)

    @overloads(along_many)
    def filter_axes(
        input: Any, weights: Any, axes: Any, output: Any, mode: str, cval: Any, origin: Any
    ) -> Array:
        return filtered(fixed(input), fixed(weights), axes, output, mode, cval, origin, True)


_overload_weighted(scipy.ndimage.correlate1d, scipy.ndimage.correlate, convolving=False)
_overload_weighted(scipy.ndimage.convolve1d, scipy.ndimage.convolve, convolving=True)


def by_axis(x: Array, axes: Any, **options: Any) -> list[tuple[Any, ...]]:
    """Each of `axes`, with its value of each option."""
    chosen = basic.many_axes(axes, x.ndim)
    columns = (for_each(option, len(chosen), name) for name, option in options.items())
    return list(zip(chosen, *columns, strict=True))


@overloads(scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Any, size: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Array:
    x = fixed(input)
    dtype = output_dtype(output, x)
    for axis, width, shift, edge in by_axis(x, axes, size=size, origin=origin, mode=mode):
        if (count := int(width)) > 1:
            origins = {axis: operator.index(shift)}
            x = truncated(_summed(x, ops.ones(count), origins, dtype, edge, cval) / count, dtype)
    return delivered(truncated(x, dtype), output)


@overloads(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any, size: Any, axis: Any, output: Any, mode: str, cval: Any, origin: Any
) -> Array:
    if operator.index(size) < 1:
        raise RuntimeError(f"A filter's `size` is at least 1, not {size}.")
    return uniform_filter(input, size, output, mode, cval, origin, [axis])


def _overload_edges(function: Any, across: Sequence[int]) -> None:
    @overloads(function)
    def edges(input: Any, axis: Any, output: Any, mode: Any, cval: Any) -> Array:
        x = fixed(input)
        dtype, along = output_dtype(output, x), basic.one_axis(axis, x.ndim)
        modes = for_each(mode, x.ndim, "mode")
        for i in (along, *basic.other_axes(x.ndim, [along])):
            weights = basic.operand([-1, 0, 1] if i == along else across)
            x = correlated(x, weights, {i: 0}, dtype, modes[i], cval)
        return delivered(x, output)


_overload_edges(scipy.ndimage.sobel, [1, 2, 1])
_overload_edges(scipy.ndimage.prewitt, [1, 1, 1])


def added(terms: list[Array], x: Array, output: Any) -> Array:
    """The sum of a term for each axis. With no axes, SciPy gives the input."""
    terms = terms or [truncated(x, output_dtype(output, x))]
    return delivered(functools.reduce(operator.add, terms), output)


@overloads(scipy.ndimage.laplace)
def laplace(input: Any, output: Any, mode: Any, cval: Any, axes: Any) -> Array:
    x = fixed(input)
    dtype, weights = output_dtype(output, x), basic.operand([1, -2, 1])
    terms = [
        correlated(x, weights, {axis: 0}, dtype, edge, cval)
        for axis, edge in by_axis(x, axes, mode=mode)
    ]
    return added(terms, x, output)
