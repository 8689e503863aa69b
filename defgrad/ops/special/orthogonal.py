"""The classical orthogonal polynomials, by their three-term recurrences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.errors import ArgumentError
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require
from defgrad.ops.core.logic import where
from defgrad.ops.special.formulas import binom
from defgrad.ops.special.functions import floats
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.scope import state

__all__ = [
    "eval_chebyc", "eval_chebys", "eval_chebyt", "eval_chebyu", "eval_gegenbauer",
    "eval_genlaguerre", "eval_hermite", "eval_hermitenorm", "eval_jacobi", "eval_laguerre",
    "eval_legendre", "eval_sh_chebyt", "eval_sh_chebyu", "eval_sh_jacobi", "eval_sh_legendre",
]  # fmt: skip

_MOST_UNROLLED = 12


def _of_degree(
    n: ArrayLike, linear: Array, following: Callable[[Any, Array, Array], Array]
) -> Array:
    """`following(k, p, q)` is the polynomial after `p`, of degree `k`. `q` is the one before."""
    degree = basic.operand(n)
    message = "The degree of a polynomial must be 0, 1, 2, ..., not {}."
    require((degree >= 0) & (degree % 1 == 0), ArgumentError, message, degree)
    linear = basic.broadcast(linear, basic.common_shape(degree.shape, linear.shape))

    def step(k: Any, p: Array, q: Array) -> list[Array]:
        return [k + 1, where(k < degree, following(k, p, q), p), p]

    k: Any = 1
    p, q = linear, basic.full(linear._type, 1)
    highest = degree.max(initial=0)
    if state.scope is None or (not is_traced(highest) and highest <= _MOST_UNROLLED):
        for _ in range(1, int(np.asarray(highest))):
            k, p, q = step(k, p, q)
    else:
        start = [basic.operand(1, p.real.dtype), p, q]
        _, p, _ = staging.loop_while(lambda x: x[0] < highest, lambda x: step(*x), start)
    return where(degree == 0, 1, p)


def _operands(*xs: ArrayLike) -> list[Array]:
    return floats("eval", *xs, kinds="fc")


@op
def eval_legendre(n: ArrayLike, x: ArrayLike, /) -> Array:
    """Legendre's polynomial."""
    (x,) = _operands(x)
    return _of_degree(n, x, lambda k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))


@op
def eval_chebyt(n: ArrayLike, x: ArrayLike, /) -> Array:
    """Chebyshev's polynomial of the first kind."""
    (x,) = _operands(x)
    return _of_degree(n, x, lambda k, p, q: 2 * x * p - q)


@op
def eval_chebyu(n: ArrayLike, x: ArrayLike, /) -> Array:
    """Chebyshev's polynomial of the second kind."""
    (x,) = _operands(x)
    return _of_degree(n, 2 * x, lambda k, p, q: 2 * x * p - q)


@op
def eval_hermite(n: ArrayLike, x: ArrayLike, /) -> Array:
    """The physicists' Hermite polynomial."""
    (x,) = _operands(x)
    return _of_degree(n, 2 * x, lambda k, p, q: 2 * (x * p - k * q))


@op
def eval_hermitenorm(n: ArrayLike, x: ArrayLike, /) -> Array:
    """The probabilists' Hermite polynomial."""
    (x,) = _operands(x)
    return _of_degree(n, x, lambda k, p, q: x * p - k * q)


@op
def eval_genlaguerre(n: ArrayLike, alpha: ArrayLike, x: ArrayLike, /) -> Array:
    """The generalised Laguerre polynomial."""
    a, x = _operands(alpha, x)
    result = _of_degree(
        n, 1 + a - x, lambda k, p, q: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1)
    )
    return where(a.real <= -1, np.nan, result)


@op
def eval_laguerre(n: ArrayLike, x: ArrayLike, /) -> Array:
    """Laguerre's polynomial."""
    return eval_genlaguerre(n, 0, x)


@op
def eval_gegenbauer(n: ArrayLike, alpha: ArrayLike, x: ArrayLike, /) -> Array:
    """Gegenbauer's polynomial."""
    a, x = _operands(alpha, x)
    return _of_degree(
        n, 2 * a * x, lambda k, p, q: (2 * (k + a) * x * p - (k + 2 * a - 1) * q) / (k + 1)
    )


@op
def eval_jacobi(n: ArrayLike, alpha: ArrayLike, beta: ArrayLike, x: ArrayLike, /) -> Array:
    """Jacobi's polynomial."""
    a, b, x = _operands(alpha, beta, x)

    def following(k: Any, p: Array, q: Array) -> Array:
        s = 2 * k + a + b
        top = (s + 1) * (s * (s + 2) * x + a * a - b * b) * p - 2 * (k + a) * (k + b) * (s + 2) * q
        return top / (2 * (k + 1) * (k + a + b + 1) * s)  # type: ignore[no-any-return]

    return _of_degree(n, 0.5 * (a - b + (a + b + 2) * x), following)


@op
def eval_chebyc(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`2 * eval_chebyt(n, x / 2)`."""
    return 2 * eval_chebyt(n, _operands(x)[0] / 2)


@op
def eval_chebys(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`eval_chebyu(n, x / 2)`."""
    return eval_chebyu(n, _operands(x)[0] / 2)


@op
def eval_sh_legendre(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`eval_legendre`, shifted to the interval from 0 to 1."""
    return eval_legendre(n, 2 * _operands(x)[0] - 1)


@op
def eval_sh_chebyt(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`eval_chebyt`, shifted to the interval from 0 to 1."""
    return eval_chebyt(n, 2 * _operands(x)[0] - 1)


@op
def eval_sh_chebyu(n: ArrayLike, x: ArrayLike, /) -> Array:
    """`eval_chebyu`, shifted to the interval from 0 to 1."""
    return eval_chebyu(n, 2 * _operands(x)[0] - 1)


@op
def eval_sh_jacobi(n: ArrayLike, p: ArrayLike, q: ArrayLike, x: ArrayLike, /) -> Array:
    """Jacobi's polynomial on the interval from 0 to 1, with the leading coefficient 1."""
    p, q, x = _operands(p, q, x)
    degree = basic.operand(n, p.real.dtype)
    return eval_jacobi(degree, p - q, q - 1, 2 * x - 1) / binom(2 * degree + p.real - 1, degree)
