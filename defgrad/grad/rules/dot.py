"""The derivative of the general product."""

from __future__ import annotations

from defgrad.grad.registry import Call, bilinear, vjp
from defgrad.ir import prim
from defgrad.ops import basic
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

bilinear(prim.dot)


@vjp(prim.dot)
def _dot(
    g: Array, call: Call, *, contract: prim.AxisPairs, batch: prim.AxisPairs
) -> list[Array | None]:
    x, y = call.inputs
    x_free, y_free = (
        basic.other_axes(z.ndim, contract[side] + batch[side]) for side, z in enumerate((x, y))
    )
    g_batch = tuple(range(len(batch[0])))
    g_x = tuple(range(len(g_batch), len(g_batch) + len(x_free)))
    g_y = tuple(range(len(g_batch) + len(x_free), g.ndim))
    of_x = of_y = None
    if call.wanted[0]:
        of_x = bind(prim.dot, g, basic.conj(y), contract=(g_y, y_free), batch=(g_batch, batch[1]))
        contracted = [axis for _, axis in sorted(zip(contract[1], contract[0], strict=True))]
        of_x = basic.transpose(of_x, basic.inverse_permutation([*batch[0], *x_free, *contracted]))
    if call.wanted[1]:
        of_y = bind(prim.dot, basic.conj(x), g, contract=(x_free, g_x), batch=(batch[0], g_batch))
        contracted = [axis for _, axis in sorted(zip(*contract, strict=True))]
        of_y = basic.transpose(of_y, basic.inverse_permutation([*batch[1], *contracted, *y_free]))
    return [of_x, of_y]
