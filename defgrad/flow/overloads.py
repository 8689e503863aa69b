"""Python's built-in functions, for traced values."""

from __future__ import annotations

import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.flow import standins, text
from defgrad.flow.branching import truth
from defgrad.flow.expressions import RUNTIME
from defgrad.flow.iteration import marked, require_inner_iterator
from defgrad.flow.scalar_math import MATH_FORMS, as_number
from defgrad.flow.subscripts import either, mentions_traced
from defgrad.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, kind
from defgrad.ops import basic
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import is_array
from defgrad.tracer.promotion import joined

_Function = Callable[..., Any]


def _when_traced(original: _Function, traced: _Function) -> _Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return (traced if mentions_traced(args) else original)(*args, **kwargs)

    return call


def _complex(real: Any, imag: Any = 0.0) -> Array:
    return as_number(real, COMPLEX128) + 1j * as_number(imag, COMPLEX128)


def _extreme(original: _Function, beats: Callable[[Any, Any], Any]) -> _Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        key = kwargs.get("key")
        if len(args) == 1 and is_traced(args[0]) and args[0].ndim == 1 and key is None:
            position = (ops.argmax if original is max else ops.argmin)(args[0])
            return args[0][position]
        items = list(args[0]) if len(args) == 1 else list(args)
        if not items or (len(args) > 1 and "default" in kwargs):
            return original(*([items] if len(args) == 1 else args), **kwargs)
        best, best_key = items[0], items[0] if key is None else key(items[0])
        for item in items[1:]:
            item_key = item if key is None else key(item)
            wins = beats(item_key, best_key)
            if is_traced(wins):
                pick = functools.partial(either, truth(wins))
                best = tree.map(pick, item, best)
                best_key = best if key is None else pick(item_key, best_key)
            elif wins:
                best, best_key = item, item_key
        return best

    return call


def _sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    return ops.sum(items, axis=0) + start if is_traced(items) else sum(marked(items), start)


def _quantifier(decisive: bool) -> _Function:
    def call(items: Iterable[Any], /) -> Any:
        if isinstance(items, Array) and items.ndim == 1 and is_traced(items):
            return as_number((ops.any if decisive else ops.all)(items), BOOL)
        result: Any = not decisive
        for item in items:
            if is_traced(item):
                test = as_number(item, BOOL)
                result = result | test if decisive else result & test
            elif bool(item) is decisive:
                return decisive
        return result

    return call


def _sorted(items: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(items)
    if key is not None or not mentions_traced(items) or not all(map(_is_scalar, items)):
        return sorted(items, key=key, reverse=reverse)
    dtype, weak = joined((x.dtype, x._weak) for x in map(basic.weak_operand, items))
    ordered = ops.sort(basic.operand(items, dtype), descending=bool(reverse))
    return [x._detached(weak) for x in ordered]


def _is_scalar(x: Any) -> bool:
    return is_array(x) and not getattr(x, "shape", ())


def _enumerated(arr: Any) -> Iterable[Any]:
    if not isinstance(arr, Array):
        return np.ndenumerate(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 3:
        return standins.type_of(*args) if len(args) == 1 else type(*args, **kwargs)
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


def _next(iterator: Any, /, *default: Any) -> Any:
    require_inner_iterator(iterator)
    return next(iterator, *default)


OVERLOADS: dict[Any, _Function] = {
    **{function: _when_traced(function, form) for function, form in MATH_FORMS.items()},
    math.fsum: lambda items, /: _when_traced(math.fsum, MATH_FORMS[math.fsum])(list(items)),
    np.ndenumerate: _enumerated,
    bool: _when_traced(bool, lambda x: as_number(x, BOOL) if is_traced(x) else bool(x)),
    int: _when_traced(int, lambda x: as_number(x, INT64)),
    float: _when_traced(float, lambda x: as_number(x, FLOAT64)),
    complex: _when_traced(complex, _complex),
    min: _extreme(min, lambda new, old: new < old),
    max: _extreme(max, lambda new, old: new > old),
    sum: _sum,
    any: _quantifier(True),
    all: _quantifier(False),
    sorted: _sorted,
    isinstance: standins.is_instance,
    hasattr: standins.has_attribute,
    type: _type,
    locals: _locals,
    print: text.print_in_order,
    warnings.warn: text.warn_in_order,
    next: _next,
    np.isscalar: lambda x: x.ndim == 0 if isinstance(x, Array) else np.isscalar(x),
}
