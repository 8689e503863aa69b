"""Overloads of `scipy.spatial`'s distances.

A distance comes from the differences of coordinates, since `|x|**2 + |y|**2 - 2 * x @ y` cancels for
near points. Those differences are made for a block of rows at a time, and made again for the gradient.
Where a distance is zero, so is its derivative.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from scipy.spatial import distance

from defgrad import ops
from defgrad.compiler.transforms.vmap import vmap
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.flow.overloads.registry import converting
from defgrad.ir.types import FLOAT64, INT64, is_complex
from defgrad.ops.core import basic, effects, padded
from defgrad.ops.indexing.in_place import rewrite
from defgrad.scipy.binding import fixed, overloads, unsupported
from defgrad.scipy.blocks import by_blocks
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.lifting import as_traced
from defgrad.tracer.promotion import inexact_dtype


def _sum(terms: Array, w: Array | None = None) -> Array:
    """A metric takes its points' coordinates along the first of three axes, and weights likewise."""
    return ops.sum(terms if w is None else w * terms, 0)


def _root(x: Array, p: Any = 2) -> Array:
    safe = ops.where(x == 0, 1, x)
    return ops.where(x == 0, 0, ops.sqrt(safe) if not is_traced(p) and p == 2 else safe ** (1 / p))


def _sqeuclidean(u: Array, v: Array, w: Array | None = None) -> Array:
    return _sum((u - v) ** 2, w)


def _euclidean(u: Array, v: Array, w: Array | None = None) -> Array:
    return _root(_sqeuclidean(u, v, w))


def _cityblock(u: Array, v: Array, w: Array | None = None) -> Array:
    return _sum(abs(u - v), w)


def _chebyshev(u: Array, v: Array, w: Array | None = None) -> Array:
    return ops.max(abs(u - v) if w is None else ops.where(w > 0, abs(u - v), 0), 0)


def _minkowski(u: Array, v: Array, w: Array | None = None, p: Any = 2) -> Array:
    if not is_traced(p) and float(p) in (1, 2, math.inf):
        return {1: _cityblock, 2: _euclidean, math.inf: _chebyshev}[float(p)](u, v, w)
    gaps, finite = abs(u - v), ops.where(p == math.inf, 1, p)
    powers = ops.where(gaps == 0, 0, ops.where(gaps == 0, 1, gaps) ** finite)
    result = _root(_sum(powers, w), finite)
    return ops.where(p == math.inf, _chebyshev(u, v, w), result) if is_traced(p) else result


def _seuclidean(u: Array, v: Array, V: Array) -> Array:
    return _euclidean(u, v, 1 / V)


def _mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    return _root(_sum((u - v) * ops.tensordot(VI, u - v, 1)))


def _canberra(u: Array, v: Array, w: Array | None = None) -> Array:
    size = abs(u) + abs(v)
    return _sum(abs(u - v) / ops.where(size == 0, 1, size), w)


def _braycurtis(u: Array, v: Array, w: Array | None = None) -> Array:
    return _cityblock(u, v, w) / _cityblock(u, -v, w)


def _hamming(u: Array, v: Array, w: Array | None = None) -> Array:
    return _sum(basic.cast(u != v, u.dtype), w) / (u.shape[0] if w is None else _sum(w))


def _cosine(u: Array, v: Array, w: Array | None = None) -> Array:
    u, v = (x / ops.sqrt(_sum(x * x, w)) for x in (u, v))
    result = 1 - (u if w is None else w * u)[:, :, 0].T @ v[:, 0, :]
    # Only rounding takes it out of range, so the derivatives stay those of the formula.
    return result + basic.stop_grad(ops.clip(result, 0, 2) - result)


def _correlation(u: Array, v: Array, w: Array | None = None) -> Array:
    total = u.shape[0] if w is None else _sum(w)
    return _cosine(u - _sum(u, w) / total, v - _sum(v, w) / total, w)


#: Each metric with its names.
_NAMES: dict[Callable[..., Array], str] = {
    _braycurtis: "braycurtis",
    _canberra: "canberra",
    _chebyshev: "chebyshev chebychev cheby cheb ch",
    _cityblock: "cityblock cblock cb c",
    _correlation: "correlation co",
    _cosine: "cosine cos",
    _euclidean: "euclidean euclid eu e",
    _hamming: "hamming matching hamm ha h",
    _mahalanobis: "mahalanobis mahal mah",
    _minkowski: "minkowski pnorm mi m",
    _seuclidean: "seuclidean se s",
    _sqeuclidean: "sqeuclidean sqeuclid sqe",
}
_METRICS = {name: metric for metric, names in _NAMES.items() for name in names.split()}


