"""Unit vectors, and the angles between them. Norms of 16-bit floats are taken in float32."""

from __future__ import annotations

from defgrad.ops.core import basic
from defgrad.ops.core.basic import Axes
from defgrad.ops.core.define import op
from defgrad.ops.core.logic import where
from defgrad.ops.linalg.norms import relative, vector_norm
from defgrad.ops.nn.arguments import real_floats, setting
from defgrad.tracer.array import Array
from defgrad.tracer.intake import ArrayLike

__all__ = ["cosine_similarity", "normalize"]


def _vector_axes(ndim: int, axis: Axes) -> tuple[int, ...]:
    """A scalar counts as a vector of one element."""
    axes = basic.many_axes(axis, max(ndim, 1))
    return tuple(sorted(axes)) if ndim else ()


def _unit(x: Array, p: float, axes: tuple[int, ...], eps: ArrayLike) -> Array:
    x = basic.widened(x)
    norm = vector_norm(x, axis=axes, ord=p)
    floor = setting("eps", eps, norm.dtype, 0)
    return relative(x, where(norm < floor, floor, norm), axes)


@op
def normalize(input: ArrayLike, p: float = 2.0, axis: Axes = 1, eps: ArrayLike = 1e-12) -> Array:
    """`input / max(norm, eps)`, with the `p`-norm along `axis`, which may be several axes.

    >>> dg.nn.normalize([[3.0, 4.0], [0.0, 0.0]]).tolist()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    (x,) = basic.promote(input, inexact=True)
    return basic.cast(_unit(x, p, _vector_axes(x.ndim, axis), eps), x.dtype)


@op
def cosine_similarity(x1: ArrayLike, x2: ArrayLike, axis: int = 1, eps: ArrayLike = 1e-8) -> Array:
    """The cosine of the angle between the vectors along `axis` of `x1` and `x2`, which broadcast.

    Each vector is divided by `max(norm, eps)`, so a zero vector gives 0 and a finite gradient.
    """
    given = real_floats("cosine_similarity", x1, x2)
    common = basic.common_shape(*(x.shape for x in given))
    axes = _vector_axes(len(common), axis)

    def unit(x: Array) -> Array:
        # Only the vectors' own axis is broadcast first, so that all pairs share their norms.
        own = (1,) * (len(common) - x.ndim) + x.shape
        shape = tuple(common[i] if i in axes else size for i, size in enumerate(own))
        return _unit(basic.broadcast(x, shape), 2, axes, eps)

    return basic.cast(basic.total(unit(given[0]) * unit(given[1]), axes), given[0].dtype)
