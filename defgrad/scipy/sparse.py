"""Overloads of `scipy.sparse`: building traced matrices, and SciPy's own beside traced values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from defgrad.errors import ArgumentError, ShapeError, TraceError
from defgrad.flow.overloads.registry import HOLDING, reaches_traced, register, when_traced
from defgrad.ops.core import basic
from defgrad.ops.core.padded import data_of, is_padded, lengths_of, require_same, resized
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.matrix import (
    CLASSES,
    Sparse,
    arranged,
    as_sparse,
    entries_of,
    known_indices,
)
from defgrad.ops.sparse.pattern import Pattern
from defgrad.scipy.binding import overloads
from defgrad.tracer.array import Array

# As in `A = K.copy(); A.data = traced`.
HOLDING.add("data")


def _vector(data: Any, count: int) -> Array:
    """The entries. A list that a loop has grown has a traced length, which must be `count`."""
    if is_padded(x := basic.operand(data)) and x.ndim == 1:
        require_same(lengths_of(x)[0], count, "There are {} values, but {} indices.")
        return resized(data_of(x), [count])
    if x.shape != (count,):
        raise ShapeError(f"The indices are for {count} entries, but the values are {x._type}.")
    return x


def _typed(matrix: Sparse, dtype: Any) -> Sparse:
    """`dtype` may also be SciPy's mark for none given, which is a bare object."""
    return matrix if dtype is None or type(dtype) is object else matrix.astype(dtype)


def _constructed(kind: Any, arg1: Any, shape: Any, dtype: Any) -> Sparse:
    format, is_matrix = kind.__name__[:3], issubclass(kind, sparse.spmatrix)
    shape = None if shape is None else basic.as_shape(shape)
    if not isinstance(arg1, tuple):
        entries = entries_of(arg1)
        if shape not in (None, entries.shape):
            raise ShapeError(f"A matrix of shape {entries.shape} cannot have the shape {shape}.")
        return _typed(arranged(entries, format, is_matrix), dtype)
    if len(arg1) == 2 and not any(isinstance(x, list | tuple) or np.ndim(x) for x in arg1):
        return as_sparse(kind(basic.as_shape(arg1), dtype=dtype))
    if format == "dia":
        return _typed(_by_columns(arg1[0], arg1[1], shape, "dia", is_matrix), dtype)
    if len(arg1) == 2:
        rows, columns = map(known_indices, arg1[1])
        pattern = Pattern.of(sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape))
        return _typed(
            arranged(Entries(pattern, _vector(arg1[0], len(pattern))), format, is_matrix), dtype
        )
    if format not in ("csr", "csc"):
        raise TraceError(f"Build a traced `{kind.__name__}` from `(data, (rows, columns))`.")
    indices, starts = map(known_indices, arg1[1:])
    (model := kind((np.ones(len(indices), bool), indices, starts), shape)).check_format()
    pattern = Pattern.of(model)
    return _typed(
        Sparse(kind, Entries(pattern, _vector(arg1[0], len(indices))[: len(pattern)])), dtype
    )


for _kind in CLASSES:
    overloads(_kind, ignoring=["copy", "maxprint"])(functools.partial(_constructed, _kind))


def _diagonal(values: Array, offset: int, shape: tuple[int, int]) -> Entries:
    places = np.arange(len(values))
    return Entries(Pattern(shape, places - min(offset, 0), places + max(offset, 0)), values)


def _offsets(offsets: Any, count: int) -> list[int]:
    listed = np.atleast_1d(known_indices(offsets)).astype(int).tolist()
    if len(listed) != count or len(set(listed)) != count:
        raise ArgumentError(f"{count} diagonals need as many different offsets, not {listed}.")
    return listed  # type: ignore[no-any-return]


def _by_columns(data: Any, offsets: Any, shape: Any, format: Any, is_matrix: bool) -> Sparse:
    """From the layout of a DIA matrix, in which column `j` of `data` is in column `j` of the matrix."""
    rows = x if (x := basic.operand(data)).ndim == 2 else x[None]
    m, n = shape or (rows.shape[1],) * 2
    parts = [
        _diagonal(row[max(k, 0) : max(min(n, m + k), 0)], k, (m, n))
        for row, k in zip(rows, _offsets(offsets, len(rows)), strict=True)
    ]
    return arranged(total(parts), format or "dia", is_matrix)


@overloads(sparse.spdiags)
def spdiags(data: Any, diags: Any, m: Any, n: Any, format: Any) -> Sparse:
    shape = None if m is None else basic.as_shape(m if n is None else (m, n))
    return _by_columns(data, diags, shape, format, True)


def _diags(
    is_matrix: bool, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any
) -> Sparse:
    is_one = not np.ndim(known_indices(offsets))
    rows = [basic.flat(x) for x in ([diagonals] if is_one else diagonals)]
    listed = _offsets(offsets, len(rows))
    m, n = (len(rows[0]) + abs(listed[0]),) * 2 if shape is None else basic.as_shape(shape)
    parts = []
    for row, k in zip(rows, listed, strict=True):
        length = min(m + k, n - k, m, n)
        if length < 0 or len(row) not in (1, *range(length, len(row) + 1)[-1:]):
            raise ShapeError(f"Diagonal {k} of the shape {(m, n)} cannot be {row._type}.")
        parts.append(_diagonal(basic.broadcast(row[:length], (length,)), k, (m, n)))
    return _typed(arranged(total(parts), format or "dia", is_matrix), dtype)


