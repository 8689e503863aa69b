"""A convolution as one matrix product, for each group, between two cheap rearrangements.

The usual way copies the input once for each tap. Here only the taps of some axes are *gathered*
so. The taps of the others are *summed*: each gets its own columns of the product, and those are
shifted and added. A 3 x 3 kernel then costs three copies of the input and three of the output, not
nine of the input. The summing form gathers in the same way, and spreads the other operand where the
sliding form would add.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from defgrad.ir import Graph, Type, prim
from defgrad.ir.expr import map_graphs
from defgrad.ir.slide import Slides
from defgrad.ir.types import BOOL, FLOAT32
from defgrad.lowering.rules.conv import TILES_CONVOLUTIONS
from defgrad.ops import basic, sliding
from defgrad.ops.regrouping import merge_into
from defgrad.passes.conv_forms import Conv, conv_rewrite, has_convolutions
from defgrad.passes.conv_pieces import in_pieces
from defgrad.passes.driver import Site
from defgrad.passes.fusion import added, stored, with_tap_axes
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, bind_all

#: Each summed tap makes the graph larger.
_MOST_SUMMED = 16


class _Plan(NamedTuple):
    conv: Conv
    #: Spatial axes, counted from zero.
    gathered: tuple[int, ...]
    summed: tuple[int, ...]

    def slides(self, axes: Sequence[int]) -> Slides:
        return tuple(self.conv.layer[i] for i in axes)

    def taps(self, axes: Sequence[int]) -> int:
        return math.prod(slide.size for slide in self.slides(axes))

    @property
    def grid(self) -> tuple[int, ...]:
        """The product has a row for each point of this shape."""
        pairs = enumerate(zip(self.conv.layer, self.conv.lengths, strict=True))
        spatial = [n if i in self.summed else slide.windows(n) for i, (slide, n) in pairs]
        return len(self.conv.x), *spatial

    @property
    def sides(self) -> tuple[int, int]:
        """The shape of a group's weights, as a matrix."""
        return self.taps(self.gathered) * self.conv.depth, self.taps(self.summed) * self.conv.width

    @property
    def scratch(self) -> int:
        """The bytes of both large matrices."""
        return math.prod(self.grid) * sum(self.sides) * self.conv.groups * self.conv.x.itemsize

    @property
    def cost(self) -> float:
        """The time in multiplications, of which a vector unit does about 30 while it moves a number."""
        return math.prod(self.grid) * (math.prod(self.sides) + 30 * sum(self.sides))

    @property
    def weight_order(self) -> list[int]:
        """From (taps, depth, groups, width) to (groups, the matrix's rows, its columns)."""
        rank = len(self.conv.slides)
        return [rank + 1, *self.gathered, rank, *self.summed, rank + 2]


def _best_plan(conv: Conv) -> _Plan:
    # Under a stride, most of a summed tap's products would be thrown away.
    summable = [i for i, s in enumerate(conv.layer) if s.stride == s.spacing == 1 and s.size > 1]
    plans = [
        _Plan(conv, basic.other_axes(len(conv.slides), summed), summed)
        for count in range(len(summable) + 1)
        for summed in itertools.combinations(summable, count)
    ]
    return min((p for p in plans if p.taps(p.summed) <= _MOST_SUMMED), key=lambda plan: plan.cost)


