"""Minimising within bounds, by limited-memory BFGS on the free variables.

The line search follows the projection of a ray onto the bounds. It doubles or bisects until the weak
Wolfe conditions hold (Lewis and Overton, 2013). Each trip of the loop evaluates the function once.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from defgrad.ir import Type
from defgrad.ops import clip, isfinite, maximum, minimum, sqrt, where
from defgrad.ops.core import basic
from defgrad.scipy.optimize.optimum import Limits
from defgrad.scipy.solvers.loops import chosen, counting, iterate, when
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array

_MOST_PAIRS, _MOST_TRIALS = 20, 60
#: It stops after this many steps in a row that lower neither the value nor the least gradient.
_PATIENCE = 8


class Sample(NamedTuple):
    x: Array
    value: Array
    gradient: Array


class _Line(NamedTuple):
    direction: Array
    #: The multiple of it to try, and those that are known to be too short and too long.
    trial: Array
    short: Array
    long: Array
    count: Any


class Descent(NamedTuple):
    place: Sample
    line: _Line
    #: The latest steps, and the changes in the gradient over them. Older ones are overwritten.
    steps: Array
    changes: Array
    pairs: Any
    least_slope: Array
    idle: Any
    iterations: Any
    evaluations: Any


def steepness(place: Sample, limits: Limits) -> Array:
    return abs(basic.keep(~limits.pinned(place.x, place.gradient), place.gradient)).max()


def _direction(s: Descent, limits: Limits) -> Array:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    is_free, room = ~limits.pinned(s.place.x, s.place.gradient), len(s.steps)
    gradient, count = basic.keep(is_free, s.place.gradient), minimum(s.pairs, room)

    def pair(age: Array) -> tuple[Array, Array, Array]:
        row = (s.pairs - 1 - age) % room
        step, change = (basic.keep(is_free, basic.row(x, row)) for x in (s.steps, s.changes))
        return step, change, basic.keep(step @ change > 0, 1 / (step @ change))

    def remove(age: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        step, change, weight = pair(age)
        share = weight * (step @ state[0])
        return state[0] - share * change, basic.with_row(state[1], age, share)

    rest, shares = counting(count, remove, (gradient, basic.zeros(Type((room,), gradient.dtype))))

    def restore(i: Array, v: Array) -> Array:
        step, change, weight = pair(count - 1 - i)
        return v + (basic.row(shares, count - 1 - i) - weight * (change @ v)) * step

    _, change, weight = pair(basic.operand(0))
    cautious = 1 / maximum(1, sqrt(gradient @ gradient))
    scale = where((count > 0) & (weight > 0), 1 / (weight * (change @ change)), cautious)
    direction = -counting(count, restore, scale * rest)
    direction = basic.keep(~limits.pinned(s.place.x, -direction), direction)
    return where(direction @ gradient < 0, direction, -scale * gradient)


def descended(f: Staged, x: Array, limits: Limits, goal: Array, most: Any) -> tuple[Descent, Array]:
    """Descend until the steepness is below `goal`, or progress ends. Also gives it at the start."""
    eps, zero = float(np.finfo(x.dtype).eps), basic.zeros(Type((), x.dtype))

    def turned(s: Descent, new: Sample, is_lower: Array) -> Descent:
        step, change = new.x - s.place.x, new.gradient - s.place.gradient
        is_curved, slope = (s.evaluations > 1) & (step @ change > 0), steepness(new, limits)
        rows = [basic.row(x, s.pairs % len(x)) for x in (s.steps, s.changes)]
        step, change = chosen(is_curved, [step, change], rows)
        has_gained = (new.value < s.place.value - 4 * eps * abs(new.value)) | (
            slope < s.least_slope / 2
        )
        s = s._replace(
            place=new,
            steps=basic.with_row(s.steps, s.pairs % len(s.steps), step),
            changes=basic.with_row(s.changes, s.pairs % len(s.steps), change),
            # After a search that failed, start again along the gradient.
            pairs=where(is_lower, s.pairs + is_curved, 0),
            least_slope=minimum(s.least_slope, slope),
            idle=where(has_gained, 0, s.idle + where(is_lower, 1, _PATIENCE // 2)),
            iterations=s.iterations + (s.evaluations > 1),
        )
        return s._replace(line=_Line(_direction(s, limits), zero + 1, zero, zero + math.inf, 0))

    def advance(both: tuple[Descent, Array]) -> tuple[Descent, Array]:
        s, line, is_first = both[0], both[0].line, both[0].evaluations == 0
        x = limits.clipped(s.place.x + line.trial * line.direction)
        new = Sample(x, f(x), f.gradient(x))
        step, rise = x - s.place.x, new.value - s.place.value
        before, after = s.place.gradient @ step, new.gradient @ step
        # Near the minimum the values differ by rounding alone, and the slopes must tell.
        is_level = (abs(rise) <= 1e3 * eps * abs(new.value)) & (after <= -0.8 * before)
        is_finite = isfinite(new.value) & isfinite(new.gradient).all()
        is_lower = is_first | (is_finite & (before < 0) & ((rise <= 1e-4 * before) | is_level))
        is_clipped = (x != s.place.x + line.trial * line.direction).any()
        is_long_enough = is_first | (after >= 0.9 * before) | is_clipped
        is_over = (is_lower & is_long_enough) | (line.count >= _MOST_TRIALS) | (step == 0).all()

        short, long = (
            where(is_lower, line.trial, line.short),
            where(is_lower, line.long, line.trial),
        )
        vertex = before / (2 * (before - rise))
        back = line.trial * where(vertex == vertex, clip(vertex, 0.1, 0.5), 0.5)
        trial = where(long == math.inf, 2 * short, where(short == 0, back, (short + long) / 2))
        s = s._replace(evaluations=s.evaluations + 1)
        searching = s._replace(line=_Line(line.direction, trial, short, long, line.count + 1))
        s = when(is_over, lambda: turned(s, chosen(is_lower, new, s.place), is_lower), searching)
        return s, where(is_first, s.least_slope, both[1])

    def goes_on(both: tuple[Descent, Array]) -> Array:
        s = both[0]
        is_far = (steepness(s.place, limits) > goal) & isfinite(s.place.value)
        return (s.evaluations == 0) | (is_far & (s.idle < _PATIENCE) & (s.iterations < most))  # type: ignore[no-any-return]

    zeros, rows = basic.zeros_like(x), basic.zeros(Type((_MOST_PAIRS, len(x)), x.dtype))
    place, line = (
        Sample(limits.clipped(x), zero + math.inf, zeros),
        _Line(zeros, zero, zero, zero, 0),
    )
    start = Descent(place, line, rows, rows, 0, zero + math.inf, 0, 0, 0)
    return iterate(goes_on, advance, (start, zero))
