"""Lowering of the primitives behind random draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from defgrad.ir import prim
from defgrad.lowering.emit import RULES, Value, lowers

RULES.update({prim.rough_erfinv: lax.erf_inv, prim.gamma_draw: lambda a, x: x})

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit
def _twenty_rounds(key0: Value, key1: Value, left: Value, right: Value) -> tuple[Value, Value]:
    """From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011."""
    schedule = [key0, key1, key0 ^ key1 ^ _PARITY]
    left, right = left + key0, right + key1
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            left = lax.add(left, right)
            high = lax.shift_left(right, np.uint32(distance))
            low = lax.shift_right_logical(right, np.uint32(32 - distance))
            right = lax.bitwise_xor(left, lax.bitwise_or(high, low))
        left = lax.add(left, schedule[block % 3])
        right = lax.add(lax.add(right, schedule[(block + 1) % 3]), np.uint32(block))
    return left, right


@lowers(prim.threefry)
def _threefry(*words: Value, rolled: bool) -> tuple[Value, ...]:
    # On a CPU, JAX's primitive is a loop that goes through memory five times.
    cipher: Callable[..., Sequence[Value]] = threefry2x32_p.bind if rolled else _twenty_rounds
    return tuple(cipher(*words))
