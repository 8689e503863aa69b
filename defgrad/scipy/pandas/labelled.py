"""What a traced Series and a traced DataFrame share: arithmetic, and reductions that skip NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.ir.types import FLOAT64, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.effects import limit
from defgrad.scipy.wrappers import Wrapper
from defgrad.tracer.array import Array
from defgrad.tracer.intake import stood_in


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc" and dtype.char not in "gG"


class Keyed:
    """An index, or a frame of text, as a part of a cache key."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Keyed) or type(self.value) is not type(other.value):
            return False
        a, b = self.value, other.value
        return a is b or bool(a.identical(b) if isinstance(a, pd.Index) else a.equals(b))


class Chosen:
    """The labels that a traced mask has chosen. Nothing is known of them but which mask it was."""

    def __init__(self, mask: Array) -> None:
        self._node = mask._now()._value

    def equals(self, other: Any) -> bool:
        return isinstance(other, Chosen) and self._node is other._node


def require_aligned(a: Any, b: Any) -> None:
    if not (a is b or (isinstance(a, Chosen) == isinstance(b, Chosen) and a.equals(b))):
        raise TraceError(
            "These pandas objects have different labels, and traced values cannot be aligned by "
            "label. Align them first, with `a.align(b)` or `reindex`, or use `.to_numpy()`."
        )


