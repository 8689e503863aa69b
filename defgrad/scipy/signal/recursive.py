"""Recursive filters, as scans over the samples in the transposed direct form II.

Inside this file, time is the first axis of a signal, and the delays are the first axis of a state.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

from defgrad import ops
from defgrad.errors import ShapeError
from defgrad.ops.core import basic, effects
from defgrad.scipy.binding import fixed, overloads
from defgrad.scipy.signal.convolution import require_choice
from defgrad.scipy.stencils import on_axes, slid
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced

_PADDINGS: dict[str | None, dict[str, Any]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
    None: {},
}


def _in_one_dtype(*xs: Any) -> list[Array]:
    """Unlike `promote`, this keeps a concrete array concrete."""
    arrays = list(map(fixed, xs))
    dtype = basic.widened(*basic.floating(ops.zeros((), basic.common_dtype(*arrays)))).dtype
    return [basic.cast(x, dtype) for x in arrays]


def _normalised(b: Array, a: Array) -> tuple[Array, Array]:
    if max(b.ndim, a.ndim) > 1 or not (b.size and a.size):
        raise ShapeError(
            f"`b` and `a` are vectors that are not empty, not {b._type} and {a._type}."
        )
    b, a = basic.flat(b), basic.flat(a)
    effects.require(a[0] != 0, ValueError, "A filter's `a[0]` must not be zero.")
    return b / a[0], a / a[0]


def _equally_long(b: Array, a: Array) -> list[Array]:
    return [ops.pad(x, (0, max(b.size, a.size) - x.size)) for x in (b, a)]


def _sections(sos: Array) -> Array:
    sos = sos[None] if sos.ndim == 1 else sos
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ShapeError(f"`sos` has a row of 6 coefficients for each section, but is {sos._type}.")
    message = "Each `sos[:, 3]` must be 1, but one is {}. Divide its row by it."
    effects.require(sos[:, 3] == 1, ValueError, message, sos[:, 3].real)
    return sos


def _recursion(b: Array, a: Array, x: Array, state: Array) -> list[Array]:
    """The last state and the output, for coefficients of one length with `a[0] == 1`."""
    first, b, a = b[0], *(basic.expand(z[1:], state.shape, [0]) for z in (b, a))

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        (delays,), (sample,) = carry, rows
        y = delays[0] + first * sample
        shifted = basic.concatenate([delays[1:], basic.zeros_like(delays[:1])])
        return [shifted + b * sample - a * y, y]

    return staging.scan(step, [state], [x], len(x))


def _filtered(b: Array, a: Array, x: Array, state: Array | None) -> list[Array]:
    """The last state and the output. Without feedback, that is a convolution."""
    order, n = max(b.size, a.size) - 1, len(x)
    if a.size > 1:
        rest = ops.zeros((order, *x.shape[1:]), x.dtype)
        b, a = _equally_long(b, a)
        return _recursion(b, a, x, rest if state is None else state)
    x = basic.move_axis(x, 0, x.ndim - 1)
    full = slid(ops.pad(x, {-1: (order, order)}), on_axes(b[::-1], (x.ndim - 1,), x.ndim))
    full = basic.move_axis(full, x.ndim - 1, 0)
    if state is not None:
        full = full + ops.pad(state, {0: (0, n)})
    return [full[n:], full[:n]]


def _cascade(sos: Array, x: Array, states: Array) -> list[Array]:
    """Each section's last state, and the output."""

    def section(carry: list[Array], rows: list[Array]) -> list[Array]:
        row, state = rows
        return _recursion(row[:3], row[3:], carry[0], state)[::-1]

    return staging.scan(section, [x], [sos, states], len(sos))[::-1]


@overloads(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any, zi: Any) -> Array | tuple[Array, Array]:
    b, a, x, *given = _in_one_dtype(b, a, x, *([] if zi is None else [zi]))
    (b, a), axis, state = _normalised(b, a), basic.one_axis(axis, x.ndim), None
    if given:
        shape = (*x.shape[:axis], max(b.size, a.size) - 1, *x.shape[axis + 1 :])
        if given[0].ndim != x.ndim or given[0].shape[axis] != shape[axis]:
            raise ShapeError(f"`zi` needs the shape {shape}, but is {given[0]._type}.")
        state = basic.move_axis(basic.broadcast(given[0], shape), axis, 0)
    results = _filtered(b, a, basic.move_axis(x, axis, 0), state)
    last, y = (basic.move_axis(z, 0, axis) for z in results)
    return (y, last) if given else y


