"""The user's JAX functions, from arrays to a list of arrays. They alone are transformed by JAX."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from defgrad.errors import GradError
from defgrad.ir import Type
from defgrad.ir.expr import Opaque
from defgrad.ir.types import as_dtype
from defgrad.lowering.devices import calling_jax
from defgrad.lowering.settings import embedding_constants

Flat: TypeAlias = Callable[..., Sequence[Any]]


def staged(
    function: Flat, types: Sequence[Type], name: str, weak: Sequence[bool] = ()
) -> dict[str, Any]:
    """The attributes of the node that calls `function`, whose Python code is run now and only now."""
    flags = weak or [False] * len(types)
    specs = [
        jax.ShapeDtypeStruct(*type, weak_type=flag) for type, flag in zip(types, flags, strict=True)
    ]
    with calling_jax():
        jaxpr = jax.make_jaxpr(lambda *xs: list(function(*xs)))(*specs)

    def call(*operands: Any) -> Any:
        return jaxpr_as_fun(jaxpr)(*operands)

    call.__name__ = name
    results = tuple(Type(x.shape, as_dtype(x.dtype)) for x in jaxpr.out_avals)
    return {"fn": Opaque(call), "results": results}


def _lowered(fn: Opaque, types: Sequence[Type]) -> Any:
    specs = [jax.ShapeDtypeStruct(*type) for type in types]
    return jax.jit(lambda *xs: fn.value(*xs), keep_unused=True).lower(*specs)


def digest(fn: Opaque, types: Sequence[Type]) -> str:
    """A hash of what `fn` lowers to. It is empty if that calls Python, or lacks some constants."""
    with calling_jax(), embedding_constants():
        text = _lowered(fn, types).as_text()
    # A constant that is left out of the text is one more argument, however JAX marks it.
    signature = text.partition("@main(")[2].partition("\n")[0]
    if "callback" in text or signature.count("%arg") != len(types):
        return ""
    return hashlib.sha256(text.encode()).hexdigest()


def flops(fn: Opaque, types: Sequence[Type]) -> float:
    """XLA's count, which takes the body of a loop once."""
    with calling_jax():
        analysis: Any = _lowered(fn, types).cost_analysis()
    return max(float((analysis or {}).get("flops", 0.0)), 0.0)


def _restricted(
    function: Flat, operands: Sequence[Any], inputs: Sequence[bool], outputs: Sequence[bool]
) -> Flat:
    """`function` from its flagged inputs to its flagged outputs."""

    def call(*chosen: Any) -> list[Any]:
        remaining = iter(chosen)
        results = function(
            *(next(remaining) if flag else x for x, flag in zip(operands, inputs, strict=True))
        )
        return list(compress(results, outputs))

    return call


def _derivative(function: Flat, types: Sequence[Type], name: str) -> dict[str, Any]:
    try:
        return staged(function, types, name)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise GradError(f"JAX cannot take `{name}` of code under `from_jax`: {error}") from error


def pulled_back(
    fn: Opaque, types: Sequence[Type], inputs: Sequence[bool], outputs: Sequence[bool]
) -> dict[str, Any]:
    """From (the operands, the flagged outputs' cotangents) to the flagged inputs' cotangents."""

    def backward(*args: Any) -> list[Any]:
        operands, cotangents = args[: len(inputs)], args[len(inputs) :]
        pullback = jax.vjp(
            _restricted(fn.value, operands, inputs, outputs), *compress(operands, inputs)
        )[1]
        # JAX transposes without conjugating.
        return [jnp.conj(x) for x in pullback([jnp.conj(g) for g in cotangents])]

    return _derivative(backward, types, f"vjp({fn})")


def pushed_forward(
    fn: Opaque, types: Sequence[Type], inputs: Sequence[bool], outputs: Sequence[bool]
) -> dict[str, Any]:
    """From (the operands, the flagged inputs' tangents) to the flagged outputs' tangents."""

    def forward(*args: Any) -> Any:
        operands, tangents = args[: len(inputs)], args[len(inputs) :]
        primals = tuple(compress(operands, inputs))
        return jax.jvp(_restricted(fn.value, operands, inputs, outputs), primals, tangents)[1]

    return _derivative(forward, types, f"jvp({fn})")


def batched(fn: Opaque, types: Sequence[Type], flags: Sequence[bool]) -> dict[str, Any]:
    return staged(jax.vmap(fn.value, [0 if flag else None for flag in flags]), types, f"vmap({fn})")
