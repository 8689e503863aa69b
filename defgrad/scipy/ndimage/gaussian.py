"""Gaussian filters and their derivatives.

A traced `sigma` makes the radius a traced length. The weights then have a capacity, with zeros past
the radius, and a call that outgrows it is compiled again.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.ndimage

from defgrad import ops
from defgrad.errors import ArgumentError
from defgrad.ir.types import FLOAT64, INT64
from defgrad.ops.core import basic, capacities, effects
from defgrad.scipy.binding import fixed, overloads
from defgrad.scipy.ndimage.arguments import delivered, output_dtype
from defgrad.scipy.ndimage.filters import added, by_axis, correlated
from defgrad.scipy.stencils import truncated
from defgrad.source import user_source
from defgrad.tracer.array import Array, is_traced

#: `gaussian_filter` leaves an axis alone unless its `sigma` is above this.
_LEAST_SIGMA = 1e-15
#: The first capacity for a radius that depends on a traced `sigma`.
_GUESSED_RADIUS = 16


def _bell(sigma: Array, order: int, radius: Any, room: int) -> Array:
    """The weights at `-room` to `room` of a Gaussian's derivative, which is cut off at `radius`."""
    if not (is_traced(sigma) or is_traced(radius)):
        impulse = np.eye(1, 2 * room + 1, room)[0]
        response = scipy.ndimage.gaussian_filter1d(
            impulse, float(sigma), order=order, mode="constant", radius=room
        )
        return basic.operand(response[::-1])
    offsets = np.arange(-room, room + 1.0)
    u = offsets / sigma
    bell = ops.where(np.abs(offsets) <= radius, ops.exp(-0.5 * u * u), 0)
    # The derivatives are the bell times Hermite polynomials, and a correlation mirrors them.
    before, hermite = ops.zeros_like(u), ops.ones_like(u)
    for degree in range(order):
        before, hermite = hermite, u * hermite - degree * before
    return hermite * bell / (ops.sum(bell) * sigma**order)


def _gaussian_weights(sigma: Array, order: Any, truncate: Any, radius: Any) -> Array:
    if (order := operator.index(order)) < 0:
        raise ArgumentError(f"The `order` of a derivative is 0 or more, not {order}.")
    if radius is not None:
        (room,) = basic.natural_shape([radius])
        return _bell(sigma, order, room, room)
    reach = truncate * sigma + 0.5
    message = "`truncate * sigma` must be finite and not negative."
    effects.require(ops.isfinite(reach) & (reach > -1), ValueError, message)
    radius = basic.cast(reach, INT64)
    if not is_traced(radius):
        return _bell(sigma, order, int(radius), int(radius))
    guess = capacities.room_for(("a Gaussian's radius", user_source()), 0, _GUESSED_RADIUS)
    capacities.require_room(guess, radius)
    return _bell(sigma, order, radius, guess.capacity)


@overloads(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any,
    order: Any,
    output: Any,
    mode: str,
    cval: Any,
    truncate: Any,
    radius: Any,
) -> Array:
    x, width = fixed(input), basic.operand(sigma, FLOAT64)
    effects.require(width != 0, ZeroDivisionError, "`sigma` is 0, which `gaussian_filter` allows.")
    weights, origins = (
        _gaussian_weights(width, order, truncate, radius),
        {basic.one_axis(axis, x.ndim): 0},
    )
    result = correlated(
        x, weights, origins, output_dtype(output, x), mode, cval, is_traced(weights)
    )
    return delivered(result, output)


@overloads(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any,
    output: Any,
    mode: Any,
    cval: Any,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x = fixed(input)
    dtype, passes = (
        output_dtype(output, x),
        by_axis(x, axes, sigma=sigma, order=order, mode=mode, radius=radius),
    )
    for axis, given, derivative, edge, reach in passes:
        width = basic.operand(given, FLOAT64)
        blurs = width > _LEAST_SIGMA
        if is_traced(width):
            weights = _gaussian_weights(ops.where(blurs, width, 1), derivative, truncate, reach)
            weights = ops.where(blurs, weights, np.eye(1, weights.size, weights.size // 2)[0])
        elif blurs:
            weights = _gaussian_weights(width, derivative, truncate, reach)
        else:
            continue
        x = correlated(x, weights, {axis: 0}, dtype, edge, cval, is_traced(weights))
    return delivered(truncated(x, dtype), output)


def _partials(
    x: Array, order: int, axes: Any, output: Any, mode: Any, **options: Any
) -> list[Array]:
    """A derivative of the blurred `x` along each of `axes`. `options` are for all the axes of `x`."""
    options["output"] = output_dtype(output, x)
    return [
        gaussian_filter(x, order=order * np.eye(x.ndim, dtype=int)[axis], mode=edge, **options)
        for axis, edge in by_axis(x, axes, mode=mode)
    ]


@overloads(scipy.ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any, sigma: Any, output: Any, mode: Any, cval: Any, axes: Any, kwargs: dict[str, Any]
) -> Array:
    x = fixed(input)
    given = dict(by_axis(x, axes, sigma=sigma))
    sigmas = sigma if len(given) == x.ndim else [given.get(axis, 0) for axis in range(x.ndim)]
    terms = _partials(x, 2, axes, output, mode, sigma=sigmas, cval=cval, **kwargs)
    return added(terms, x, output)


@overloads(scipy.ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any, mode: Any, cval: Any, axes: Any, kwargs: dict[str, Any]
) -> Array:
    x = fixed(input)
    if not (terms := _partials(x, 1, axes, output, mode, sigma=sigma, cval=cval, **kwargs)):
        return added([], x, output)
    squares = functools.reduce(operator.add, (term * term for term in terms))
    # Where the image is flat, the slope is 0, as that of a norm is.
    root = ops.sqrt(ops.where(squares == 0, 1, squares))
    return delivered(truncated(ops.where(squares == 0, 0, root), squares.dtype), output)
