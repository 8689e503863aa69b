"""The public description of an array that has no contents."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Final

from numpy.typing import DTypeLike

from defgrad.errors import ShapeError
from defgrad.ir.types import Type, as_dtype


class Spec:
    """Stands for an array argument in `trace`, `compile` and `export`.

    >>> dg.Spec((8, 3), "float32")
    Spec((8, 3), float32)
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        sizes = shape if isinstance(shape, Iterable) else [shape]
        self.shape: Final = tuple(map(operator.index, sizes))
        self.dtype: Final = as_dtype(dtype)
        if min(self.shape, default=0) < 0:
            raise ShapeError(f"The shape {self.shape} has a negative size.")

    @property
    def _type(self) -> Type:
        return Type(self.shape, self.dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._type == other._type

    def __hash__(self) -> int:
        return hash(self._type)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name})"
