"""NumPy's functions that we have only for traced values. Concrete ones go to NumPy itself.

In NumPy the values decide the dtype or the length of many of these results. A traced result is
assumed to be real until a run shows otherwise, and a traced zero is never trimmed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from defgrad.errors import ShapeError, TraceError
from defgrad.ir import Type
from defgrad.ir.types import COMPLEX64, is_complex, is_inexact
from defgrad.ops import linalg, names
from defgrad.ops.core import basic
from defgrad.ops.core.define import numpy_form, op
from defgrad.ops.core.effects import limit, require
from defgrad.ops.interop.counterparts import in_numpy
from defgrad.ops.numpy.histograms import histogram_of
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.assumptions import may_assume
from defgrad.tracer.intake import ArrayLike, StandIn
from defgrad.tracer.promotion import promote_types

_F = TypeVar("_F", bound=Callable[..., Any])


def _form_of(function: Any, wrap: Callable[[Any], Any] = op) -> Callable[[_F], _F]:
    def register(form: _F) -> _F:
        traced = wrap(form)

        @functools.wraps(form)
        def call(*args: Any, **kwargs: Any) -> Any:
            if any(is_traced(x) or isinstance(x, StandIn) for x in tree.leaves((args, kwargs))):
                return traced(*args, **kwargs)
            return in_numpy(function, args, kwargs, None)

        numpy_form(function)(call)
        return form

    return register


def _stays_real(is_real: Array) -> bool:
    if not is_traced(is_real):
        return bool(is_real.all())
    if assumed := may_assume():
        message = (
            "This result is complex, but the program needs it to be real. Take `.real` of it, or "
            "make the argument complex."
        )
        limit(is_real._unpadded(True), TraceError, message)
    return assumed


def real_if(is_real: Array, x: Array) -> Array:
    """The complex `x` or, until a run finds that not all of `is_real` holds, its real part."""
    return x.real if _stays_real(is_real) else x


def require_degree(leading: Array) -> None:
    message = (
        "The leading coefficient of a traced polynomial is zero, so the length of the result would "
        "depend on the data. Leave that coefficient out."
    )
    limit(leading != 0, TraceError, message)


def _polynomial(p: ArrayLike) -> Array:
    """The coefficients of `p`, without the leading ones that are known to be zero."""
    while isinstance(p, list | tuple) and len(p) > 1 and not is_traced(p[0]) and p[0] == 0:
        p = p[1:]
    vector: Array = names.atleast_1d(p)
    if vector.ndim != 1:
        raise ShapeError(f"A polynomial is a vector of coefficients, not {vector._type}.")
    if is_traced(vector):
        return vector
    return vector[next(iter(np.flatnonzero(np.asarray(vector))), -1) :]


@_form_of(np.roots)
def _roots(p: ArrayLike) -> Array:
    (c,) = basic.floating(_polynomial(p))
    if len(c) < 2:
        return c[:0]
    require_degree(c[0])
    shifts = basic.operand(np.eye(len(c) - 2, len(c) - 1), c.dtype)
    roots: Array = linalg.eigvals(basic.concatenate([(-c[1:] / c[0])[None], shifts]))
    return roots if is_complex(c.dtype) else real_if(roots.imag == 0, roots)


@_form_of(np.poly)
def _poly(seq_of_zeros: ArrayLike) -> Array:
    (given,) = basic.floating(names.atleast_1d(seq_of_zeros))
    if given.ndim > 2 or given.shape != given.shape[:1] * given.ndim:
        raise ShapeError(f"`poly` takes a vector of roots or a square matrix, not {given._type}.")
    roots = given if given.ndim == 1 else linalg.eigvals(given)

    def step(carry: list[Array], root: list[Array]) -> list[Array]:
        return [carry[0] - root[0] * basic.padded(carry[0][:-1], [(1, 0, 0)])]

    one = basic.operand(np.eye(1, len(roots) + 1)[0], roots.dtype)
    (result,) = staging.scan(step, [one], [roots], len(roots))
    if not is_complex(given.dtype):
        return result.real
    return real_if(
        (roots[:, None] == roots).sum(0) == (roots[:, None] == roots.conj()).sum(0), result
    )


@_form_of(np.polymul)
def _polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    return names.convolve(_polynomial(a1), _polynomial(a2))


@_form_of(np.polydiv)
def _polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
    top, bottom = basic.floating(names.atleast_1d(u), names.atleast_1d(v))
    if (count := len(top) - len(bottom) + 1) < 1:
        return basic.zeros(Type((1,), top.dtype)), top
    divisor = basic.padded(bottom, [(0, count - 1, 0)])

    def step(carry: list[Array], _: list[Array]) -> list[Array]:
        digit = carry[0][0] / divisor[0]
        return [basic.padded((carry[0] - digit * divisor)[1:], [(0, 1, 0)]), digit]

    rest, quotient = staging.scan(step, [top], [], count)
    return quotient, rest[: max(len(bottom) - 1, 1)]


def _in_domain(x: ArrayLike, is_outside: Callable[[Array], Array]) -> Array:
    """`x`, as a complex array if any of it is outside a function's real domain."""
    (array,) = basic.floating(x)
    if is_complex(array.dtype) or _stays_real(~is_outside(array)):
        return array
    return basic.cast(array, promote_types(array.dtype, COMPLEX64))


