"""The arguments that `ndimage`'s functions share: `output`, and options given for each axis."""

from __future__ import annotations

import warnings
from typing import Any

from defgrad.ir import DType
from defgrad.ir.types import COMPLEX64, FLOAT32, FLOAT64, as_dtype, is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.indexing.in_place import rewrite
from defgrad.scipy.binding import fixed, is_buffer
from defgrad.tracer.array import Array
from defgrad.tracer.promotion import promote_types


def for_each(option: Any, count: int, name: str) -> list[Any]:
    """`option` for each of `count` axes, from one value or a sequence."""
    if not (isinstance(option, list | tuple | range) or getattr(option, "ndim", 0) > 0):
        return [option] * count
    if len(items := list(option)) != count:
        raise RuntimeError(
            f"`{name}` is one value, or one for each of {count} axes, not {len(items)}."
        )
    return items


def output_dtype(output: Any, x: Array, *others: Array) -> DType:
    """The dtype that `output` asks for. It is complex if `x` or one of `others` is."""
    dtype = x.dtype if output is None else as_dtype(output.dtype if is_buffer(output) else output)
    if is_complex(dtype) or not any(is_complex(z.dtype) for z in (x, *others)):
        return dtype
    if is_buffer(output) or isinstance(output, str):
        raise RuntimeError(f"A complex result needs a complex `output`, not one of {dtype.name}.")
    if output is not None:
        warnings.warn(f"The result is complex, although `output` is {dtype.name}.", stacklevel=2)
    return promote_types(dtype, COMPLEX64)


def working_dtype(x: Array, result: DType) -> DType:
    """The dtype to compute in. It is single precision only if both the input and the result are."""
    floats = (dtype if is_inexact(dtype) else FLOAT64 for dtype in (x.dtype, result))
    return promote_types(promote_types(*floats), FLOAT32)


def delivered(result: Array, output: Any) -> Array:
    """`result`, which is also written to `output` if that is an array."""
    if is_buffer(output):
        if fixed(output).shape != result.shape:
            raise RuntimeError(f"`output` needs the shape {result.shape}, not {output.shape}.")
        rewrite(output, lambda old: basic.cast(result, old.dtype))
    return result