def _windows(x: Array, groups: int, spatial: Sequence[int], slides: Slides) -> Array:
    """For each group, a matrix with a row for each window of `x`."""
    axes = [i + 1 for i in spatial]
    x, taps = with_tap_axes(stored(sliding.padded_for(x, axes, slides)), axes, slides)
    grid, group = basic.other_axes(x.ndim - 1, taps), x.ndim - 1
    rows = basic.count_along(x.shape, grid)
    x = basic.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    x = basic.transpose(x, [group, *grid, *taps, group + 1])
    # Fused with the reshape, the copying loop would divide to find each element.
    x = stored(x) if taps else x
    return basic.reshape(x, (groups, rows, x.size // (groups * rows)))


def _product(a: Array, b: Array, axis: int) -> Array:
    """For each group, contract that axis of `a` with the rows of `b`."""
    if len(a) > 1:
        return bind(prim.dot, a, b, contract=((axis,), (1,)), batch=((0,), (0,)))
    a, b = (basic.reshape(z, z.shape[1:]) for z in (a, b))
    product = bind(prim.dot, a, b, contract=((axis - 1,), (0,)), batch=((), ()))
    return basic.reshape(product, (1, *product.shape))


def _sliding(plan: _Plan) -> Array:
    conv, slides = plan.conv, plan.slides(plan.summed)
    weights = basic.reshape(conv.kernel, (*conv.kernel.shape[:-1], conv.groups, conv.width))
    weights = basic.reshape(basic.transpose(weights, plan.weight_order), (conv.groups, *plan.sides))
    rows = _windows(conv.x, conv.groups, plan.gathered, plan.slides(plan.gathered))
    product = basic.reshape(_product(rows, weights, 2), (conv.groups, *plan.grid, plan.sides[1]))
    terms = []
    for k, tap in enumerate(sliding.all_taps(slides)):
        term = basic.slice_axis(product, conv.x.ndim, k * conv.width, (k + 1) * conv.width)
        shifts = tuple(
            s._replace(low=s.low - j * s.dilation, high=s.high - (s.size - 1 - j) * s.dilation)
            for s, j in zip(slides, tap, strict=True)
        )
        terms.append(sliding.padded_for(term, [i + 2 for i in plan.summed], shifts))
    return merge_into(added(terms), conv.x.ndim - 1)


def _without_padding(plan: _Plan, rows: Array, columns: Array, back: Slides) -> Array:
    """The summing form's product, in which no tap counts the rows that meet padding in `columns`."""
    conv, taps, count = plan.conv, plan.taps(plan.summed), rows.shape[1]
    ones = basic.full(Type((*conv.kernel.shape[:-1], 1), conv.x.dtype), 1)
    meets = basic.cast(_windows(ones, 1, plan.summed, back), BOOL)
    # XLA reserves this branch's memory whether it runs or not, so it takes few rows at a time.
    size = next(n for n in range(256, 0, -1) if count % n == 0)

    def step(total: list[Array], start: list[Array]) -> list[Array]:
        x, g, used = (
            bind(prim.dynamic_slice, z, *start, axes=(1,), sizes=(size,))
            for z in (rows, columns, meets)
        )
        shape = (conv.groups, size, taps, plan.sides[0])
        x = basic.keep(basic.reshape(used, (size, taps, 1)), basic.unreduce(x, shape, [2]))
        g = basic.reshape(g, (*shape[:-1], conv.width))
        return [total[0] + bind(prim.dot, x, g, contract=((1,), (1,)), batch=((0, 2), (0, 2)))]

    zeros = basic.zeros(Type((conv.groups, taps, plan.sides[0], conv.width), conv.x.dtype))
    (total,) = staging.scan(step, [zeros], [basic.iota((count // size,), 0) * size], count // size)
    return merge_into(basic.move_axis(total, 1, 0), 2)


def _summing(plan: _Plan) -> Array:
    conv = plan.conv
    back = tuple(conv.layer[i].transposed(conv.lengths[i]) for i in plan.summed)
    rows = _windows(conv.x, conv.groups, plan.gathered, plan.slides(plan.gathered))
    columns = _windows(conv.kernel, conv.groups, plan.summed, back)
    total = fast = _product(rows, columns, 1)
    if plan.summed:
        # An input that is not finite spoils even the taps for which it meets only padding.
        is_spoilt = bind(prim.reduce_any, fast != fast, axes=(0, 1, 2))
        (total,) = staging.branch(
            is_spoilt, [lambda: [fast], lambda: [_without_padding(plan, rows, columns, back)]]
        )
    order, sizes = plan.weight_order, (*conv.type.shape[:-1], conv.groups, conv.width)
    total = basic.reshape(total, [sizes[axis] for axis in order])
    total = basic.reverse(basic.transpose(total, basic.inverse_permutation(order)), plan.summed)
    return basic.reshape(total, conv.type.shape)


def xla_does_better(conv: Conv) -> bool:
    """XLA has fast kernels only for float32, one group, and one or two spatial axes."""
    rank = len(conv.slides)
    if conv.depth == conv.width == 1:
        return True
    if conv.x.dtype != FLOAT32 or conv.groups > 1 or rank > 2 or conv.taps == 1:
        return False
    if conv.depth == 1 and not conv.summing:
        return False
    # With enough channels, the product's share of the time is so large that the copies do not count.
    return rank == 1 or (TILES_CONVOLUTIONS and conv.depth < (32 if conv.summing else 128))


def _as_products(conv: Conv) -> Array:
    def compute(part: Conv) -> Array:
        return (_summing if part.summing else _sliding)(_best_plan(part))

    return stored(in_pieces(conv, compute, lambda part: _best_plan(part).scratch))


_always = conv_rewrite(_as_products)
_where_faster = conv_rewrite(lambda conv: None if xla_does_better(conv) else _as_products(conv))


@_where_faster.on(prim.scan, prim.while_loop, prim.cond, prim.checkpoint)
def _nested(site: Site, *operands: Array, **attrs: Any) -> list[Array]:
    """Inside a loop or a branch, XLA falls back on its scalar kernel."""
    return bind_all(site.node.op, operands, map_graphs(attrs, _always))


def conv_as_products(graph: Graph) -> Graph:
    return _where_faster(graph) if has_convolutions(graph) else graph
