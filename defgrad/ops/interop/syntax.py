"""Python's operators on arrays. Unlike the functions behind them, they keep Python numbers weak."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.errors import DTypeError, ShapeError
from defgrad.ir import prim
from defgrad.ir.types import BOOL, FLOAT64, INT64, is_inexact, kind
from defgrad.lowering.foreign import is_jax_tracer
from defgrad.ops.core import basic, elementwise, logic
from defgrad.ops.core.padded import Padded, stretched
from defgrad.ops.indexing.boolean_mask import Selection
from defgrad.ops.interop import decimal_rounding, integers, overrides
from defgrad.ops.interop.narrow_integers import wrapped
from defgrad.tracer import aliasing
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import WEAK_DTYPES, is_array, plain, stood_in
from defgrad.tracer.lifting import constant_value
from defgrad.tracer.promotion import joined, rank

_Function = Callable[..., Array]
_KEEP_BOOLS = (logic.bitwise_and, logic.bitwise_or, logic.bitwise_xor, logic.bitwise_invert)
_COMPARISONS = (
    logic.equal,
    logic.not_equal,
    logic.less,
    logic.less_equal,
    logic.greater,
    logic.greater_equal,
)
_IDENTITY_TESTS = {logic.equal: False, logic.not_equal: True}


def is_number(x: Any) -> bool:
    """Whether `x` is, or stands for, a Python number."""
    return x._weak if isinstance(x, Array) else type(x) in WEAK_DTYPES


def _is_negated(exponent: Array) -> bool:
    """Whether it is negative or, if that is not known yet, is written as in `2 ** (-k - 1)`."""
    if not is_traced(exponent):
        return bool(constant_value(exponent) < 0)  # type: ignore[operator]
    node = exponent._now()._value
    while node.op in (prim.add, prim.sub):
        node = node.inputs[0]
    return node.op is prim.neg


def _is_big(x: Any) -> bool:
    return type(x) is int and not -(2**63) <= x < 2**63


def _beside_big(function: _Function, x: Any, y: Any) -> Array:
    """An operation on a constant that has more than 64 bits."""
    other = y if _is_big(x) else x
    if is_inexact(other.dtype) or function is elementwise.divide:
        return on_numbers(function, *(float(z) if _is_big(z) else z for z in (x, y)))
    if function in _COMPARISONS:
        return function(x, y)._detached(weak=True)
    specialise_on(other)
    return on_numbers(function, *map(basic.weak_operand, (x, y)))


def on_numbers(function: _Function, *numbers: Any) -> Array:
    """Apply `function` to Python numbers, in Python's precision, to get a Python number."""
    if any(map(_is_big, numbers)):
        return _beside_big(function, *numbers)
    operands = [basic.weak_operand(x) for x in numbers]
    dtype, _ = joined((x.dtype, True) for x in operands)
    if dtype == BOOL and function not in _KEEP_BOOLS:
        dtype = INT64
    if not is_inexact(dtype):
        if function is elementwise.pow and is_traced(operands[1]):
            # The sign of the exponent decides between an int and a float.
            specialise_on(operands[1])
        negative_power = function is elementwise.pow and _is_negated(operands[1])
        if function is elementwise.divide or negative_power:
            dtype = FLOAT64
    operands = [basic.cast(x, dtype) for x in operands]
    result = integers.exactly(function, operands) if dtype == INT64 else function(*operands)
    return result._detached(weak=True)


def unary(function: _Function, x: Any) -> Array:
    if isinstance(x, Padded):
        return function(x)
    return on_numbers(function, x) if x._weak else wrapped(function, x)


def binary(function: _Function, x: Any, y: Any) -> Array:
    for a, b in ((x, y), (y, x)):
        if isinstance(a, Array):
            if a._value is None:
                return function(x, y)
            continue
        if overrides.has_own_ufuncs(a):
            return overrides.deferred(function, x, y)  # type: ignore[no-any-return]
        if a is y and is_jax_tracer(a) and not is_traced(b):
            return NotImplemented  # type: ignore[no-any-return]
        if isinstance(a, list | tuple | str) and b._weak and not is_inexact(b.dtype):
            if function is elementwise.multiply:
                return a * int(b)  # type: ignore[return-value]
        if not (is_array(a) or isinstance(a, list | tuple | range)):
            if (twins := stood_in(pair := (x, y))) is not pair:
                return getattr(np, function.__name__)(*twins)  # type: ignore[no-any-return]
            if a is None and b.shape and function in _IDENTITY_TESTS:
                return basic.full(b._type.with_dtype(BOOL), _IDENTITY_TESTS[function])
            return NotImplemented  # type: ignore[no-any-return]
    if is_number(x) and is_number(y):
        return on_numbers(function, x, y)
    return wrapped(function, x, y)


def store(x: Array, result: Array) -> None:
    """Write the result of an operation into `x`, under NumPy's rule for `out=`."""
    if rank(result.dtype) > rank(x.dtype) or (kind(result.dtype), kind(x.dtype)) == ("i", "u"):
        raise DTypeError(
            f"Cannot store a {result.dtype.name} result in place in {x._type}. Write "
            "`x = x + y`, or create the array with that dtype."
        )
    if np.broadcast_shapes(x.shape, result.shape) != x.shape:
        raise ShapeError(f"Cannot store {result._type} in place in {x._type}. Write `x = x + y`.")
    aliasing.overwrite(x, basic.broadcast(basic.cast(result, x.dtype), x.shape))


def in_place(function: _Function, x: Any, y: Any) -> Array:
    """`x += y` and its kin. A 0-d value is replaced, as a NumPy scalar is."""
    y = stood_in((x, y))[1]
    if overrides.has_own_ufuncs(y) and x.ndim:
        return getattr(np, function.__name__)(x, y, out=(x,))  # type: ignore[no-any-return]
    result = binary(function, x, plain(y) if x.ndim else y)
    if result is NotImplemented or not x.shape:
        return result
    if isinstance(x, Selection) and (dense := x.spread(result)) is not None:
        store(x.dense, dense)
    elif isinstance(x, Padded):
        # Storing in a scratch copy applies the casting rule.
        store(scratch := x.data._detached(), stretched(result, x.lengths, x.bounds))
        x.overwrite(scratch)
    else:
        store(x, result)
    return x  # type: ignore[no-any-return]


def python_round(x: Any, ndigits: int | None) -> Array:
    if ndigits is None:
        return decimal_rounding.nearest_integer(x)
    if x._weak:
        return decimal_rounding.to_digits(x, ndigits)._detached(weak=True)
    return unary(lambda x: elementwise.round(x, ndigits), x)
