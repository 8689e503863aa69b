"""What the stand-ins for masked arrays and pandas' objects share: operators, and NumPy's protocols."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from defgrad.errors import TraceError
from defgrad.ops.interop import numpy_protocol
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import StandIn, is_array, stood_in

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHER_OPERATORS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.abs, "invert": np.invert,
}  # fmt: skip
#: NumPy's functions that call the method of that name, if their argument is not a plain array.
_BY_METHOD = frozenset(
    getattr(np, name)
    for name in (
        *("all", "amax", "amin", "any", "argmax", "argmin", "argsort", "around", "clip", "cumprod"),
        *("cumsum", "max", "mean", "min", "prod", "repeat", "round", "squeeze", "std", "sum"),
        *("take", "transpose", "var"),
    )
)


def is_known(x: Any) -> bool:
    """Whether `x` is an array that the library's own class could hold."""
    return is_array(x) and not is_traced(x)


class Wrapper(StandIn):
    """An array with something more, which its library's arithmetic passes on."""

    _way_out: str
    __hash__ = None  # type: ignore[assignment]

    def _apply(self, ufunc: Any, inputs: Sequence[Any], **kwargs: Any) -> Any:
        raise NotImplementedError

    def _elementwise(self, function: Callable[[Array], Array]) -> Any:
        raise NotImplementedError

    def _operator(self, ufunc: Any, *inputs: Any) -> Any:
        return self._apply(ufunc, stood_in(inputs))

    def _become(self, other: Any) -> Any:
        vars(self).update(vars(other))
        return self

    def _refuse(self, what: str) -> NoReturn:
        name = self._plain.__name__
        raise TraceError(f"A traced {name} does not support {what}. {self._way_out}")

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(self._plain, name):
            self._refuse(f"`.{name}`")
        raise AttributeError(f"{self._plain.__name__!r} object has no attribute {name!r}")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        if method != "__call__" or len(outs) > 1 or any(isinstance(x, StandIn) for x in outs):
            self._refuse(f"this use of `np.{ufunc.__name__}`")
        if outs or "where" in kwargs:
            result = ufunc(*map(_values, inputs), **{k: _values(x) for k, x in kwargs.items()})
            # So after `array += series`, the name is a Series.
            return self._elementwise(lambda _: result.copy())
        return self._apply(ufunc, stood_in(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _BY_METHOD and args and args[0] is self:
            return function.__wrapped__(*args, **kwargs)
        kwargs = {key: _values(x) for key, x in kwargs.items()}
        return numpy_protocol.apply_function(function, _values(args), kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._operand().__array__(dtype, copy)

    def __bool__(self) -> bool:
        raise ValueError("The truth of several elements is ambiguous. Use `.any()` or `.all()`.")

    def __len__(self) -> int:
        return self.shape[0].__index__()  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._refuse("pickling")

    def copy(self, deep: Any = True) -> Any:
        return object.__new__(type(self))._become(self)

    __copy__ = __deepcopy__ = copy

    def __repr__(self) -> str:
        return f"{self._plain.__name__}({self._reaches()})"


def _values(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_values, x))
    return x._operand() if isinstance(x, StandIn) else x


def _forward(self: Wrapper, ufunc: Any, *other: Any) -> Any:
    return self._operator(ufunc, self, *other)


def _reflected(self: Wrapper, ufunc: Any, other: Any) -> Any:
    return self._operator(ufunc, other, self)


def _in_place(self: Wrapper, ufunc: Any, other: Any) -> Any:
    return self._become(self._operator(ufunc, self, other))


for _name, _ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
    setattr(Wrapper, f"__{_name}__", functools.partialmethod(_forward, _ufunc))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(Wrapper, f"__r{_name}__", functools.partialmethod(_reflected, _ufunc))
    setattr(Wrapper, f"__i{_name}__", functools.partialmethod(_in_place, _ufunc))
