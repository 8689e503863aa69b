"""`quad` and its relatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scipy import integrate

from defgrad import ops
from defgrad.errors import ArgumentError, DTypeError
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.capacities import require_room, room_for
from defgrad.ops.core.effects import require, warn_unless
from defgrad.scipy.binding import overloads, unsupported
from defgrad.scipy.integrate.kronrod import Integral, integral
from defgrad.scipy.solvers.complex_numbers import as_complex, as_real, restored
from defgrad.scipy.solvers.staged import Staged, in_full_precision, scalar, with_arguments
from defgrad.source import user_callers
from defgrad.tracer.array import Array

_NORMS: dict[str, Callable[[Array], Array]] = {
    "2": lambda x: ops.sqrt((x * x).sum()),
    "max": lambda x: abs(x).max(initial=0),
}
#: We do not extrapolate, so a singularity takes more halvings than in QUADPACK.
_INTERVALS_PER_LIMIT = 4


def _points(a: Any, b: Any, points: Any) -> Array:
    """The limits, with the break points in order between them."""
    ends = basic.stack([scalar(x, "A limit of an integral") for x in (a, b)])
    if points is None or not len(points):
        return ends
    inner = basic.flat(in_full_precision(points))
    is_inside = (inner > ends.min()) & (inner < ends.max())
    # One that is outside becomes the middle of some stretch, where it does no harm.
    spare = basic.stop_grad(ops.clip(ops.clip(ends, -1e3, 1e3).mean(), ends.min(), ends.max()))
    inner = ops.sort(ops.where(is_inside, inner, spare))
    return basic.concatenate([ends[:1], ops.where(ends[0] < ends[1], inner, inner[::-1]), ends[1:]])


def _warn_of_failure(found: Integral, name: str) -> None:
    text = (
        f"`{name}` did not reach its tolerance. The integral may diverge, or need a higher `limit`, "
        "or `points` at its singularities."
    )
    warn_unless(found.has_converged, integrate.IntegrationWarning, text)


@overloads(integrate.quad, ignoring=["maxp1", "limlst"])
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any,
    epsabs: Any,
    epsrel: Any,
    limit: Any = 50,
    points: Any = None,
    complex_func: Any = False,
) -> tuple[Array, Array]:
    def integrand(x: Array) -> Array:
        y = scalar(with_arguments(func, args)(x), "The integrand of `quad`, unlike `quad_vec`,")[
            None
        ]
        if is_complex(y.dtype) and not complex_func:
            raise DTypeError("The integrand is complex. Pass `complex_func=True`, or take `.real`.")
        return as_real(y + 0j) if complex_func else y

    is_reachable = basic.operand(epsabs > 0) | (epsrel > 1e-14)
    require(
        is_reachable, ArgumentError, "Without a positive `epsabs`, `epsrel` must be over 1e-14."
    )
    places = _points(a, b, points)
    most = _INTERVALS_PER_LIMIT * max(*basic.as_shape(limit), len(places))
    f = Staged.of(integrand, [places[0]], "the integrand")
    found = integral(f, places, epsabs, epsrel, _NORMS["2"], most)
    _warn_of_failure(found, "quad")
    if complex_func:
        return as_complex(found.value)[0], found.error * (1 + 1j)
    return found.value[0], found.error


@overloads(integrate.quad_vec, ignoring=["cache_size", "workers", "quadrature"])
def quad_vec(
    f: Any, a: Any, b: Any, epsabs: Any, epsrel: Any, norm: Any, limit: Any, points: Any, args: Any
) -> tuple[Array, Array]:
    if norm not in _NORMS:
        unsupported(integrate.quad_vec, f"norm={norm!r}", 'Use "2" or "max".')
    types = []

    def integrand(x: Array) -> Array:
        y = in_full_precision(with_arguments(f, args)(x))
        types.append(y._type)
        return as_real(y)

    places = _points(a, b, points)
    staged = Staged.of(integrand, [places[0]], "the integrand")
    room = room_for((user_callers(), "intervals"), 0, 128, 4 * len(places))
    most = min(room.capacity, max(*basic.as_shape(limit), 4 * len(places)))
    found = integral(staged, places, epsabs, epsrel, _NORMS[norm], most)
    if most < limit:
        require_room(room, found.intervals + (found.intervals == most))
    _warn_of_failure(found, "quad_vec")
    return restored(found.value, types[0]), found.error


def _limit(function: Any, *outer: Array) -> Any:
    return with_arguments(function, ())(*outer) if callable(function) else function


@overloads(integrate.dblquad)
def dblquad(
    func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any, epsabs: Any, epsrel: Any
) -> tuple[Array, Array]:
    def inner(x: Array) -> Array:
        return quad(func, _limit(gfun, x), _limit(hfun, x), (x, *args), epsabs, epsrel)[0]

    return quad(inner, a, b, (), epsabs, epsrel)
