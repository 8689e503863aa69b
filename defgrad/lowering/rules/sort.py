"""Lowering of sorts."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax

from defgrad.ir import prim
from defgrad.ir.types import is_complex, is_inexact
from defgrad.lowering.emit import Value, lowers
from defgrad.lowering.mixed import where


def _turned(x: Value) -> Value:
    """An exact involution that reverses the order of numbers."""
    return lax.neg(x) if is_inexact(x.dtype) else lax.bitwise_not(x)


@lowers(prim.sort)
def _sort(x: Value, *, axis: int, descending: bool) -> list[Value]:
    narrow = np.int32 if x.shape[axis] < 2**31 else np.int64
    positions = lax.broadcasted_iota(narrow, x.shape, axis)
    key = _turned(x) if descending else x
    keys = [key]
    if is_complex(x.dtype):
        real, imag = lax.real(key), lax.imag(key)
        keys = [real != real, imag != imag, key]
    *_, key, order = lax.sort((*keys, positions), axis, is_stable=True, num_keys=len(keys))
    return [_turned(key) if descending else key, lax.convert_element_type(order, np.int64)]


@lowers(prim.top_k)
def _top_k(x: Value, *, axis: int, k: int) -> list[Value]:
    key = x
    if is_inexact(x.dtype):
        # XLA orders by bits, which puts a NaN whose sign is set last, and tells the zeros apart.
        key = where(x != x, np.nan, where(x == 0, 0, x))
    order = lax.top_k(key, k, axis=axis)[1]
    values = jnp.take_along_axis(x, order, axis, mode="promise_in_bounds")
    return [values, lax.convert_element_type(order, np.int64)]


@lowers(prim.sort_integers)
def _sort_integers(x: Value, *, axis: int) -> Value:
    return lax.sort(x, axis, is_stable=False)
