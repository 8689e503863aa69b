"""Adaptive quadrature by the Gauss-Kronrod rule of 21 points.

Each stretch between two limits or break points has two *halves*. A half is integrated over `u` from 0
to 1, where the distance from its own end goes as `u**2` or, if that end is infinite, the distance from
the middle goes as `u**-2`. That removes a singularity like `x**-0.5`, and tames others and slow tails.

Under a derivative, only the interval that touches an end moves with it. So a jump at a fixed place
stays there, and a singularity at a moving end moves with that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from defgrad.flow.custom import custom_grad
from defgrad.ir import Type
from defgrad.ir.types import BOOL, INT64
from defgrad.ops import argmax, isfinite, maximum, minimum, sign, where
from defgrad.ops.core import basic
from defgrad.scipy.solvers.loops import chosen, counting, iterate, when
from defgrad.scipy.solvers.staged import Staged, is_differentiated
from defgrad.tracer import tree
from defgrad.tracer.array import Array

#: A tangent in a random direction is integrated too, since an integrand may be easy where its
#: derivative is not. It may have this many times the error, and counts in intervals this wide.
_SLACK, _FINEST = 100, 2.0**-10


@functools.cache
def _rule() -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """On the interval from 0 to 1: the nodes, and Kronrod's and Gauss's weights."""
    gauss, gauss_weights = legendre.leggauss(10)
    x, w = legendre.leggauss(17)
    values = legendre.legvander(x, 11)
    # The new nodes are the roots of the polynomial that the weight P_10 makes orthogonal to lower ones.
    products = (values[:, :11].T * w * values[:, 10]) @ values
    added = legendre.legroots([*np.linalg.solve(products[:, :11], -products[:, 11]), 1])
    nodes = np.r_[gauss, added]
    weights = np.linalg.solve(legendre.legvander(nodes, 20).T, np.eye(21)[0])
    return (nodes + 1) / 2, weights, np.r_[gauss_weights / 2, np.zeros(11)]


class Interval(NamedTuple):
    half: Array
    low: Array
    high: Array


class _Partition(NamedTuple):
    intervals: Interval
    #: The integral and the probe's, and the errors of those.
    values: Array
    errors: Array
    #: The nodes at which the integrand has a value and a derivative.
    usable: Array


class Integral(NamedTuple):
    value: Array
    error: Array
    has_converged: Array
    intervals: Array


def _halves(points: Array) -> tuple[Array, Array, Array]:
    """For each half: its own end, the middle of its stretch, and 1 if it runs from that end."""
    a, b = basic.stop_grad(points[:-1]), basic.stop_grad(points[1:])
    one_sided = where(isfinite(a), a + sign(b), where(isfinite(b), b + sign(a), 0))
    middle = where(isfinite(a) & isfinite(b), a + (b - a) / 2, one_sided)
    signs = basic.operand(np.repeat([1, -1], len(a)), a.dtype)
    return basic.concatenate([points[:-1], points[1:]]), basic.concatenate([middle] * 2), signs


def _nodes(halves: tuple[Array, Array, Array], interval: Interval) -> tuple[Array, Array, Array]:
    """The places of the nodes, `dx` for each, and whether they are clear of the end."""
    (end, middle, signs), (_, low, high) = (basic.row(x, interval.half) for x in halves), interval
    fixed, is_finite = basic.stop_grad(end), isfinite(end)
    u = low + (high - low) * basic.operand(_rule()[0], low.dtype)
    shift = basic.keep(is_finite & (low == 0), end - fixed)
    width, side = basic.keep(is_finite, middle - fixed) - shift / high**2, sign(fixed)
    x = where(is_finite, fixed + shift + width * u**2, middle + side * (u**-2 - 1))
    slope = where(is_finite, 2 * width * u, -2 * side * u**-3)
    return x, signs * (high - low) * slope, (x != fixed) | (middle == fixed)


def _estimate(terms: Array, norm: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The integral and, as Piessens and others estimate it in QUADPACK, its error."""
    kronrod, gauss = (basic.operand(w, terms.dtype) for w in _rule()[1:])
    value = kronrod @ terms
    gap, spread = norm(value - gauss @ terms), norm(kronrod @ abs(terms - value))
    error = where(spread == 0, gap, spread * minimum(1, 200 * gap / spread) ** 1.5)
    rounding = 50 * float(np.finfo(terms.dtype).eps) * norm(kronrod @ abs(terms))
    return value, maximum(error, rounding)


