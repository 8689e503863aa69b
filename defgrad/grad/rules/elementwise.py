"""Derivatives of elementwise primitives. `g` is a tangent or a cotangent."""

from __future__ import annotations

import math
from collections.abc import Callable

from defgrad.grad.masks import Masked, added
from defgrad.grad.registry import (
    JVP,
    LINEAR,
    MASKS,
    VJP,
    Call,
    Derivatives,
    Masks,
    partials,
    raw,
)
from defgrad.ir import Primitive, prim
from defgrad.ir.types import is_complex
from defgrad.ops import basic, cos, cosh, exp, log, rsqrt, sign, sin, sinh, trunc, where
from defgrad.ops.special import expit
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind

PASSES = Masks.PASSES

partials(prim.fresh, lambda g, x, out: g, masks=PASSES)
partials(prim.neg, lambda g, x, out: -g, masks=PASSES)
partials(prim.add, lambda g, x, y, out: g, lambda g, x, y, out: g, masks=PASSES)
partials(prim.sub, lambda g, x, y, out: g, lambda g, x, y, out: -g, masks=PASSES)
partials(prim.mul, lambda g, x, y, out: g * y, lambda g, x, y, out: g * x)
# XLA would turn `-out / y` into `-x / y**2`, which overflows.
partials(prim.div, lambda g, x, y, out: g / y, lambda g, x, y, out: -g * (out * (1 / y)))
partials(prim.rem, lambda g, x, y, out: g, lambda g, x, y, out: -g * trunc(x / y))

for _op in (prim.fresh, prim.neg, prim.add, prim.sub):
    LINEAR[_op] = lambda node: [range(len(node.inputs))]
LINEAR[prim.mul] = lambda node: [[0], [1]]
LINEAR[prim.div] = lambda node: [[0]]
LINEAR[prim.select] = lambda node: [[1, 2]]

partials(prim.sqrt, lambda g, x, out: g * (0.5 / out))
partials(prim.exp, lambda g, x, out: g * out)
partials(prim.log, lambda g, x, out: g / x)
partials(prim.log1p, lambda g, x, out: g / (1 + x))
partials(prim.sin, lambda g, x, out: g * cos(x))
partials(prim.cos, lambda g, x, out: -g * sin(x))
partials(prim.tan, lambda g, x, out: g * (1 + out**2))
partials(prim.rsqrt, lambda g, x, out: g * (-0.5 * out**3))
partials(prim.expm1, lambda g, x, out: g * exp(x))
partials(prim.asin, lambda g, x, out: g * rsqrt((1 - x) * (1 + x)))
partials(prim.acos, lambda g, x, out: -g * rsqrt((1 - x) * (1 + x)))
partials(prim.atan, lambda g, x, out: g / (1 + x * x))
partials(prim.sinh, lambda g, x, out: g * cosh(x))
partials(prim.cosh, lambda g, x, out: g * sinh(x))
partials(prim.asinh, lambda g, x, out: g / cosh(out))
partials(prim.acosh, lambda g, x, out: g * (rsqrt(x - 1) * rsqrt(x + 1)))
partials(prim.atanh, lambda g, x, out: g / ((1 - x) * (1 + x)))
partials(prim.erf, lambda g, x, out: g * (2 / math.sqrt(math.pi) * exp(-(x**2))))
partials(prim.erfc, lambda g, x, out: g * (-2 / math.sqrt(math.pi) * exp(-(x**2))))
partials(prim.erfinv, lambda g, x, out: g * (math.sqrt(math.pi) / 2 * exp(out**2)))
partials(prim.log_expit, lambda g, x, out: g * expit(-x))
partials(
    prim.logaddexp, lambda g, x, y, out: g * expit(x - y), lambda g, x, y, out: g * expit(y - x)
)
# `out * (1 - out)` and `1 - out**2` cancel to zero in the tails.
partials(prim.expit, lambda g, x, out: g * (out * expit(-x)))
partials(prim.tanh, lambda g, x, out: g * (4 * expit(2 * x) * expit(-2 * x)))


