"""The stand-in for a DataFrame. It keeps a matrix for each numeric dtype, and its text as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from defgrad import ops
from defgrad.errors import DTypeError, ShapeError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.ops.core import basic
from defgrad.scipy.pandas.labelled import Keyed, Labelled, is_numeric, require_aligned
from defgrad.scipy.pandas.series import Series, positions
from defgrad.scipy.wrappers import is_known
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced


class Columns(NamedTuple):
    index: Keyed  # type: ignore[assignment]
    columns: Keyed
    #: For each column, the name of its block, or "" if it is not numeric.
    homes: tuple[str, ...]
    #: The columns that are not numeric, in order, or `None`.
    text: Keyed

    def place(self, position: int) -> tuple[str, int]:
        return self.homes[position], self.homes[:position].count(self.homes[position])


def _parts(frame: Any) -> tuple[Columns, dict[str, Any]]:
    homes = tuple(x.name if is_numeric(x) else "" for x in frame.dtypes)
    parts = {
        home: frame if len(set(homes)) == 1 else frame.iloc[:, np.array(homes) == home]
        for home in sorted(set(homes))
    }
    text = parts.pop("").copy() if "" in parts else None
    layout = Columns(Keyed(frame.index), Keyed(frame.columns), homes, Keyed(text))
    return layout, {home: x.to_numpy() for home, x in parts.items()}


class TracedFrame(Labelled):
    _plain = pd.DataFrame

    def __init__(self, layout: Columns, blocks: dict[str, Any]) -> None:
        vars(self).update(_layout=layout, _blocks=blocks)

    @staticmethod
    def of(frame: Any) -> TracedFrame:
        layout, blocks = _parts(frame)
        return TracedFrame(layout, {home: basic.operand(x) for home, x in blocks.items()})

    @staticmethod
    def of_values(values: Array, index: Any, columns: Any) -> TracedFrame:
        if values.shape != (len(index), len(columns)):
            raise ShapeError(f"{values._type} does not fit {len(index)} rows of {len(columns)}.")
        homes = (values.dtype.name,) * len(columns)
        layout = Columns(Keyed(index), Keyed(columns), homes, Keyed(None))
        return TracedFrame(layout, {values.dtype.name: values})

    @staticmethod
    def _of_columns(items: Sequence[Any], index: Any, columns: Any) -> TracedFrame:
        homes = tuple(x.dtype.name if type(x) is Series else "" for x in items)
        groups = {
            h: [x for x, y in zip(items, homes, strict=True) if y == h] for h in sorted({*homes})
        }
        text = pd.concat(groups.pop(""), axis=1) if "" in groups else None
        blocks = {home: ops.stack([x._data for x in xs], axis=1) for home, xs in groups.items()}
        return TracedFrame(Columns(Keyed(index), Keyed(columns), homes, Keyed(text)), blocks)

    index = property(lambda self: self._layout.index.value)
    columns = property(lambda self: self._layout.columns.value)
    axes = property(lambda self: [self.index, self.columns])
    shape = property(lambda self: (len(self.index), len(self.columns)))
    T = property(lambda self: self.transpose())

    def _reaches(self) -> object:
        return self._blocks

    def _column(self, position: int) -> Any:
        (home, place), label = self._layout.place(position), self.columns[position]
        if not home:
            return self._layout.text.value.iloc[:, place].rename(label)
        return Series(ops.copy(self._blocks[home][:, place]), self.index, label)

    def _operand(self) -> Array:
        homes = self._layout.homes
        if "" in homes:
            label = self.columns[homes.index("")]
            raise DTypeError(f"The column {label!r} is not numeric. Select the columns that are.")
        if len(self._blocks) == 1:
            return ops.copy(*self._blocks.values())
        order = np.argsort(np.argsort(homes, kind="stable"))
        return ops.concatenate(list(self._blocks.values()), 1)[:, order]

    def _like(self, values: Array) -> TracedFrame:
        return TracedFrame.of_values(values, *self.axes)

    def _apply(self, ufunc: Any, inputs: Sequence[Any], **kwargs: Any) -> Any:
        if "bool" in self._blocks and len(self._blocks) > 1:
            self._refuse("arithmetic on bools beside numbers")
        return super()._apply(ufunc, inputs, **kwargs)

    def _beside(self, other: Any) -> Any:
        if not isinstance(other, Labelled):
            return other
        for ours, theirs in zip(self.axes[::-1], other.axes[::-1], strict=False):
            require_aligned(ours, theirs)
        return other._operand()

    def _labelled(self, values: Array, rows: list[Any], columns: list[Any]) -> Any:
        if values.ndim == 1:
            return Series(values, (rows + columns)[0], None)
        numbered = [pd.RangeIndex(size) for size in values.shape]
        return TracedFrame.of_values(values, *rows or numbered[:1], *columns or numbered[1:])

    def _folded(self, fold: Callable[[Array, Any], Array], axis: Any) -> Any:
        if axis is None:
            if int(pd.__version__.partition(".")[0]) < 3:
                self._refuse("`axis=None`, whose meaning varies before pandas 3")
            return fold(self._operand(), None)
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        return Series(fold(self._operand(), axis), self.axes[1 - axis], None)

    def _rows(self, found: Any) -> TracedFrame:
        layout, rows = self._layout, found.to_numpy()
        text = None if layout.text.value is None else layout.text.value.iloc[rows]
        layout = layout._replace(index=Keyed(found.index), text=Keyed(text))
        return TracedFrame(layout, {home: x[rows] for home, x in self._blocks.items()})

    def _columns(self, found: Any) -> Any:
        if not isinstance(found, pd.Series):
            return self._column(found)
        return TracedFrame._of_columns([*map(self._column, found)], self.index, found.index)

    def _located(self, accessor: str, key: Any) -> Any:
        rows, *columns = key if type(key) is tuple else [key]
        if any(isinstance(x, pd.MultiIndex) for x in self.axes) and accessor != "iloc":
            self._refuse("a `MultiIndex`")
        if columns:
            part = self._columns(positions(self.columns, accessor, *columns))
            return getattr(part, accessor)[rows]
        if mentions_traced(rows) and (accessor != "iloc" or np.ndim(rows) or type(rows) is slice):
            self._refuse("a traced choice of rows")
        found = rows if is_traced(rows) else positions(self.index, accessor, rows)
        if isinstance(found, pd.Series):
            return self._rows(found)
        name = None if is_traced(found) else self.index[found]
        return Series(ops.copy(self._operand()[found]), self.columns, name)

    def __getitem__(self, key: Any) -> Any:
        is_mask = (
            not isinstance(key, str | tuple) and np.asarray(key).dtype == bool and np.ndim(key)
        )
        if isinstance(key, slice) or is_mask:
            return self._located("", key)
        return self._columns(positions(self.columns, "loc", key))

    def __setitem__(self, label: Any, value: Any) -> None:
        if not isinstance(label, str | int) or isinstance(self.columns, pd.MultiIndex):
            self._refuse("writes, but for those of one column")
        if isinstance(value, pd.Series):
            require_aligned(self.index, value.axes[0])
        if not mentions_traced(value):
            value = np.asarray(value)[()] if isinstance(value, Array) else value
            value = pd.Series(value, self.index)
        if mentions_traced(value) or is_numeric(value.dtype):
            values = ops.broadcast_to(basic.operand(value), self.index.shape)
            value = Series(values, self.index, label)
        columns = self.columns if label in self else self.columns.insert(self.shape[1], label)
        items = [value if x == label else self._column(i) for i, x in enumerate(columns)]
        self._become(TracedFrame._of_columns(items, self.index, columns))

    def __getattr__(self, name: str) -> Any:
        is_column = name[0] != "_" and not hasattr(pd.DataFrame, name) and name in self
        return self[name] if is_column else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse(f"setting `.{name}`")

    def __iter__(self) -> Iterator[Any]:
        yield from self.columns

    def __contains__(self, label: Any) -> bool:
        return label in self.columns

    def assign(self, **columns: Any) -> Any:
        result = self.copy()
        for label, value in columns.items():
            result[label] = value(result) if callable(value) else value
        return result

    def drop(self, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> Any:
        if columns is None and axis not in (1, "columns"):
            self._refuse("dropping rows")
        return self[self.columns.drop(labels if columns is None else columns)]

    def transpose(self, axes: None = None) -> TracedFrame:
        return TracedFrame.of_values(self._operand().T, self.columns, self.index)


class FrameAdapter(tree.Adapter):
    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]] | None:
        layout, blocks = (node._layout, node._blocks) if type(node) is TracedFrame else _parts(node)
        return (layout, blocks) if blocks else None

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        frame = TracedFrame(fixed, children)
        arrays = {home: x for home, x in children.items() if is_known(x) or is_traced(x)}
        if any(np.shape(x) != (len(frame), fixed.homes.count(h)) for h, x in arrays.items()):
            # A transform has added an axis or taken one away, so the labels no longer fit.
            if set(fixed.homes) != {*children} or len(children) > 1:
                frame._refuse("a transform of its axes, unless its columns have one dtype")
            (values,) = children.values()
            is_row = values.shape == frame.columns.shape and is_traced(values)
            return Series(values, frame.columns, None) if is_row else values
        if not all(map(is_known, children.values())):
            return frame
        parts = [pd.DataFrame(np.array(x), frame.index) for x in children.values()]
        parts = parts if fixed.text.value is None else [fixed.text.value, *parts]
        whole = pd.concat(parts, axis=1).iloc[:, np.argsort(np.argsort(fixed.homes, kind="stable"))]
        return whole.set_axis(frame.columns, axis=1)
