"""pandas' objects as arguments, operands and results. Start at `labelled`.

A Series or a DataFrame that meets traced values is replaced by a stand-in, whose values are ours and
whose labels are fixed. It has pandas' meaning for what it supports, and raises for the rest. If it
stands for an argument, the function is then traced again with the object itself as a constant.
"""

from __future__ import annotations

import functools
from typing import Any

import pandas as pd

from defgrad.errors import TraceError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.ops.core import basic
from defgrad.scipy.binding import COVERED
from defgrad.scipy.pandas.frames import FrameAdapter, TracedFrame
from defgrad.scipy.pandas.series import Series, SeriesAdapter
from defgrad.tracer import tree
from defgrad.tracer.intake import STAND_INS, stood_in

COVERED += ["pandas.Series", "pandas.DataFrame"]


def _series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Series:
    values = basic.operand(data, basic.optional_dtype(dtype))._detached()
    if type(data) is Series:
        return data._like(values, name or data.name) if index is None else data._refuse("`index=`")
    like = pd.Series(range(len(values)), index)
    return Series(values, like.index, name)._like(values, name)


def _frame(data: Any, index: Any = None, columns: Any = None) -> TracedFrame:
    if not isinstance(data, dict):
        values = data._refuse("this conversion") if isinstance(data, Series | TracedFrame) else data
        values = basic.operand(values)._detached()
        values = values[:, None] if values.ndim == 1 else values
        like = pd.DataFrame(basic.zeros_like(values).__array__(), index, columns)
        return TracedFrame.of_values(values, like.index, like.columns)
    labelled = [x.index for x in data.values() if isinstance(x, pd.Series)]
    sized = [range(len(x)) for x in data.values() if getattr(x, "ndim", isinstance(x, list))]
    result = TracedFrame.of(pd.DataFrame(index=[*labelled, *sized][0] if index is None else index))
    for label in data if columns is None else columns:
        result[label] = data[label]
    return result


def _holds_traced(values: Any) -> bool:
    return mentions_traced([[*x.values()] if type(x) is dict else x for x in values])


def _on_twin(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    twin = Series.of(owner) if isinstance(owner, pd.Series) else TracedFrame.of(owner)
    return getattr(twin, name)(*stood_in(args), **kwargs)


def _located(accessor: Any, key: Any) -> Any:
    twin = (Series if accessor.obj.ndim == 1 else TracedFrame).of(accessor.obj)
    return getattr(twin, accessor.name)[key]


def _refuse_write(owner: Any, key: Any, value: Any) -> None:
    raise TraceError(
        f"This would write traced data into a {type(owner).__name__} that holds none. Make a new one "
        "instead, with `frame.assign(name=values)` or `series.where(mask, values)`."
    )


def _cover(method: Any, stand_in: Any) -> None:
    register(method, when_traced(method, stand_in, _holds_traced))


for _twin, _adapter, _make in (
    (Series, SeriesAdapter, _series),
    (TracedFrame, FrameAdapter, _frame),
):
    tree.ADAPTERS[_twin] = tree.ADAPTERS[_twin._plain] = _adapter
    STAND_INS[_twin._plain] = _twin.of
    _cover(_twin._plain, _make)
    _cover(_twin._plain.__setitem__, _refuse_write)
    for _name in [x for x in dir(_twin) if x[0] != "_"] + ["__getitem__"]:
        if callable(_method := getattr(_twin._plain, _name, None)):
            _cover(_method, functools.partial(_on_twin, _name))
_cover(type(pd.Series().iloc).__getitem__, _located)
