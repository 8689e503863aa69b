"""The events of `solve_ivp`: noticed from step to step, and located afterwards on the polynomials."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.compiler.transforms.implicit import root
from defgrad.errors import ArgumentError
from defgrad.ir import Type
from defgrad.ops import cumsum, searchsorted, where
from defgrad.ops.core import basic
from defgrad.ops.core.capacities import require_room, room_for
from defgrad.ops.core.padded import with_lengths
from defgrad.scipy.integrate.dense_output import OdeSolution, evaluated
from defgrad.scipy.solvers.brackets import Point, bracketed_root
from defgrad.scipy.solvers.loops import mapped, when
from defgrad.scipy.solvers.staged import Staged
from defgrad.source import user_callers
from defgrad.tracer.array import Array

#: The first guess at how often an event happens.
_GUESSED_COUNT = 64


class Event(NamedTuple):
    function: Staged
    direction: Any
    #: After how many occurrences it ends the run, or 0.
    terminal: int

    @staticmethod
    def of(source: Any, function: Staged) -> Event:
        terminal = getattr(source, "terminal", None) or 0
        if int(terminal) != terminal or terminal < 0:
            raise ArgumentError(f"An event's `terminal` is a bool or a count, not {terminal!r}.")
        return Event(function, getattr(source, "direction", 0), int(terminal))


@dataclasses.dataclass(frozen=True)
class Events:
    events: Sequence[Event]

    def values(self, t: Array, y: Array) -> Array:
        values = [event.function.frozen()(t, y) for event in self.events]
        return basic.stack(values) if values else basic.zeros(Type((0,), t.dtype))

    def crossings(self, before: Array, after: Array) -> Array:
        direction = basic.operand([event.direction for event in self.events])
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        return (rises & (direction >= 0)) | (falls & (direction <= 0))

    def are_over(self, tallies: Array) -> Array:
        tests = [tallies[i] >= x.terminal for i, x in enumerate(self.events) if x.terminal]
        return functools.reduce(operator.or_, tests, basic.operand(False))


def _located(g: Staged, bounds: Array, polynomial: Array) -> Array:
    def along(g: Staged, bounds: Array, polynomial: Array) -> Callable[[Array], Array]:
        return lambda t: g(t, evaluated(bounds, polynomial, t))

    fixed = basic.stop_grad(bounds)
    constant = along(g.silent().frozen(), fixed, basic.stop_grad(polynomial))
    first, last = (Point(t, constant(t)) for t in fixed)
    tolerance = 4 * float(np.finfo(bounds.dtype).eps)
    found = bracketed_root(
        constant, (first, last), tolerance * abs(last.x - first.x), tolerance, 200
    )
    # An event at the very start, as after a bounce, is there whatever the parameters are.
    t = where(first.value == 0, first.x, found[0].x)
    equation = along(g.silent(), bounds, polynomial)
    return root(t[None], lambda t: equation(t[0])[None])[0]


def _times(
    event: Event, number: int, crossings: Array, solution: OdeSolution
) -> tuple[Array, Array]:
    """The times of all the occurrences, followed by zeros, and their number."""
    tallies = cumsum(crossings)
    room = room_for((user_callers(), "event", number), 0, _GUESSED_COUNT)
    if not event.terminal:
        require_room(room, tallies[-1])
    ranks = basic.iota((event.terminal or room.capacity,), 0) + 1
    steps = searchsorted(tallies[:-1], ranks)

    def time(rank: Array, bounds: Array, polynomial: Array) -> Array:
        nothing = basic.zeros_like(solution.end)
        return when(
            rank <= tallies[-1], lambda: _located(event.function, bounds, polynomial), nothing
        )

    pieces = (basic.rows_at(x, steps) for x in (solution.bounds, solution.polynomials))
    return mapped(time, ranks, *pieces), tallies[-1]


def occurrences(
    events: Events, crossings: Array, solution: OdeSolution, direction: Array
) -> tuple[list[Array], list[Array], Array]:
    """For each event its times and states, and the time at which the solution ends."""
    found = [_times(x, i, crossings[:, i], solution) for i, x in enumerate(events.events)]
    end = solution.end
    for event, (times, count) in zip(events.events, found, strict=True):
        if event.terminal:
            is_earlier = (count >= event.terminal) & (direction * (times[-1] - end) <= 0)
            end = where(is_earlier, times[-1], end)
    all_times, all_states = [], []
    for times, count in found:
        is_real = (basic.iota(times.shape, 0) < count) & (direction * (times - end) <= 0)
        states = solution.unpacked(solution.rows(where(is_real, times, solution.bounds[0, 0])))
        all_times.append(with_lengths(times, [is_real.sum()]))
        all_states.append(with_lengths(states, [is_real.sum(), states.shape[1]]))
    return all_times, all_states, end
