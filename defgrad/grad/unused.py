"""An operation whose whole result is unused contributes nothing, even if its rule ignores masks.

A factorisation or a solve counts as one operation for each matrix of a batch.
"""

from __future__ import annotations

import functools

from defgrad.grad.mask_bounds import any_along, surely_any
from defgrad.grad.masks import Masked, masked
from defgrad.grad.registry import MASKS, Derivatives, Masks
from defgrad.ir import Expr, prim
from defgrad.ops.core import basic
from defgrad.tracer.array import Array

#: All their operands and results start with the batch axes of the first operand.
_PER_MATRIX = frozenset(
    {prim.cholesky, prim.lu, prim.qr, prim.eigh, prim.eig, prim.svd, prim.singular_values}
    | {prim.triangular_solve, prim.solve, prim.least_squares, prim.lyapunov, prim.complement}
    | {prim.det, prim.slogdet, prim.cofactors, prim.sqrtm, prim.polar_factor}
    | {prim.cholesky_solve, prim.cholesky_diagonal}
)


def where_used(node: Expr, given: Derivatives, results: Derivatives) -> Derivatives:
    """The `results` of the rule for `node`, masked off where all that it was `given` is."""
    handles_masks = node.op.control or node.op is prim.dot or MASKS.get(node.op) is Masks.PASSES
    if handles_masks or all(x is None or x.mask is not None for x in results):
        return results
    batch = node.inputs[0].type.ndim - 2 if node.op in _PER_MATRIX else 0
    masks = []
    for mask in (x.firm_mask for x in given if x is not None):
        if mask is None or surely_any(mask, range(batch, mask.ndim)):
            return results
        masks.append(mask)
    used = functools.reduce(Array.__or__, [any_along(m, range(batch, m.ndim)) for m in masks])

    def confined(x: Masked) -> Masked:
        return masked(x.value, basic.expand(used, x.value.shape, range(batch)), False)

    return [confined(x) if x and x.mask is None else x for x in results]
