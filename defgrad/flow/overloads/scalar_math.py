"""`math` and `cmath`, for traced values. They take and give Python numbers."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.errors import ArgumentError, DTypeError, ShapeError, TraceError
from defgrad.flow.control.unrolling import is_rolling
from defgrad.flow.overloads import failures
from defgrad.ir import DType
from defgrad.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.effects import limit, require
from defgrad.ops.interop.integers import exactly, python_int
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.extents import is_static

_Function = Callable[..., Any]
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(171)])


def as_number(x: Any, dtype: DType) -> Array:
    """`x` as the Python number that is stored as `dtype`."""
    array = basic.weak_operand(x)
    if array.size != 1:
        raise ShapeError(f"Only one element can become a Python number, not all of {array._type}.")
    if is_complex(array.dtype) and dtype not in (COMPLEX128, BOOL):
        raise DTypeError("A complex value cannot become a real number. Take `.real` first.")
    if dtype == INT64:
        return _whole(basic.reshape(array, ()))
    return basic.cast(basic.reshape(array, ()), dtype)._detached(weak=True)


def _whole(x: Array) -> Array:
    if failures.are_raised(x):
        failures.before_int(x)
    return python_int(x)


def _lcm(a: Array, b: Array) -> Array:
    return exactly(ops.multiply, [abs(a) // ops.maximum(ops.gcd(a, b), 1), abs(b)])


def _factorial(n: Array) -> Array:
    """A float, since 21! is already too large for a traced integer."""
    message = "A traced factorial takes 0 to 170, not {}."
    require(n >= 0, ArgumentError, message, n)
    limit(n < len(_FACTORIALS), ArgumentError, message, n)
    return basic.row(basic.operand(_FACTORIALS), n)


def _permutations(n: Array, k: Array, ordered: bool) -> Array:
    taken = ops.minimum(k, n)
    count = _factorial(n) / _factorial(n - taken) / (1 if ordered else _factorial(taken))
    return ops.where(k > n, 0, ops.round(count))


def _isqrt(n: Array) -> Array:
    require(n >= 0, ArgumentError, "`isqrt` takes no negative number, such as {}.", n)
    root = basic.cast(ops.sqrt(basic.cast(n, FLOAT64)), INT64)
    return root - (root * root > n)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two floats of 26 bits each, whose sum is `x`."""
    mantissa, exponent = ops.frexp(basic.stop_grad(x))
    high = ops.ldexp(ops.round(mantissa * 2**26), exponent - 26)
    return high, x - high


def _fma(x: Array, y: Array, z: Array) -> Array:
    """The products of halves are exact, and Knuth's two-sum keeps what each addition rounds off."""
    (a, b), (c, d) = _halves(x), _halves(y)
    total, lost = z, basic.zeros_like(z)
    for term in (a * c, a * d + b * c, b * d):
        added = (new := total + term) - total
        total, lost = new, lost + ((total - (new - added)) + (term - added))
    return ops.where(ops.isfinite(total + lost), total + lost, x * y + z)


def _sumprod(p: Any, q: Any, /) -> Array:
    x, y = (basic.operand(v if isinstance(v, Array) else list(v)) for v in (p, q))
    dtype = {"f": FLOAT64, "c": COMPLEX128}.get(basic.common_dtype(x, y).kind, INT64)
    return as_number(ops.dot(basic.cast(x, dtype), basic.cast(y, dtype)), dtype)


_REAL_FORMS: dict[str, _Function] = {
    "floor": lambda x: _whole(ops.floor(x)),
    "ceil": lambda x: _whole(ops.ceil(x)),
    "trunc": _whole,
    "fabs": ops.abs,
    "fma": _fma,
    "fsum": ops.sum,
    "lgamma": ops.special.gammaln,
    "hypot": lambda *xs: functools.reduce(ops.hypot, xs[1:], ops.abs(xs[0])),
    "dist": lambda p, q: ops.linalg.norm(p - q),
    "remainder": lambda x, y: x - y * ops.round(x / y),
    "ldexp": lambda x, n: ops.ldexp(x, basic.cast(n, INT64)),
}
_INTEGER_FORMS: dict[str, _Function] = {
    "factorial": _factorial,
    "comb": functools.partial(_permutations, ordered=False),
    "perm": lambda n, k=None: _permutations(n, n if k is None else k, ordered=True),
    "gcd": lambda *ns: functools.reduce(ops.gcd, ns[1:], ops.abs(ns[0])),
    "lcm": lambda *ns: functools.reduce(_lcm, ns[1:], ops.abs(ns[0])),
    "isqrt": _isqrt,
}
#: Their traced forms give floats.
_ROUNDED = ("factorial", "comb", "perm")
_SHARED_FORMS: dict[str, _Function] = {
    "log": lambda x, base=None: ops.log(x) if base is None else ops.log(x) / ops.log(base),
    "phase": ops.angle,
    "polar": lambda z: (ops.abs(z), ops.angle(z)),
    "rect": lambda r, angle: r * ops.exp(1j * angle),
}


def _form(module: ModuleType, name: str) -> _Function:
    function = (_REAL_FORMS | _INTEGER_FORMS | _SHARED_FORMS).get(name)
    function = function or getattr(ops, name, None) or getattr(ops.special, name, None)
    dtype = INT64 if name in _INTEGER_FORMS else FLOAT64 if module is math else COMPLEX128

    def call(*args: Any) -> Any:
        if function is None or dtype == INT64:
            # Python's own integers are exact at any size.
            for traced in filter(is_traced, args):
                specialise_on(traced)
        if function is None:
            raise TraceError(f"`{module.__name__}.{name}` cannot take a traced value.")
        if name in _ROUNDED and is_rolling() and all(map(is_static, filter(is_traced, args))):
            raise TraceError(f"`math.{name}` is exact only for a concrete integer.")
        if dtype == INT64 and is_inexact(basic.common_dtype(*args)):
            raise DTypeError(f"`math.{name}` takes integers. Convert with `int(...)`.")
        if name in ("floor", "ceil", "trunc") and not is_inexact(basic.common_dtype(*args)):
            return as_number(args[0], INT64)
        whole = name in ("fsum", "dist")
        operands = [basic.operand(x, dtype) if whole else as_number(x, dtype) for x in args]
        result = function(*(x._detached(weak=False) for x in operands))
        if dtype != INT64 and failures.are_raised(*operands):
            failures.after_math(name, operands, result)
        return tree.map(lambda x: x._detached(weak=True), result)

    return call


def _isclose(dtype: DType, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
    a, b = as_number(a, dtype), as_number(b, dtype)
    allowed = ops.maximum(rel_tol * ops.maximum(abs(a), abs(b)), abs_tol)
    return as_number((a == b) | ((abs(a - b) <= allowed) & ops.isfinite(allowed)), BOOL)


#: What to call for each function, if an argument is traced.
MATH_FORMS: dict[Any, _Function] = {
    function: _form(module, name)
    for module in (math, cmath)
    for name, function in vars(module).items()
    if callable(function) and not name.startswith("_") and name != "prod"
} | {
    math.isclose: functools.partial(_isclose, FLOAT64),
    cmath.isclose: functools.partial(_isclose, COMPLEX128),
}
if hasattr(math, "sumprod"):
    MATH_FORMS[math.sumprod] = _sumprod
