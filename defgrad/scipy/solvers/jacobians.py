"""The Jacobians of a function from vectors to vectors, and linear algebra with them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from defgrad.compiler.sparsity.jacobian import Derivative, SparseJacobian, if_sparse
from defgrad.compiler.transforms.implicit import Solver
from defgrad.ir import Type, prim
from defgrad.ops import sqrt, where
from defgrad.ops.core import basic
from defgrad.ops.linalg.solving import factorised
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.factors import SparseSolver
from defgrad.ops.sparse.matrix import Sparse
from defgrad.ops.sparse.pattern import Pattern
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.lifting import as_traced

#: With fewer unknowns, a dense factorisation takes less time than a call of the host.
_LEAST_SPARSE = 150


class Jacobians:
    """Dense ones, in the last input. A solver holds one as an array, and leaves the rest to this."""

    def __init__(self, f: Staged) -> None:
        self._type = Type(
            f.graph.out_types[0].shape + f.graph.in_types[-1].shape, f.graph.in_types[-1].dtype
        )

    def zeros(self) -> Array:
        return basic.zeros(self._type)

    def at(self, f: Staged, *inputs: Array) -> Array:
        return f.jacobian(*inputs)

    def matrix(self, jacobian: Array) -> Any:
        """As the user sees it. It has `@` and `.T`."""
        return jacobian

    def column_norms(self, jacobian: Array) -> Array:
        return sqrt((jacobian * jacobian).sum(0))

    def scaled(self, jacobian: Array, rows: Array, columns: Array) -> Array:
        return rows[:, None] * jacobian * columns

    def factorised(self, jacobian: Array, shift: Any = 0.0) -> Any:
        """The factors of `jacobian + shift * I`, as constants."""
        is_diagonal = basic.iota(jacobian.shape, 0) == basic.iota(jacobian.shape, 1)
        return factorised(jacobian + shift * basic.cast(is_diagonal, jacobian.dtype))[:2]

    def solved(self, factors: Any, b: Array, adjoint: bool = False) -> Array:
        """The solution for each row of `b`, or NaN if the matrix is singular."""
        return bind(prim.solve, factors[0], b.T, *factors, adjoint=adjoint).T

    def damped(self, jacobian: Array, damping: Array, b: Array) -> Array:
        """The solution with `jacobian.T @ jacobian + damping * I`."""
        return self.solved(self.factorised(jacobian.T @ jacobian, damping), b[None])[0]

    def solver(self, f: Staged, x: Array) -> Solver:
        """For the derivative of a root at `x`."""
        factors = self.factorised(self.at(f.silent().frozen(), basic.stop_grad(x)))
        return lambda matvec, b, adjoint: self.solved(factors, b[None], adjoint)[0]


class SparseJacobians(Jacobians):
    """The array is the vector of entries. SuperLU does the solving."""

    def __init__(self, f: Staged, sparse: SparseJacobian) -> None:
        self._sparse, self._pattern = sparse, sparse.pattern
        self._type = Type((len(sparse.pattern),), f.graph.in_types[-1].dtype)

    def at(self, f: Staged, *inputs: Array) -> Array:
        return self._sparse.entries([*f.captures, *inputs])

    def matrix(self, jacobian: Array) -> Any:
        return Sparse(csr_array, Entries(self._pattern, jacobian))

    def column_norms(self, jacobian: Array) -> Array:
        return sqrt(Entries(self._pattern, jacobian * jacobian).T.row_sums())

    def scaled(self, jacobian: Array, rows: Array, columns: Array) -> Array:
        down, across = self._pattern.operands
        return basic.rows_at(rows, down) * jacobian * basic.rows_at(columns, across)

    @functools.cached_property
    def _shifted(self) -> SparseSolver:
        own, diagonal = self._pattern, np.arange(self._pattern.shape[0])
        pattern = Pattern(own.shape, np.r_[own.rows, diagonal], np.r_[own.columns, diagonal])
        return SparseSolver.suited_to(pattern)

    def factorised(self, jacobian: Array, shift: Any = 0.0) -> Any:
        diagonal = shift * basic.full(jacobian._type.with_shape(self._pattern.shape[:1]), 1)
        return basic.stop_grad(basic.concatenate(basic.promote(jacobian, diagonal)))

    def solved(self, factors: Any, b: Array, adjoint: bool = False) -> Array:
        return self._shifted.solved(factors, b.T, "NH"[adjoint])[0].T

    def damped(self, jacobian: Array, damping: Array, b: Array) -> Array:
        """With the residuals as further unknowns, so that a full row does not fill the matrix."""
        (m, n), own = self._pattern.shape, Entries(self._pattern, jacobian)
        shape, places = (m + n, m + n), np.arange(m + n)
        diagonal = Entries(Pattern(shape, places, places), where(places < m, -1, damping))
        whole = total([diagonal, own.moved(shape, 0, m), own.T.moved(shape, m, 0)])
        # Such a matrix is quasi-definite, so any order of its diagonal serves as pivots.
        solver = SparseSolver.suited_to(whole.pattern, threshold=0)
        return solver.solved(whole.data, basic.padded(b, [(m, 0, 0)]))[0][m:]


def jacobians_of(f: Staged) -> Jacobians:
    if f.graph.in_types[-1].size < _LEAST_SPARSE:
        return Jacobians(f)
    count, own = len(f.graph.params), f.graph.in_types[len(f.captures) :]
    derivative = Derivative(f.graph, tuple(i == count - 1 for i in range(count)), (True,))
    sparse = if_sparse(derivative, [*f.captures, *(as_traced(basic.zeros(x)) for x in own)], True)
    return Jacobians(f) if sparse is None else SparseJacobians(f, sparse)
