"""Masked arrays that have met traced values.

What lies under a mask is often NaN, which would reach the gradient. So it is replaced before each
operation, and the data under the mask of a result are not NumPy's.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from defgrad import ops
from defgrad.errors import DTypeError, TraceError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.ir.types import BOOL, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.effects import limit
from defgrad.ops.core.padded import first_padded
from defgrad.scipy.binding import COVERED
from defgrad.scipy.wrappers import Wrapper, is_known
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import STAND_INS

_TINY = np.finfo(float).tiny


def _overflows(x: Any, y: Any) -> Any:
    return (y == 0) | (abs(x) * _TINY >= abs(y))


#: For a ufunc, the operands at which NumPy masks its result.
_OUTSIDE: dict[Any, Callable[..., Any]] = {
    np.sqrt: lambda x: x < 0,
    np.tan: lambda x: abs(np.cos(x)) < 1e-35,
    np.arccosh: lambda x: x < 1,
    np.arctanh: lambda x: abs(x) > 1 - 1e-15,
    **dict.fromkeys([np.log, np.log2, np.log10], lambda x: x <= 0),
    **dict.fromkeys([np.arcsin, np.arccos], lambda x: abs(x) > 1),
    np.divide: _overflows,
    np.floor_divide: _overflows,
    np.remainder: _overflows,
    np.fmod: _overflows,
}
_ON_SHAPES = (np.shape, np.ndim, np.size, np.ravel, np.reshape)


class TracedMasked(Wrapper):
    _plain = np.ma.MaskedArray
    _way_out = "Work on `x.filled(...)` and `np.ma.getmaskarray(x)`."

    def __init__(self, data: Any, mask: Any) -> None:
        self._data, self._mask = data, mask

    def _reaches(self) -> object:
        return self._data, self._mask

    def _operand(self) -> NoReturn:
        raise DTypeError(f"A masked array would lose its mask here. {self._way_out}")

    def _apply(self, ufunc: Any, inputs: Sequence[Any], finite: bool = False, **kwargs: Any) -> Any:
        if ufunc.signature or ufunc.nout > 1:
            self._refuse(f"`np.{ufunc.__name__}`")
        data = [x._data if type(x) is TracedMasked else basic.weak_operand(x) for x in inputs]
        if (padded := first_padded(data)) is not None:
            padded.refuse("a masked array")
        mask = functools.reduce(operator.or_, [x._mask for x in inputs if type(x) is TracedMasked])
        if ufunc in _OUTSIDE:
            mask = mask | _OUTSIDE[ufunc](*data)
        if finite:
            mask = mask | ~ops.isfinite(ufunc(*data))
        mask = ops.broadcast_to(mask, basic.common_shape(*(x.shape for x in data)))
        harmless = 2 if ufunc is np.arccosh else 0.5
        safe = [
            ops.where(mask, harmless if is_inexact(x.dtype) else x.dtype.type(1), x)
            if is_traced(x) or not x._weak
            else x
            for x in data
        ]
        dtype = ufunc(*(x if x._weak else np.ones(0, x.dtype) for x in data), **kwargs).dtype
        return _made(ops.astype(ufunc(*safe, **kwargs), dtype), mask)

    def _elementwise(self, function: Callable[[Array], Array]) -> Any:
        return _made(function(self.filled(1)), self._mask)

    def _operator(self, ufunc: Any, *inputs: Any) -> Any:
        # These operators, unlike the ufuncs behind them, also mask what is not finite.
        finite = ufunc in (np.divide, np.floor_divide, np.remainder, np.power)
        return self._apply(ufunc, [_twin(x) if _is_masked(x) else x for x in inputs], finite)

    def _become(self, other: Any) -> Any:
        if hasattr(self, "_data"):
            self._refuse("operators that work in place, such as `+=`")
        return super()._become(other)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _ON_SHAPES[:3]:
            return function(self._data, *args[1:], **kwargs)
        if function in _ON_SHAPES:
            return self._rearranged(lambda x: function(x, *args[1:], **kwargs))
        return super().__array_function__(function, types, args, kwargs)

    shape = property(lambda self: self._data.shape)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    dtype = property(lambda self: self._data.dtype)
    mask = property(lambda self: ops.copy(self._mask))
    T = property(lambda self: self.transpose())

    def _rearranged(self, move: Callable[[Array], Array]) -> Any:
        return _made(ops.copy(move(self._data)), ops.copy(move(self._mask)))

    def __getitem__(self, index: Any) -> Any:
        return self._rearranged(lambda x: x[index])

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        self._refuse("writes")

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def filled(self, fill_value: Any = None) -> Array:
        if fill_value is None:
            self._refuse("`filled` without a value")
        return ops.where(self._mask, basic.operand(fill_value, self.dtype), self._data)

    def compressed(self) -> Array:
        return self._data[~self._mask]  # type: ignore[no-any-return]

    def count(self, axis: Any = None, keepdims: bool = False) -> Array:
        return ops.sum(~self._mask, axis=axis, keepdims=keepdims)

    def _reduced(self, data: Array, axis: Any, out: Any, keepdims: bool, least: Any = 1) -> Any:
        if out is not None:
            self._refuse("`out=`")
        return _made(data, self.count(axis, keepdims) < least)

    def _mean(self, axis: Any, dtype: Any, keepdims: bool) -> Array:
        total = ops.sum(self.filled(0), axis=axis, dtype=dtype, keepdims=keepdims)
        return total / ops.maximum(self.count(axis, keepdims), 1)

    def mean(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        return self._reduced(self._mean(axis, dtype, keepdims), axis, out, keepdims)

    def var(
        self,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
    ) -> Any:
        deviations = ops.where(self._mask, 0, self.filled(0) - self._mean(axis, dtype, True))
        squares = ops.sum((deviations * deviations.conj()).real, axis=axis, keepdims=keepdims)
        freedom = self.count(axis, keepdims) - ddof
        variance = squares / ops.where(freedom > 0, freedom, 1)
        return self._reduced(variance, axis, out, keepdims, ddof + 1)

    def std(self, *args: Any, **kwargs: Any) -> Any:
        return np.sqrt(self.var(*args, **kwargs))

    def _extreme(self, is_largest: bool) -> Array:
        """The data, with what can never be the largest, or the smallest, under the mask."""
        low, high = (-np.inf, np.inf) if is_inexact(self.dtype) else basic.extremes(self.dtype)
        return self.filled(low if is_largest else high)

    def argmax(self, axis: Any = None, out: None = None, **options: Any) -> Array:
        return np.argmax(self._extreme(True), axis, out, **options)  # type: ignore[no-any-return]

    def argmin(self, axis: Any = None, out: None = None, **options: Any) -> Array:
        return np.argmin(self._extreme(False), axis, out, **options)  # type: ignore[no-any-return]

    def cumsum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        sums: Any = np.cumsum(self.filled(0), axis, dtype, out)
        return _made(sums, self._mask.reshape(sums.shape))

    def astype(self, dtype: Any) -> Any:
        return _made(ops.astype(self._data, dtype), self._mask)


def _reduction(name: str, neutral: Callable[[TracedMasked], Array]) -> None:
    def method(
        x: TracedMasked,
        axis: Any = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        result = getattr(np, name)(neutral(x), axis=axis, keepdims=keepdims, **options)
        return x._reduced(result, axis, out, keepdims)

    setattr(TracedMasked, name, method)


def _rearrangement(name: str) -> None:
    def method(x: TracedMasked, *args: Any, **kwargs: Any) -> Any:
        return x._rearranged(operator.methodcaller(name, *args, **kwargs))

    setattr(TracedMasked, name, method)


for _name, _value in {"sum": 0, "prod": 1, "any": 0, "all": 1}.items():
    _reduction(_name, operator.methodcaller("filled", _value))
for _name in ("max", "min"):
    _reduction(_name, operator.methodcaller("_extreme", _name == "max"))
for _name in ("ravel", "flatten", "reshape", "squeeze", "transpose"):
    _rearrangement(_name)


def _made(data: Array, mask: Array) -> Any:
    """A masked array or, as in NumPy, a plain scalar or `np.ma.masked`."""
    if data.ndim:
        if (padded := first_padded([data])) is not None:
            padded.refuse("a masked array")
        return TracedMasked(data, mask)
    if not is_traced(mask) and mask:
        return np.ma.masked
    message = "This scalar is masked, which a traced one cannot be. Use `x.filled(...)` first."
    limit(~mask, TraceError, message)
    return data


def _is_masked(x: Any) -> bool:
    return isinstance(x, np.ma.MaskedArray | TracedMasked)


def _twin(x: Any) -> TracedMasked:
    if type(x) is TracedMasked:
        return x
    if _is_masked(x):
        return TracedMasked(basic.operand(np.asarray(x.data)), basic.operand(np.ma.getmaskarray(x)))
    data = ops.array(x)
    return TracedMasked(data, ops.zeros_like(data, dtype=BOOL))


def _masked_where(condition: Any, a: Any, copy: bool = True) -> Any:
    x = _twin(a)
    more = _twin(condition).astype(BOOL).filled(True) if _is_masked(condition) else condition
    return _made(x._data, x._mask | ops.broadcast_to(basic.operand(more, BOOL), x.shape))


def _masked_array(data: Any, mask: Any = False, dtype: Any = None, copy: bool = False) -> Any:
    x = _twin(data)
    return _masked_where(mask, x if dtype is None else x.astype(dtype))


def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    x = _twin(a)
    if weights is None:
        return x.mean(axis)
    if np.shape(weights := _twin(weights)) != x.shape:
        x._refuse("weights of another shape")
    return (x * weights).sum(axis) / _masked_where(x._mask, weights).sum(axis)


class _MaskedAdapter(tree.Adapter):
    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]]:
        return None, {"data": node._data, "mask": node._mask}

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        if all(map(is_known, children.values())):
            return np.ma.MaskedArray(np.array(children["data"]), np.array(children["mask"]))
        return TracedMasked(**children)


def _by_method(name: str) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: getattr(_twin(a), name)(*args, **kwargs)


def _by_ufunc(ufunc: Any) -> Callable[..., Any]:
    finite = ufunc in _OUTSIDE or ufunc is np.power
    return lambda a, *others: _twin(a)._apply(ufunc, [*map(_twin, (a, *others))], finite)


def _by_comparison(compare: Any) -> Callable[..., Any]:
    return lambda x, value, copy=True: _masked_where(compare(_twin(x)._data, value), x)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "masked_array": _masked_array,
    "array": lambda data, dtype=None, *, mask=False, copy=False: _masked_array(data, mask, dtype),
    "masked_where": _masked_where,
    "masked_invalid": lambda a, copy=True: _masked_where(~ops.isfinite(_twin(a)._data), a),
    "getmaskarray": lambda arr: _twin(arr).mask,
    "is_masked": lambda x: _twin(x)._mask.any(),
    "average": _average,
    **{
        f"masked_{name}": _by_comparison(getattr(np, name))
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    },
    **{
        name: _by_method(name)
        for name in (
            *("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "count"),
            *("argmax", "argmin", "cumsum", "filled", "compressed"),
        )
    },
    **{
        name: _by_ufunc(getattr(np, name))
        for name in (
            *("add", "subtract", "multiply", "divide", "power", "abs", "exp", "sqrt", "log"),
            *("log2", "log10", "sin", "cos", "tan", "tanh", "arcsin", "arccos", "arctan", "hypot"),
        )
    },
}


def _refusal(name: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: TracedMasked(None, None)._refuse(f"`np.ma.{name}`")


STAND_INS[np.ma.MaskedArray], tree.ADAPTERS[TracedMasked] = _twin, _MaskedAdapter
COVERED += [f"numpy.ma.{name}" for name in _FUNCTIONS]
# The others read private attributes, and would take a traced array to have no mask.
for _name in [*np.ma.__all__, *_FUNCTIONS]:
    if callable(_function := getattr(np.ma, _name)) and _function is not getattr(np, _name, None):
        _stand_in = _FUNCTIONS.get(_name) or _refusal(_name)
        register(_function, when_traced(_function, _stand_in, mentions_traced))
register(
    np.ma.MaskedArray.__getitem__,
    when_traced(np.ma.MaskedArray.__getitem__, _by_method("__getitem__"), mentions_traced),
)
