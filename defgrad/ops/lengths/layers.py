"""The layers and losses that work across a padded axis. `unaffected` has the others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from defgrad.errors import BoundsError, ShapeError
from defgrad.ir.types import BOOL, INT64, is_inexact
from defgrad.ops import names, nn, special
from defgrad.ops.core import basic, padded
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded, bounds_of, data_of, is_padded, lengths_of, with_lengths
from defgrad.ops.lengths.rules import arguments, rule
from defgrad.ops.nn.attention import attended
from defgrad.ops.nn.losses import reduction_of
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.lifting import constant_value


@rule(nn.softmax, nn.log_softmax)
def _softmax(function: Any, input: Padded, axis: int | None = None, *, dtype: Any = None) -> Array:
    if axis is None and input.ndim > 2:
        return NotImplemented  # type: ignore[no-any-return]
    x = basic.operand(input, basic.optional_dtype(dtype))
    return getattr(special, function.__name__)(x, -1 if axis is None else axis)  # type: ignore[no-any-return]


@rule(nn.dropout)
def _dropout(
    function: Any, key: Any, x: Any, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """An element's draw depends on its flat position, which the padding must not shift."""
    flat = names.ravel(x) if training else x
    dropped = function(key, padded.filled(flat, 0), p, training, inplace)
    return names.reshape(with_lengths(dropped, lengths_of(flat)), x.shape)


