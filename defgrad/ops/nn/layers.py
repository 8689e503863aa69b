"""Linear layers, embeddings and dropout."""

from __future__ import annotations

import operator
import warnings

from defgrad.errors import ArgumentError, ShapeError, TraceError
from defgrad.ir import Type, prim
from defgrad.ir.types import FLOAT32, INT64
from defgrad.ops import random
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.logic import isfinite, where
from defgrad.ops.nn.arguments import below, integers, refuse_inplace, setting
from defgrad.ops.numpy.products import dot_general
from defgrad.ops.special.log_sum_exp import is_label
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.lifting import constant_value

__all__ = ["dropout", "dropout2d", "embedding", "linear", "one_hot"]


@op
def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`input @ weight.T + bias`. `weight` has the shape (outputs, inputs), or just (inputs,)."""
    x, w = basic.promote(input, weight)
    if x.ndim == 0 or w.ndim not in (1, 2) or x.shape[-1] != w.shape[-1]:
        raise ShapeError(
            f"`linear` takes an input (..., n) and a weight (outputs, n), but got {x._type} and "
            f"{w._type}. For a weight (n, outputs), write `input @ weight`."
        )
    y = dot_general(x, w, (([x.ndim - 1], [w.ndim - 1]), ((), ())))
    if bias is None:
        return y
    y, b = basic.promote(y, bias)
    if b.ndim > y.ndim or any(n not in (1, m) for n, m in zip(b.shape[::-1], y.shape[::-1])):  # noqa: B905
        raise ShapeError(f"The bias {b._type} does not fit the layer's result, {y._type}.")
    return y + b


def _with_shared_gradient(rows: Array, index: Array, count: int) -> Array:
    """`rows`, each with its gradient divided by how often its index occurs."""
    dtype = basic.widened(rows).dtype
    none, ones = basic.zeros(Type((count,), dtype)), basic.full(index._type.with_dtype(dtype), 1)
    counts = bind(prim.scatter, none, ones, index, axes=(0,), in_bounds=True, combine="add")
    uses = basic.rows_at(counts, index)
    fixed = basic.stop_grad(rows)
    zero = basic.keep(isfinite(rows), rows - fixed)
    return fixed + basic.cast(zero / basic.unreduce(uses, rows.shape, [index.ndim]), rows.dtype)


@op
def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The rows of `weight` at the indices `input`. One out of range raises `IndexError`.

    The row `padding_idx` gets no gradient. `scale_grad_by_freq` divides each row's gradient by the
    number of its uses. `max_norm`, which would change `weight`, and `sparse` are refused.
    """
    if max_norm is not None:
        raise ArgumentError(
            "`max_norm` would change `weight` in place. Rescale its rows after each update instead."
        )
    if sparse:
        raise ArgumentError("There are no sparse gradients. Leave out `sparse=True`.")
    table = basic.operand(weight)
    if table.ndim != 2:
        raise ShapeError(f"`embedding` takes a weight (rows, features), not {table._type}.")
    count = table.shape[0]
    index = below(count, integers("input", input), "index", "rows")
    rows = basic.rows_at(table, index)
    if scale_grad_by_freq:
        rows = _with_shared_gradient(rows, index, count)
    if padding_idx is None:
        return rows
    padding = operator.index(padding_idx)
    if not -count <= padding < count:
        raise ArgumentError(f"`padding_idx` is {padding}, but the weight has {count} rows.")
    is_padding = basic.unreduce(index == padding % count, rows.shape, [index.ndim])
    return basic.select(is_padding, basic.stop_grad(rows), rows)


@op
def one_hot(tensor: ArrayLike, num_classes: int = -1) -> Array:
    """Each label as an int64 vector along a new last axis. One out of range raises `IndexError`.

    By default there are as many classes as the largest label needs.
    """
    labels, count = integers("tensor", tensor), operator.index(num_classes)
    if count == -1 and is_traced(labels):
        raise TraceError("Pass `num_classes`: a shape cannot depend on traced labels.")
    if count < -1 or (count == -1 and labels.size == 0):
        raise ArgumentError(f"`num_classes={count}` gives no number of classes for {labels._type}.")
    if count == -1:
        count = max(int(labels.max()) + 1, 1)
    labels = below(count, labels, "label", "classes")
    return basic.cast(is_label(labels, (*labels.shape, count), labels.ndim), INT64)


def _dropped(key: ArrayLike, x: Array, p: ArrayLike, training: bool, ndim: int) -> Array:
    """Dropout with one draw for each position along the first `ndim` axes."""
    rate = setting("p", p, basic.widened(x).real.dtype, 0, 1)
    if not training or constant_value(rate) == 0:
        return x
    kept = random.uniform(key, x.shape[:ndim], FLOAT32) >= basic.cast(rate, FLOAT32)
    scaled = basic.widened(x) * (1 / where(rate == 1, 1, 1 - rate))
    return basic.gate(basic.expand(kept, x.shape, range(ndim)), basic.cast(scaled, x.dtype))


@op
def dropout(
    key: ArrayLike, x: ArrayLike, p: ArrayLike = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """Zero each element with probability `p`, and scale the others so that the mean is kept.

    `key` is from `dg.random`, and is not used unless `training` is set.
    """
    refuse_inplace("dropout", inplace)
    (values,) = basic.promote(x, inexact=True)
    return _dropped(key, values, p, training, values.ndim)


@op
def dropout2d(
    key: ArrayLike, x: ArrayLike, p: ArrayLike = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of `x`, (batch, channels, height, width), for each example apart.

    As in PyTorch, three axes are taken as (batch, channels, length), with a warning.
    """
    refuse_inplace("dropout2d", inplace)
    (values,) = basic.promote(x, inexact=True)
    if values.ndim not in (3, 4):
        raise ShapeError(
            f"`dropout2d` takes an input (batch, channels, height, width), not {values._type}. "
            "Reshape it to that, or use `dropout` to drop single elements."
        )
    if values.ndim == 3:
        warnings.warn(
            f"`dropout2d` takes {values._type} as (batch, channels, length). If it is one image, "
            "pass `x[None]`, and otherwise `x[..., None]`.",
            stacklevel=3,
        )
    return _dropped(key, values, p, training, 2)
