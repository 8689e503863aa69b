"""Normalisation layers. Statistics of 16-bit floats are taken in float32."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import prim
from defgrad.ops.core import basic
from defgrad.ops.core.basic import ShapeLike
from defgrad.ops.core.define import op
from defgrad.ops.nn.arguments import real_floats, setting, shaped
from defgrad.ops.nn.standardising import centred, lane_mean
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def _standardised(x: Array, axes: tuple[int, ...], eps: ArrayLike, centre: bool = True) -> Array:
    x = basic.widened(x)
    lanes = tuple(x.shape[axis] for axis in basic.other_axes(x.ndim, axes))
    floor = basic.broadcast(setting("eps", eps, x.dtype, 0), lanes)
    return bind(prim.standardise, x, floor, axes=axes, centre=centre) if x.size else x


def _parameter(name: str, value: ArrayLike, x: Array, axes: Sequence[int]) -> Array:
    sizes = tuple(x.shape[axis] for axis in axes)
    return shaped(name, value, sizes, f"like the axes {tuple(axes)} of the input {x._type}")


def _affine(
    y: Array, x: Array, axes: Sequence[int], weight: ArrayLike | None, bias: ArrayLike | None
) -> Array:
    """Scale and shift `y`, the normalised `x`, along `axes`. The result has the dtype of `x`."""
    for name, value, apply in (("weight", weight, operator.mul), ("bias", bias, operator.add)):
        if value is not None:
            (parameter,) = real_floats(name, _parameter(name, value, x, axes))
            y = apply(y, basic.expand(basic.cast(parameter, y.dtype), y.shape, axes))
    return basic.cast(y, x.dtype)


def _trailing_axes(x: Array, normalized_shape: ShapeLike) -> tuple[int, ...]:
    shape = basic.as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(
            f"`normalized_shape` must be the last one or more sizes of the input {x._type}, "
            f"but is {shape}."
        )
    return tuple(range(x.ndim - len(shape), x.ndim))


def _with_channels(name: str, input: ArrayLike) -> Array:
    (x,) = real_floats(name, input)
    if x.ndim < 2:
        raise ShapeError(f"`{name}` takes an input (batch, channels, ...), not {x._type}.")
    return x


@op
def layer_norm(
    input: ArrayLike,
    normalized_shape: ShapeLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: ArrayLike = 1e-5,
) -> Array:
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    (x,) = real_floats("layer_norm", input)
    axes = _trailing_axes(x, normalized_shape)
    return _affine(_standardised(x, axes, eps), x, axes, weight, bias)


@op
def rms_norm(
    input: ArrayLike,
    normalized_shape: ShapeLike,
    weight: ArrayLike | None = None,
    eps: ArrayLike | None = None,
) -> Array:
    """Divide by the root mean square over the last axes, of `normalized_shape`; then scale.

    By default `eps` is the machine epsilon of the dtype that the statistics are taken in.
    """
    (x,) = real_floats("rms_norm", input)
    axes = _trailing_axes(x, normalized_shape)
    if eps is None:
        eps = float(np.finfo(np.float64 if x.itemsize == 8 else np.float32).eps)
    return _affine(_standardised(x, axes, eps, centre=False), x, axes, weight, None)


@op
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: ArrayLike = 1e-5,
) -> Array:
    """Standardise each example's groups of channels; then scale and shift each channel."""
    x = _with_channels("group_norm", input)
    (groups,), (batch, channels) = basic.as_shape([num_groups]), x.shape[:2]
    if groups < 1 or channels % groups:
        raise ShapeError(f"The {channels} channels of {x._type} do not split into {groups} groups.")
    size = basic.count_along(x.shape, range(1, x.ndim)) // groups
    y = _standardised(basic.reshape(x, (batch, groups, size)), (2,), eps)
    return _affine(basic.reshape(y, x.shape), x, [1], weight, bias)


def _running(
    x: Array, running_mean: ArrayLike | None, running_var: ArrayLike | None
) -> tuple[Array | None, Array | None]:
    mean, var = (
        None if value is None else real_floats(name, _parameter(name, value, x, [1]))[0]
        for name, value in (("running_mean", running_mean), ("running_var", running_var))
    )
    if (mean is None) != (var is None):
        raise ArgumentError("Give both `running_mean` and `running_var`, or neither.")
    return mean, var


def _moved(running: Array, statistic: Array, momentum: Array) -> Array:
    return basic.cast((1 - momentum) * running + momentum * statistic, running.dtype)


@op
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: ArrayLike = 0.1,
    eps: ArrayLike = 1e-5,
) -> tuple[Array, Array | None, Array | None]:
    """Standardise each channel, then scale and shift it. Returns `(y, running_mean, running_var)`.

    In training it uses the batch's statistics, and the running ones that it returns have moved
    towards them by `momentum`; they may both be `None`. Otherwise it uses the running ones.
    """
    x = _with_channels("batch_norm", input)
    mean, var = _running(x, running_mean, running_var)
    wide, axes = basic.widened(x), basic.other_axes(x.ndim, [1])
    if training:
        count = basic.count_along(x.shape, axes)
        if count == 1:
            raise ShapeError(
                f"In training, `batch_norm` needs more than one value a channel, but got {x._type}."
            )
        y = _standardised(wide, axes, eps)
        if mean is not None and var is not None and count:
            step, deviations = setting("momentum", momentum, wide.dtype), centred(wide, axes)
            mean = _moved(mean, lane_mean(wide, axes), step)
            var = _moved(var, basic.total(deviations * deviations, axes) / (count - 1), step)
    elif mean is None or var is None:
        raise ArgumentError("`batch_norm` needs running statistics, or else `training=True`.")
    else:
        scale = bind(prim.rsqrt, basic.cast(var, wide.dtype) + setting("eps", eps, wide.dtype, 0))
        y = wide - basic.expand(basic.cast(mean, wide.dtype), x.shape, [1])
        y = y * basic.expand(scale, x.shape, [1])
    return _affine(y, x, [1], weight, bias), mean, var


@op
def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: ArrayLike = 0.1,
    eps: ArrayLike = 1e-5,
) -> tuple[Array, Array | None, Array | None]:
    """Standardise each channel of each example, then scale and shift it.

    Like `batch_norm`, it returns `(y, running_mean, running_var)`. The running statistics may both
    be `None`, and otherwise have moved by `momentum` towards the mean of the examples' statistics.
    Without `use_input_stats` it uses the running ones, and returns them as they are.
    """
    x = _with_channels("instance_norm", input)
    mean, var = _running(x, running_mean, running_var)
    if not use_input_stats:
        if mean is None:
            raise ArgumentError(
                "`instance_norm` needs running statistics, or else `use_input_stats=True`."
            )
        return batch_norm(x, mean, var, weight, bias, False, momentum, eps)
    wide, axes = basic.widened(x), tuple(range(2, x.ndim))
    count = basic.count_along(x.shape, axes)
    if count == 1:
        raise ShapeError(
            f"`instance_norm` needs more than one value in each channel of an example, but got "
            f"{x._type}. Its input is (batch, channels, ...): add a batch with `input[None]`."
        )
    if mean is not None and var is not None and x.size:
        step, deviations = setting("momentum", momentum, wide.dtype), centred(wide, axes)
        mean = _moved(mean, lane_mean(lane_mean(wide, axes), (0,)), step)
        unbiased = basic.total(deviations * deviations, axes) / (count - 1)
        var = _moved(var, lane_mean(unbiased, (0,)), step)
    return _affine(_standardised(wide, axes, eps), x, [1], weight, bias), mean, var