def _nonnegative(x: ArrayLike) -> Array:
    return _in_domain(x, lambda x: x < 0)


def _extended(name: str, is_outside: Callable[[Array], Array]) -> None:
    def form(x: ArrayLike) -> Array:
        return getattr(np, name)(_in_domain(x, is_outside))  # type: ignore[no-any-return]

    _form_of(getattr(np.emath, name))(form)


for _name in ("sqrt", "log", "log2", "log10"):
    _extended(_name, lambda x: x < 0)
for _name in ("arcsin", "arccos", "arctanh"):
    _extended(_name, lambda x: abs(x) > 1)


@_form_of(np.emath.logn)
def _logn(n: ArrayLike, x: ArrayLike) -> Array:
    return names.log(_nonnegative(x)) / names.log(_nonnegative(n))


@_form_of(np.emath.power)
def _power(x: ArrayLike, p: ArrayLike) -> Array:
    return names.pow(_nonnegative(x), p)


def _as_it_is(form: _F) -> _F:
    """For the functions that may return their argument."""
    return form


@_form_of(np.real_if_close, _as_it_is)
def _real_if_close(a: ArrayLike, tol: Any = 100) -> Array:
    x = names.asarray(a)
    if not is_complex(x.dtype):
        return x
    return real_if(abs(x.imag) < names.where(tol > 1, tol * names.finfo(x.real).eps, tol), x)


@_form_of(np.asarray_chkfinite, _as_it_is)
def _asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: Any = None) -> Array:
    x = names.asarray(a, dtype)
    if is_inexact(x.dtype):
        require(names.isfinite(x), ValueError, "An array has an infinity or a NaN, and must not.")
    return x


@_form_of(np.require, _as_it_is)
def _require(a: ArrayLike, dtype: Any = None, requirements: Any = None) -> Array:
    x = names.asarray(a, dtype)
    # NumPy copies or not, depending on a memory layout that our arrays do not have.
    return names.ascontiguousarray(x) if requirements and x.ndim else x


@_form_of(np.histogramdd)
def _histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    points = basic.operand(sample)
    # An array has a row for each point, and a list has an item for each coordinate.
    is_table = points.ndim == 2 and not isinstance(sample, list | tuple)
    data = list(points.T if is_table else names.atleast_2d(points))
    each = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(data)
    limits = [None] * len(data) if range is None else range
    if not len(data) == len(each) == len(limits):
        raise ShapeError(f"`bins` and `range` need an item for each of {len(data)} coordinates.")
    return histogram_of(data, each, limits, density, weights)
