"""The root of a scalar function between two points, by the method of Brent (1973), chapter 4."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from defgrad.ops import minimum, where
from defgrad.scipy.solvers.loops import chosen, iterate
from defgrad.tracer.array import Array


class Point(NamedTuple):
    x: Array
    value: Array


class Bracket(NamedTuple):
    best: Point
    #: A point on the other side of the root, and the best one before the last step.
    opposite: Point
    previous: Point
    step: Array
    earlier_step: Array
    iterations: Any


def _ordered(s: Bracket) -> Bracket:
    swapped = s._replace(best=s.opposite, opposite=s.best, previous=s.best)
    return chosen(abs(s.opposite.value) < abs(s.best.value), swapped, s)


def _interpolated(s: Bracket) -> Array:
    """The step to the root of `x` as a parabola in the value or, from two points, as a line."""
    (b, fb), (c, fc), (a, fa) = s.best, s.opposite, s.previous
    near, far = (a - b) / (fa - fb), (c - b) / (fc - fb)
    return -fb * where(a == c, near, (near * fc - far * fa) / (fc - fa))


def bracketed_root(
    f: Callable[[Array], Array],
    ends: tuple[Point, Point],
    xtol: Any,
    rtol: Any,
    most: Any,
    interpolates: bool = True,
) -> tuple[Point, Array, Array]:
    """The best point, whether it is within the tolerance, and the number of steps. NaN ends it."""

    def tolerance(s: Bracket) -> Array:
        return (xtol + rtol * abs(s.best.x)) / 2  # type: ignore[no-any-return]

    def has_converged(s: Bracket) -> Array:
        return (s.best.value == 0) | (abs(s.opposite.x - s.best.x) < 2 * tolerance(s))

    def advance(s: Bracket) -> Bracket:
        half, least = (s.opposite.x - s.best.x) / 2, tolerance(s)
        step, earlier = half, half
        if interpolates:
            guess = _interpolated(s)
            is_gaining = (abs(s.earlier_step) > least) & (abs(s.best.value) < abs(s.previous.value))
            is_short = 2 * abs(guess) < minimum(abs(s.earlier_step), 3 * abs(half) - least)
            is_good = is_gaining & is_short & (guess * half >= 0)
            step, earlier = chosen(is_good, (guess, s.step), (half, half))
        x = s.best.x + where(abs(step) > least, step, where(half > 0, least, -least))
        new = Bracket(Point(x, f(x)), s.opposite, s.best, step, earlier, s.iterations + 1)
        crossed = new._replace(opposite=s.best, step=x - s.best.x, earlier_step=x - s.best.x)
        return _ordered(chosen((new.best.value < 0) != (s.best.value < 0), crossed, new))

    def goes_on(s: Bracket) -> Array:
        return ~has_converged(s) & (s.iterations < most) & (s.best.value == s.best.value)  # type: ignore[no-any-return]

    width = ends[1].x - ends[0].x
    last = iterate(goes_on, advance, _ordered(Bracket(ends[1], ends[0], ends[0], width, width, 0)))
    return last.best, has_converged(last), last.iterations
