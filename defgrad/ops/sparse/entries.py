"""`Entries`: a pattern with its values, and the algebra of those. It has no format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.errors import ShapeError
from defgrad.ops.core import basic
from defgrad.ops.sparse.pattern import Indices, Pattern, gathered, summed
from defgrad.tracer.array import Array, is_traced


class Entries(NamedTuple):
    pattern: Pattern
    data: Array

    @staticmethod
    def of_dense(x: Array) -> Entries:
        """Every element of a traced matrix is an entry, since it need not stay zero."""
        rows, columns = np.nonzero(np.ones(x.shape, bool) if is_traced(x) else np.asarray(x))
        pattern = Pattern((x.shape[0], x.shape[1]), rows, columns)
        return Entries(pattern, gathered(basic.flat(x), pattern.keys))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> Entries:
        return Entries(self.pattern.transposed, self.data)

    def merged(self) -> Entries:
        return Entries(*self.pattern.shared().merged(self.data))

    def chosen(self, mask: Indices) -> Entries:
        pattern = Pattern(self.shape, self.pattern.rows[mask], self.pattern.columns[mask])
        return Entries(pattern, gathered(self.data, np.flatnonzero(mask)))

    def moved(self, shape: tuple[int, int], down: int, right: int) -> Entries:
        rows, columns = self.pattern.rows.astype(int), self.pattern.columns.astype(int)
        return Entries(Pattern(shape, rows + down, columns + right), self.data)

    def dense(self) -> Array:
        return basic.reshape(
            summed(self.data, self.pattern.keys, int(np.prod(self.shape))), self.shape
        )

    def diagonal(self, k: int) -> Array:
        on = self.chosen(self.pattern.columns - self.pattern.rows == k)
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        return summed(on.data, on.pattern.rows + min(k, 0), length)

    def row_sums(self) -> Array:
        return summed(self.data, self.pattern.shared().operands[0], self.shape[0])

    def applied(self, x: Array) -> Array:
        """The product with a vector or a dense matrix."""
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ShapeError(f"A sparse matrix of shape {self.shape} cannot multiply {x._type}.")
        rows, columns = self.pattern.shared().operands
        data, x = basic.promote(self.data, x)
        terms = basic.rows_at(x, columns) if data.size else x[:0]
        return summed(terms * (data if x.ndim == 1 else data[:, None]), rows, self.shape[0])

    def product(self, other: Entries) -> Entries:
        if self.shape[1] != other.shape[0]:
            raise ShapeError(
                f"Cannot multiply sparse matrices of shapes {self.shape} and {other.shape}."
            )
        first, second = self.merged(), other.merged()
        pattern, left, right = first.pattern.product(second.pattern)
        return Entries(pattern, gathered(first.data, left) * gathered(second.data, right))

    def scaled(self, x: Array) -> Entries:
        """The elementwise product with a dense array, whose shape broadcasts to this one."""
        if x.ndim > 2 or basic.common_shape(x.shape, self.shape) != self.shape:
            raise ShapeError(f"Cannot scale a sparse matrix of shape {self.shape} by {x._type}.")
        m, n = (1, 1, *x.shape)[-2:]
        if x.size == 1:
            return Entries(self.pattern, self.data * basic.reshape(x, ()))
        places = self.pattern.rows.astype(int) % m * n + self.pattern.columns % n
        return Entries(self.pattern, self.data * gathered(basic.flat(x), places))

    def elementwise(self, other: Entries) -> Entries:
        _require_one_shape([self, other])
        a, b = self.merged(), other.merged()
        _, left, right = np.intersect1d(a.pattern.keys, b.pattern.keys, True, True)
        pattern = Pattern(self.shape, a.pattern.rows[left], a.pattern.columns[left])
        return Entries(pattern, gathered(a.data, left) * gathered(b.data, right))

    def kron(self, other: Entries) -> Entries:
        a, b, (m, n) = self.pattern, other.pattern, other.shape
        rows = np.add.outer(a.rows.astype(int) * m, b.rows)
        columns = np.add.outer(a.columns.astype(int) * n, b.columns)
        pattern = Pattern((a.shape[0] * m, a.shape[1] * n), rows.ravel(), columns.ravel())
        return Entries(pattern, basic.flat(self.data[:, None] * other.data))

    def selected(self, index: Any, kind: type) -> Any:
        """SciPy subscripts a CSR matrix of class `kind` that holds the entries' numbers, from 1."""
        pattern, data = self.merged()
        numbers = pattern.filled(np.arange(1, len(pattern) + 1), kind)[index]
        if not hasattr(numbers, "tocoo"):
            values = gathered(basic.padded(data, [(1, 0, 0)]), np.asarray(numbers).ravel())
            return basic.reshape(values, np.shape(numbers))
        found = numbers.tocoo()
        places = Pattern((1, *found.shape)[-2:], found.row, found.col)
        return Entries(places, gathered(data, found.data - 1)), found.ndim


def _require_one_shape(terms: Sequence[Entries]) -> None:
    if len(shapes := {x.shape for x in terms}) > 1:
        raise ShapeError(f"These sparse matrices need one shape, but have {sorted(shapes)}.")


def total(terms: Sequence[Entries]) -> Entries:
    """The sum. Where the patterns differ, entries at one place are not yet added."""
    _require_one_shape(terms)
    if all(x.pattern == terms[0].pattern for x in terms):
        return Entries(terms[0].pattern, sum((x.data for x in terms[1:]), terms[0].data))
    rows = np.concatenate([x.pattern.rows for x in terms])
    columns = np.concatenate([x.pattern.columns for x in terms])
    data = basic.concatenate(basic.promote(*(x.data for x in terms)))
    return Entries(Pattern(terms[0].shape, rows, columns), data)