class Accessor:
    """`.loc` or `.iloc`."""

    def __init__(self, owner: Labelled, name: str) -> None:
        self._owner, self._name = owner, name

    def __getitem__(self, key: Any) -> Any:
        return self._owner._located(self._name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._owner._refuse(f"writes through `.{self._name}`")


class Labelled(Wrapper):
    _way_out = "Do that outside the function, or work on `.to_numpy()`."
    #: pandas' operators give way to an operand of higher priority.
    __pandas_priority__ = 5000

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """A library that tests for pandas' classes must not take this for something else."""
        return self._plain

    def _elementwise(self, function: Callable[[Array], Array]) -> Any:
        return self._like(function(self._operand()))

    def _like(self, values: Array) -> Any:
        """Other values under the same labels."""
        raise NotImplementedError

    def _beside(self, other: Any) -> Any:
        """The values of an operand, whose labels must be ours."""
        raise NotImplementedError

    def _folded(self, fold: Callable[[Array, Any], Array], axis: Any) -> Any:
        """`fold(values, axis)`, under the labels of the axis that remains."""
        raise NotImplementedError

    def _located(self, accessor: str, key: Any) -> Any:
        raise NotImplementedError

    def _apply(self, ufunc: Any, inputs: Sequence[Any], **kwargs: Any) -> Any:
        if ufunc is np.matmul:
            return _product(*inputs)
        first = max((x for x in inputs if isinstance(x, Labelled)), key=lambda x: x.ndim)
        values = [first._beside(x) for x in inputs]
        if ufunc in (np.floor_divide, np.remainder) and not is_inexact(basic.common_dtype(*values)):
            message = "pandas makes floats of integers divided by zero. Use `astype(float)` first."
            limit(ops.not_equal(values[1], 0), TraceError, message)
        result = ufunc(*values, **kwargs)
        results = [first._like(x) for x in (result if ufunc.nout > 1 else [result])]
        if first.ndim == 1 and any(
            isinstance(x, Labelled) and x.name != first.name for x in inputs
        ):
            results = [x.rename(None) for x in results]
        return tuple(results) if ufunc.nout > 1 else results[0]

    def _require_plain(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if value is not None and value is not False:
                self._refuse(f"`{name}=`")

    values = property(lambda self: self._operand())
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self._operand().size)
    iloc = property(lambda self: Accessor(self, "iloc"))
    loc = property(lambda self: Accessor(self, "loc"))

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Array:
        return ops.array(self._operand(), dtype)

    def astype(self, dtype: Any) -> Any:
        return self._like(self.to_numpy(dtype))

    def dot(self, other: Any) -> Any:
        return self @ other

    def abs(self) -> Any:
        return abs(self)

    def isna(self) -> Any:
        return self._like(ops.isnan(self._operand()))

    def notna(self) -> Any:
        return ~self.isna()

    isnull, notnull = isna, notna

    def where(self, cond: Any, other: Any = np.nan) -> Any:
        cond, other = map(self._beside, stood_in([self, cond, other])[1:])
        return self._like(ops.where(cond, self._operand(), other))

    def fillna(self, value: Any) -> Any:
        return self.where(self.notna(), value) if is_inexact(self._operand().dtype) else self.copy()

    def clip(self, lower: Any = None, upper: Any = None, **options: Any) -> Any:
        self._require_plain(options)
        result = self.copy()
        if lower is not None:
            result = result.where(~(result < lower), lower)
        return result if upper is None else result.where(~(result > upper), upper)

    def round(self, decimals: int = 0, **options: Any) -> Any:
        self._require_plain(options)
        return self._like(ops.round(self._operand(), decimals))

    def shift(self, periods: int = 1) -> Any:
        x, (periods,) = self._operand(), basic.as_shape(periods)
        source = np.arange(len(self)) - periods
        is_inside = ((source >= 0) & (source < len(self))).reshape(-1, *[1] * (x.ndim - 1))
        return self._like(ops.where(is_inside, ops.roll(x, periods, 0), np.nan))

    def diff(self, periods: int = 1) -> Any:
        if self._operand().dtype.kind == "b":
            self._refuse("`diff` of bools")
        return self - self.shift(periods)

    def count(self, axis: Any = 0) -> Any:
        return self.notna().sum(axis)

    def quantile(self, q: Any = 0.5) -> Any:
        if np.ndim(q):
            self._refuse("several quantiles at once")
        return self._folded(lambda x, axis: ops.nanquantile(x, q, axis=axis), 0)


def _product(x: Any, y: Any) -> Any:
    """`x @ y`. It keeps the outer labels of its operands."""
    left, right = (z.axes if isinstance(z, Labelled) else None for z in (x, y))
    if left and right:
        require_aligned(left[-1], right[0])
    values = basic.operand(x) @ basic.operand(y)
    frames = [z for z in (x, y) if isinstance(z, Labelled) and z.ndim == 2]
    if not frames:
        return values
    rows, columns = left[:-1] if left else [], right[1:] if right else []
    return frames[0]._labelled(values, rows, columns)


def _skipping(name: str, x: Array, axis: Any, **options: Any) -> Array:
    if name in ("any", "all"):
        return getattr(ops, name)(ops.where(x != x, name == "all", x != 0), axis=axis)  # type: ignore[no-any-return]
    if name in ("max", "min") and not is_inexact(x.dtype):
        return getattr(ops, name)(x, axis=axis)  # type: ignore[no-any-return]
    return getattr(ops, f"nan{name}")(x, axis=axis, **options)  # type: ignore[no-any-return]


def _reduction(
    self: Labelled, name: str, axis: Any = 0, skipna: bool = True, **options: Any
) -> Any:
    own = {"ddof": options.pop("ddof", 1)} if name in ("std", "var") else {}
    self._require_plain(options)

    def fold(x: Array, axis: Any) -> Array:
        x = basic.cast(x, FLOAT64) if name == "median" and not is_inexact(x.dtype) else x
        reduce = functools.partial(_skipping, name) if skipna else getattr(ops, name)
        result = reduce(x, axis=axis, **own)
        if own:
            result = ops.where(ops.sum(x == x, axis=axis) > own["ddof"], result, np.nan)
        return result

    return self._folded(fold, axis)


def _running(self: Labelled, name: str, axis: Any = 0, **options: Any) -> Any:
    self._require_plain(options)
    x = self._operand()
    result = getattr(ops, f"nan{name}")(x, axis=int(axis in (1, "columns")))
    return self._like(ops.where(x != x, np.nan, result) if is_inexact(x.dtype) else result)


def _named_operator(self: Labelled, name: str, other: Any, **options: Any) -> Any:
    self._require_plain(options)
    return getattr(self, name)(other)


for _name in ("sum", "prod", "mean", "median", "var", "std", "max", "min", "any", "all"):
    setattr(Labelled, _name, functools.partialmethod(_reduction, _name))
for _name in ("cumsum", "cumprod"):
    setattr(Labelled, _name, functools.partialmethod(_running, _name))
for _name in ("add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne", "div"):
    _operator = "__truediv__" if _name == "div" else f"__{_name}__"
    setattr(Labelled, _name, functools.partialmethod(_named_operator, _operator))
