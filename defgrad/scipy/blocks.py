"""Computing a row-wise function in blocks of rows, where its intermediates dwarf its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from defgrad import ops
from defgrad.ir import prim
from defgrad.ops.core import basic
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.lifting import as_traced

#: A block's intermediates have about this many elements, so they fit a cache and a native kernel.
_BLOCK = 2**15
#: Up to this many are made at once, with no loop.
_MOST_AT_ONCE = 2**18


def by_blocks(f: Callable[[list[Array]], Array], xs: Sequence[Array], work: int) -> Array:
    """`f(xs)`, of which each row comes from that row of `xs`, through `work` intermediate elements.

    The gradient computes those again, so they are never all stored.
    """
    xs, n = list(map(as_traced, xs)), len(xs[0])
    if n * work <= _MOST_AT_ONCE:
        return f(xs)
    count = -(-n // max(_BLOCK // work, 1))
    height = -(-n // count)
    filled = (ops.pad(x, {0: (0, count * height - n)}, "edge") for x in xs)
    blocks = [basic.reshape(x, (count, height, *x.shape[1:])) for x in filled]

    def step(_: list[Array], rows: list[Array]) -> list[Array]:
        return staging.enclosed(prim.checkpoint, lambda: [f(rows)], policy="all", recomputes=False)

    (result,) = staging.scan(step, [], blocks, count)
    return basic.reshape(result, (count * height, *result.shape[2:]))[:n]
