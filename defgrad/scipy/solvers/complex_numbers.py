"""Complex vectors as real ones of twice the length, which is what the solvers work on."""

from __future__ import annotations

from collections.abc import Callable

from defgrad.compiler.transforms.implicit import root
from defgrad.ir import Type, prim
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind


def as_real(y: Array) -> Array:
    """`y` as a real vector: its real parts and then, if it has any, its imaginary ones."""
    y = basic.flat(y)
    return basic.concatenate([y.real, y.imag]) if is_complex(y.dtype) else y


def as_complex(y: Array) -> Array:
    half = y.shape[-1] // 2
    return bind(prim.make_complex, y[..., :half], y[..., half:])


def restored(y: Array, like: Type) -> Array:
    """The inverse of `as_real`."""
    return basic.reshape(as_complex(y) if is_complex(like.dtype) else y, like.shape)


def root_of_any(
    x: Array, residual: Callable[[Array], Array], converged: Array | None = None
) -> Array:
    """`root` for an array of any shape, real or complex."""
    if converged is not None and converged.ndim:
        converged = basic.concatenate([basic.flat(converged)] * (1 + is_complex(x.dtype)))
    vector = root(as_real(x), lambda y: as_real(residual(restored(y, x._type))), None, converged)
    return restored(vector, x._type)
