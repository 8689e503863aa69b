"""The functions of `numpy.polynomial`, written once for its six bases.

All that tells the bases apart is a recurrence:

    x P[k] = up[k] P[k+1] + level[k] P[k] + down[k] P[k-1]

Its coefficients, and the matrices of the linear operations, come from NumPy on the host.
"""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.polynomial as npp

from defgrad import ops
from defgrad.errors import ArgumentError, ShapeError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.define import op
from defgrad.ops.interop.traced_forms import real_if, require_degree
from defgrad.ops.numpy.polynomials import nonnegative
from defgrad.scipy.binding import COVERED
from defgrad.scipy.wrappers import Wrapper
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import stood_in

_Step = Callable[[list[Array], list[Array]], list[Array]]
#: A recurrence is unrolled up to this many steps, so that XLA can fuse them.
_UNROLLED = 16


def _floats(c: Any) -> Array:
    return basic.floating(ops.atleast_1d(c))[0]


def series(c: Any) -> Array:
    vector = _floats(c)
    if vector.ndim != 1 or not len(vector):
        raise ShapeError(f"A series is a vector of one or more coefficients, not {vector._type}.")
    return vector


def _trimmed(*cs: Any) -> list[Array]:
    """Series in one dtype. A concrete one loses its trailing zeros."""
    vectors = [series(c) for c in cs]
    return basic.promote(
        *(c if is_traced(c) else npp.polyutils.trimseq(np.asarray(c)) for c in vectors)
    )


def _extended(c: Array, length: int) -> Array:
    return basic.padded(c, [(0, 0, 0)] * (c.ndim - 1) + [(0, length - c.shape[-1], 0)])


def _scan(step: _Step, carry: list[Array], xs: list[Array]) -> list[Array]:
    if len(xs[0]) > _UNROLLED or not len(xs[0]):
        return staging.scan(step, carry, xs, len(xs[0]))
    n, results = len(carry), []
    for row in zip(*xs, strict=True):
        results.append(step(carry, list(row)))
        carry = results[-1][:n]
    return carry + [basic.stack(column) for column in list(zip(*results, strict=True))[n:]]


def _applied(matrix: Any, c: Array) -> Array:
    return ops.tensordot(basic.operand(matrix, c.dtype), c, 1)


