"""For each primitive, the names of its result. One without a rule mixes all that it is given.

The graph is a derivative's, and the names are those of its tangents. So only the primitives that a
tangent can pass through need rules, and those are linear in it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad.compiler.sparsity.links import HostLinks, Links, Value, nameless
from defgrad.ir import Expr, Primitive, Shape, prim
from defgrad.ir.slide import Slides
from defgrad.ir.storage import is_large
from defgrad.ops.core import basic
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind

_Rule = Callable[[Links, Expr, Sequence[Value]], Array | None]
RULES: dict[Primitive, _Rule] = {}
#: A convolution with more taps than this counts as dense.
_MOST_TAPS = 1024


def _rule(*ops: Primitive) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def names_of(value: Value, shape: Shape) -> Array:
    return nameless(shape) if value.names is None else value.names


def _all_names(node: Expr, values: Sequence[Value]) -> list[Array]:
    return [names_of(x, operand.type.shape) for x, operand in zip(values, node.inputs, strict=True)]


def mixed(
    links: Links, values: Sequence[Value], shapes: Sequence[Shape], batch: int = 0
) -> list[Array]:
    """Results of which every element depends on all of `values`, apart from `batch` leading axes."""
    parts = [
        links.reduced(x.names, range(batch, x.names.ndim)) for x in values if x.names is not None
    ]
    whole = links.union(parts)
    assert whole is not None
    return [basic.expand(whole, shape, range(batch)) for shape in shapes]


def elementwise(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    return links.union([x.names for x in values])


@_rule(prim.mul)
def _product(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    for own, other in (values, values[::-1]):
        if own.names is not None and other.known is not None:
            return basic.keep(other.known != 0, own.names)
    return elementwise(links, node, values)


@_rule(prim.select, prim.gate)
def _select(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    if values[0].known is None:
        return elementwise(links, node, values)
    return basic.select(values[0].known, *_all_names(node, values)[1:])


@_rule(
    prim.broadcast,
    prim.reshape,
    prim.transpose,
    prim.reverse,
    prim.slice,
    prim.concatenate,
    prim.pad,
)
def _moved(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    return staging.reapply(node, _all_names(node, values))[0]


@_rule(prim.place, prim.materialise, prim.after)
def _unchanged(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    return values[0].names


@_rule(prim.reduce_sum)
def _sum(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    return links.reduced(_all_names(node, values)[0], node.attrs["axes"])


@_rule(prim.cumsum, prim.recurrence)
def _running(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    axis, totals = node.attrs["axis"], links.fresh(node.type.shape)
    for x in values:
        if x.names is not None:
            links.link(totals, x.names)
    if count := totals.shape[axis]:
        pair = (
            basic.slice_axis(totals, axis, 1, count),
            basic.slice_axis(totals, axis, 0, count - 1),
        )
        links.link(*(pair[::-1] if node.attrs["reverse"] else pair))
    return totals


def _as_matrices(x: Array, batch: Sequence[int], inner: Sequence[int]) -> Array:
    """An operand of a product, with three axes: the batch, the free ones and the summed ones."""
    groups = batch, basic.other_axes(x.ndim, [*batch, *inner]), inner
    sizes = [basic.count_along(x.shape, axes) for axes in groups]
    return basic.reshape(basic.transpose(x, [axis for axes in groups for axis in axes]), sizes)


def _times(links: Links, names: Array, other: Array | None, columns: int) -> Array:
    """The names of `x[b] @ other[b].T`. Where `other` is known, only its nonzeros count."""
    batch, rows, inner = names.shape
    if other is None or not (is_traced(other) or (np.asarray(other) == 0).any()):
        return basic.expand(links.reduced(names, [2]), (batch, rows, columns), [0, 1])
    result = links.fresh((batch, rows, columns))
    if is_traced(other):
        whole = (batch, rows, columns, inner)
        terms = basic.keep(
            basic.expand(other != 0, whole, [0, 2, 3]), basic.expand(names, whole, [0, 1, 3])
        )
        links.link(basic.expand(result, whole, [0, 1, 2]), terms)
    else:
        b, column, k = np.nonzero(np.asarray(other))
        if isinstance(links, HostLinks):
            links.link(
                *(basic.operand(np.asarray(x)[b, :, i]) for x, i in ((result, column), (names, k)))
            )
        else:
            links.link(result[b, :, column], names[b, :, k])
    return result


@_rule(prim.dot)
def _dot(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    axes = list(zip(node.attrs["batch"], node.attrs["contract"], strict=True))
    parts = []
    for own, other in ((0, 1), (1, 0)):
        if (names := values[own].names) is not None:
            shape, known = node.inputs[other].type.shape, values[other].known
            columns = basic.count_along(shape, basic.other_axes(len(shape), sum(axes[other], ())))
            matrices = None if known is None else _as_matrices(known, *axes[other])
            result = _times(links, _as_matrices(names, *axes[own]), matrices, columns)
            parts.append(
                basic.reshape(basic.transpose(result, (0, 1 + own, 2 - own)), node.type.shape)
            )
    return links.union(parts)


def _taps(names: Array, axes: Sequence[int], slides: Slides) -> list[Array]:
    """For each tap, the element that it reads in each window."""
    by_axis = dict(zip(axes, slides, strict=True))
    counts = {axis: slide.windows(names.shape[axis]) for axis, slide in by_axis.items()}
    taps = [
        basic.padded(
            names, [by_axis[i].widths if i in by_axis else (0, 0, 0) for i in range(names.ndim)]
        )
    ]
    for axis, slide in by_axis.items():
        reach = (counts[axis] - 1) * slide.stride + 1
        starts = range(0, slide.span, slide.dilation)
        taps = [basic.slice_axis(x, axis, i, i + reach, slide.stride) for x in taps for i in starts]
    return taps


def _has_few_taps(node: Expr) -> bool:
    return 0 < int(np.prod([x.size for x in node.attrs["slides"]])) <= _MOST_TAPS


@_rule(prim.window_sum, prim.window_take)
def _windows(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    if not _has_few_taps(node):
        return mixed(links, values, [node.type.shape])[0]
    return links.union(_taps(_all_names(node, values)[0], node.attrs["axes"], node.attrs["slides"]))


@_rule(prim.conv)
def _convolution(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    """All the channels mix. A tap counts unless it is known to be zero for all of them."""
    (x, kernel), axes, slides = values, node.attrs["axes"], node.attrs["slides"]
    if (
        x.names is None
        or kernel.names is not None
        or node.attrs["batch_groups"] > 1
        or not _has_few_taps(node)
    ):
        return mixed(links, values, [node.type.shape])[0]
    pixels = links.reduced(basic.transpose(x.names, axes.input), [1])
    taps = _taps(pixels, range(1, pixels.ndim), slides)
    if kernel.known is not None and not is_traced(kernel.known):
        is_used = np.asarray(kernel.known).transpose(axes.kernel).any((0, 1)).ravel()
        taps = [tap for tap, flag in zip(taps, is_used, strict=True) if flag]
    if (whole := links.union(taps)) is None:
        return None
    shape = tuple(node.type.shape[axis] for axis in axes.output)
    return basic.transpose(
        basic.unreduce(whole, shape, [1]), basic.inverse_permutation(axes.output)
    )


def _indices(node: Expr, values: Sequence[Value], first: int) -> tuple[list[Array], list[int]]:
    """The operands from `first` on, with zeros for those that are not known, and the axes of those."""
    pairs = list(zip(values[first:], node.inputs[first:], strict=True))
    unknown = [
        axis for axis, (x, _) in zip(node.attrs["axes"], pairs, strict=True) if x.known is None
    ]
    return [basic.zeros(index.type) if x.known is None else x.known for x, index in pairs], unknown


@_rule(prim.dynamic_slice, prim.gather)
def _read(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    (indices, unknown), names = _indices(node, values, 1), _all_names(node, values)[0]
    return staging.reapply(node, [links.blurred(names, unknown) if unknown else names, *indices])[0]


def _added(
    links: Links, node: Expr, names: Array, updates: Array, indices: Sequence[Array]
) -> Array:
    """`names`, where each place that is written depends on what it did, and on its updates."""
    if node.op is prim.dynamic_update_slice:
        sizes = tuple(updates.shape[axis] for axis in node.attrs["axes"])
        old = bind(prim.dynamic_slice, names, *indices, axes=node.attrs["axes"], sizes=sizes)
        return bind(node.op, names, links.union([old, updates]), *indices, **node.attrs)  # type: ignore[arg-type]
    attrs: dict[str, Any] = {"axes": node.attrs["axes"], "in_bounds": node.attrs["in_bounds"]}
    old = bind(prim.gather, names, *indices, **attrs)
    # Of the new names for one place, the largest stays, and it is larger than any old one.
    names = bind(prim.scatter, names, links.fresh(updates.shape), *indices, **attrs, combine="max")
    new = bind(prim.gather, names, *indices, **attrs)
    links.link(new, old)
    links.link(new, updates)
    return names


@_rule(prim.dynamic_update_slice, prim.scatter)
def _write(links: Links, node: Expr, values: Sequence[Value]) -> Array | None:
    (indices, unknown), (names, updates, *_) = _indices(node, values, 2), _all_names(node, values)
    if unknown:
        landed = _added(links, node, nameless(names.shape), updates, indices)
        return links.union([values[0].names, links.blurred(landed, unknown)])
    if node.attrs.get("combine", "set") != "set" or (links.is_uncertain and is_large(node.type)):
        return _added(links, node, names, updates, indices)
    return staging.reapply(node, [names, updates, *indices])[0]


@_rule(prim.fft)
def _transform(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    return mixed(links, values, [node.type.shape], node.type.ndim - len(node.attrs["lengths"]))[0]


@_rule(prim.solve, prim.triangular_solve, prim.cholesky_solve, prim.least_squares, prim.lyapunov)
def _by_matrix(links: Links, node: Expr, values: Sequence[Value]) -> Array:
    return mixed(links, values, [node.type.shape], node.type.ndim - 2)[0]
