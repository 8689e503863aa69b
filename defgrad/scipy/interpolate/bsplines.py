"""`BSpline`, and the spline that interpolates given points."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np
from scipy import interpolate

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy import bands
from defgrad.scipy.binding import overloads, require_finite
from defgrad.scipy.interpolate import holders
from defgrad.scipy.interpolate.cubic import ZERO_DERIVATIVES, require_periodic
from defgrad.scipy.interpolate.holders import against, doubles
from defgrad.tracer.array import Array


def basis(t: Array, k: int, x: Array, nu: int = 0) -> tuple[Array, Array]:
    """The indices of the `k + 1` B-splines that may be nonzero at each `x`, and their values.

    This is the Cox-de Boor recurrence. Its last `nu` steps differentiate as they raise the degree.
    """
    first = holders.interval_of(t[k : len(t) - k], x)
    indices = first + np.arange(k + 1)[:, None]
    values = ops.full((1, len(x)), float(nu <= k), basic.common_dtype(t, x))
    near = basic.rows_at(t, first + np.arange(1, 2 * k + 1)[:, None]) if k else t
    for degree in range(1, k + 1):
        low, high = near[k - degree : k], near[k : k + degree]
        shares = ops.where(high > low, values / ops.where(high > low, high - low, 1), 0)
        falling, rising = (-degree, degree) if degree > k - nu else (high - x, x - low)
        values = ops.pad(shares * falling, ((0, 1), (0, 0))) + ops.pad(
            shares * rising, ((1, 0), (0, 0))
        )
    return indices, values


def _sum_at(t: Array, c: Array, k: int, x: Array, nu: int = 0) -> Array:
    indices, values = basis(t, k, x, nu)
    terms = basic.rows_at(c, indices)
    return (against(values, terms) * terms).sum(0)


@dataclasses.dataclass(eq=False)
class Spline(holders.Holder):
    """The sum of the B-splines of degree `k` on the knots `t`, each times a row of `c`."""

    DATA = ("t", "c")
    t: Any
    c: Any
    k: int
    extrapolate: bool | str
    axis: int

    @classmethod
    def of(cls, theirs: Any) -> Spline:
        extrapolate = holders.extrapolation(theirs.extrapolate, False)
        return cls(type(theirs), theirs.t, theirs.c, int(theirs.k), extrapolate, int(theirs.axis))

    def to_scipy(self) -> Any:
        if self.t.ndim != 1:
            raise ValueError
        return self.like.construct_fast(*self.tck, self.extrapolate, self.axis)  # type: ignore[attr-defined]

    @property
    def tck(self) -> tuple[Any, Any, int]:
        return self.t, self.c, self.k

    def _parts(self) -> tuple[Array, Array, int]:
        """`tck`, without the coefficients at the end that belong to no B-spline."""
        t = doubles(self.t)
        return t, doubles(self.c)[: len(t) - self.k - 1], self.k

    def _with(self, t: Array, c: Array, k: int, extrapolate: bool | str) -> Spline:
        return Spline(self.like, t, c, k, extrapolate, self.axis)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
        mode = holders.extrapolation(extrapolate, self.extrapolate)
        if (nu := operator.index(nu)) < 0:
            raise ArgumentError("`nu` must not be negative. Use `.antiderivative()`.")
        t, c, k = self._parts()
        low, high = t[k], t[-k - 1]

        def evaluate(points: Array) -> Array:
            points = holders.reals(points)
            if mode == "periodic":
                points = holders.wrapped(points, low, high)
            valid = points == points if mode else (points >= low) & (points <= high)
            return holders.nan_unless(valid, _sum_at(t, c, k, points, nu))

        return holders.at_points(evaluate, x, self.axis)

    def derivative(self, nu: Any = 1) -> Spline:
        if (nu := operator.index(nu)) < 0:
            return self.antiderivative(-nu)
        if nu > self.k:
            raise ArgumentError(f"A spline of degree {self.k} has no derivative of order {nu}.")
        t, c, k = self._parts()
        for _ in range(nu):
            spans = t[k + 1 : -1] - t[1 : -k - 1]
            require(
                spans != 0, ValueError, "At a repeated knot, the spline has no such derivative."
            )
            t, c, k = t[1:-1], k * ops.diff(c, axis=0) / against(spans, c), k - 1
        # As in FITPACK, there are as many coefficients as knots.
        c = basic.padded(c, [(0, k + 1, 0), *[(0, 0, 0)] * (c.ndim - 1)])
        return self._with(t, c, k, self.extrapolate)

    def antiderivative(self, nu: Any = 1) -> Spline:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        t, c, k = self._parts()
        for _ in range(nu):
            areas = c * against(t[k + 1 :] - t[: -k - 1], c) / (k + 1)
            c = ops.cumulative_sum(areas, axis=0, include_initial=True)
            t, k = ops.pad(t, 1, "edge"), k + 1
        c = basic.concatenate([c, *[c[-1:]] * (k + 1)])
        return self._with(t, c, k, self.extrapolate is True)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        mode = holders.extrapolation(extrapolate, self.extrapolate)
        t, c, k = self.antiderivative()._parts()
        low, high = t[k], t[-k - 1]

        def integral(a: Array, b: Array) -> Array:
            ends = basic.stack([a, b])
            if not mode:
                ends = ops.where(ends < low, low, ops.where(ends > high, high, ends))
            return ops.diff(_sum_at(t, c, k, ends), axis=0)[0]._detached()

        a, b = (holders.reals(end).reshape(()) for end in (a, b))
        if mode == "periodic":
            return holders.periodic_integral(integral, a, b, low, high)
        return integral(a, b)


holders.stands_for(Spline, [interpolate.BSpline], ["__call__", "integrate"])


def _degree(k: Any) -> int:
    if (degree := operator.index(k)) < 0:
        raise ArgumentError(f"The degree of a spline must not be negative, but is {degree}.")
    return degree


def _knots(t: Any, k: int) -> Array:
    knots = holders.reals(t)
    if knots.ndim != 1 or len(knots) < 2 * k + 2:
        raise ShapeError(
            f"Degree {k} needs a vector of at least {2 * k + 2} knots, not {knots._type}."
        )
    require_finite(knots)
    require(knots[1:] >= knots[:-1], ValueError, "The knots of a spline must not descend.")
    require(
        knots[k] < knots[-k - 1], ValueError, "The base interval `t[k]` to `t[-k - 1]` is empty."
    )
    return knots


@overloads(interpolate.BSpline)
def _bspline(t: Any, c: Any, k: Any, extrapolate: Any, axis: Any) -> Spline:
    k, c = _degree(k), holders.data(c)
    t, axis = _knots(t, k), basic.one_axis(axis, c.ndim)
    if c.shape[axis] < (count := len(t) - k - 1):
        raise ShapeError(f"{len(t)} knots of degree {k} need {count} coefficients, not {c._type}.")
    mode = holders.extrapolation(extrapolate, False)
    return Spline(interpolate.BSpline, t, basic.move_axis(c, axis, 0), k, mode, axis)


def _clamped(x: Array, inner: Array, k: int) -> Array:
    """The knots `inner`, between `k + 1` copies of each end of `x`."""
    return basic.concatenate([ops.full(k + 1, x[0]), inner, ops.full(k + 1, x[-1])])


def _conditions(end: Any, k: int, y: Array) -> list[tuple[int, Array]]:
    """The derivatives that are given at one end, by order."""
    if isinstance(end, str):
        if end not in ZERO_DERIVATIVES:
            raise ArgumentError(f"{end!r} is not a condition for one end of a spline.")
        end = [(ZERO_DERIVATIVES[end], basic.zeros_like(y[0]))]
    pairs = [(operator.index(nu), holders.data(x).reshape(y[:1].shape)) for nu, x in end or ()]
    if not all(0 <= nu <= k for nu, _ in pairs):
        raise ArgumentError(f"The orders of the derivatives in `bc_type` must be from 0 to {k}.")
    return pairs


def _collocated(x: Array, y: Array, t: Array, k: int, left: Any, right: Any) -> Array:
    """The coefficients. Each condition involves `k + 1` neighbours, so the system is banded."""
    blocks = [
        *[(x[:1], *pair) for pair in _conditions(left, k, y)],
        (x, 0, y),
        *[(x[-1:], *pair) for pair in _conditions(right, k, y)],
    ]
    if (missing := len(t) - k - 1 - len(x)) != len(blocks) - 1:
        raise ArgumentError(
            f"{len(t)} knots of degree {k} leave {missing} conditions besides the {len(x)} points, "
            f"but `bc_type` gives {len(blocks) - 1}."
        )
    rows = [basis(t, k, points, nu) for points, nu, _ in blocks]
    columns, values = (basic.concatenate(parts, 1).T for parts in zip(*rows, strict=True))
    # An entry outside the band means that a row has none on the diagonal (Schoenberg and Whitney).
    in_band = (abs(columns - basic.iota(columns.shape, 0)) <= k) | (values == 0)
    require(in_band, np.linalg.LinAlgError, "These knots leave some B-spline without a point.")
    sides = ops.concatenate([side for _, _, side in blocks])
    return bands.solve(bands.from_entries(values, columns, k), k, sides)


def _periodic(x: Array, y: Array, k: int) -> tuple[Array, Array]:
    """The knots and the coefficients, both of which repeat with the period."""
    count = len(x) - 1
    base = x[:-1] if k % 2 else basic.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    turns, places = np.divmod(np.arange(-k, count + k + 1), count)
    t = ops.where((turns == 1) & (places == 0), x[-1], base[places] + turns * (x[-1] - x[0]))
    values = basis(t, k, x[:-1])[1]
    unique = bands.solve_cyclic(values.T, k // 2, y[:-1])
    return t, unique[(np.arange(count + k) - k // 2) % count]


def interpolating(x: Array, y: Array, k: int) -> tuple[Array, Array]:
    """The knots and the coefficients of the not-a-knot spline through `y`, along its first axis."""
    if len(x) <= k:
        raise ShapeError(f"A spline of degree {k} needs at least {k + 1} points, not {len(x)}.")
    if k <= 1:
        return basic.concatenate([x[:k], x, x[-1:]]), y
    sites, skipped = (x, (k + 1) // 2) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)
    t = _clamped(x, sites[skipped:-skipped], k)
    return t, _collocated(x, y, t, k, None, None)


@overloads(interpolate.make_interp_spline)
def _make_interp_spline(
    x: Any, y: Any, k: Any, t: Any, bc_type: Any, axis: Any, check_finite: Any
) -> Spline:
    k, x = _degree(k), holders.abscissas(x, 2)
    y, axis = holders.ordinates("y", holders.data(y), axis, len(x))
    if check_finite:
        require_finite(y)
    name = bc_type if isinstance(bc_type, str) else None
    is_free = bc_type is None or name in ("not-a-knot", "periodic")
    left, right = (None, None) if is_free else (name, name) if name else bc_type
    is_plain = t is None and left is None and right is None
    if name == "periodic":
        require_periodic(y, 1e-5)
    if not is_plain and (name == "periodic" or k == 0 or (k == 1 and t is None)):
        raise ArgumentError("A periodic, constant or linear spline takes no knots or derivatives.")
    if name == "periodic" and k > 1:
        return Spline(interpolate.BSpline, *_periodic(x, y, k), k, "periodic", axis)
    if is_plain:
        return Spline(interpolate.BSpline, *interpolating(x, y, k), k, True, axis)
    t = _clamped(x, x[1:-1], k) if t is None else _knots(t, k)
    require((x[0] >= t[k]) & (x[-1] <= t[-k]), ValueError, "`x` must lie within the knots.")
    return Spline(interpolate.BSpline, t, _collocated(x, y, t, k, left, right), k, True, axis)