def _points(x: Any, name: str) -> Array:
    points = basic.operand(x)
    if points.ndim != 2:
        raise ShapeError(f"`{name}` has a row for each point, so two axes, not {points.ndim}.")
    if is_complex(points.dtype):
        raise DTypeError(f"`{name}` must be real. Put the imaginary parts in columns of their own.")
    return basic.cast(points, FLOAT64)


def _settings(metric: Callable[..., Array], given: dict[str, Any], *sets: Array) -> dict[str, Any]:
    """The options of `metric`, checked, and with the defaults that come from the points in `sets`."""
    known, width = list(inspect.signature(metric).parameters)[2:], sets[0].shape[1]
    if unknown := given.keys() - known:
        raise TypeError(f"This metric takes {' and '.join(known)}, but not `{unknown.pop()}`.")
    options = {name: basic.cast(fixed(x), FLOAT64) for name, x in given.items() if x is not None}
    if "V" in known and "V" not in options:
        options["V"] = ops.var(ops.concatenate(sets), 0, ddof=1)
    if "VI" in known and "VI" not in options:
        points = ops.concatenate(sets)
        message = (
            f"The covariance of {width} coordinates needs more than {width} points. Pass `VI`."
        )
        effects.require(basic.operand(points.shape[0] > width), ValueError, message)
        options["VI"] = ops.linalg.inv(ops.atleast_2d(ops.cov(points.T)))
    for name, x in options.items():
        if x.shape != (shape := {"p": (), "VI": (width, width)}.get(name, (width,))):
            raise ShapeError(f"`{name}` needs the shape {shape}, but is {x._type}.")
    if "w" in options:
        effects.require(~(options["w"] < 0), ValueError, "The weights `w` must not be negative.")
    if "p" in options:
        effects.require(options["p"] > 0, ValueError, "`p` must be above 0, not {}.", options["p"])
    return {name: x[:, None, None] if x.ndim == 1 else x for name, x in options.items()}


def _table(metric: Callable[..., Array], xs: Array, ys: Array, options: dict[str, Any]) -> Array:
    """The distance from each row of `xs` to each row of `ys`."""
    columns = as_traced(ys).T[:, None, :]

    def from_rows(rows: list[Array]) -> Array:
        return metric(rows[0].T[:, :, None], columns, **options)

    if metric in (_cosine, _correlation):
        return from_rows([xs])
    return by_blocks(from_rows, [xs], ys.size)


def _named(function: Any, metric: Any) -> Callable[..., Array]:
    if not isinstance(metric, str):
        raise TypeError(f"`metric` is a name or a function, not {metric!r}.")
    if metric.lower() not in _METRICS:
        names = ", ".join(names.split()[0] for names in _NAMES.values())
        unsupported(function, f"metric={metric!r}", f"Pass a function, or one of {names}.")
    return _METRICS[metric.lower()]


def _of_pair(metric: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Array]:
    return lambda u, v: basic.operand(converting(metric)(u, v, **options), FLOAT64)


def _filled(points: Array) -> Array:
    """Where the number of points is traced, the padding repeats one, which every metric can take."""
    data = padded.data_of(points)
    return ops.where(padded.valid(points), data, data[:1]) if padded.is_padded(points) else data


def _stored(result: Array, out: Any) -> Array:
    if out is not None:
        if fixed(out)._type != result._type:
            raise ArgumentError(f"`out` must be {result._type}, not {fixed(out)._type}.")
        rewrite(out, lambda _: result)
    return result


@overloads(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any, out: Any, kwargs: dict[str, Any]) -> Array:
    xs, ys = _points(XA, "XA"), _points(XB, "XB")
    if len(set(widths := basic.as_shape([xs.shape[1], ys.shape[1]]))) > 1:
        raise ShapeError(f"`XA` and `XB` need as many columns as each other, but have {widths}.")
    if callable(metric):
        pair = _of_pair(metric, kwargs)
        return _stored(vmap(vmap(pair, in_axes=(None, 0)), in_axes=(0, None))(xs, ys), out)
    formula = _named(distance.cdist, metric)
    table = _table(formula, _filled(xs), _filled(ys), _settings(formula, kwargs, xs, ys))
    return _stored(padded.with_lengths(table, [padded.lengths_of(z)[0] for z in (xs, ys)]), out)


