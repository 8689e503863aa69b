"""The operators of `Array`, and its part in NumPy's protocols.

They are written with `defgrad.ops`, a higher layer, which they reach through `upcalls`.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from defgrad.tracer.methods import Methods
from defgrad.upcalls import ops

if TYPE_CHECKING:
    from defgrad.ops.indexing.subscript import At
    from defgrad.tracer.array import Array


class Operators(Methods):
    """NumPy's operators."""

    __slots__ = ()
    __array_priority__ = 100

    @property
    def __pandas_priority__(self) -> int:
        """pandas' operators give way to a traced array, which they could not hold."""
        return 0 if self._value is not None and self._now()._scope is None else 5000  # type: ignore[attr-defined]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ops.ufuncs.apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ops.numpy_protocol.dispatch(function, types, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return ops.inspection.namespace(api_version)

    def __getitem__(self, index: Any) -> Array:
        return ops.subscript.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        ops.subscript.setitem(self, index, value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """A copy on `device`: a device, a name such as "cuda:1", or a JAX sharding."""
        return ops.placement.placed(ops.copy(self), device)

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(ops.equal(self, value)))

    @property
    def at(self) -> At:
        """`x.at[index].set(v)`, and `add`, `multiply`, `min` and `max`, return a changed copy."""
        return ops.subscript.At(self)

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
