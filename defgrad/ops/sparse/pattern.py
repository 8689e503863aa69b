"""The places of a sparse matrix's entries."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from defgrad.ir import Type, prim
from defgrad.ops.core import basic
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.scope import state, traced_state

Indices = NDArray[Any]


def as_indices(x: Indices) -> Array:
    return basic.operand(x.astype(np.int32 if x.max(initial=0) < 2**31 else np.int64))


def gathered(x: Array, indices: Indices) -> Array:
    """`x[indices]`."""
    if len(indices) == len(x) and np.array_equal(indices, np.arange(len(x))):
        return x
    if not indices.size:
        return basic.zeros(Type(indices.shape + x.shape[1:], x.dtype))
    return basic.rows_at(x, as_indices(indices))


def summed(x: Array, groups: Indices | Array, count: int) -> Array:
    """For each of `count` groups, the sum of the rows of `x` that are in it."""
    zeros = basic.zeros(Type((count, *x.shape[1:]), x.dtype))
    if not x.size:
        return zeros
    indices = groups if isinstance(groups, Array) else as_indices(groups)
    combine = "max" if x.dtype == bool else "add"
    return bind(prim.scatter, zeros, x, indices, axes=(0,), in_bounds=True, combine=combine)


class _Known(dict["Pattern", "Pattern"]):
    """The patterns of a trace. Equal ones are one object, so their indices are in the program once."""


class Pattern:
    """A row and a column for each entry, in any order, and perhaps with repeats. It is immutable."""

    rows: Indices
    columns: Indices

    def __init__(self, shape: Sequence[int], rows: Indices, columns: Indices) -> None:
        dtype: Any = np.int32 if max(shape) < 2**31 else np.int64
        self.shape = int(shape[0]), int(shape[1])
        self.rows, self.columns = np.array(rows, dtype), np.array(columns, dtype)
        self.rows.flags.writeable = self.columns.flags.writeable = False
        self._hash = hash((self.shape, zlib.crc32(self.rows.data), zlib.crc32(self.columns.data)))

    @staticmethod
    def of(matrix: Any) -> Pattern:
        """That of a COO, CSR or CSC matrix, in the order of its `data`."""
        if matrix.format == "coo":
            return Pattern(matrix.shape, matrix.row, matrix.col)
        return Pattern.compressed(matrix.shape, matrix.indices, matrix.indptr, matrix.format)

    @staticmethod
    def compressed(
        shape: tuple[int, int], indices: Indices, indptr: Indices, format: str
    ) -> Pattern:
        both = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)), indices[: indptr[-1]]
        return Pattern(shape, *(both if format == "csr" else both[::-1]))

    def __len__(self) -> int:
        return len(self.rows)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Pattern) or self._hash != other._hash:
            return self is other
        same_rows = np.array_equal(self.rows, other.rows)
        return (
            self.shape == other.shape and same_rows and np.array_equal(self.columns, other.columns)
        )

    def __repr__(self) -> str:
        return f"<{len(self)} entries in {self.shape}>"

    def shared(self) -> Pattern:
        return self if state.scope is None else traced_state(_Known).setdefault(self, self)

    @functools.cached_property
    def operands(self) -> tuple[Array, Array]:
        return basic.operand(self.rows), basic.operand(self.columns)

    @functools.cached_property
    def transposed(self) -> Pattern:
        return Pattern(self.shape[::-1], self.columns, self.rows)

    @property
    def keys(self) -> Indices:
        """Each entry's position in the flattened matrix."""
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    @functools.cached_property
    def _merging(self) -> tuple[Pattern, Indices, Indices] | None:
        keys = self.keys
        if (keys[1:] > keys[:-1]).all():
            return None
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        return Pattern(self.shape, self.rows[first], self.columns[first]), first, groups

    def merged(self, data: Array) -> tuple[Pattern, Array]:
        """The entries row by row, with those at one place added."""
        if self._merging is None:
            return self, data
        pattern, first, groups = self._merging
        has_repeats = len(first) < len(self)
        return pattern, summed(data, groups, len(first)) if has_repeats else gathered(data, first)

    @functools.cached_property
    def starts(self) -> Indices:
        """The `indptr` of entries that come row by row."""
        counts = np.bincount(self.rows, minlength=self.shape[0])
        return np.concatenate([[0], np.cumsum(counts)]).astype(
            np.int32 if len(self) < 2**31 else int
        )

    def filled(self, data: Any, kind: type = sparse.csr_array) -> Any:
        """SciPy's matrix of that class. For CSR the entries come by row, and for CSC by column."""
        if kind in (sparse.csr_array, sparse.csr_matrix):
            return kind((data, self.columns.copy(), self.starts.copy()), self.shape)
        if kind in (sparse.csc_array, sparse.csc_matrix):
            return kind((data, self.rows.copy(), self.transposed.starts.copy()), self.shape)
        coo = sparse.coo_matrix if issubclass(kind, sparse.spmatrix) else sparse.coo_array
        return kind(coo((data, (self.rows.copy(), self.columns.copy())), self.shape))

    def product(self, other: Pattern) -> tuple[Pattern, Indices, Indices]:
        """The place of each term of `self @ other`, and its two entries. `other` comes row by row."""
        starts = other.starts
        counts = np.diff(starts)[self.columns]
        left = np.repeat(np.arange(len(self)), counts)
        right = np.arange(len(left)) + (starts[self.columns] - (np.cumsum(counts) - counts))[left]
        shape = self.shape[0], other.shape[1]
        return Pattern(shape, self.rows[left], other.columns[right]), left, right
