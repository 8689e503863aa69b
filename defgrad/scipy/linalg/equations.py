"""Matrix equations, and the matrix functions that are defined by one.

SciPy solves each on the host. A derivative solves the linearised equation, which is a Sylvester or a
Lyapunov equation, there too. So it takes cubic time, where the Jacobian would have n**4 entries.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from defgrad import ops
from defgrad.compiler.transforms.implicit import root
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.ir.types import complex_dtype, is_complex
from defgrad.ops import linalg
from defgrad.ops.core import basic
from defgrad.ops.core.effects import limit, require
from defgrad.ops.linalg import matrices
from defgrad.ops.linalg.matrices import adjoint, product
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.scipy.binding import overloads
from defgrad.scipy.linalg.arguments import matrix, over_stacks, taken
from defgrad.scipy.linalg.hosted import on_host
from defgrad.tracer.array import Array

#: `solver(*coefficients, right side)`, on the host.
_Linear = Callable[..., NDArray[Any]]
_NO_SOLUTION = "SciPy found no finite solution of this matrix equation. "


def _linear(solver: _Linear, coefficients: list[Array], side: Array, flipped: bool) -> Array:
    """The adjoint of each equation here is the same one, with its coefficients' adjoints."""
    given = map(adjoint, coefficients) if flipped else coefficients
    return on_host(solver, [side._type], *given, side)[0]


def _differentiable(
    x: Array, residual: Callable[[Array], Array], solver: _Linear, *coefficients: Array
) -> Array:
    def again(matvec: Matvec, side: Array, flipped: bool) -> Array:
        return _linear(solver, list(coefficients), side, flipped)

    return root(x, residual, again)


def _solved(
    residual: Callable[[Array], Array], solver: _Linear, side: Array, *coefficients: Array
) -> Array:
    x = _linear(solver, list(coefficients), side, False)
    require(x == x, np.linalg.LinAlgError, _NO_SOLUTION + "The equation is singular.")
    return _differentiable(x, residual, solver, *coefficients)


def _require_shapes(name: str, pattern: str, *arrays: Array) -> None:
    """`pattern` has two letters for each matrix, which name its sizes."""
    sizes: dict[str, int] = {}
    for letters, x in zip(pattern.split(), arrays, strict=True):
        given = zip(letters, x.shape[-2:], strict=False)
        if x.ndim < 2 or any(sizes.setdefault(letter, size) != size for letter, size in given):
            wanted = ", ".join(f"({x[0]}, {x[1]})" for x in pattern.split())
            raise ShapeError(
                f"`{name}` needs matrices of the shapes {wanted}, but got "
                f"{', '.join(str(x._type) for x in arrays)}."
            )


def _each(name: str, pattern: str, function: Callable[..., Array], *given: Any) -> Array:
    arrays = taken(*map(ops.atleast_2d, given), check_finite=True)
    _require_shapes(name, pattern, *arrays)
    return over_stacks(function, arrays, [2] * len(arrays))  # type: ignore[no-any-return]


def _stein(a: NDArray[Any], side: NDArray[Any]) -> Any:
    """The `x` with `a x a^H - x = side`."""
    return scipy.linalg.solve_discrete_lyapunov(a, -side)


