"""`Sparse`, which has the interface of SciPy's sparse classes, and those classes as containers."""

from __future__ import annotations

import functools
import operator
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from defgrad.errors import ArgumentError, ShapeError, TraceError
from defgrad.ir import DType
from defgrad.ops.core import basic
from defgrad.ops.core.static_values import foreknown
from defgrad.ops.sparse.dense_matrix import DenseMatrix
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.pattern import Indices, Pattern
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import is_array
from defgrad.tracer.scope import state

FORMATS = ("coo", "csr", "csc", "dia", "lil", "dok", "bsr")
#: The formats whose `data` is a vector of the entries.
_STORED = FORMATS[:3]


def class_of(format: str, is_matrix: bool) -> type:
    if format not in FORMATS:
        raise ArgumentError(f"A sparse format is one of {', '.join(FORMATS)}, not {format!r}.")
    return getattr(sparse, f"{format}_{'matrix' if is_matrix else 'array'}")  # type: ignore[no-any-return]


def known_indices(x: Any) -> Indices:
    way_out = "Keep an entry at every place that can have one, and let its value be zero."
    return foreknown(x, "The pattern of a sparse matrix", way_out)


def entries_of(x: Any) -> Entries:
    """Those of any sparse matrix, or of a dense one."""
    if type(x) is Sparse:
        return x.entries
    if not sparse.issparse(x):
        array = basic.operand(x)
        return Entries.of_dense(basic.reshape(array, (1, 1, *array.shape)[-max(array.ndim, 2) :]))
    if x.ndim != 2:
        raise ShapeError(f"With traced values, a sparse array must have two axes, not {x.shape}.")
    stored = x if x.format in _STORED else x.tocsr()
    pattern = Pattern.of(stored)
    return Entries(pattern, basic.operand(stored.data[: len(pattern)]))


def as_sparse(x: Any) -> Sparse:
    """Ours for one of SciPy's matrices."""
    kind = class_of(x.format, isinstance(x, sparse.spmatrix))
    return x if type(x) is Sparse else Sparse(kind, entries_of(x))


def arranged(entries: Entries, format: str, is_matrix: bool) -> Sparse:
    """The entries in the order of `format`."""
    ordered = (
        entries
        if format == "coo"
        else entries.T.merged().T
        if format == "csc"
        else entries.merged()
    )
    return Sparse(class_of(format, is_matrix), ordered)


def _known_index(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(_known_index, index))
    if isinstance(index, slice):
        ends = index.start, index.stop, index.step
        return slice(*(x if x is None else operator.index(x) for x in ends))
    return known_indices(index)[()] if isinstance(index, Array | list) else index