def _integer_power(g: Array, x: Array, out: Array, *, exponent: int) -> Array:
    return basic.zeros_like(g) if exponent == 0 else g * (exponent * x ** (exponent - 1))


def _power_by_base(g: Array, x: Array, y: Array, out: Array) -> Array:
    # Only 0**0 is special: elsewhere `y - 1` must stay, for the mixed second derivative.
    return g * (y * x ** where((x == 0) & (y == 0), 1, y - 1))


partials(prim.integer_pow, _integer_power)
partials(prim.pow, _power_by_base, lambda g, x, y, out: g * (out * log(where(x == 0, 1, x))))

partials(
    prim.select,
    None,
    lambda g, *_: g,
    lambda g, *_: g,
    used=[None, lambda pred, *_: pred, lambda pred, *_: ~pred],
    masks=PASSES,
)


def _shared_at_ties(g: Array, x: Array, y: Array, out: Array) -> Array:
    return where(x == y, 0.5 * g, g)


for _op, _used in (
    (prim.maximum, [lambda x, y, out: ~(x < y), lambda x, y, out: ~(y < x)]),
    (prim.minimum, [lambda x, y, out: ~(y < x), lambda x, y, out: ~(x < y)]),
):
    partials(_op, _shared_at_ties, _shared_at_ties, used=_used, masks=PASSES)

partials(
    prim.clamp,
    *[lambda g, *_: g] * 3,
    used=[
        lambda x, low, high, out: ~((x < low) | (x > high)),
        lambda x, low, high, out: (x < low) & (low <= high),
        lambda x, low, high, out: (x > high) | (low > high),
    ],
    masks=PASSES,
)

_Map = Callable[..., Array]


def _real_linear(op: Primitive, forward: _Map, adjoint: _Map, masks: Masks = PASSES) -> None:
    """A unary primitive that changes the dtype or is not holomorphic. The maps take `(g, x)`."""
    MASKS[op] = masks
    if masks is PASSES:
        LINEAR[op] = lambda node: [[0]]

    def rule(apply: _Map) -> Callable[[Call, Derivatives], Derivatives]:
        return lambda call, given: [
            g and Masked(apply(g.value, call), g.mask, g.clean and masks is PASSES) for g in given
        ]

    JVP[op], VJP[op] = rule(forward), rule(adjoint)


def _times_i(x: Array) -> Array:
    return bind(prim.make_complex, basic.zeros_like(x), x)


def _as_input(g: Array, call: Call) -> Array:
    return basic.cast(g, call.inputs[0].dtype)


_real_linear(prim.convert, lambda t, call: basic.cast(t, call.out.dtype), _as_input)
_real_linear(prim.real, lambda t, call: t.real, _as_input)
_real_linear(prim.imag, lambda t, call: t.imag, lambda g, call: _times_i(g))
_real_linear(prim.conj, lambda t, call: t.conj(), lambda g, call: g.conj())


def _abs_tangent(t: Array, call: Call) -> Array:
    direction = sign(call.inputs[0])
    return (basic.conj(direction) * t).real if is_complex(t.dtype) else direction * t


_real_linear(prim.abs, _abs_tangent, lambda g, call: g * sign(call.inputs[0]), Masks.NEEDS)

MASKS[prim.make_complex] = PASSES
LINEAR[prim.make_complex] = lambda node: [[0, 1]]


@raw(VJP, prim.make_complex)
def _complex_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    (g,) = cotangents
    assert g is not None
    return [g._replace(value=g.value.real), g._replace(value=g.value.imag)]


@raw(JVP, prim.make_complex)
def _complex_jvp(call: Call, tangents: Derivatives) -> Derivatives:
    real, imag = tangents
    real = real and real._replace(value=basic.cast(real.value, call.out.dtype))
    return [added(real, imag and imag._replace(value=_times_i(imag.value)))]
