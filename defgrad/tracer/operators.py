"""The operators and methods of `Array`.

They are spelled with `defgrad.ops`, a layer above this one, which is looked up when they are called.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from defgrad import ops
    from defgrad.ops.in_place import Flat
    from defgrad.ops.writing import At
    from defgrad.tracer.array import Array
else:

    class _Ops:
        def __getattr__(self, name: str) -> Any:
            global ops
            from defgrad import ops

            return getattr(ops, name)

    ops = _Ops()

_Axes = int | Sequence[int] | None


class Operators:
    """NumPy's operators and methods."""

    __slots__ = ()
    __array_priority__ = 100

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ops.numpy_protocol.apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if ops.numpy_protocol.serves_library(kwargs):
            return ops.numpy_protocol.for_library(function, args, kwargs)
        return ops.numpy_protocol.apply_function(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return ops.inspection.namespace(api_version)

    def __getitem__(self, index: Any) -> Array:
        return ops.indexing.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        ops.writing.setitem(self, index, value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """A copy on `device`: a device, a name such as "cuda:1", or a JAX sharding."""
        return ops.placement.placed(ops.copy(self), device)

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(ops.equal(self, value)))

    @property
    def at(self) -> At:
        """`x.at[index].set(v)`, and `add`, `multiply`, `min` and `max`, return a changed copy."""
        return ops.writing.At(self)

    def __add__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.add, self, other)

    def __radd__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.add, other, self)

    def __iadd__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.add, self, other)

    def __sub__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.subtract, self, other)

    def __rsub__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.subtract, other, self)

    def __isub__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.subtract, self, other)

    def __mul__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.multiply, self, other)

    def __rmul__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.multiply, other, self)

    def __imul__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.multiply, self, other)

    def __truediv__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.divide, self, other)

    def __rtruediv__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.divide, other, self)

    def __itruediv__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.divide, self, other)

    def __floordiv__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.floor_divide, self, other)

    def __rfloordiv__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.floor_divide, other, self)

    def __ifloordiv__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.floor_divide, self, other)

    def __mod__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.remainder, self, other)

    def __rmod__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.remainder, other, self)

    def __imod__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.remainder, self, other)

    def __pow__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.pow, self, other)

    def __rpow__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.pow, other, self)

    def __ipow__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.pow, self, other)

    def __matmul__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.matmul, other, self)

    def __imatmul__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.matmul, self, other)

    def __and__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_and, self, other)

    def __rand__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_and, other, self)

    def __iand__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.bitwise_and, self, other)

    def __or__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_or, self, other)

    def __ror__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_or, other, self)

    def __ior__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.bitwise_or, self, other)

    def __xor__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_xor, self, other)

    def __rxor__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_xor, other, self)

    def __ixor__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.bitwise_xor, self, other)

    def __lshift__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_left_shift, self, other)

    def __rlshift__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_left_shift, other, self)

    def __ilshift__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.bitwise_left_shift, self, other)

    def __rshift__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_right_shift, self, other)

    def __rrshift__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.bitwise_right_shift, other, self)

    def __irshift__(self, other: Any) -> Array:
        return ops.syntax.in_place(ops.bitwise_right_shift, self, other)

    def __lt__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.less, self, other)

    def __le__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.less_equal, self, other)

    def __gt__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.greater, self, other)

    def __ge__(self, other: Any) -> Array:
        return ops.syntax.binary(ops.greater_equal, self, other)

    def __eq__(self, other: Any) -> Array:  # type: ignore[override]
        return ops.syntax.binary(ops.equal, self, other)

    def __ne__(self, other: Any) -> Array:  # type: ignore[override]
        return ops.syntax.binary(ops.not_equal, self, other)

    def __neg__(self) -> Array:
        return ops.syntax.unary(ops.negative, self)

    def __pos__(self) -> Array:
        return ops.syntax.unary(ops.positive, self)

    def __abs__(self) -> Array:
        return ops.syntax.unary(ops.abs, self)

    def __invert__(self) -> Array:
        return ops.syntax.unary(ops.bitwise_invert, self)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, ndigits: int | None = None) -> Array:
        return ops.syntax.python_round(self, ndigits)

    @property
    def T(self) -> Array:
        return ops.transpose(self)

    @property
    def mT(self) -> Array:
        return ops.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return ops.real(self)

    @property
    def imag(self) -> Array:
        return ops.imag(self)

    def conj(self) -> Array:
        # Unlike the function, NumPy's method returns a real array itself.
        return ops.conj(self) if self.dtype.kind == "c" else self  # type: ignore[attr-defined, return-value]

    conjugate = conj

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        return ops.astype(self, dtype, copy=copy)

    def copy(self, order: str = "C") -> Array:
        return ops.copy(self)

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def ravel(self, order: str = "C") -> Array:
        return ops.ravel(self, order)

    def flatten(self, order: str = "C") -> Array:
        return ops.copy(ops.ravel(self, order))

    def transpose(self, *axes: Any) -> Array:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return ops.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: _Axes = None) -> Array:
        return ops.squeeze(self, axis)

    def clip(self, min: Any = None, max: Any = None) -> Array:
        return ops.clip(self, min, max)

    def round(self, decimals: int = 0) -> Array:
        return ops.round(self, decimals)

    def dot(self, other: Any) -> Array:
        return ops.dot(self, other)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        return ops.cumsum(self, axis, dtype)

    def sum(self, axis: _Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Array:
        return ops.sum(self, axis, dtype, **options)

    def mean(self, axis: _Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Array:
        return ops.mean(self, axis, dtype, **options)

    def var(self, axis: _Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Array:
        return ops.var(self, axis, dtype, **options)

    def std(self, axis: _Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Array:
        return ops.std(self, axis, dtype, **options)

    def max(self, axis: _Axes = None, **options: Any) -> Array:
        return ops.max(self, axis, **options)

    def min(self, axis: _Axes = None, **options: Any) -> Array:
        return ops.min(self, axis, **options)

    def any(self, axis: _Axes = None, **options: Any) -> Array:
        return ops.any(self, axis, **options)

    def all(self, axis: _Axes = None, **options: Any) -> Array:
        return ops.all(self, axis, **options)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        return ops.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        return ops.argmin(self, axis, keepdims=keepdims)

    def prod(self, axis: _Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Array:
        return ops.prod(self, axis, dtype, **options)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        return ops.cumprod(self, axis, dtype)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: Any) -> Array:
        return ops.trace(self, offset, axis1, axis2, **options)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return ops.diagonal(self, offset, axis1, axis2)

    def repeat(self, repeats: Any, axis: int | None = None) -> Array:
        return ops.repeat(self, repeats, axis)

    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
        return ops.take(self, indices, axis, mode=mode)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        ops.put(cast("Array", self), indices, values, mode)

    def choose(self, choices: Any, *, mode: str = "raise") -> Array:
        return ops.choose(self, choices, mode=mode)

    def compress(self, condition: Any, axis: int | None = None) -> Array:
        return ops.compress(condition, self, axis)

    def nonzero(self) -> tuple[Array, ...]:
        return ops.nonzero(self)

    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> Array:
        return ops.searchsorted(self, v, side, sorter)

    def sort(self, axis: int = -1, kind: str | None = None, **options: Any) -> None:
        self[...] = ops.sort(self, axis, **options)

    def argsort(self, axis: int | None = -1, kind: str | None = None, **options: Any) -> Array:
        return ops.argsort(self, axis, **options)

    def partition(self, kth: Any, axis: int = -1) -> None:
        self[...] = ops.partition(self, kth, axis)

    def argpartition(self, kth: Any, axis: int | None = -1) -> Array:
        return ops.argpartition(self, kth, axis)

    @property
    def flat(self) -> Flat:
        return ops.in_place.Flat(self)
