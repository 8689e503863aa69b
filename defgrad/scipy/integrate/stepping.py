"""Solving on constants: the choice of steps, and a record of those that were accepted.

The sizes follow Hairer, Nørsett and Wanner, Solving ODEs I, section II.4.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from defgrad.ir import Type
from defgrad.ir.types import BOOL, INT64
from defgrad.ops import clip, isfinite, maximum, minimum, where
from defgrad.ops.core import basic
from defgrad.scipy.integrate.events import Events
from defgrad.scipy.integrate.problem import Attempt, Method, Problem
from defgrad.scipy.solvers.loops import iterate, when
from defgrad.tracer.array import Array

RUNNING, FAILED, FINISHED, STOPPED = 2, -1, 0, 1
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
#: The probe cannot ask for steps shorter than this share of the whole. Its slope jumps at each kink.
_FINEST = 1e-5


class Record(NamedTuple):
    """Arrays with room for all the steps. Where there are more, the last row is overwritten."""

    #: At the start of each step, and at the end of the last.
    times: Array
    states: Array
    notes: Array
    #: For each step, the events that happen in it.
    crossings: Array
    #: For each step, its row among the pieces. That is the last row if it is not kept.
    slots: Array
    #: The pieces: the steps whose polynomials are kept, each with its start and end.
    bounds: Array
    polynomials: Array


class Progress(NamedTuple):
    status: Any
    t: Array
    state: Array
    size: Array
    was_rejected: Any
    memory: Any
    attempts: Any
    steps: Any
    pieces: Any
    #: The index of the first output time that has not been passed.
    next_output: Any
    #: The event functions' values, and how often each event has happened.
    signs: Array
    tallies: Array
    record: Record


@dataclasses.dataclass(frozen=True)
class Stepper:
    problem: Problem
    method: Method
    start: Array
    end: Array
    max_step: Array
    events: Events
    #: The times whose pieces are kept, or `None` to keep all.
    outputs: Array | None

    @property
    def direction(self) -> Array:
        return where(self.end < self.start, -1, basic.full(self.end._type, 1))

    def first_size(self, state: Array) -> Array:
        problem = dataclasses.replace(self.problem, direction=None)
        y, t, span = state[:1], self.start, abs(self.end - self.start)
        scale, slope = problem.scale(y), problem.slopes(t, y)
        size, speed = problem.norms(y, scale)[0], problem.norms(slope, scale)[0]
        trial = minimum(where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        h = trial * self.direction
        bend = problem.norms(problem.slopes(t + h, y + h * slope) - slope, scale)[0] / trial
        rate = maximum(speed, basic.keep(bend == bend, bend))
        accurate = (0.01 / rate) ** (1 / self.method.error_order)
        return minimum(100 * trial, where(rate <= 1e-15, maximum(1e-6, 1e-3 * trial), accurate))

    def _passed(self, s: Progress, t: Array) -> Array:
        """The index of the first output time beyond `t`."""
        assert self.outputs is not None
        ahead = basic.padded(self.outputs * self.direction, [(0, 1, 0)], math.nan)
        reached = t * self.direction
        return iterate(lambda i: basic.row(ahead, i) <= reached, lambda i: i + 1, s.next_output)  # type: ignore[no-any-return]

    def _accepted(self, s: Progress, t: Array, attempt: Attempt) -> Progress:
        next_output = s.next_output if self.outputs is None else self._passed(s, t)
        is_kept = (next_output > s.next_output) | (self.outputs is None)
        signs = self.events.values(t, attempt.state[0])
        crossings = self.events.crossings(s.signs, signs)
        tallies, old = s.tallies + crossings, s.record
        slot = where(is_kept, s.pieces, len(old.bounds) - 1)
        record = Record(
            basic.with_row(old.times, s.steps + 1, t),
            basic.with_row(old.states, s.steps + 1, attempt.state[0]),
            basic.with_row(old.notes, s.steps, attempt.notes),
            basic.with_row(old.crossings, s.steps, crossings),
            basic.with_row(old.slots, s.steps, slot),
            basic.with_row(old.bounds, slot, basic.stack([s.t, t])),
            basic.with_row(old.polynomials, slot, attempt.polynomial),
        )
        status = where(
            self.events.are_over(tallies), STOPPED, where(t == self.end, FINISHED, RUNNING)
        )
        return s._replace(
            status=status,
            t=t,
            state=attempt.state,
            steps=s.steps + 1,
            pieces=s.pieces + is_kept,
            next_output=next_output,
            signs=signs,
            tallies=tallies,
            record=record,
        )

    def _least_size(self, t: Array) -> Array:
        limits = np.finfo(t.dtype)
        return 10 * float(limits.eps) * abs(t) + float(limits.tiny / limits.eps)

    def _step(self, s: Progress) -> Progress:
        size = minimum(maximum(s.size, self._least_size(s.t)), self.max_step)
        t = where(size >= abs(self.end - s.t), self.end, s.t + size * self.direction)
        size, span = abs(t - s.t), abs(where(isfinite(self.end), self.end, t) - self.start)
        heeded = (basic.iota((len(s.state),), 0) == 0) | (size > _FINEST * span)
        attempt = self.method.attempt(self.problem, s.t, t - s.t, s.state, s.memory, heeded)
        error = basic.keep(heeded, attempt.errors).max()
        is_accepted = (error < 1) & isfinite(t)

        asked = where(error == error, _SAFETY * error ** (-1 / self.method.error_order), 0)
        asked = self.method.resized(asked, attempt.memory)
        most = where(is_accepted, where(s.was_rejected, 1, _MOST_FACTOR), 1)
        size = size * clip(asked, _LEAST_FACTOR, most)
        has_collapsed = ~is_accepted & ~((size >= self._least_size(s.t)) & isfinite(size))
        s = s._replace(
            status=where(has_collapsed, FAILED, RUNNING),
            size=size,
            was_rejected=~is_accepted,
            memory=attempt.memory,
            attempts=s.attempts + 1,
        )
        return when(is_accepted, lambda: self._accepted(s, t, attempt), s)

    def run(self, state: Array, size: Array | None, steps: int, pieces: int) -> Progress:
        """Solve from `state`, with a first step of `size`, and room for so many steps and pieces."""

        def rows(count: int, *shape: int, dtype: Any = state.dtype) -> Array:
            return basic.zeros(Type((count + 1, *shape), dtype))

        n, zero, signs = state.shape[1], basic.operand(0), self.events.values(self.start, state[0])
        record = Record(
            basic.with_row(rows(steps), zero, self.start),
            basic.with_row(rows(steps, n), zero, state[0]),
            rows(steps, self.method.note_count, n),
            rows(steps, len(signs), dtype=BOOL),
            rows(steps, dtype=INT64),
            rows(pieces, 2),
            rows(pieces, self.method.terms, n),
        )
        size = self.first_size(state) if size is None else size
        memory = self.method.memory(self.problem, self.start, state)
        tallies = basic.zeros(Type(signs.shape, INT64))
        first = Progress(
            RUNNING, self.start, state, size, False, memory, 0, 0, 0, 0, signs, tallies, record
        )
        return iterate(lambda s: s.status == RUNNING, self._step, first)