def _row_start(i: Array, n: int) -> Array:
    """Where a condensed vector would have the pair `(i, 0)`."""
    return i * (2 * n - 3 - i) // 2 - 1


def _pairs(n: int) -> tuple[Array, Array]:
    """The pairs `i < j` in their condensed order. They are computed, so that no program stores them."""
    k = as_traced(basic.iota((n * (n - 1) // 2,), 0))
    # This inverts `_row_start`. The root is of an even number, so never near the odd one that matters.
    i = (
        n
        - 2
        - basic.cast((ops.sqrt(basic.cast(4 * n * (n - 1) - 6 - 8 * k, FLOAT64)) - 1) / 2, INT64)
    )
    return i, k - _row_start(i, n)


def _condensed(table: Array) -> Array:
    i, j = _pairs(len(table))
    return basic.rows_at(basic.flat(table), i * len(table) + j)


@overloads(distance.pdist)
def pdist(X: Any, metric: Any, out: Any, kwargs: dict[str, Any]) -> Array:
    xs = _points(fixed(X), "X")
    if len(xs) < 2:
        return _stored(ops.zeros(0, FLOAT64), out)
    if callable(metric):
        ends = (basic.rows_at(xs, index) for index in _pairs(len(xs)))
        return _stored(vmap(_of_pair(metric, kwargs))(*ends), out)
    formula = _named(distance.pdist, metric)
    return _stored(_condensed(_table(formula, xs, xs, _settings(formula, kwargs, xs))), out)


@overloads(distance.squareform)
def squareform(X: Any, force: str, checks: Any) -> Array:
    x = ops.atleast_1d(fixed(X))
    if x.ndim > 2 or x.ndim != {"tomatrix": 1, "tovector": 2}.get(force.lower(), x.ndim):
        raise ShapeError(f"`squareform` with `force={force!r}` cannot take {x._type}.")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ShapeError(f"A matrix of distances is square, not {x._type}.")
        if checks:
            way_out = "To read only its upper triangle, pass `checks=False`."
            effects.require(x == x.T, ValueError, f"The matrix is not symmetric. {way_out}")
            effects.require(
                ops.diagonal(x) == 0, ValueError, f"The diagonal is not zero. {way_out}"
            )
        return _condensed(x) if len(x) > 1 else ops.zeros(0, x.dtype)
    n = math.isqrt(2 * x.size) + 1
    if n * (n - 1) != 2 * x.size:
        raise ShapeError(f"No number of points has {x.size} pairs, so this is no condensed vector.")
    if n == 1:
        return ops.zeros((1, 1), x.dtype)
    i, j = (as_traced(basic.iota((n, n), axis)) for axis in (0, 1))
    index = _row_start(ops.minimum(i, j), n) + ops.maximum(i, j)
    return basic.keep(i != j, basic.rows_at(x, ops.maximum(index, 0)))


def _overload_pair(formula: Callable[..., Array], name: str) -> None:
    def between(u: Any, v: Any, **options: Any) -> Array:
        x, y = basic.operand(u), basic.operand(v)
        if x.ndim != 1 or y.ndim != 1:
            raise ShapeError(
                f"`{name}` takes two vectors, not arrays of {x.ndim} and {y.ndim} axes."
            )
        given = (z for z in options.values() if z is not None)
        dtype = inexact_dtype(basic.common_dtype(x, y, *given))
        rows = [_points(z[None], name) for z in (x, y)]
        settings = _settings(formula, options, *rows)
        return basic.cast(formula(*(z.T[:, :, None] for z in rows), **settings)[0, 0], dtype)

    # `overloads` passes on the parameters that it finds in the signature.
    options = ["u", "v", *list(inspect.signature(formula).parameters)[2:]]
    vars(between)["__signature__"] = inspect.Signature(
        [inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY) for option in options]
    )
    overloads(getattr(distance, name))(between)


for _formula, _names in _NAMES.items():
    _overload_pair(_formula, _names.split()[0])