@overloads(scipy.linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    def solve(a: Array, b: Array, q: Array) -> Array:
        solver = scipy.linalg.solve_sylvester
        return _solved(lambda x: product(a, x) + product(x, b) - q, solver, q, a, b)

    return _each("solve_sylvester", "mm nn mn", solve, a, b, q)


@overloads(scipy.linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    def solve(a: Array, q: Array) -> Array:
        solver = scipy.linalg.solve_continuous_lyapunov
        return _solved(lambda x: product(a, x) + product(x, adjoint(a)) - q, solver, q, a)

    return _each("solve_continuous_lyapunov", "nn nn", solve, a, q)


@overloads(scipy.linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: str | None) -> Array:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ArgumentError(f"`method` is 'direct' or 'bilinear', not {method!r}.")

    def solve(a: Array, q: Array) -> Array:
        return _solved(lambda x: product(product(a, x), adjoint(a)) - x + q, _stein, -q, a)

    return _each("solve_discrete_lyapunov", "nn nn", solve, a, q)


def _hermitian(name: str, x: Array) -> Array:
    gap, size = (linalg.matrix_norm(y, ord=1) for y in (x - adjoint(x), x))
    message = f"The matrix `{name}` of a Riccati equation must be symmetric or Hermitian."
    require(gap <= 100 * matrices.epsilon(x) * size, ValueError, message)
    return matrices.hermitian_part(x)


def _riccati(discrete: bool, balanced: bool, extras: list[str], *arrays: Array) -> Array:
    """The stabilising solution. `extras` names the arrays after `r`, of "e" and "s"."""
    a, b, q, r = *arrays[:2], _hermitian("q", arrays[2]), _hermitian("r", arrays[3])
    given = dict(zip(extras, arrays[4:], strict=True))
    e, s = given.get("e", matrices.identity_like(a)), given.get("s", basic.zeros_like(b))
    theirs = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are

    def riccati(*values: NDArray[Any]) -> Any:
        return theirs(*values[:4], **dict(zip(extras, values[4:], strict=True)), balanced=balanced)

    def form(left: Array, x: Array, right: Array) -> Array:
        return product(product(adjoint(left), x), right)

    def gain(x: Array) -> Array:
        weight = r + form(b, x, b) if discrete else r
        return linalg.solve(weight, form(b, x, a if discrete else e) + adjoint(s))

    def residual(x: Array) -> Array:
        free = form(a, x, a) - form(e, x, e) if discrete else form(a, x, e) + form(e, x, a)
        return free - product(form(a if discrete else e, x, b) + s, gain(x)) + q

    (x,) = on_host(riccati, [a._type], a, b, q, r, *given.values())
    advice = "The system must be stabilisable, and `e` and in continuous time `r` not singular."
    require(x == x, np.linalg.LinAlgError, _NO_SOLUTION + advice)

    def again(matvec: Matvec, side: Array, flipped: bool) -> Array:
        # The linearisation is `e^H L(dx) e`, for the Lyapunov operator L of the closed loop.
        inverse = linalg.inv(e) if "e" in given else e
        loop = adjoint(product(a - product(b, gain(x)), inverse))
        solver = _stein if discrete else scipy.linalg.solve_continuous_lyapunov
        if flipped:
            return form(adjoint(inverse), _linear(solver, [loop], side, True), adjoint(inverse))
        return _linear(solver, [loop], form(inverse, side, inverse), False)

    return root(x, residual, again)


def _riccati_overload(function: Any, discrete: bool) -> None:
    @overloads(function)
    def solve_are(a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: Any) -> Array:
        given = {name: x for name, x in (("e", e), ("s", s)) if x is not None}
        pattern = "nn nm nn mm" + " nn" * (e is not None) + " nm" * (s is not None)
        options = discrete, bool(balanced), list(given)
        arrays = a, b, q, r, *given.values()
        return _each(function.__name__, pattern, lambda *xs: _riccati(*options, *xs), *arrays)


_riccati_overload(scipy.linalg.solve_continuous_are, False)
_riccati_overload(scipy.linalg.solve_discrete_are, True)


@overloads(scipy.linalg.expm)
def _expm(A: Any) -> Array:
    return linalg.expm(matrix("expm", ops.atleast_2d(A)))


def _principal_value(function: Any, a: Array) -> Array:
    """`function(a)` in the dtype of `a`, since a program's types cannot depend on its data."""
    (x,) = on_host(function, [a._type.with_dtype(complex_dtype(a.dtype))], a)
    if is_complex(a.dtype):
        return x
    # An eigenvalue that rounding has made negative has a root of about this size.
    rounding = 10 * matrices.epsilon(a) ** 0.5 * abs(x.real).max(initial=0)
    message = (
        f"`{function.__name__}` of this real matrix is complex, because it has a negative "
        "eigenvalue. With traced values, pass it as `a.astype(complex)`."
    )
    limit(~(abs(x.imag).max(initial=0) > rounding), DTypeError, message)
    return x.real


@overloads(scipy.linalg.sqrtm)
def _sqrtm(A: Any) -> Array:
    def solve(a: Array) -> Array:
        x = _principal_value(scipy.linalg.sqrtm, a)
        return _differentiable(x, lambda x: product(x, x) - a, scipy.linalg.solve_sylvester, x, x)

    return _each("sqrtm", "nn", solve, A)


def _change_of_log(a: NDArray[Any], change: NDArray[Any]) -> Any:
    """The Fréchet derivative: a corner of the logarithm of `[[a, change], [0, a]]`."""
    if not change.any():
        return change
    # At this size the corner is no harder than the diagonal, however ill-conditioned `a` is.
    scale = np.linalg.norm(change) / np.linalg.norm(a, -2)
    whole = scipy.linalg.logm(np.block([[a, change / scale], [np.zeros_like(a), a]]))
    corner = scale * whole[: len(a), len(a) :]
    return corner if np.iscomplexobj(a) else corner.real


@overloads(scipy.linalg.logm)
def _logm(A: Any) -> Array:
    def solve(a: Array) -> Array:
        x = _principal_value(scipy.linalg.logm, a)

        def again(matvec: Matvec, side: Array, flipped: bool) -> Array:
            # Conjugating `a` would cross the branch cut at a negative eigenvalue.
            turn = adjoint if flipped else lambda x: x
            return turn(_linear(_change_of_log, [a], turn(side), False))

        return root(x, lambda x: linalg.expm(x) - a, again)

    return _each("logm", "nn", solve, A)
