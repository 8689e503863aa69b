"""Python's built-in functions and `math`, for traced values."""

from __future__ import annotations

import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.errors import DTypeError, ShapeError, TraceError
from defgrad.flow import standins, text
from defgrad.flow.branching import truth
from defgrad.flow.expressions import RUNTIME
from defgrad.flow.iteration import require_inner_iterator
from defgrad.flow.subscripts import either, mentions_traced
from defgrad.ir import DType
from defgrad.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, is_complex, kind
from defgrad.ops import basic
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import is_array
from defgrad.tracer.promotion import joined

_Function = Callable[..., Any]


def _number(x: Any, dtype: DType) -> Array:
    """`x` as the Python number that is stored as `dtype`."""
    array = basic.weak_operand(x)
    if array.size != 1:
        raise ShapeError(f"Only one element can become a Python number, not all of {array._type}.")
    if is_complex(array.dtype) and dtype not in (COMPLEX128, BOOL):
        raise DTypeError("A complex value cannot become a real number. Take `.real` first.")
    return basic.cast(basic.reshape(array, ()), dtype)._detached(weak=True)


def _when_traced(original: _Function, traced: _Function) -> _Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return (traced if mentions_traced(args) else original)(*args, **kwargs)

    return call


def _complex(real: Any, imag: Any = 0.0) -> Array:
    return _number(real, COMPLEX128) + 1j * _number(imag, COMPLEX128)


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
    return ops.sum(items, axis=0) + start if is_traced(items) else sum(items, start)


def _quantifier(decisive: bool) -> _Function:
    def call(items: Iterable[Any], /) -> Any:
        if isinstance(items, Array) and items.ndim == 1 and is_traced(items):
            return _number((ops.any if decisive else ops.all)(items), BOOL)
        result: Any = not decisive
        for item in items:
            if is_traced(item):
                test = _number(item, BOOL)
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
    return _number(x, {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}.get(kind(x.dtype), INT64))


def _next(iterator: Any, /, *default: Any) -> Any:
    require_inner_iterator(iterator)
    return next(iterator, *default)


def _log(x: Array, base: Array | None = None) -> Array:
    return ops.log(x) if base is None else ops.log(x) / ops.log(base)


_MATH_FORMS: dict[str, _Function] = {
    "log": _log,
    "floor": lambda x: basic.cast(ops.floor(x), INT64),
    "ceil": lambda x: basic.cast(ops.ceil(x), INT64),
    "trunc": lambda x: basic.cast(x, INT64),
    "fabs": ops.abs,
    "fsum": ops.sum,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "hypot": lambda *xs: functools.reduce(ops.hypot, xs[1:], ops.abs(xs[0])),
    "dist": lambda p, q: ops.linalg.norm(p - q),
    "remainder": lambda x, y: x - y * ops.round(x / y),
}
_MATH_NAMES = {"lgamma": "gammaln"}
#: These take or give integers, which must not pass through a float.
_INTEGER_MATH = frozenset({"factorial", "comb", "perm", "gcd", "lcm", "isqrt", "ldexp", "frexp"})


def _named(name: str) -> Any:
    return getattr(ops, name, None) or getattr(ops.special, name, None)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
    a, b = _number(a, FLOAT64), _number(b, FLOAT64)
    limit = ops.maximum(rel_tol * ops.maximum(abs(a), abs(b)), abs_tol)
    return _number((a == b) | ((abs(a - b) <= limit) & ops.isfinite(limit)), BOOL)


def _math(name: str) -> _Function:
    def call(*args: Any) -> Array:
        function = _MATH_FORMS.get(name) or _named(_MATH_NAMES.get(name, name))
        if function is None or name in _INTEGER_MATH:
            for traced in filter(is_traced, args):
                specialise_on(traced)
            raise TraceError(f"`math.{name}` cannot take a traced value. Use `dg` functions.")
        whole = name in ("fsum", "dist")
        operands = [basic.operand(x, FLOAT64) if whole else _number(x, FLOAT64) for x in args]
        results = function(*(x._detached(weak=False) for x in operands))
        return tree.map(lambda x: x._detached(weak=True), results)  # type: ignore[no-any-return]

    return call


OVERLOADS: dict[Any, _Function] = {
    **{
        function: _when_traced(function, _math(name))
        for name, function in vars(math).items()
        if callable(function) and not name.startswith("_") and name != "prod"
    },
    math.isclose: _when_traced(math.isclose, _isclose),
    bool: _when_traced(bool, lambda x: _number(x, BOOL) if is_traced(x) else bool(x)),
    int: _when_traced(int, lambda x: _number(x, INT64)),
    float: _when_traced(float, lambda x: _number(x, FLOAT64)),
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
