"""The array type."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from defgrad.errors import DTypeError, ShapeError, TraceError
from defgrad.ir import DType, Shape, Type
from defgrad.ir.expr import clock
from defgrad.lowering.devices import calling_jax, device_of, on_default_device, to_host, wait_for
from defgrad.lowering.narrowing import (
    handed_to_jax,
    is_concrete_operator,
    is_jaxs,
    require_fit_in_jax,
)
from defgrad.tracer import concreteness, placeholders
from defgrad.tracer.operators import Operators

if TYPE_CHECKING:
    from defgrad.tracer.aliasing import Alias
    from defgrad.tracer.scope import Scope


class Array(Operators):
    """An n-dimensional array, inside a trace or outside it. Make one with `dg.asarray`.

    It is a handle. It points at an immutable buffer or, when traced, at a node of a graph, and a
    write such as `x[i] = v` points it at a new one.
    """

    __slots__ = ("__weakref__", "_alias", "_born", "_scope", "_sole", "_type", "_value", "_weak")

    def __init__(
        self,
        value: Any,
        type: Type,
        weak: bool = False,
        scope: Scope | None = None,
        sole: bool = False,
    ) -> None:
        #: An `Expr` of `scope` or, without a scope, a NumPy or JAX array.
        self._value = value
        self._type = type
        #: It stands for a Python number, which gives way to the dtype of any array.
        self._weak = weak
        self._scope = scope
        #: A program made the buffer, and nothing else has been given it, so it can be donated.
        self._sole = sole
        self._born = next(clock)
        self._alias: Alias | None = None

    def _now(self) -> Array:
        """A handle whose value is up to date: this one, unless it is a view of a changed array."""
        return self if self._alias is None else self._alias.resolve(self)

    def _shared(self) -> Any:
        """The present value, for something else to keep."""
        now = self._now()
        now._sole = False
        return now._value

    def _detached(self, weak: bool | None = None) -> Array:
        """A new handle on the present value, which later writes do not reach."""
        now = self._now()
        now._sole = False
        return Array(now._value, self._type, self._weak if weak is None else weak, now._scope)

    def _operand(self) -> Array:
        """What an op takes this as. A `GrowingList` gives the array of its items."""
        return self

    def _opened(self) -> Any:
        """This, or a container of ordinary arrays that stands for it outside its graph."""
        return self

    def _handles(self) -> list[Array]:
        """This or, if its lengths are traced, the very handles that it is made of."""
        return [self]

    def _unpadded(self, fill: Any) -> Array:
        """This or, if its lengths are traced, an ordinary array that has `fill` beyond them."""
        return self

    def _items(self) -> list[Any] | None:
        """For a `GrowingList` whose length is known, the list that it stands for."""
        return None

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        return math.prod(self._type.shape)

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self._type.nbytes

    @property
    def device(self) -> Any:
        """Its device or, if it spans several, its sharding. A traced array has the default device."""
        return device_of(self._now()._value)

    def _exchanged(self) -> Any:
        """The buffer, in a form that other libraries can take."""
        now = self._now()
        if now._scope is not None:
            concreteness.refuse(now, "numpy")
        return on_default_device(now._shared())

    def __dlpack__(self, /, **options: Any) -> Any:
        if self._now()._scope is None and self._alias is None:
            self._value = self._exchanged()
        if is_jaxs(sys._getframe().f_back):
            require_fit_in_jax(self._exchanged())
        with calling_jax():
            return self._exchanged().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._exchanged().__dlpack_device__()  # type: ignore[no-any-return]

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("A 0-d array has no length, and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __reversed__(self) -> Iterator[Array]:
        return (self[i] for i in reversed(range(len(self))))

    def _numpy(self, use: str) -> NDArray[Any]:
        now = self._now()
        if now._scope is not None:
            concreteness.refuse(now, use)
        return to_host(now._shared())  # type: ignore[no-any-return]

    def _single(self, use: str) -> Any:
        if self.size != 1:
            way_out = "Use `.any()` or `.all()`" if use == "bool" else "Index or reduce it first"
            raise ShapeError(f"`{use}` needs one element, not all of {self._type}. {way_out}.")
        return self._numpy(use).item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = self._numpy("numpy").view()
        if (dtype is None or np.dtype(dtype).kind in "iu") and is_jaxs(sys._getframe().f_back):
            require_fit_in_jax(view)
        view.flags.writeable = False
        return np.array(view, dtype=dtype, copy=copy)

    @property
    def __jax_array__(self) -> Callable[[], Any] | None:
        """The operators of JAX's concrete arrays give way to ours, which keep 64 bits."""
        return None if is_concrete_operator(sys._getframe().f_back) else self._for_jax

    def _for_jax(self) -> Any:
        now = self._now()
        if now._scope is not None:
            raise TraceError(
                f"JAX cannot take a traced {self._type}. Wrap the JAX function in `dg.from_jax`."
            )
        return handed_to_jax(now._shared(), self._weak)

    def __bool__(self) -> bool:
        return bool(self._single("bool"))

    def __int__(self) -> int:
        return int(self._single("int"))

    def __float__(self) -> float:
        return float(self._single("float"))

    def __complex__(self) -> complex:
        return complex(self._single("complex"))

    def __index__(self) -> int:
        if self.shape or not (self.dtype.kind in "iu" or (self._weak and self.dtype.kind == "b")):
            raise DTypeError(f"A size or a Python index must be one integer, not {self._type}.")
        return operator.index(self._single("index"))

    def __hash__(self) -> int:
        if self.shape:
            raise DTypeError("An array can change, so it cannot be hashed.")
        return hash(self._single("hash"))

    def item(self, *index: int) -> Any:
        """One element as a Python number."""
        return self._numpy("item").item(*index)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._numpy("tolist").tolist()

    def block_until_ready(self) -> Array:
        """Wait until the value has been computed, and return the array. For timing."""
        now = self if self._alias is None else self._now()
        if now._scope is None:
            wait_for((now._value,))
        return self

    def __copy__(self) -> Array:
        return self._detached()

    def __deepcopy__(self, memo: object) -> Array:
        return self._detached()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (np.array(self._numpy("pickle")), self._weak)

    def __repr__(self) -> str:
        if self._now()._scope is not None:
            return placeholders.placeholder(self, "")
        # The class names are equally long, so NumPy's alignment holds.
        return "Array" + repr(self._numpy("repr")).removeprefix("array")

    def __str__(self) -> str:
        return format(self, "")

    def __format__(self, spec: str) -> str:
        if self._now()._scope is not None:
            return placeholders.placeholder(self, spec)
        return placeholders.format_value(self._numpy("format"), spec)


def concrete(buffer: Any, weak: bool = False) -> Array:
    """An array on a buffer that nothing will write to."""
    return Array(buffer, Type(buffer.shape, buffer.dtype), weak)


def restore(buffer: NDArray[Any], weak: bool) -> Array:
    """Unpickle an array. Stored pickles name this function, so it stays here as it is."""
    return concrete(buffer, weak)


def is_traced(x: object) -> bool:
    """An array whose lengths are traced has no value of its own."""
    return isinstance(x, Array) and (x._value is None or x._now()._scope is not None)
