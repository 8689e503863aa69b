"""`spsolve`, `splu` and `factorized`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import linalg

from defgrad.compiler.transforms.implicit import root
from defgrad.errors import ArgumentError, DTypeError, ShapeError, TraceError
from defgrad.flow.custom import custom_grad
from defgrad.flow.overloads.registry import reaches_traced, register, when_traced
from defgrad.ir.types import is_complex
from defgrad.ops import linalg as dense
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.factors import SparseSolver, host_call
from defgrad.ops.sparse.matrix import arranged, entries_of
from defgrad.scipy.binding import overloads, unsupported
from defgrad.tracer.array import Array


def _right_side(b: Any, size: int, trans: str = "N") -> Array:
    (x,) = basic.floating(b)
    if trans not in ("N", "T", "H"):
        raise ArgumentError(f"`trans` is 'N', 'T' or 'H', not {trans!r}.")
    if x.ndim not in (1, 2) or len(x) != size:
        raise ShapeError(f"A matrix of {size} rows needs a right side with as many, not {x._type}.")
    return x


class SuperLU:
    """What `splu` gives for a traced matrix."""

    def __init__(self, entries: Entries, **options: Any) -> None:
        if entries.shape[0] != entries.shape[1]:
            raise ShapeError(
                f"Only a square matrix can be factorised, not one of shape {entries.shape}."
            )
        self.shape, self._pattern = entries.shape, entries.pattern.shared()
        self._data = basic.floating(entries.data)[0]._detached()
        self._solver = SparseSolver(
            self._pattern, **{k: x for k, x in options.items() if x is not None}
        )

    def _reaches(self) -> object:
        return self._data

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_c", "perm_r", "nnz"):
            raise TraceError(f"The factors of a traced matrix have no `{name}`, only `solve`.")
        raise AttributeError(name)

    def is_regular(self) -> Array:
        return self._solver.solved(self._data, self._data[:0])[1]

    def solved(self, b: Array, is_adjoint: bool = False) -> tuple[Array, Array]:
        """The solution, with its derivative, and whether the matrix is regular."""
        data, b = basic.promote(self._data, b)
        data = data if is_complex(self._data.dtype) else data.real
        entries = Entries(self._pattern, data)
        matrix = Entries(entries.T.pattern, basic.conj(data)) if is_adjoint else entries

        def solver(matvec: Matvec, b: Array, adjoint: bool) -> Array:
            return self._solver.solved(data, b, "NH"[adjoint != is_adjoint])[0]

        x, is_regular = self._solver.solved(data, b, "NH"[is_adjoint])
        return root(x, lambda x: matrix.applied(x) - b, solver), is_regular

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        b = _right_side(rhs, self.shape[0], trans)
        if trans == "T":
            return basic.conj(self.solved(basic.conj(b), True)[0])
        return self.solved(b, trans == "H")[0]


@overloads(linalg.spsolve, ignoring=["use_umfpack"])
def spsolve(A: Any, b: Any, permc_spec: Any) -> Any:
    factors = SuperLU(entries_of(A), permc_spec=permc_spec)
    sides = _right_side(b.toarray() if sparse.issparse(b) else b, factors.shape[0])
    x, is_regular = factors.solved(basic.flat(sides) if sides.shape[1:] == (1,) else sides)
    warn_unless(is_regular, linalg.MatrixRankWarning, "The matrix is exactly singular.")
    if sparse.issparse(b) and x.ndim == 2:
        return arranged(Entries.of_dense(x), "csc", isinstance(A, sparse.spmatrix))
    return x


@overloads(linalg.spsolve_triangular)
def spsolve_triangular(A: Any, b: Any, lower: Any, unit_diagonal: Any) -> Array:
    entries = entries_of(A)
    above = (entries.pattern.columns - entries.pattern.rows) * (1 if lower else -1)
    part = entries.chosen(above < 0 if unit_diagonal else above <= 0)
    if unit_diagonal:
        part = total([part, entries_of(sparse.eye_array(entries.shape[0], dtype=np.int8))])
    factors = SuperLU(part, permc_spec="NATURAL", diag_pivot_thresh=0)
    x, is_regular = factors.solved(_right_side(b, entries.shape[0]))
    require(is_regular, np.linalg.LinAlgError, "The matrix is singular: its diagonal has a zero.")
    return x


@overloads(linalg.splu, ignoring=["relax", "panel_size"])
def splu(
    A: Any, permc_spec: Any = None, diag_pivot_thresh: Any = None, options: Any = None
) -> SuperLU:
    factors = SuperLU(
        entries_of(A), permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh, options=options
    )
    require(factors.is_regular(), RuntimeError, "The matrix is exactly singular.")
    return factors


@overloads(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve


def _solve_with_constant_factors(factors: Any, rhs: Any, trans: str = "N") -> Array:
    b, dtype = _right_side(rhs, factors.shape[0], trans), factors.L.dtype
    if is_complex(b.dtype) and not is_complex(dtype):
        raise DTypeError("Real factors cannot solve for a complex right side. Solve for each part.")
    if trans == "T" and is_complex(dtype):
        return basic.conj(_solve_with_constant_factors(factors, basic.conj(b), "H"))

    def solve(b: NDArray[Any]) -> list[NDArray[Any]]:
        return [factors.solve(b, trans)]

    def backward(g: Array) -> list[Array]:
        return [_solve_with_constant_factors(factors, g, "H" if trans == "N" else "N")]

    b = basic.cast(b, dtype)
    return custom_grad(host_call(solve, (id(factors), trans), [b._type], b)[0], [b], backward)


_method = linalg.SuperLU.solve
register(_method, when_traced(_method, _solve_with_constant_factors, reaches_traced))


@overloads(linalg.norm)
def norm(x: Any, ord: Any, axis: Any) -> Array:
    pattern, data = entries_of(x).merged()
    if axis is None and ord in (None, "fro", "f"):
        return dense.norm(data)
    if axis is None and ord in (1, np.inf):
        return norm(x, 1, int(ord != 1)).max()
    if not isinstance(axis, int) or ord not in (None, 1, 2):
        unsupported(
            linalg.norm, f"ord={ord!r}, axis={axis!r}", "Use `np.linalg.norm` on `.toarray()`."
        )
    powers = Entries(pattern, abs(data) ** (ord or 2))
    return (powers if axis in (1, -1) else powers.T).row_sums() ** (1 / (ord or 2))