@overloads(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any, zi: Any) -> Array | tuple[Array, Array]:
    sos, x, *given = _in_one_dtype(sos, x, *([] if zi is None else [zi]))
    sos, axis = _sections(sos), basic.one_axis(axis, x.ndim)
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    states = given[0] if given else ops.zeros(shape, x.dtype)
    if states.shape != shape:
        raise ShapeError(f"`zi` needs the shape {shape}, but is {states._type}.")
    last, y = _cascade(sos, basic.move_axis(x, axis, 0), basic.move_axis(states, axis + 1, 1))
    y = basic.move_axis(y, 0, axis)
    return (y, basic.move_axis(last, 1, axis + 1)) if given else y


def _settled(b: Array, a: Array) -> tuple[Array, Array]:
    """The state that an input of ones leaves as it is, and the output then. Rows are filters."""
    total = ops.sum(a, -1, keepdims=True)
    message = "A filter with `sum(a) == 0` has a pole at 1, and so no steady state."
    effects.require(total != 0, np.linalg.LinAlgError, message)
    gain = ops.sum(b, -1, keepdims=True) / total
    # Each delay holds what all the later ones pass down to it.
    return ops.flip(ops.cumsum(ops.flip(b - gain * a, -1), -1), -1)[..., 1:], gain


@overloads(scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Array:
    b, a = _in_one_dtype(b, a)
    if not (is_traced(b) or is_traced(a)):
        return basic.operand(scipy.signal.lfilter_zi(np.asarray(b), np.asarray(a)), b.dtype)
    return _settled(*_equally_long(*_normalised(b, a)))[0]


@overloads(scipy.signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Array:
    (sos,) = _in_one_dtype(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ShapeError(f"`sos` has a row of 6 coefficients for each section, but is {sos._type}.")
    states, gains = _settled(sos[:, :3] / sos[:, 3:4], sos[:, 3:] / sos[:, 3:4])
    return states * ops.cumprod(basic.concatenate([ops.ones_like(gains[:1]), gains[:-1]]), 0)


def _both_ways(
    run: Callable[[Array, Array], list[Array]],
    settled: Array,
    x: Array,
    axis: Any,
    padtype: str | None,
    most: Any,
    unused: Array | None = None,
) -> Array:
    """Filter forwards and then backwards, each from a steady state, with margins of `most - unused`."""
    require_choice("padtype", padtype, list(_PADDINGS))
    axis = basic.one_axis(axis, x.ndim)
    x = basic.move_axis(x, axis, 0)
    if padtype is None:
        most, unused = 0, None
    n, (width,) = len(x), basic.natural_shape([most])
    margin = basic.operand(width) if unused is None else width - unused
    message = (
        f"The signal's {n} samples must be more than `padlen`, which is {{}}. Pass a smaller one."
    )
    effects.require(margin < n, ValueError, message, margin)
    x = ops.pad(x, {0: (width, width)}, **_PADDINGS[padtype])
    for _ in range(2):
        if unused is not None:
            # A steady state lasts while its input does, so repeating a sample delays the start.
            x = ops.where(basic.iota(x.shape, 0) < unused, basic.row(x, unused), x)
        state = basic.reshape(settled, settled.shape + (1,) * (x.ndim - 1)) * x[0]
        x = basic.reverse(run(x, state)[1], [0])
    return basic.move_axis(x[width : width + n], 0, axis)


@overloads(scipy.signal.filtfilt, ignoring=["irlen"])
def filtfilt(b: Any, a: Any, x: Any, axis: Any, padtype: str | None, padlen: Any) -> Array:
    settled = lfilter_zi(b, a)
    b, a, x, settled = _in_one_dtype(b, a, x, settled)
    b, a = _normalised(b, a)
    most = 3 * max(b.size, a.size) if padlen is None else padlen
    return _both_ways(lambda x, state: _filtered(b, a, x, state), settled, x, axis, padtype, most)


@overloads(scipy.signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: Any, padtype: str | None, padlen: Any) -> Array:
    sos, x = _in_one_dtype(sos, x)
    sos, unused = _sections(sos), None
    if padlen is None:
        # The default is three times the number of taps, of which a first-order section has one less.
        padlen = 3 * (2 * len(sos) + 1)
        unused = 3 * ops.minimum(ops.sum(sos[:, 2] == 0), ops.sum(sos[:, 5] == 0))
        if not is_traced(unused):
            padlen, unused = padlen - int(unused), None
    settled = sosfilt_zi(sos)
    return _both_ways(
        lambda x, states: _cascade(sos, x, states), settled, x, axis, padtype, padlen, unused
    )
