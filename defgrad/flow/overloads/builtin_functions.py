"""Python's built-in functions, for traced values."""

from __future__ import annotations

import functools
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.flow.control.branching import choose_value
from defgrad.flow.control.iteration import marked
from defgrad.flow.control.joining import here, truth
from defgrad.flow.convert.expressions import RUNTIME
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.subscripts import either, mentions_traced, to_read
from defgrad.flow.overloads import text, type_queries
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.flow.overloads.scalar_math import MATH_FORMS, as_number
from defgrad.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, is_inexact, kind
from defgrad.ops.core import basic
from defgrad.ops.core.doubts import holding
from defgrad.ops.core.effects import limit
from defgrad.ops.core.padded import Padded, data_of
from defgrad.ops.interop.syntax import on_numbers
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import StandIn, is_array

_Function = Callable[..., Any]


def _when_traced(original: _Function, traced: _Function) -> _Function:
    return when_traced(original, traced, mentions_traced)


def _complex(real: Any, imag: Any = 0.0) -> Array:
    return as_number(real, COMPLEX128) + 1j * as_number(imag, COMPLEX128)


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if (bits := operator.index(exp)) < 0:
        return pow(operator.index(base), bits, operator.index(mod))
    result, base = 1 % mod, base % mod
    for bit in f"{bits:b}":
        result = result * result % mod
        result = result * base % mod if bit == "1" else result
    return result


def _position_of_extreme(x: Array, largest: bool) -> Array:
    """Python keeps the first item until a later one beats it, which a NaN never does nor suffers."""
    if is_inexact(x.dtype) and (data := data_of(x)).size:
        x = ops.where(x != x, data[0], x)
    return (ops.argmax if largest else ops.argmin)(x)


def _is_int(x: Any) -> bool:
    return (
        x._weak and x.dtype == INT64 if isinstance(x, Array) else type(x) is int and abs(x) < 2**63
    )


def _extreme(original: _Function, beats: Callable[[Any, Any], Any]) -> _Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        key = kwargs.get("key")
        x = _as_array(args[0]) if len(args) == 1 and key is None else None
        if isinstance(x, Array) and is_traced(x) and x.ndim == 1:
            if isinstance(x, Padded) and "default" in kwargs:
                arms = [lambda: kwargs["default"], lambda: call(args[0])]
                return choose_value(truth(x.shape[0] > 0), arms, [], here("call"))
            return _like_items(x[_position_of_extreme(x, original is max)], args[0])
        items = list(args[0]) if len(args) == 1 else list(args)
        if not items or (len(args) > 1 and "default" in kwargs):
            return original(*([items] if len(args) == 1 else args), **kwargs)
        best, best_key = items[0], items[0] if key is None else key(items[0])
        for item in items[1:]:
            item_key = item if key is None else key(item)
            wins = beats(item_key, best_key)
            if is_traced(wins) and key is None and all(map(_is_int, (item, best))):
                # As a minimum or a maximum, its range is known.
                best = best_key = on_numbers(
                    ops.maximum if original is max else ops.minimum, item, best
                )
            elif is_traced(wins):
                pick = functools.partial(either, truth(wins))
                best = tree.map(pick, item, best)
                best_key = best if key is None else pick(item_key, best_key)
            elif wins:
                best, best_key = item, item_key
        return best

    return call


def _sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    if is_traced(x := _as_array(items)):
        return _like_items(ops.sum(x, axis=0), items) + start
    return sum(marked(items), start)


def _quantifier(decisive: bool) -> _Function:
    def call(items: Iterable[Any], /) -> Any:
        if isinstance(x := _as_array(items), Array) and x.ndim == 1 and is_traced(x):
            return as_number((ops.any if decisive else ops.all)(x), BOOL)
        result: Any = not decisive
        for item in items:
            if is_traced(item):
                test = as_number(item, BOOL)
                result = result | test if decisive else result & test
            elif bool(item) is decisive:
                return decisive
        return result

    return call


