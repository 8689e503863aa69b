"""Special functions, under SciPy's names."""

from __future__ import annotations

import math

import numpy as np

from defgrad.errors import ArgumentError
from defgrad.ir import Primitive, prim
from defgrad.ir.prim.declare import require_kind
from defgrad.ir.types import is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.define import numpy_form, op
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import Unary
from defgrad.ops.special.log_sum_exp import log_softmax, logsumexp, softmax
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import ArrayLike
from defgrad.tracer.lifting import constant_value

__all__ = [
    "betaln", "digamma", "entr", "erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "i0", "i0e",
    "i1", "i1e", "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "ndtri",
    "polygamma", "psi", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

#: Up to here, a constant order gets a kernel of its own, with products for powers.
_LARGEST_CONSTANT_ORDER = 30


def floats(name: str, *xs: ArrayLike, kinds: str = "f") -> list[Array]:
    """The operands aligned. As in SciPy, small integers do not become half-precision floats."""
    *operands, _ = basic.aligned(*xs, 1.0)
    require_kind(name, operands[0].dtype, kinds)
    return operands


def _special(name: str, primitive: Primitive, doc: str, kinds: str = "f", **attrs: int) -> Unary:
    def function(x: ArrayLike, /) -> Array:
        return bind(primitive, *floats(name, x, kinds=kinds), **attrs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return op(function)


expit = _special("expit", prim.expit, "The logistic function, `1 / (1 + exp(-x))`.", "fc")
logit = _special("logit", prim.logit, "`log(x / (1 - x))`, the inverse of `expit`.")
log_expit = _special("log_expit", prim.log_expit, "`log(expit(x))`, accurate in both tails.")
entr = _special("entr", prim.entr, "`-x * log(x)`, which is 0 at 0 and `-inf` below it.")

erf = _special("erf", prim.erf, "The error function.")
erfc = _special("erfc", prim.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfinv = _special("erfinv", prim.erfinv, "The inverse of `erf`.")
log_ndtr = _special("log_ndtr", prim.log_ndtr, "`log(ndtr(x))`, accurate in both tails.", order=0)
ndtri = _special("ndtri", prim.ndtri, "The inverse of `ndtr`.")

gamma = _special("gamma", prim.gamma, "The gamma function.")
gammaln = _special("gammaln", prim.gammaln, "`log(abs(gamma(x)))`.")
digamma = psi = _special("digamma", prim.polygamma, "The derivative of `gammaln`.", order=0)

i0 = _special("i0", prim.i0, "The modified Bessel function of the first kind and order 0.", order=0)
i1 = _special("i1", prim.i0, "The modified Bessel function of the first kind and order 1.", order=1)
i0e = _special("i0e", prim.i0e, "`i0(x) * exp(-abs(x))`, without overflow.", order=0)
i1e = _special("i1e", prim.i1e, "`i1(x) * exp(-abs(x))`, without overflow.", order=0)
numpy_form(np.i0)(i0)


@op
def ndtr(x: ArrayLike, /) -> Array:
    """The standard normal distribution function."""
    (x,) = floats("ndtr", x)
    return 0.5 * erfc(x * -math.sqrt(0.5))


@op
def xlogy(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log(y)`. Where `x` is 0, it is 0 and so is its derivative by `y`."""
    return bind(prim.xlogy, *floats("xlogy", x, y))


@op
def xlog1py(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log1p(y)`. Where `x` is 0, it is 0 and so is its derivative by `y`."""
    return bind(prim.xlog1py, *floats("xlog1py", x, y))


@op
def betaln(a: ArrayLike, b: ArrayLike, /) -> Array:
    """`gammaln(a) + gammaln(b) - gammaln(a + b)`, accurate when one is far the larger."""
    return bind(prim.betaln, *floats("betaln", a, b))


@op
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`-th derivative of `digamma`."""
    n, (x,) = basic.operand(n), floats("polygamma", x)
    require_kind("polygamma", n.dtype, "iuf")
    whole = (n >= 0) & (n % 1 == 0) if is_inexact(n.dtype) else n >= 0
    require(whole, ArgumentError, "The order of `polygamma` must be 0, 1, 2, ..., not {}.", n)
    order = constant_value(n)
    n, x = basic.broadcast_together([basic.cast(n, x.dtype), x])
    if order is not None and order <= _LARGEST_CONSTANT_ORDER:
        return bind(prim.polygamma, x, order=int(order))
    return bind(prim.polygamma_of_order, n, x)
