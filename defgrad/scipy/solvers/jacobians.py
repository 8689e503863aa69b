"""The Jacobians of a function from vectors to vectors, and linear algebra with them."""

from __future__ import annotations

from typing import Any

from defgrad.ir import Type, prim
from defgrad.ops import sqrt
from defgrad.ops.core import basic
from defgrad.ops.linalg.solving import factorised
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind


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


def jacobians_of(f: Staged) -> Jacobians:
    return Jacobians(f)
