"""The stand-in for a Series."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from defgrad import ops
from defgrad.errors import DTypeError, ShapeError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.ir.types import BOOL
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded
from defgrad.scipy.pandas.labelled import Chosen, Keyed, Labelled, is_numeric, require_aligned
from defgrad.scipy.wrappers import is_known
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on


def positions(labels: Any, accessor: str, key: Any) -> Any:
    """What pandas picks for a concrete `key`: a position, or a Series of them."""
    if type(key) is Series and not is_traced(key._data):
        key = pd.Series(np.asarray(key._data), key.index)
    whole = pd.Series(np.arange(len(labels)), labels)
    key = np.asarray(key)[()] if isinstance(key, Array) else key
    return (getattr(whole, accessor) if accessor else whole)[key]


class Series(Labelled):
    _plain = pd.Series

    def __init__(self, data: Any, index: Any, name: Any) -> None:
        self._data, self._index, self.name = data, index, name

    @staticmethod
    def of(series: Any) -> Series:
        values = series.to_numpy()
        if not is_numeric(values.dtype) or (not is_numeric(series.dtype) and series.hasnans):
            raise DTypeError(
                f"A Series of the dtype {series.dtype} cannot meet traced values if it has missing "
                "values or is not numeric. Convert it with `astype(float)`."
            )
        return Series(basic.operand(values), series.index, series.name)

    def _reaches(self) -> object:
        return self._data

    def _operand(self) -> Array:
        return ops.copy(self._data)

    def _like(self, values: Array, *name: Any) -> Series:
        is_chosen = isinstance(self._index, Chosen)
        if isinstance(values, Padded) and not is_chosen:
            values.refuse("a Series")
        if values.ndim != 1 or not (is_chosen or len(values) == len(self._index)):
            raise ShapeError(
                f"A Series has one value for each label, which {values._type} has not."
            )
        return Series(values, self._index, *name or [self.name])

    def _beside(self, other: Any) -> Any:
        if type(other) is Series:
            require_aligned(self._index, other._index)
        return other._operand() if isinstance(other, Labelled) else other

    def _folded(self, fold: Callable[[Array, Any], Array], axis: Any) -> Array:
        return fold(self._data, None if axis in (None, "index") else axis)

    def _located(self, accessor: str, key: Any) -> Any:
        if not mentions_traced(key) or (type(key) is Series and not is_traced(key._data)):
            found = positions(self.index, accessor, key)
            if not isinstance(found, pd.Series):
                return self._data[found]
            return Series(self._data[found.to_numpy()], found.index, self.name)
        if isinstance(key, slice):
            for bound in filter(is_traced, (key.start, key.stop, key.step)):
                specialise_on(bound)
            self._refuse("a traced slice")
        index = basic.operand(key)
        if index.dtype == BOOL:
            self._beside(key)
            chosen = Chosen(key._data if type(key) is Series else index)
            return Series(self._data[index], chosen, self.name)
        if accessor != "iloc":
            if not self.index.equals(pd.RangeIndex(len(self))):
                specialise_on(index)
                self._refuse("a traced label, unless its labels are 0, 1, 2 and so on")
            require((index >= 0) & (index < len(self)), KeyError, "{}", index)
        values = self._data[index]
        return Series(values, Chosen(index), self.name) if values.ndim else values

    def __getitem__(self, key: Any) -> Any:
        return self._located("", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if np.ndim(value) or np.ndim(key) != 1 or basic.operand(key).dtype != BOOL:
            self._refuse("writes, but for those of one value under a mask")
        self._become(self.where(np.logical_not(key), value))

    def __iter__(self) -> Iterator[Array]:
        return iter(self._operand())

    def _iterated(self) -> Array:
        return self._operand()

    def __contains__(self, label: Any) -> bool:
        return label in self.index

    @property
    def index(self) -> Any:
        if isinstance(self._index, Chosen):
            self._refuse("reading the labels that a traced index has chosen")
        return self._index

    axes = property(lambda self: [self._index])
    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)

    def rename(self, index: str | None = None) -> Series:
        if not isinstance(index, str | None):
            self._refuse("renaming its labels")
        return self._like(self._data, index)

    def dropna(self) -> Any:
        return self[self.notna()]

    def argmax(self, axis: None = None, out: None = None) -> Array:
        return ops.nanargmax(self._data)

    def argmin(self, axis: None = None, out: None = None) -> Array:
        return ops.nanargmin(self._data)


class SeriesAdapter(tree.Adapter):
    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]] | None:
        if type(node) is Series:
            return (Keyed(node._index), node.name), {"values": node._data}
        if not is_numeric(node.dtype):
            return None
        return (Keyed(node.index), node.name), {"values": node.to_numpy()}

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        index, name, values = fixed[0].value, fixed[1], children["values"]
        is_array = is_known(values) or is_traced(values)
        if isinstance(index, Chosen):
            return values if is_known(values) else Series(values, index, name)
        if is_array and np.shape(values) != index.shape:
            # A transform has added an axis or taken one away, so the labels no longer fit.
            return values
        if is_known(values):
            return pd.Series(np.array(values), index, name=name)
        return Series(values, index, name)
