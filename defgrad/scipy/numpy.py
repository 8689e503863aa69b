"""Overloads of the parts of NumPy that its own protocols do not reach."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.scipy.binding import COVERED, unsupported
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import WEAK_DTYPES

COVERED += [f"numpy.{name}" for name in ("r_", "c_", "fromiter", "poly1d")]


def _spaced(part: slice) -> Any:
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, complex):
        return ops.linspace(start, part.stop, int(abs(step)))
    return ops.arange(start, part.stop, step)


@op
def _joined(joiner: Any, key: Any) -> Array:
    """`np.r_[key]` and `np.c_[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    axis, ndmin, place = joiner.axis, joiner.ndmin, joiner.trans1d
    if isinstance(items[0], str):
        if (directive := items.pop(0)) in ("r", "c"):
            unsupported("numpy.r_", repr(directive), "It makes an `np.matrix`. Use `[None]`.")
        given = [int(x) for x in directive.split(",")]
        axis, ndmin, place = given + [axis, ndmin, place][len(given) :]
    items = [_spaced(x) if isinstance(x, slice) else x for x in items]
    dtype = basic.common_dtype(*items)
    parts = []
    for item in items:
        x = basic.operand(item, dtype) if type(item) in WEAK_DTYPES else ops.asarray(item, dtype)
        # `place` is where the item's own axes go among those that are added.
        added = max(ndmin - x.ndim, 0)
        before = place + added + 1 if place < 0 else place
        parts.append(x[(None,) * before + (...,) + (None,) * (added - before)] if added else x)
    return ops.concatenate(parts, axis)


_subscript = type(np.r_).__getitem__
register(_subscript, when_traced(_subscript, _joined, mentions_traced))


def _fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, **options: Any) -> Any:
    if (count := operator.index(count)) < 0 and isinstance(iter, Array):
        items: Any = iter._operand() if isinstance(iter, GrowingList) else iter
    else:
        items = list(iter if count < 0 else itertools.islice(iter, count))
    if not mentions_traced(items):
        return np.fromiter(items, dtype, count, **options)
    if count >= 0 and len(items) < count:
        raise ArgumentError(f"`fromiter` needs {count} items, but the iterator has {len(items)}.")
    result, kind = ops.array(items, np.dtype(dtype).base), np.dtype(dtype)
    if result.shape[1:] != kind.shape:
        raise ShapeError(f"`fromiter` needs items of shape {kind.shape}, not {result.shape[1:]}.")
    return result


register(np.fromiter, _fromiter)


def _poly1d(c_or_r: Any, r: bool = False, variable: str | None = None) -> Any:
    """NumPy's own class, whose methods mostly call functions that take our arrays."""
    c: Any = _coefficients(c_or_r)
    c = np.poly(c) if r else ops.atleast_1d(c)
    if not is_traced(c):
        return np.poly1d(np.asarray(c), variable=variable)
    if c.ndim > 1:
        raise ShapeError(f"A polynomial is a vector of coefficients, not {c._type}.")
    result = object.__new__(np.poly1d)
    vars(result).update(coeffs=c, _variable=variable or "x")
    return result


def _coefficients(p: Any) -> Array:
    return basic.operand(p.coeffs if isinstance(p, np.poly1d) else p)


def _on_coefficients(name: str, function: Callable[..., Any]) -> None:
    def method(p: Any, *args: Any, **kwargs: Any) -> Any:
        others = [x.coeffs if isinstance(x, np.poly1d) else x for x in args]
        return _poly1d(function(_coefficients(p), *others, **kwargs))

    original = getattr(np.poly1d, name)
    register(original, when_traced(original, method, _holds_traced))


def _holds_traced(values: Any) -> bool:
    return mentions_traced([x.coeffs if isinstance(x, np.poly1d) else x for x in values])


register(np.poly1d, when_traced(np.poly1d, _poly1d, _holds_traced))
for _name, _function in {
    **dict.fromkeys(["__add__", "__radd__"], ops.polyadd),
    **dict.fromkeys(["__mul__", "__rmul__"], np.polymul),
    "__sub__": ops.polysub,
    "__rsub__": lambda p, q: ops.polysub(q, p),
    "deriv": lambda p, m=1: ops.polyder(p, m) if len(p) > m else 0 * p[:1],
    "integ": ops.polyint,
}.items():
    _on_coefficients(_name, _function)
