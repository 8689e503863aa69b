"""`expm_multiply`: Taylor's series, in as many steps as the norm needs (Al-Mohy and Higham, 2011)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from scipy import sparse
from scipy.sparse import linalg

from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir.types import INT64
from defgrad.ops import ceil, exp, isfinite, maximum, ones, where
from defgrad.ops.core import basic
from defgrad.ops.linalg import norm
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.matrix import entries_of
from defgrad.scipy.binding import overloads
from defgrad.scipy.solvers.loops import counting
from defgrad.scipy.solvers.staged import Staged, in_full_precision, random_direction
from defgrad.scipy.sparse_linalg.operators import as_operator
from defgrad.tracer import staging
from defgrad.tracer.array import Array

#: The series of this degree is exact to rounding up to this norm. A fixed degree keeps the derivative
#: as exact, where a series that ends at its first small term would not.
_DEGREE, _REACH = 30, 3.5


def _shifted(A: Any, like: Array) -> tuple[Callable[[Array], Array], Array, Array]:
    """The product with `A - shift * I`, that shift, and the norm, which the shift makes smaller."""
    if hasattr(A, "matvec"):
        operator = as_operator(A)
        v = random_direction(ones(len(like), like.dtype), 0)
        gram = Staged.of(
            lambda v: operator.rmatvec(operator.matvec(v)), [v], "the operator"
        ).frozen()
        v = counting(basic.operand(12), lambda _, v: gram(basic.keep(norm(v) > 0, v / norm(v))), v)
        return (
            Staged.of(operator.dot, [like], "the operator"),
            basic.operand(0.0),
            1.5 * norm(v) ** 0.5,
        )
    entries, identity = (
        entries_of(A),
        entries_of(sparse.eye_array(len(like), dtype=like.real.dtype)),
    )
    shift = basic.stop_grad(entries.diagonal(0).mean())
    pattern, data = total([entries, identity.scaled(-shift)]).merged()
    size = Entries(pattern, abs(basic.stop_grad(data))).T.row_sums().max()
    if sparse.issparse(A):
        return Entries(pattern, data).applied, shift, size
    return lambda x: basic.operand(A) @ x - shift * x, shift, size


@overloads(linalg.expm_multiply, ignoring=["traceA"])
def expm_multiply(A: Any, B: Any, start: Any, stop: Any, num: Any, endpoint: Any) -> Array:
    if sparse.issparse(B):
        raise ArgumentError("With traced values, `B` must be dense. Pass `B.toarray()`.")
    x, operator = in_full_precision(B), as_operator(A)
    if x.ndim not in (1, 2) or operator.shape != (len(x), len(x)):
        raise ShapeError(
            f"The exponential of the shape {operator.shape} cannot multiply {x._type}."
        )
    x = basic.promote(x, basic.operand(1, operator.dtype))[0]
    product, shift, size = _shifted(A, x)

    def advanced(x: Array, t: Any) -> Array:
        needed = basic.stop_grad(maximum(ceil(abs(t) * size / _REACH), 1))
        count = where(isfinite(needed), needed, 1)

        def step(_: Array, x: Array) -> Array:
            def term(carry: list[Array], k: list[Array]) -> list[Array]:
                return [x + t / (count * (_DEGREE - k[0])) * product(carry[0])]

            return (
                exp(t * shift / count)
                * staging.scan(term, [x], [basic.iota((_DEGREE,), 0)], _DEGREE)[0]
            )

        return where(isfinite(needed), counting(basic.cast(count, INT64), step, x), math.nan)

    if all(option is None for option in (start, stop, num, endpoint)):
        return advanced(x, 1.0)
    (count,) = basic.as_shape(50 if num is None else num)
    gap = (stop - start) / max(count - (endpoint is None or bool(endpoint)), 1)
    times = where(basic.iota((count,), 0) == 0, in_full_precision(start), gap)
    return staging.scan(lambda carry, t: [advanced(carry[0], t[0])] * 2, [x], [times], count)[1]
