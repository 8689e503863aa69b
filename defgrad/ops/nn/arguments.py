"""Checking the arguments that several layers and losses share."""

from __future__ import annotations

from defgrad.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from defgrad.ir import DType, Shape
from defgrad.ir.types import INT32, INT64, is_complex, is_integer
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.elementwise import clip
from defgrad.options import options
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import ArrayLike


def real_floats(name: str, *xs: ArrayLike) -> list[Array]:
    """The operands in their common float dtype."""
    arrays = basic.promote(*xs, inexact=True)
    if is_complex(arrays[0].dtype):
        raise DTypeError(f"`{name}` takes real arrays, not {arrays[0].dtype.name}.")
    return arrays


def shaped(name: str, x: ArrayLike, shape: Shape, why: str) -> Array:
    """The argument `name`, which must have `shape`."""
    array = basic.operand(x)
    if array.shape != shape:
        raise ShapeError(f"`{name}` must have the shape {shape}, {why}, but is {array._type}.")
    return array


def setting(
    name: str, value: ArrayLike, dtype: DType, low: float | None = None, high: float | None = None
) -> Array:
    """A number that tunes a layer, and may be traced. It never changes the result's dtype."""
    number = basic.weak_operand(value)
    if number.shape or is_complex(number.dtype):
        raise ArgumentError(f"`{name}` must be one real number, not {number._type}.")
    if low is not None and (options().checks or not is_traced(number)):
        holds = number >= low if high is None else (number >= low) & (number <= high)
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        require(holds, ArgumentError, f"`{name}` must be {allowed}, but is {{}}.", number)
    return basic.cast(number, dtype)


def integers(name: str, x: ArrayLike) -> Array:
    """`x` as signed integers that are wide enough to compare with any count."""
    array = basic.operand(x)
    if not is_integer(array.dtype):
        raise DTypeError(f"`{name}` must hold integers, but is {array._type}. Cast with `astype`.")
    return basic.cast(array, INT32 if array.itemsize < 4 or array.dtype == INT32 else INT64)


def below(count: int, index: Array, what: str, of: str) -> Array:
    """`index`, which raises `IndexError` outside `range(count)`. Negative ones do not wrap."""
    if count == 0 and index.size:
        raise BoundsError(f"Every {what} is out of bounds for 0 {of}.")
    if is_traced(index) and not options().checks:
        return clip(index, 0, max(count - 1, 0))
    message = f"The {what} {{}} is out of bounds for {count} {of}."
    require((index >= 0) & (index < count), BoundsError, message, index)
    return index


def one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        raise ArgumentError(f"`{name}` is {', '.join(others)} or {last}, not {value!r}.")


def refuse_inplace(name: str, inplace: bool) -> None:
    if inplace:
        raise ArgumentError(
            f"`{name}` has no `inplace=True`. Use its result: the compiler reuses the buffer."
        )