overloads(sparse.diags)(functools.partial(_diags, True))
overloads(sparse.diags_array)(functools.partial(_diags, False))


def _are_matrices(blocks: list[Any]) -> bool:
    return not any(isinstance(x, sparse.sparray) for x in blocks)


@overloads(sparse.kron)
def kron(A: Any, B: Any, format: Any) -> Sparse:
    return arranged(entries_of(A).kron(entries_of(B)), format or "coo", _are_matrices([A, B]))


def _edges(sizes: list[set[int]], what: str) -> list[int]:
    for i, own in enumerate(sizes):
        if len(own) > 1:
            raise ShapeError(f"The blocks of {what} {i} differ in size: {sorted(own)}.")
    return [0, *np.cumsum([max(own, default=0) for own in sizes]).tolist()]


def _blocks(is_array: bool, blocks: Any, format: Any, dtype: Any) -> Sparse:
    given = {(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row) if x is not None}
    parts = {place: entries_of(x) for place, x in given.items()}
    down, right = (
        _edges(
            [{x.shape[axis] for at, x in parts.items() if at[axis] == i} for i in range(count)],
            what,
        )
        for axis, (count, what) in enumerate([(len(blocks), "row"), (len(blocks[0]), "column")])
    )
    whole = total(
        [x.moved((down[-1], right[-1]), down[i], right[j]) for (i, j), x in parts.items()]
    )
    formats = {getattr(x, "format", "coo") for x in given.values()}
    own = formats.pop() if formats in ({"csr"}, {"csc"}) else "coo"
    is_matrix = not is_array and _are_matrices(list(given.values()))
    return _typed(arranged(whole, format or own, is_matrix), dtype)


overloads(sparse.bmat)(functools.partial(_blocks, False))
overloads(sparse.block_array)(functools.partial(_blocks, True))


@overloads(sparse.hstack)
def hstack(blocks: Any, format: Any, dtype: Any) -> Sparse:
    return _blocks(False, [list(blocks)], format, dtype)


@overloads(sparse.vstack)
def vstack(blocks: Any, format: Any, dtype: Any) -> Sparse:
    return _blocks(False, [[x] for x in blocks], format, dtype)


@overloads(sparse.block_diag)
def block_diag(mats: Any, format: Any, dtype: Any) -> Sparse:
    parts = list(map(entries_of, mats))
    corners = np.cumsum([(0, 0), *(x.shape for x in parts)], 0).tolist()
    whole = total([x.moved(corners[-1], *at) for x, at in zip(parts, corners, strict=False)])
    return _typed(arranged(whole, format or "coo", _are_matrices(list(mats))), dtype)


def _triangle(test: Callable[[Any, int], Any], A: Any, k: Any, format: Any) -> Sparse:
    entries = entries_of(A)
    part = entries.chosen(test(entries.pattern.columns - entries.pattern.rows, operator.index(k)))
    return arranged(part, format or "coo", _are_matrices([A]))


overloads(sparse.triu)(functools.partial(_triangle, operator.ge))
overloads(sparse.tril)(functools.partial(_triangle, operator.le))


def _as_ours(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(as_sparse(matrix), name)(*args, **kwargs)


def _refuse_write(matrix: Any, /, *args: Any, **kwargs: Any) -> None:
    raise TraceError(
        f"This `{type(matrix).__name__}` was made of constants, and cannot be given traced values. "
        "Collect the rows, columns and values in three lists, and then call "
        "`coo_array((values, (rows, columns)), shape)`, which adds repeated entries."
    )


def _scaled_in_place(name: str, matrix: Any, other: Any) -> Any:
    """A scalar changes the entries in place, and a matrix rebinds the name."""
    result = getattr(as_sparse(matrix), name)(other)
    if matrix.format in ("coo", "csr", "csc") and not (sparse.issparse(other) or np.ndim(other)):
        matrix.data = result.data
    return result


_BINARY = ("add", "sub", "mul", "matmul")
_STAND_INS: dict[str, Callable[..., Any]] = {
    name: functools.partial(_as_ours, name)
    for name in (
        *(f"__{side}{x}__" for x in _BINARY for side in ("", "r")),
        *("__truediv__", "__pow__", "__getitem__", "dot", "multiply", "power", "sum", "diagonal"),
        *("toarray", "transpose", "copy", "tocoo", "tocsr", "tocsc"),
    )
}
_STAND_INS |= {f"__i{x}__": functools.partial(_as_ours, f"__{x}__") for x in ("add", "sub")}
_STAND_INS |= {x: functools.partial(_scaled_in_place, x) for x in ("__imul__", "__itruediv__")}
_STAND_INS |= dict.fromkeys(("__setitem__", "setdiag"), _refuse_write)

for _base in {base for kind in CLASSES for base in kind.__mro__ if base.__module__[:6] == "scipy."}:
    for _name, _stand_in in _STAND_INS.items():
        if callable(_method := vars(_base).get(_name)):
            register(_method, when_traced(_method, _stand_in, reaches_traced))