def _adapted(
    f: Staged,
    points: Array,
    goal: Callable[[Array], Array],
    norm: Callable[[Array], Array],
    most: int,
) -> tuple[_Partition, Array]:
    """Halve the worst interval until the errors meet the `goal` for the integral's size."""
    halves, zero, probe = _halves(points), basic.zeros_like(points[0]), f.probe()
    is_probed = is_differentiated() and bool(probe)

    def sample(x: Array) -> list[Array]:
        return [y[0] for y in f.pushed([x], [None], probe)] if is_probed else f.all(x)

    sampler = Staged.of(sample, [zero], "the integrand")

    def entered(table: _Partition, row: Array, interval: Interval) -> _Partition:
        x, dx, usable = _nodes(halves, interval)
        own, *change = sampler.on_rows(x)
        for y in change:
            # Far out in a tail, `1 / (exp(x) - 1)` is zero, and its derivative is `inf / inf`.
            usable &= ~((own == 0).all(1) & ~isfinite(y).all(1))
        samples = [own, *(basic.keep(isfinite(y), y) for y in change)]
        terms = [basic.keep(usable[:, None], y * dx[:, None]) for y in samples]
        values, errors = map(basic.stack, zip(*(_estimate(y, norm) for y in terms), strict=True))
        # The probe leaves the ends in place. If that takes it past a singularity, it has no integral.
        is_singular = (interval.low == 0) & (argmax(abs(terms[-1]).sum(1)) == _rule()[0].argmin())
        is_wide = (interval.high - interval.low > _FINEST) & ~is_singular
        is_heeded = (basic.iota(errors.shape, 0) == 0) | is_wide
        new = _Partition(interval, values, basic.keep(is_heeded, errors), usable)
        return tree.map(lambda rows, x: basic.with_row(rows, row, x), table, new)  # type: ignore[no-any-return]

    def excesses(table: _Partition) -> Array:
        sizes = [norm(x) for x in table.values.sum(0)]
        return table.errors / basic.stack(
            [goal(sizes[0]), *(_SLACK * goal(maximum(sizes[0], x)) for x in sizes[1:])]
        )

    def step(
        s: tuple[_Partition, Array, Interval, Array],
    ) -> tuple[_Partition, Array, Interval, Array]:
        """One interval a trip, so that the graph holds the integrand once. `row` is -1 at the end."""
        table, count, interval, row = s
        table, is_second = entered(table, row, interval), row == count
        count = count + is_second
        # After a left part comes its right part, and after a half the next half.
        right = Interval(interval.half, interval.high, 2 * interval.high - interval.low)
        following = chosen(is_second, Interval(count, zero, zero + 1), right)

        def worst() -> tuple[Interval, Array]:
            shares = excesses(table)
            row = argmax(shares.max(1))
            half, low, high = (basic.row(x, row) for x in table.intervals)
            goes_on = (shares.sum(0).max() > 1) & (count < most) & isfinite(table.errors.sum())
            return Interval(half, low, (low + high) / 2), where(goes_on, row, -1)

        return table, count, *when(is_second & (count >= len(halves[0])), worst, (following, count))

    def rows(*shape: int, dtype: Any = zero.dtype) -> Array:
        return basic.zeros(Type((most, *shape), dtype))

    size, n = f.graph.out_types[0].size, 1 + is_probed
    table = _Partition(
        Interval(rows(dtype=INT64), rows(), rows()), rows(n, size), rows(n), rows(21, dtype=BOOL)
    )
    first = basic.operand(0)
    return iterate(
        lambda s: s[3] >= 0, step, (table, first, Interval(first, zero, zero + 1), first)
    )[:2]


def integral(
    f: Staged, points: Array, epsabs: Any, epsrel: Any, norm: Callable[[Array], Array], most: int
) -> Integral:
    """Integrate `f`, which gives a real vector, through `points`, in at most `most` intervals."""

    def goal(size: Array) -> Array:
        return basic.stop_grad(
            maximum(maximum(epsabs, epsrel * size), float(np.finfo(size.dtype).tiny))
        )

    table, count = _adapted(f.frozen(), basic.stop_grad(points), goal, norm, most)
    value, error = table.values[:, 0].sum(0), table.errors[:, 0].sum()
    has_converged = (error <= goal(norm(value))) & (error < math.inf)
    if not is_differentiated():
        return Integral(value, error, has_converged, count)

    def term(k: Array) -> list[Array]:
        x, dx, _ = _nodes(_halves(points), Interval(*(basic.row(x, k) for x in table.intervals)))
        terms = f.silent().on_rows(x)[0] * dx[:, None]
        return [
            basic.operand(_rule()[1], x.dtype)
            @ basic.keep(basic.row(table.usable, k)[:, None], terms)
        ]

    share = Staged.built(term, [count])

    def forward(*tangents: Array) -> Array:
        zeros = basic.zeros_like(value)
        return counting(
            count, lambda k, total: total + share.pushed([k], [None], tangents)[1][0], zeros
        )

    def backward(g: Array) -> list[Array]:
        def added(k: Array, totals: list[Array]) -> list[Array]:
            return [
                a + b for a, b in zip(totals, share.pulled([k], [g], [False], True), strict=True)
            ]

        return counting(count, added, list(map(basic.zeros_like, share.parameters)))

    return Integral(
        custom_grad(value, share.parameters, backward, jvp=forward), error, has_converged, count
    )
