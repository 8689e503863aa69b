"""Taking in Python numbers and the arrays of other libraries."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import DTypeError, IntegerOverflowError, TraceError
from defgrad.ir import DType, Type, prim
from defgrad.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, as_dtype
from defgrad.lowering import numpy_eval
from defgrad.lowering.devices import adopted
from defgrad.lowering.foreign import from_dlpack, is_jax_array, is_jax_tracer, without_key_type
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.origins import Copies
from defgrad.tracer.scope import state
from defgrad.upcalls import runtime

#: An array of any library, a number, or nested lists of those.
ArrayLike: TypeAlias = Any

#: How traced Python numbers are stored.
WEAK_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}

#: A NumPy array up to this many bytes is copied or compared without a second thought.
SMALL_BYTES = 4096

_NUMERIC_KINDS = "biufcV"
#: A subclass of `ndarray` that overrides any of these does not compute as its elements alone would.
_ARITHMETIC = frozenset({"__array_ufunc__", "__array_function__", "__eq__", "__lt__", "__gt__"}) | {
    f"__{side}{name}__"
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
    for side in ("", "r", "i")
}


def is_array(x: object) -> bool:
    """Whether `x` is numeric data, as opposed to a container or a static value."""
    if isinstance(x, Array) or type(x) in WEAK_DTYPES:
        return True
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in _NUMERIC_KINDS and x.dtype.fields is None
    # A wrapper, such as an array with units, may forward any attribute to the array inside it.
    return is_jax_array(x) or hasattr(type(x), "__dlpack__")


class StandIn:
    """Takes the place of a library's object, such as a pandas Series, that has met traced values."""

    #: The library's class.
    _plain: type[Any]

    def _operand(self) -> Array:
        """What an op takes this as."""
        raise NotImplementedError

    def _iterated(self) -> Any:
        """An array that has the same items as this, if there is one. A loop over it can be rolled."""
        return self


#: For a library's class, what makes the stand-in for an instance. Its overloads add to this.
STAND_INS: dict[type, Callable[[Any], StandIn]] = {}
_ORDINARY = frozenset({Array, np.ndarray, np.float64, list, tuple, *WEAK_DTYPES})


def stood_in(operands: Sequence[Any]) -> Sequence[Any]:
    """`operands` or, if a library's object among them meets traced values, a list with its stand-in."""
    if state.scope is None or _ORDINARY.issuperset(map(type, operands)):
        return operands
    if not any(is_traced(x) or isinstance(x, StandIn) for x in operands):
        return operands
    runtime.load_pending()
    twins = list(operands)
    for i, x in enumerate(operands):
        if not isinstance(x, StandIn):
            twins[i] = next((STAND_INS[c](x) for c in type(x).__mro__ if c in STAND_INS), x)
    return operands if all(map(operator.is_, twins, operands)) else twins


def from_number(number: complex, dtype: DType | None = None) -> Array:
    """A Python number: weak, unless it is given a dtype."""
    target = WEAK_DTYPES[type(number)] if dtype is None else dtype
    try:
        with np.errstate(over="ignore"):
            return Array(np.array(number, target), Type((), target), dtype is None)
    except OverflowError:
        raise IntegerOverflowError(
            f"The Python integer {number} does not fit in {target.name}. "
            "Cast the array to a wider dtype, or use a float."
        ) from None


class Borrowed(dict[int, tuple[NDArray[Any], NDArray[Any]]]):
    """The large NumPy arrays that a trace has read, by id, each with the copy that it took."""


def owner(buffer: NDArray[Any]) -> NDArray[Any]:
    """The array whose memory `buffer` is a view of."""
    while isinstance(buffer.base, np.ndarray):
        buffer = buffer.base
    return buffer


def _private_copy(x: NDArray[Any]) -> NDArray[Any]:
    core, axes = numpy_eval.compact(x)
    copy = np.array(core, as_dtype(x.dtype), order="C")
    return copy if core is x else numpy_eval.RULES[prim.broadcast](copy, shape=x.shape, axes=axes)


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= SMALL_BYTES or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(np.asarray(a).view(bits), np.asarray(b).view(bits)))


def _from_numpy(x: NDArray[Any]) -> Array:
    scope = state.scope
    if scope is None or scope.rewriting or owner(x).nbytes <= SMALL_BYTES:
        return concrete(_private_copy(x))
    borrowed = scope.trace[Borrowed]
    if id(x) in borrowed and not same_bits(*borrowed[id(x)]):
        # It was written since. Keep the old copy alive, so that its id is not reused.
        old = borrowed.pop(id(x))[1]
        borrowed[id(old)] = (old, old)
    if id(x) not in borrowed:
        borrowed[id(x)] = (x, _private_copy(x))
    return concrete(borrowed[id(x)][1])


def plain(x: Any) -> Any:
    """`x` without a subclass of `ndarray`, for where NumPy too takes only its elements."""
    is_subclass = isinstance(x, np.ndarray) and not isinstance(x, np.ma.MaskedArray)
    return np.asarray(x) if is_subclass else x


def _require_plain_arithmetic(cls: type) -> None:
    own = [base for base in cls.__mro__ if base not in (np.ndarray, object)]
    if any(not _ARITHMETIC.isdisjoint(vars(base)) for base in own):
        way_out = ", and write `@` for its `*`" if issubclass(cls, np.matrix) else ""
        raise DTypeError(
            f"A `{cls.__name__}` has its own arithmetic, which would be lost here. Convert it with "
            f"`np.asarray(x)`{way_out}."
        )


def foreign_buffer(x: Any) -> Any:
    """The NumPy or JAX array on the memory of another library's array."""
    if isinstance(x, np.ma.MaskedArray):
        raise DTypeError("A masked array would lose its mask. Pass `x.filled(...)` and `x.mask`.")
    if isinstance(x, np.ndarray) and type(x) is not np.ndarray:
        _require_plain_arithmetic(type(x))
    if isinstance(x, np.ndarray | np.generic):
        return np.asarray(x, as_dtype(x.dtype))
    if is_jax_tracer(x):
        raise TraceError(
            "A JAX tracer can only enter as an argument of a `defn`. Wrap this code in `dg.defn`, "
            "and pass the tracer to it."
        )
    if is_jax_array(x):
        x = without_key_type(x)
        as_dtype(x.dtype)
        return adopted(x)
    return from_dlpack(x.detach() if getattr(x, "requires_grad", False) else x)


def from_foreign(x: Any) -> Array:
    """`x`, for which `is_array` holds, as an array that later changes to `x` do not reach."""
    if isinstance(x, Array):
        return x._detached()
    if type(x) in WEAK_DTYPES:
        return from_number(x)
    buffer = foreign_buffer(x)
    if not isinstance(buffer, np.ndarray):
        return concrete(buffer)
    result = _from_numpy(buffer)
    if state.scope is not None and buffer.shape:
        copy = result._value
        state.scope.trace[Copies][id(copy)] = weakref.ref(copy), id(x), id(owner(buffer))
    return result