@rule(nn.scaled_dot_product_attention)
def _attention(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = arguments(function, args, kwargs)
    given = call.arguments
    q, k, v = (basic.operand(given[name]) for name in ("query", "key", "value"))
    core = 3 if given["enable_gqa"] else 2
    if not core <= q.ndim == k.ndim == v.ndim:
        return NotImplemented
    if any(is_traced(n) for x in (q, k, v) for n in (*x.shape[-core:-2], x.shape[-1])):
        return NotImplemented
    corners = [with_lengths(data_of(x)[(..., *[0] * core)], x.shape[:-core]) for x in (q, k, v)]
    datas, batch = padded.broadcast_together(corners)
    room = basic.common_shape(*map(lengths_of, datas))
    n_queries, n_keys = lengths_of(q)[-2], padded.agreed(lengths_of(k)[-2], lengths_of(v)[-2])
    rows, columns = (
        bounds_of(q)[-2],
        min(bounds_of(k)[-2], bounds_of(v)[-2]) if is_traced(n_keys) else n_keys,
    )
    for name, x, n, bound in (
        ("query", q, n_queries, rows),
        ("key", k, n_keys, columns),
        ("value", v, n_keys, columns),
    ):
        heads, width = x.shape[-core:-2], x.shape[-1]
        lengths, bounds = [*batch, *heads, n, width], (*room, *heads, bound, width)
        data = basic.broadcast(padded.stretched(x, lengths, bounds), bounds)
        given[name] = padded.filled(with_lengths(data, lengths), 0)
    lengths = [*batch, *q.shape[-core:-2], n_queries]
    mask = basic.iota((1, columns), 1) < n_keys
    if (own := given["attn_mask"]) is not None:
        bounds = (*room, *q.shape[-core:-2], rows, columns)
        own = padded.stretched(
            padded.with_lengths(padded.filled(own, 0), lengths_of(own)), [*lengths, n_keys], bounds
        )
        mask = own & mask if own.dtype == BOOL else names.where(mask, own, -math.inf)
    given["attn_mask"] = mask
    if given["dropout_key"] is None:
        return with_lengths(function(*call.args, **call.kwargs), [*lengths, v.shape[-1]])

    def dropped(weights: Array) -> Array:
        true = with_lengths(weights, [*lengths, n_keys])
        kept = nn.dropout(given["dropout_key"], true, given["dropout_p"])
        return padded.resized(padded.filled(kept, 0), weights.shape)

    passed = ("query", "key", "value", "attn_mask", "is_causal", "scale", "enable_gqa")
    result = attended(**{name: given[name] for name in passed}, dropped=dropped)
    return with_lengths(result, [*lengths, v.shape[-1]])


@rule(nn.conv1d, nn.conv2d, nn.conv3d)
def _convolution(
    function: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """The padding is zero, as the layer's own is."""
    if is_padded([weight, bias]) or not 0 < (count := names.ndim(weight) - 2) < input.ndim:
        return NotImplemented
    *batch, channels = input.lengths[:-count]
    if is_traced(channels) or names.ndim(0 if isinstance(padding, str) else padding) > 1:
        return NotImplemented
    y = function(padded.filled(input, 0), weight, bias, stride, padding, dilation, groups)
    margins = 0 if isinstance(padding, str) else padding
    settings = (np.broadcast_to(x, count).tolist() for x in (stride, margins, dilation))
    lengths = []
    for n, size, step, margin, gap in zip(
        input.lengths[-count:], names.shape(weight)[2:], *settings, strict=True
    ):
        if padding == "same" and step > 1:
            return NotImplemented
        room = n - 1 if padding == "same" else n + 2 * margin - gap * (size - 1) - 1
        require(basic.operand(room >= 0), ShapeError, "The kernel is larger than the padded input.")
        lengths.append(room // step + 1)
    return with_lengths(y, [*batch, y.shape[-count - 1], *lengths])


@rule(nn.cross_entropy, nn.nll_loss)
def _classification(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = arguments(function, args, kwargs)
    given = call.arguments
    x, target = basic.operand(given["input"]), basic.operand(given["target"])
    if x.ndim < 2:
        return NotImplemented
    if is_traced(classes := lengths_of(x)[1]):
        is_smoothed = constant_value(basic.operand(given.get("label_smoothing", 0))) != 0
        if is_smoothed or is_inexact(target.dtype) or given["weight"] is not None:
            return NotImplemented
        fits = (target < classes) | (target == given["ignore_index"])
        require(fits, BoundsError, "The label {} is out of bounds for {} classes.", target, classes)
    if is_inexact(target.dtype):
        return _per_element(function, call, [0, *range(2, x.ndim)])
    lengths, bounds = ((*sizes[:1], *sizes[2:]) for sizes in (lengths_of(x), bounds_of(x)))
    given["input"] = padded.filled(with_lengths(padded.filled(x, 0), lengths_of(x)), -math.inf, [1])
    given["target"] = padded.lengths_as(
        basic.cast(target, INT64), lengths, bounds, given["ignore_index"]
    )
    result = function(*call.args, **call.kwargs)
    return with_lengths(result, lengths) if result.ndim else result


def _per_element(function: Any, call: Any, axes: list[int]) -> Array:
    """A loss of operands of one shape, whose result without a reduction has their `axes`."""
    given = call.arguments
    mode = reduction_of(given["size_average"], given["reduce"], given["reduction"])
    x = basic.operand(given["input"])
    lengths, bounds = lengths_of(x), bounds_of(x)
    given["target"] = padded.lengths_as(given["target"], lengths, bounds, 0)
    given.update(input=padded.filled(x, 0), size_average=None, reduce=None, reduction="none")
    shares = given.get("weight") if function in (nn.mse_loss, nn.l1_loss) else None
    for name in ("weight", "pos_weight"):
        if given.get(name) is not None and function is not nn.cross_entropy:
            data = padded.stretched(given[name], lengths, bounds)
            given[name] = padded.filled(with_lengths(basic.broadcast(data, bounds), lengths), 0)
    losses = with_lengths(function(*call.args, **call.kwargs), [lengths[axis] for axis in axes])
    if mode == "mean":
        return (
            losses.mean()
            if shares is None
            else losses.sum() / basic.cast(names.sum(shares), losses.dtype)
        )
    return losses.sum() if mode == "sum" else losses


@rule(nn.mse_loss, nn.l1_loss, nn.smooth_l1_loss, nn.binary_cross_entropy_with_logits)
def _regression(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = arguments(function, args, kwargs)
    x, target = (basic.operand(call.arguments[name]) for name in ("input", "target"))
    if x.ndim != target.ndim or any(
        padded.is_one(a) != padded.is_one(b) for a, b in zip(x.shape, target.shape, strict=True)
    ):
        return NotImplemented
    return _per_element(function, call, list(range(x.ndim)))


@rule(nn.batch_norm)
def _batch_norm(
    function: Any,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    others = [running_mean, running_var, weight, bias]
    if (
        is_padded(others)
        or input.ndim < 2
        or is_traced(input.shape[1])
        or (running_mean is None) != (running_var is None)
    ):
        return NotImplemented
    mean, var = running_mean, running_var
    if training:
        axes, wide = basic.other_axes(input.ndim, [1]), basic.widened(input)
        count = basic.operand(math.prod(input.shape[axis] for axis in axes))
        require(
            count != 1, ShapeError, "In training, `batch_norm` needs more than one value a channel."
        )
        mean, var = wide.mean(axes), wide.var(axes)
        if running_mean is not None:
            unbiased = var * basic.cast(count / (count - 1), var.dtype)
            running_mean, running_var = (
                names.where(count > 0, (1 - momentum) * old + momentum * new, old).astype(old.dtype)
                for old, new in (
                    (basic.operand(running_mean), mean),
                    (basic.operand(running_var), unbiased),
                )
            )
    y = function(padded.filled(input, 0), mean, var, weight, bias, False, momentum, eps)[0]
    stored = [None if x is None else basic.operand(x) for x in (running_mean, running_var)]
    return with_lengths(y, input.lengths), *stored


@rule(nn.cosine_similarity)
def _cosine_similarity(function: Any, x1: Any, x2: Any, axis: int = 1, eps: Any = 1e-8) -> Array:
    """Zeros in the padding add nothing to a norm or to a dot product."""
    datas, lengths = padded.broadcast_together([x1, x2])
    bounds = basic.common_shape(*map(lengths_of, datas))
    vectors = (with_lengths(basic.broadcast(basic.operand(x), bounds), lengths) for x in datas)
    y = function(*(padded.filled(x, 0) for x in vectors), axis, eps)
    kept = basic.other_axes(len(lengths), basic.many_axes(axis, len(lengths)))
    return with_lengths(y, [lengths[i] for i in kept])


@rule(nn.grid_sample)
def _grid_sample(function: Any, input: Any, grid: Any, *args: Any, **kwargs: Any) -> Any:
    """The batch, the channels and the axes that list the points may be padded."""
    sizes, points = lengths_of(input), lengths_of(grid)
    if len(sizes) != len(points) or len(sizes) < 4 or any(map(is_traced, (*sizes[2:], points[-1]))):
        return NotImplemented
    batch = padded.agreed(sizes[0], points[0])
    room = min(bounds_of(input)[0], bounds_of(grid)[0])
    datas = (padded.resized(padded.filled(x, 0), (room, *bounds_of(x)[1:])) for x in (input, grid))
    return with_lengths(function(*datas, *args, **kwargs), [batch, sizes[1], *points[1:-1]])
