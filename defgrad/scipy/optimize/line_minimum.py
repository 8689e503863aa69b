"""The minimum of a function of one variable, from its values alone (Brent, 1973, chapter 5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from defgrad.ops import isfinite, where
from defgrad.scipy.solvers.brackets import Point
from defgrad.scipy.solvers.loops import chosen, iterate
from defgrad.tracer.array import Array

GOLDEN = (3 - math.sqrt(5)) / 2


class Narrowing(NamedTuple):
    low: Array
    high: Array
    #: The three best points so far.
    best: Point
    second: Point
    third: Point
    step: Array
    earlier_step: Array
    iterations: Any


def bracketed(f: Callable[[Array], Array], a: Array, b: Array) -> tuple[Array, Point, Array, Array]:
    """Go downhill in growing steps: two ends, a lower point between them, and whether it was found."""
    first, second = Point(a, f(a)), Point(b, f(b))
    first, second = chosen(first.value < second.value, (second, first), (first, second))

    def advance(s: tuple[Point, Point, Point, Any]) -> tuple[Point, Point, Point, Any]:
        x = s[2].x + (s[2].x - s[1].x) * (1 / GOLDEN - 1)
        return s[1], s[2], Point(x, f(x)), s[3] + 1

    def goes_on(s: tuple[Point, Point, Point, Any]) -> Array:
        return (s[3] == 0) | ((s[2].value < s[1].value) & isfinite(s[2].x))  # type: ignore[no-any-return]

    first, middle, last, _ = iterate(goes_on, advance, (first, first, second, 0))
    is_found = isfinite(last.x) & isfinite(middle.value) & (last.value >= middle.value)
    low, high = chosen(first.x < last.x, (first.x, last.x), (last.x, first.x))
    return low, middle, high, is_found & (first.value + last.value > 2 * middle.value)


def narrowed(
    f: Callable[[Array], Array],
    low: Array,
    inner: Point,
    high: Array,
    xatol: Any,
    xrtol: Any,
    most: Any,
) -> tuple[Narrowing, Array]:
    """Narrow the interval by parabolas and golden sections. Also says whether that sufficed."""
    xrtol = where(xrtol < (least := float(np.finfo(low.dtype).eps) ** 0.5), least, xrtol)

    def tolerance(s: Narrowing) -> Array:
        return xrtol * abs(s.best.x) + xatol / 3  # type: ignore[no-any-return]

    def is_wide(s: Narrowing) -> Array:
        return abs(s.best.x - (s.low + s.high) / 2) > 2 * tolerance(s) - (s.high - s.low) / 2

    def advance(s: Narrowing) -> Narrowing:
        (x, fx), (w, fw), (v, fv), least = s.best, s.second, s.third, tolerance(s)
        r, q = (x - w) * (fx - fv), (x - v) * (fx - fw)
        to_vertex = ((x - w) * r - (x - v) * q) / (2 * (q - r))
        is_inside = (x + to_vertex > s.low) & (x + to_vertex < s.high)
        is_good = (
            is_inside & (abs(s.earlier_step) > least) & (2 * abs(to_vertex) < abs(s.earlier_step))
        )
        larger = where(2 * x >= s.low + s.high, s.low - x, s.high - x)
        is_at_end = (x + to_vertex < s.low + 2 * least) | (x + to_vertex > s.high - 2 * least)
        to_vertex = where(is_at_end, where(larger > 0, least, -least), to_vertex)
        step, earlier = chosen(is_good, (to_vertex, s.step), (GOLDEN * larger, larger))
        u = x + where(abs(step) >= least, step, where(step >= 0, least, -least))
        new = Point(u, f(u))

        is_best = new.value <= fx
        end, is_low = where(is_best, x, u), is_best == (u >= x)
        worse = chosen((new.value <= fv) | (v == x) | (v == w), new, s.third)
        others = chosen((new.value <= fw) | (w == x), (new, s.second), (s.second, worse))
        points = chosen(is_best, (new, s.best, s.second), (s.best, *others))
        ends = chosen(is_low, (end, s.high), (s.low, end))
        return Narrowing(*ends, *points, step, earlier, s.iterations + 1)

    start = Narrowing(low, high, inner, inner, inner, 0 * low, 0 * low, 0)
    last = iterate(lambda s: is_wide(s) & (s.iterations < most), advance, start)
    return last, ~is_wide(last) & isfinite(last.best.value)