class Basis:
    """Each public method has the parameters of NumPy's function that ends in its name."""

    def __init__(self, module: Any, prefix: str) -> None:
        self.module, self.prefix = module, prefix

    def numpys(self, name: str) -> Any:
        return getattr(self.module, self.prefix + name)

    def _recurrence(self, count: builtins.int, like: Array) -> list[Array]:
        """`down`, `level` and `up`, for the first `count` polynomials."""
        rows = [np.r_[0, self.numpys("mulx")(np.eye(1, k + 1, k)[0])][-3:] for k in range(count)]
        return [basic.operand(x, like.real.dtype) for x in np.reshape(rows, (count, 3)).T]

    def _clenshaw(self, c: Array, times_x: Callable[[Array], Array], one: Array) -> Array:
        """The sum of `c[k] * P[k](x) * one`, where `x` is anything that can multiply `one`."""
        down, level, up = self._recurrence(len(c) + 1, c)

        def step(carry: list[Array], row: list[Array]) -> list[Array]:
            (last, older), (term, shift, slope, lag) = carry, row
            total = term * one + slope * times_x(last)
            # A zero term would make NaN of an infinite sum.
            total = total - shift * last if self.prefix == "lag" else total
            return [total if self.prefix == "poly" else total - lag * older, last]

        top = c[-1] * one
        rows = [c[:-1], (level / up)[:-2], 1 / up[:-2], (down / up)[1:-1]]
        return _scan(step, [top, basic.zeros_like(top)], [x[::-1] for x in rows])[0]

    def _times_x(self, length: builtins.int, like: Array) -> Callable[[Array], Array]:
        """The product with `x` of series that have that length, and room for one more term."""
        down, level, up = self._recurrence(length, like)

        def product(c: Array) -> Array:
            raised = ops.roll(c * up, 1, -1)
            return raised + c * level + _extended((c * down)[..., 1:], length)

        return product

    def _product(self, c1: Array, c2: Array) -> Array:
        """`c2` may have a series in each row."""
        length = len(c1) + c2.shape[-1] - 1
        return self._clenshaw(c1, self._times_x(length, c1), _extended(c2, length))

    def composed(self, c: Any, inner: Basis, argument: Any) -> Array:
        """The series `c` of the series `argument`, in the basis `inner` of that."""
        c, argument = _trimmed(c, argument)
        length = (len(c) - 1) * (len(argument) - 1) + 1
        one = basic.operand(np.eye(1, length)[0], c.dtype)
        return self._clenshaw(c, lambda x: inner._product(argument, x)[:length], one)

    def val(self, x: Any, c: Any, tensor: bool = True) -> Any:
        # NumPy does only arithmetic on `x`, so a Series or a masked array stays one.
        if isinstance(x := stood_in([x, c := basic.operand(c)])[0], Wrapper):
            return x._elementwise(lambda points: self.val(points, c, tensor))
        c, x = basic.promote(_floats(c), x)
        c = c[(..., *[None] * x.ndim)] if tensor else c
        return self._clenshaw(c, lambda y: x * y, ops.ones_like(x))

    def _nested(self, xs: list[Any], c: Any, is_grid: bool) -> Array:
        if not is_grid and len({np.shape(basic.operand(x)) for x in xs}) > 1:
            raise ShapeError("The coordinates of the points must have one shape.")
        for i, x in enumerate(xs):
            c = self.val(x, c, is_grid or i == 0)
        return c  # type: ignore[no-any-return]

    def val2d(self, x: Any, y: Any, c: Any) -> Array:
        return self._nested([x, y], c, False)

    def val3d(self, x: Any, y: Any, z: Any, c: Any) -> Array:
        return self._nested([x, y, z], c, False)

    def grid2d(self, x: Any, y: Any, c: Any) -> Array:
        return self._nested([x, y], c, True)

    def grid3d(self, x: Any, y: Any, z: Any, c: Any) -> Array:
        return self._nested([x, y, z], c, True)

    def vander(self, x: Any, deg: Any) -> Array:
        x = _floats(x)

        def step(carry: list[Array], row: list[Array]) -> list[Array]:
            (last, older), (down, level, up) = carry, row
            new = ((x - level) * last - down * older) / up
            return [new, last, new]

        one, rows = ops.ones_like(x), self._recurrence(nonnegative("deg", deg), x)
        higher = _scan(step, [one, ops.zeros_like(x)], rows)[2]
        return ops.moveaxis(ops.concatenate([one[None], higher]), 0, -1)

    def _outer_vander(self, xs: list[Any], deg: Any) -> Array:
        def outer(a: Array, b: Array) -> Array:
            return (a[..., None] * b[..., None, :]).reshape(*a.shape[:-1], -1)

        return functools.reduce(outer, [self.vander(x, n) for x, n in zip(xs, deg, strict=True)])

    def vander2d(self, x: Any, y: Any, deg: Any) -> Array:
        return self._outer_vander([x, y], deg)

    def vander3d(self, x: Any, y: Any, z: Any, deg: Any) -> Array:
        return self._outer_vander([x, y, z], deg)

    def line(self, off: Any, scl: Any) -> Array:
        return _applied(np.c_[[1, 0], self.numpys("line")(0, 1)], series([off, scl]))

    def add(self, c1: Any, c2: Any) -> Array:
        c1, c2 = _trimmed(c1, c2)
        length = max(len(c1), len(c2))
        return _extended(c1, length) + _extended(c2, length)

    def sub(self, c1: Any, c2: Any) -> Array:
        return self.add(c1, -series(c2))

    def mulx(self, c: Any) -> Array:
        (c,) = _trimmed(c)
        return self._times_x(len(c) + 1, c)(_extended(c, len(c) + 1))

    def mul(self, c1: Any, c2: Any) -> Array:
        return self._product(*sorted(_trimmed(c1, c2), key=len))

    def pow(self, c: Any, pow: Any, maxpower: Any = 16) -> Array:
        power = nonnegative(
            "pow", builtins.int(pow) if type(pow) is float and pow % 1 == 0 else pow
        )
        if maxpower is not None and power > operator.index(maxpower):
            raise ArgumentError(f"The power {power} is more than `maxpower`, which is {maxpower}.")
        return functools.reduce(self.mul, [c] * power, ops.ones_like(series(c)[:1]))

    def div(self, c1: Any, c2: Any) -> tuple[Array, Array]:
        c1, c2 = _trimmed(c1, c2)
        require_degree(c2[-1])
        if (count := len(c1) - len(c2) + 1) < 1:
            return 0 * c1[:1], c1
        # Row k is `P[k] * c2`. The top terms of a sum of rows are a triangular system.
        rows, degree = self._product(c2, ops.eye(count, dtype=c1.dtype)), len(c2) - 1
        quotient = ops.linalg.solve(rows[:, degree:].T, c1[degree:])
        return quotient, (c1 - quotient @ rows)[:degree] if degree else 0 * c1[:1]

    def der(self, c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Array:
        c, order = ops.moveaxis(_floats(c), axis, 0), nonnegative("m", m)
        matrix = self.numpys("der")(np.eye(len(c)), order)
        return ops.moveaxis(_applied(matrix, c) * scl**order, 0, axis)

    def int(
        self, c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0
    ) -> Array:
        c, order = ops.moveaxis(_floats(c), axis, 0), nonnegative("m", m)
        constants = list(k) if isinstance(k, list | tuple) or np.ndim(k) else [k]
        if len(constants) > order or np.ndim(lbnd) or np.ndim(scl):
            raise ArgumentError("`k` has at most `m` constants, and `lbnd` and `scl` are scalars.")
        for constant in constants + [0] * (order - len(constants)):
            c = _applied(self.numpys("int")(np.eye(len(c))), c * scl)
            c = ops.concatenate([c[:1] + constant - self.val(lbnd, c), c[1:]])
        return ops.moveaxis(c, 0, axis)

    def fromroots(self, roots: Any) -> Array:
        roots = series(roots)
        times_x = self._times_x(len(roots) + 1, roots)
        one = basic.operand(np.eye(1, len(roots) + 1)[0], roots.dtype)
        return _scan(lambda c, root: [times_x(c[0]) - root[0] * c[0]], [one], [roots])[0]

    def companion(self, c: Any) -> Array:
        (c,) = _trimmed(c)
        require_degree(c[-1])
        # Only the last column depends on the series, and each element of it on one ratio.
        fixed = self.numpys("companion")(np.eye(len(c))[-1])
        large = 2.0**200
        slopes = (self.numpys("companion")(np.r_[np.full(len(c) - 1, large), 1]) - fixed) / large
        fixed, slopes = (basic.operand(x, c.dtype) for x in (fixed, slopes))
        return fixed + slopes * (c[:-1] / c[-1])[:, None]  # type: ignore[no-any-return]

    def roots(self, c: Any) -> Array:
        (c,) = _trimmed(c)
        if len(c) < 2:
            return basic.slice_axis(c, 0, 0, 0)
        roots: Array = ops.linalg.eigvals(self.companion(c)[::-1, ::-1])
        roots = roots[ops.lexsort([roots.imag, roots.real])]
        # From NumPy 2.5 on, the roots in some bases are always complex.
        sample = self.numpys("roots")(self.numpys("fromroots")([0, 1][: len(c) - 1]))
        stays = is_complex(c.dtype) or np.iscomplexobj(sample)
        return roots if stays else real_if(roots.imag == 0, roots)

    def fit(
        self, x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None
    ) -> Any:
        x, y, w = basic.floating(x, y, ops.ones_like(series(x)) if w is None else w)
        if not (x.ndim == 1 and y.ndim <= 2 and x.shape == y.shape[:1] == w.shape):
            raise ShapeError(
                "A fit needs a vector `x`, and a row of `y` and a weight for each of its elements, "
                f"not {x._type}, {y._type} and {w._type}."
            )
        terms = sorted(basic.natural_shape(deg))
        terms = terms if isinstance(deg, list | tuple) or np.ndim(deg) else [*range(terms[0] + 1)]
        design = self.vander(x, terms[-1])[:, terms] * w[:, None]
        lengths = ops.linalg.norm(design, axis=0)
        lengths = ops.where(lengths == 0, 1, lengths)
        rcond = len(x) * ops.finfo(x).eps if rcond is None else rcond
        scaled, *details = ops.linalg.lstsq(design / lengths, (y.T * w).T, rcond)
        c = _applied(np.eye(terms[-1] + 1)[:, terms], (scaled.T / lengths).T)
        return (c, [*details, rcond]) if full else c


BASES: dict[Any, Basis] = {
    npp.Polynomial: Basis(npp.polynomial, "poly"),
    npp.Chebyshev: Basis(npp.chebyshev, "cheb"),
    npp.Legendre: Basis(npp.legendre, "leg"),
    npp.Laguerre: Basis(npp.laguerre, "lag"),
    npp.Hermite: Basis(npp.hermite, "herm"),
    npp.HermiteE: Basis(npp.hermite_e, "herme"),
}
_POWERS = BASES[npp.Polynomial]


def _cover(function: Any, stand_in: Callable[..., Any]) -> None:
    register(function, when_traced(function, op(stand_in), mentions_traced))
    COVERED.append(function)


def _cover_conversions(basis: Basis) -> None:
    def to_powers(c: Any) -> Array:
        return basis.composed(c, _POWERS, basic.operand([0, 1], series(c).dtype))

    def from_powers(pol: Any) -> Array:
        x = basic.operand(basis.numpys("line")(0, 1), series(pol).dtype)
        return _POWERS.composed(pol, basis, x)

    _cover(basis.numpys("2poly"), to_powers)
    _cover(getattr(basis.module, f"poly2{basis.prefix}"), from_powers)


def _value_from_roots(x: Any, r: Any, tensor: bool = True) -> Array:
    x, r = basic.floating(x, ops.atleast_1d(r))
    return ops.prod(x - (r[(..., *[None] * x.ndim)] if tensor else r), axis=0)


for _basis in BASES.values():
    for _name in vars(Basis):
        if _name[0] != "_" and hasattr(_basis.module, _basis.prefix + _name):
            _cover(_basis.numpys(_name), getattr(_basis, _name))
    if _basis is not _POWERS:
        _cover_conversions(_basis)
_cover(npp.polynomial.polyvalfromroots, _value_from_roots)
_cover(npp.polynomial.polypow, lambda c, pow, maxpower=None: _POWERS.pow(c, pow, maxpower))
