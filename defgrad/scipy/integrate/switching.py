"""A method that is explicit until the equation proves stiff, and implicit from then on."""

from __future__ import annotations

from typing import Any, NamedTuple

from scipy import integrate

from defgrad.ops import maximum, where
from defgrad.ops.core import basic
from defgrad.ops.core.padded import resized
from defgrad.scipy.integrate.explicit import Explicit
from defgrad.scipy.integrate.problem import Attempt, Problem
from defgrad.scipy.integrate.radau import Radau
from defgrad.scipy.solvers.loops import either
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array

#: `RK45` is stable up to 3.3. It is held back by that once so many more steps are near it than not.
_NEAR_LIMIT, _PATIENCE = 2.5, 25


class _Phase(NamedTuple):
    implicit: Any
    evidence: Any
    explicit_attempts: Any
    was_stiff: Any


class Switching:
    #: The last row of the notes says whether the step was implicit.
    error_order, terms, note_count = 5, 5, 4

    def __init__(self, f: Staged) -> None:
        self._explicit, self._implicit = Explicit(integrate.RK45, f), Radau(f)

    def memory(self, problem: Problem, t: Array, state: Array) -> _Phase:
        return _Phase(self._implicit.memory(problem, t, state), 0, 0, False)

    def attempt(
        self, problem: Problem, t: Array, h: Array, state: Array, memory: _Phase, heeded: Array
    ) -> Attempt:
        notes = basic.zeros(state._type.with_shape((self.note_count, state.shape[1])))

        def explicit() -> Attempt:
            tried = self._explicit.attempt(problem, t, h, state, t, heeded)
            evidence = maximum(memory.evidence + where(tried.memory > _NEAR_LIMIT, 1, -1), 0)
            count = memory.explicit_attempts + 1
            return tried._replace(
                notes=notes, memory=memory._replace(evidence=evidence, explicit_attempts=count)
            )

        def implicit() -> Attempt:
            tried = self._implicit.attempt(problem, t, h, state, memory.implicit, heeded)
            return tried._replace(
                errors=tried.errors ** (self.error_order / self._implicit.error_order),
                polynomial=resized(tried.polynomial, (self.terms, state.shape[1])),
                notes=basic.concatenate([tried.notes, notes[:1] + 1]),
                memory=memory._replace(implicit=tried.memory, was_stiff=True),
            )

        return either(memory.evidence >= _PATIENCE, implicit, explicit)

    def resized(self, factor: Array, memory: _Phase) -> Array:
        return where(memory.was_stiff, self._implicit.resized(factor, memory.implicit), factor)

    def counts(self, memory: _Phase, attempts: Array) -> tuple[Any, Any, Any]:
        evaluations, *others = self._implicit.counts(memory.implicit, attempts)
        return evaluations + self._explicit.counts(attempts, memory.explicit_attempts)[0], *others

    def replayed(self, f: Staged, t: Array, h: Array, y: Array, notes: Array) -> list[Array]:
        def implicit() -> list[Array]:
            end, polynomial = self._implicit.replayed(f, t, h, y, notes[:-1])
            return [end, resized(polynomial, (self.terms, len(y)))]

        return either(
            notes[-1, 0] != 0, implicit, lambda: self._explicit.replayed(f, t, h, y, notes)
        )
