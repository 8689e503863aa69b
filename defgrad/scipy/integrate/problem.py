"""An initial value problem in real vectors, and what a method of solving it must provide."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, Protocol

from defgrad.ops import hypot, isfinite, maximum, sqrt
from defgrad.ops.core import basic
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array

#: The probe's error may be this many times the tolerance.
_SLACK = 30


@dataclasses.dataclass(frozen=True)
class Problem:
    """The equation on constants, as the choice of steps sees it.

    A state has the solution as its first row. Under a derivative it has a second, the *probe*: a
    tangent in a random direction. Without that, a solution at rest would allow steps that are far
    too long for its derivative.
    """

    f: Staged
    #: The probe's direction in the parameters, if there is a probe.
    direction: list[Array] | None
    rtol: Array
    atol: Array
    #: Whether the vectors hold real parts and then imaginary ones.
    is_complex: bool

    def slopes(self, t: Array, state: Array) -> Array:
        if self.direction is None:
            return self.f(t, state[0])[None]
        (slope,), (change,) = self.f.pushed([t, state[0]], [None, state[1]], self.direction)
        return basic.stack([slope, basic.keep(isfinite(change), change)])

    def scale(self, *states: Array) -> Array:
        """The error that is allowed in each element."""
        sizes = [self._magnitude(state) for state in states]
        size = sizes[0] if len(sizes) == 1 else maximum(*sizes)
        if len(size) == 1:
            return self.atol + self.rtol * size
        own, probe = (self.atol + self.rtol * x for x in (size[0], maximum(size[0], size[1])))
        return basic.stack([own, _SLACK * probe])

    def _magnitude(self, state: Array) -> Array:
        if not self.is_complex:
            return abs(state)
        half = state.shape[1] // 2
        return basic.concatenate([hypot(state[:, :half], state[:, half:])] * 2, 1)

    def norms(self, x: Array, scale: Array) -> Array:
        """For each row, the root mean square of `x / scale`. Other axes of `x` may come first."""
        shares = basic.keep(x != 0, x / scale)
        squares = basic.total(shares * shares, [*range(x.ndim - 2), x.ndim - 1])
        return sqrt(squares * ((1 + self.is_complex) * len(scale) / x.size))


class Attempt(NamedTuple):
    state: Array
    #: For each row of the state, the error in units of the tolerance.
    errors: Array
    #: The solution over the step is a polynomial in the fraction of it. These are its coefficients.
    polynomial: Array
    #: What `Method.replayed` needs.
    notes: Array
    memory: Any


class Method(Protocol):
    #: The error of a step goes as its size to this power.
    error_order: int
    #: The numbers of rows in a polynomial and in the notes.
    terms: int
    note_count: int

    def memory(self, problem: Problem, t: Array, state: Array) -> Any:
        """What the first attempt is given from before."""

    def attempt(
        self, problem: Problem, t: Array, h: Array, state: Array, memory: Any, heeded: Array
    ) -> Attempt:
        """Try a step. Only the rows of the state that are `heeded` need be accurate."""

    def resized(self, factor: Array, memory: Any) -> Array:
        """By how much to change the step, where its error asks for `factor`."""

    def counts(self, memory: Any, attempts: Array) -> tuple[Any, Any, Any]:
        """The numbers of evaluations, Jacobians and factorisations."""

    def replayed(self, f: Staged, t: Array, h: Array, y: Array, notes: Array) -> list[Array]:
        """An accepted step again, as a differentiable function: its end, and its polynomial."""