def _sorted(items: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> Any:
    if isinstance(items, GrowingList) and key is None and items.ndim == 1:
        (items := items.copy()).sort(reverse=reverse)
        return items
    items = list(items)
    if key is not None or not mentions_traced(items) or not all(map(_is_scalar, items)):
        return sorted(items, key=key, reverse=reverse)
    dtype, weak = holding(items)
    together = basic.operand(items, dtype)
    if is_inexact(dtype) and len(items) > 1:
        message = (
            "`sorted` was given a NaN, which Python puts in no particular place. Use `np.sort`."
        )
        limit(together == together, TraceError, message)
    ordered = ops.sort(together, descending=bool(reverse))
    return [x._detached(weak) for x in ordered]


def _is_scalar(x: Any) -> bool:
    return is_array(x) and not getattr(x, "shape", ())


def _enumerated(arr: Any) -> Iterable[Any]:
    if not isinstance(arr, Array):
        return np.ndenumerate(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 3:
        return type_queries.type_of(*args) if len(args) == 1 else type(*args, **kwargs)
    module = {"__module__": sys._getframe(1).f_globals.get("__name__")}
    return type(args[0], args[1], module | args[2], **kwargs)


def _locals() -> dict[str, Any]:
    names = sys._getframe(1).f_locals
    return {name: value for name, value in names.items() if not name.startswith(RUNTIME)}


def python_numbers(x: Array) -> Any:
    """`x.tolist()`."""
    if x.ndim:
        return [python_numbers(row) for row in x]
    return as_number(x, {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}.get(kind(x.dtype), INT64))


def _length(x: Any, /) -> Any:
    if isinstance(x, GrowingList):
        return x.length._detached(weak=True) if is_traced(x.length) else x.length
    return x.shape[0] if isinstance(x, Padded) else len(x)


def _list(items: Any = (), /) -> Any:
    return items.copy() if isinstance(items, GrowingList) else list(items)


def _as_array(items: Any) -> Any:
    """For a function that only iterates, a `GrowingList` of arrays or numbers is their array."""
    items = items._iterated() if isinstance(items, StandIn) else items
    is_plain = isinstance(items, GrowingList) and items.form.structure is tree.LEAF
    return items._operand() if is_plain and not items.form.inner else _unlisted(items)


def _unlisted(items: Any) -> Any:
    return list(items) if isinstance(items, GrowingList) else items


def _like_items(result: Array, items: Any) -> Array:
    is_number = isinstance(items, GrowingList) and items.form.columns[0].weak
    return result._detached(weak=True) if is_number else result


def _get_attribute(owner: Any, name: str, /, *default: Any) -> Any:
    return getattr(to_read(owner, name), name, *default)


_OVERLOADS: dict[Any, _Function] = {
    **{function: _when_traced(function, form) for function, form in MATH_FORMS.items()},
    math.fsum: lambda items, /: _when_traced(math.fsum, MATH_FORMS[math.fsum])(list(items)),
    np.ndenumerate: _enumerated,
    bool: _when_traced(bool, lambda x: as_number(x, BOOL) if is_traced(x) else bool(x)),
    int: _when_traced(int, lambda x: as_number(x, INT64)),
    float: _when_traced(float, lambda x: as_number(x, FLOAT64)),
    complex: _when_traced(complex, _complex),
    min: _extreme(min, lambda new, old: new < old),
    max: _extreme(max, lambda new, old: new > old),
    len: _length,
    list: _list,
    pow: _when_traced(pow, _power),
    sum: _sum,
    any: _quantifier(True),
    all: _quantifier(False),
    sorted: _sorted,
    isinstance: type_queries.is_instance,
    hasattr: type_queries.has_attribute,
    type: _type,
    locals: _locals,
    print: text.print_in_order,
    warnings.warn: text.warn_in_order,
    getattr: _get_attribute,
    np.isscalar: lambda x: x.ndim == 0 if isinstance(x, Array) else np.isscalar(x),
}


for _function, _stand_in in _OVERLOADS.items():
    register(_function, _stand_in)