class Sparse:
    """A sparse matrix whose entries may be traced. To `isinstance` it is of SciPy's class `kind`."""

    __array_ufunc__ = None

    def __init__(self, kind: type, entries: Entries, ndim: int = 2) -> None:
        self._kind, self._pattern, self.ndim = kind, entries.pattern, ndim
        data = entries.data
        self._data = basic.operand(data)._detached() if is_array(data) else data
        self._scope = state.scope

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def _reaches(self) -> object:
        return self._data

    def __repr__(self) -> str:
        return f"<traced {self._kind.__name__} of shape {self.shape}, with {self.nnz} entries>"

    def __getattr__(self, name: str) -> NoReturn:
        if name[0] == "_" or not hasattr(self._kind, name):
            raise AttributeError(f"A sparse matrix has no attribute {name!r}.")
        raise TraceError(
            f"`scipy.sparse.{self._kind.__name__}.{name}` cannot take traced values. Work on the "
            "`data`, `row` and `col` of `.tocoo()`, or on `.toarray()`."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self._data)

    @property
    def entries(self) -> Entries:
        if self.ndim != 2:
            raise TraceError(
                "A traced sparse vector cannot do this. Keep both axes, as in `A[[i]]`."
            )
        return self._own

    @property
    def _own(self) -> Entries:
        return Entries(self._pattern, self._data._detached())

    @property
    def format(self) -> str:
        return self._kind.__name__[:3]

    @property
    def is_matrix(self) -> bool:
        return issubclass(self._kind, sparse.spmatrix)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape[-self.ndim :]

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def nnz(self) -> int:
        return len(self._pattern)

    size = nnz

    def _part(self, name: str, formats: tuple[str, ...]) -> Pattern:
        if self.format not in formats:
            raise TraceError(f"For `.{name}`, first convert this matrix with `.to{formats[0]}()`.")
        return self._pattern.transposed if self.format == "csc" else self._pattern

    @property
    def data(self) -> Array:
        self._part("data", _STORED)
        return self._data

    @data.setter
    def data(self, value: Any) -> None:
        if (data := basic.operand(value)).shape != self.data.shape:
            raise ShapeError(
                f"This matrix has {self.nnz} entries, so its `data` cannot be {data._type}."
            )
        self._become(Sparse(self._kind, Entries(self._pattern, data)))

    row = property(lambda self: self._part("row", ("coo",)).rows)
    col = property(lambda self: self._part("col", ("coo",)).columns)
    coords = property(lambda self: (self.row, self.col)[-self.ndim :])
    indices = property(lambda self: self._part("indices", _STORED[1:]).columns)
    indptr = property(lambda self: self._part("indptr", _STORED[1:]).starts.copy())

    def _with_data(self, data: Array) -> Sparse:
        return Sparse(self._kind, Entries(self._pattern, data), self.ndim)

    def _result(self, entries: Entries) -> Sparse:
        return arranged(entries, "csc" if self.format == "csc" else "csr", self.is_matrix)

    def _dense_result(self, x: Array) -> Array:
        return DenseMatrix(x) if self.is_matrix else x

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        return arranged(self.entries, format, self.is_matrix)

    def copy(self) -> Sparse:
        return self._with_data(self._data)

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Sparse:
        return self._with_data(self._data.astype(dtype))

    def conj(self, copy: bool = True) -> Sparse:
        return self._with_data(basic.conj(self._data))

    conjugate = conj
    real = property(lambda self: self._with_data(self._data.real))
    imag = property(lambda self: self._with_data(self._data.imag))

    def transpose(self, axes: None = None, copy: bool = False) -> Sparse:
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        return Sparse(class_of(format, self.is_matrix), self._own.T) if self.ndim == 2 else self

    T = property(transpose)

    def toarray(self) -> Array:
        return basic.reshape(self._own.dense(), self.shape)

    def todense(self) -> Array:
        return self._dense_result(self.toarray())

    def diagonal(self, k: int = 0) -> Array:
        return self.entries.diagonal(operator.index(k))

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None) -> Array:
        if axis is None or self.ndim == 1:
            return self._data.sum()
        by_row = basic.one_axis(axis, 2) == 1
        entries = (self * 1).entries
        sums = (entries if by_row else entries.T).row_sums()
        return self._dense_result(sums[:, None] if by_row and self.is_matrix else sums)

    def mean(self, axis: int | None = None) -> Array:
        return self.sum(axis) / (int(np.prod(self.shape)) if axis is None else self.shape[axis])

    def power(self, n: Any) -> Sparse:
        if not is_traced(n) and n == 0:
            raise ArgumentError("The power 0 of a sparse matrix is dense. Use `np.ones(A.shape)`.")
        pattern, data = self.entries.merged()
        return arranged(Entries(pattern, data**n), self.format, self.is_matrix)

    def multiply(self, other: Any) -> Sparse:
        if sparse.issparse(other):
            return self._result(self.entries.elementwise(entries_of(other)))
        if not (x := basic.weak_operand(other)).ndim:
            return self._with_data(self._data * x)
        return arranged(self.entries.scaled(x), "coo", self.is_matrix)

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) else self @ other

    def __matmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return self._result(self.entries.product(entries_of(other)))
        if hasattr(other, "matvec"):
            return NotImplemented
        product = self._own.applied(basic.operand(other))
        return product[0] if self.ndim == 1 else product

    def __rmatmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return as_sparse(other) @ self
        return (self.T @ basic.operand(other).T).T

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self.is_matrix else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return as_sparse(other) * self
        return (
            self.__rmatmul__(other)
            if self.is_matrix and not _is_scalar(other)
            else self.multiply(other)
        )

    def __truediv__(self, other: Any) -> Sparse:
        if sparse.issparse(other):
            raise TraceError("A quotient of sparse matrices is dense. Divide their `.toarray()`.")
        return (
            self._with_data(self._data / other)
            if _is_scalar(other)
            else self.multiply(1 / basic.operand(other))
        )

    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return self * other
        self._data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return self / other
        self._data /= other
        return self

    def __pow__(self, n: Any) -> Sparse:
        if not self.is_matrix:
            return self.power(n)
        if operator.index(n) < 0:
            raise ArgumentError("A negative power of a sparse matrix is dense. Use `spsolve`.")
        identity = as_sparse(sparse.identity(self.shape[0], self.dtype, "csr"))
        return functools.reduce(operator.matmul, [self] * operator.index(n), identity)

    def __add__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return self._result(total([self.entries, entries_of(other)]))
        if not _is_scalar(other):
            return self._dense_result(self.toarray() + other)
        if is_traced(other) or other != 0:
            raise NotImplementedError("A sparse matrix plus a scalar is dense. Use `.toarray()`.")
        return self.copy()

    def __radd__(self, other: Any) -> Any:
        return as_sparse(other) + self if sparse.issparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -(as_sparse(other) if sparse.issparse(other) else basic.weak_operand(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def __neg__(self) -> Sparse:
        return self._with_data(-self._data)

    def __abs__(self) -> Sparse:
        pattern, data = self.entries.merged()
        return arranged(Entries(pattern, abs(data)), self.format, self.is_matrix)

    def __eq__(self, other: object) -> NoReturn:
        raise TraceError(
            "The pattern of a comparison depends on the data. Compare `.data` or `.toarray()`."
        )

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def __getitem__(self, index: Any) -> Any:
        found = self.entries.selected(_known_index(index), class_of("csr", self.is_matrix))
        if isinstance(found, Array):
            return self._dense_result(found) if found.ndim else found
        if found[1] == 1:
            return Sparse(sparse.coo_array, found[0], 1)
        return arranged(found[0], self.format, self.is_matrix)

    def getrow(self, i: int) -> Any:
        return self[[i], :]

    def getcol(self, j: int) -> Any:
        return self[:, [j]]

    def _become(self, other: Sparse) -> None:
        # Traced control flow watches the elements of `data`, but not these attributes.
        if state.scope is not self._scope:
            raise TraceError(
                "A traced branch or loop cannot change a sparse matrix from outside it. "
                "Assign to all the places at once, with arrays of indices, or build a new matrix."
            )
        self._pattern, self._data = other._pattern, other._data

    def __setitem__(self, index: Any, value: Any) -> None:
        both = _known_index(index if isinstance(index, tuple) else (index, slice(None)))
        rows, columns = (np.arange(n)[i] for n, i in zip(self.shape, both, strict=True))
        old, is_block = self.entries.merged(), any(isinstance(i, slice) for i in both)
        values = value.toarray() if sparse.issparse(value) else value
        if is_block and not is_traced(values) and _is_scalar(values) and values == 0:
            is_hit = np.isin(old.pattern.rows, rows) & np.isin(old.pattern.columns, columns)
            return self._become(arranged(old.chosen(~is_hit), self.format, self.is_matrix))
        if is_block and rows.ndim and columns.ndim:
            rows, columns = np.ix_(rows.ravel(), columns.ravel())
        rows, columns = np.broadcast_arrays(rows, columns)
        values = basic.operand(values, self.dtype)
        values = basic.flat(
            values if values.size == rows.size else basic.broadcast(values, rows.shape)
        )
        new = Entries(Pattern(old.shape, rows.ravel(), columns.ravel()), values)
        is_last = np.zeros(rows.size, bool)
        is_last[rows.size - 1 - np.unique(new.pattern.keys[::-1], return_index=True)[1]] = True
        parts = [old.chosen(~np.isin(old.pattern.keys, new.pattern.keys)), new.chosen(is_last)]
        return self._become(arranged(total(parts), self.format, self.is_matrix))

    def setdiag(self, values: Any, k: int = 0) -> None:
        x, count = basic.operand(values), len(self.diagonal(k))
        places = np.arange(min(count, len(x)) if x.ndim else count)
        self[places - min(k, 0), places + max(k, 0)] = x[:count] if x.ndim else x

    def sum_duplicates(self) -> None:
        merged = arranged(self.entries.merged(), self.format, self.is_matrix)
        if merged._pattern != self._pattern:
            self._become(merged)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """An entry that is zero now may not be in the next call, so all stay."""


def _is_scalar(x: Any) -> bool:
    return not (sparse.issparse(x) or hasattr(x, "matvec") or basic.weak_operand(x).ndim)


for _format in FORMATS:
    setattr(Sparse, f"to{_format}", functools.partialmethod(Sparse.asformat, _format))


class _Containers(tree.Adapter):
    """The one leaf is the vector of entries, so a gradient is a matrix with the same pattern."""

    takes_numpy = True

    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]] | None:
        if type(node) is Sparse:
            return (node._kind, node._pattern, node.ndim), {"data": node._data}
        if node.ndim != 2:
            return None
        stored = node if node.format in _STORED else node.tocsr()
        pattern = Pattern.of(stored)
        data = stored.data if len(stored.data) == len(pattern) else stored.data[: len(pattern)]
        return (type(node), pattern, 2), {"data": data}

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        (kind, pattern, ndim), data = fixed, children["data"]
        if (
            isinstance(data, Array | np.ndarray)
            and not is_traced(data)
            and data.shape == (len(pattern),)
        ):
            matrix = pattern.filled(np.require(data, requirements="W"), kind)
            return matrix if ndim == 2 else matrix.reshape(pattern.shape[1])
        return data if data is None else Sparse(kind, Entries(pattern, data), ndim)


CLASSES = [class_of(format, is_matrix) for format in FORMATS for is_matrix in (False, True)]
tree.ADAPTERS.update(dict.fromkeys([Sparse, *CLASSES], _Containers))
