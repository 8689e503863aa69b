"""`LinearOperator`s that close over traced values, or are applied to them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from scipy import sparse
from scipy.sparse import linalg

from defgrad.errors import ShapeError, TraceError
from defgrad.flow.calls import converted
from defgrad.flow.overloads.registry import HOLDING, reaches_traced, register, when_traced
from defgrad.ir import DType, Type
from defgrad.ir.types import as_dtype
from defgrad.ops.core import basic
from defgrad.ops.sparse.matrix import as_sparse
from defgrad.options import options
from defgrad.scipy.binding import COVERED, overloads
from defgrad.scipy.solvers.loops import mapped
from defgrad.scipy.solvers.staged import Staged
from defgrad.tracer.array import Array
from defgrad.tracer.reachability import is_user_class

HOLDING.add("args")


class Operator:
    """Has the interface of `LinearOperator`. Its adjoint comes from reverse mode."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(
        self, shape: Any, dtype: DType | None, function: Callable[[Array], Any], holds: object
    ) -> None:
        self.shape, self._dtype = basic.as_shape(shape), dtype
        self._function, self._holds = function, holds

    def _reaches(self) -> object:
        return self._holds

    @property
    def dtype(self) -> DType:
        if self._dtype is None:
            x = basic.zeros(Type(self.shape[1:], options().default_float))
            self._dtype = Staged.of(self.matvec, [x], "the operator").graph.out_types[0].dtype
        return self._dtype

    def matvec(self, x: Any) -> Array:
        vector = basic.operand(x)
        if vector.shape not in (self.shape[1:], (self.shape[1], 1)):
            raise ShapeError(
                f"An operator of shape {self.shape} cannot be applied to {vector._type}."
            )
        y = basic.flat(self._function(basic.flat(vector)._detached()))
        if len(y) != self.shape[0]:
            raise ShapeError(f"The `matvec` of an operator of shape {self.shape} gave {y._type}.")
        return basic.reshape(y, (len(y), *vector.shape[1:]))._detached()

    def matmat(self, x: Any) -> Array:
        columns = basic.operand(x).T
        return mapped(Staged.of(self.matvec, [columns[0]], "the operator"), columns).T

    def _adjoint(self, y: Array) -> Array:
        x = basic.zeros(Type(self.shape[1:], basic.common_dtype(y, basic.operand(1.0, self.dtype))))
        forward = Staged.of(self.matvec, [x], "the operator", 1)
        return forward.pulled([x], [basic.cast(y, forward.graph.out_types[0].dtype)], [True])[0]

    def adjoint(self) -> Operator:
        return Operator(self.shape[::-1], self._dtype, self._adjoint, self)

    def transpose(self) -> Operator:
        return Operator(
            self.shape[::-1], self._dtype, lambda y: basic.conj(self._adjoint(basic.conj(y))), self
        )

    H, T = property(adjoint), property(transpose)

    def rmatvec(self, y: Any) -> Array:
        return self.adjoint().matvec(y)

    def rmatmat(self, y: Any) -> Array:
        return self.adjoint().matmat(y)

    def dot(self, x: Any) -> Any:
        if hasattr(x, "matvec") or sparse.issparse(x):
            other = as_operator(x)
            shape = self.shape[0], other.shape[1]
            return Operator(shape, None, lambda v: self.matvec(other.matvec(v)), (self, other))
        if not (array := basic.weak_operand(x)._detached()).ndim:
            return Operator(self.shape, None, lambda v: array * self.matvec(v), (self, array))
        return self.matvec(array) if array.ndim == 1 else self.matmat(array)

    __matmul__ = __mul__ = __call__ = dot

    def __rmul__(self, x: Any) -> Any:
        if hasattr(x, "matvec") or sparse.issparse(x):
            return as_operator(x).dot(self)
        return self.T.dot(array.T).T if (array := basic.weak_operand(x)).ndim else self.dot(x)

    __rmatmul__ = __rmul__

    def __add__(self, x: Any) -> Operator:
        other = as_operator(x)
        return Operator(self.shape, None, lambda v: self.matvec(v) + other.matvec(v), (self, other))

    def __neg__(self) -> Operator:
        return Operator(self.shape, self._dtype, lambda v: -self.matvec(v), self)

    def __sub__(self, x: Any) -> Operator:
        return self + -as_operator(x)

    def __truediv__(self, x: Any) -> Any:
        return self.dot(1 / x)

    def __pow__(self, n: int) -> Any:
        identity = Operator(self.shape, self._dtype, lambda v: v, ())
        return functools.reduce(Operator.dot, [self] * operator.index(n), identity)


#: SciPy's classes of compound operators, by a part of their names, as functions of their `args`.
_COMPOUNDS: dict[str, Callable[..., Any]] = {
    "Sum": operator.add,
    "Product": operator.mul,
    "Scaled": operator.mul,
    "Power": operator.pow,
    "Transposed": Operator.transpose,
    "AdjointLinear": Operator.adjoint,
}


def as_operator(A: Any) -> Operator:
    if isinstance(A, Operator):
        return A
    if not hasattr(A, "matvec"):
        matrix = as_sparse(A).copy() if sparse.issparse(A) else basic.operand(A)._detached()
        if matrix.ndim != 2:
            raise ShapeError(f"An operator has two axes, not the shape {matrix.shape}.")
        return Operator(matrix.shape, matrix.dtype, lambda v: matrix @ v, matrix)
    name, own = type(A).__name__, vars(A)
    dtype = None if getattr(A, "dtype", None) is None else as_dtype(A.dtype)
    if is_user_class(type(A)):
        kinds = [base for base in type(A).__mro__ if is_user_class(base)]
        method = next(
            x for x in ("_matvec", "_matmat", "matvec") if any(x in vars(k) for k in kinds)
        )
        call = converted(getattr(A, method))
        return Operator(A.shape, dtype, lambda v: call(v[:, None] if method == "_matmat" else v), A)
    if given := [x for key, x in own.items() if key.endswith("__matvec_impl")]:
        return _linear_operator(A.shape, given[0], dtype=dtype)
    for part, combine in _COMPOUNDS.items():
        if part in name:
            return combine(as_operator(A.args[0]), *A.args[1:])  # type: ignore[no-any-return]
    if "Matrix" in name:
        return as_operator(A.A)
    if "Identity" in name:
        return Operator(A.shape, dtype, lambda v: v, ())
    raise TraceError(
        f"A `{name}` cannot take traced values. Build a `LinearOperator` from a `matvec`."
    )


def _linear_operator(
    shape: Any,
    matvec: Any,
    rmatvec: Any = None,
    matmat: Any = None,
    dtype: Any = None,
    rmatmat: Any = None,
) -> Operator:
    own = None if dtype is None else as_dtype(dtype)
    return Operator(shape, own, lambda v: converted(matvec)(v), matvec)


def _as_ours(name: str, A: Any, x: Any) -> Any:
    return getattr(as_operator(A), name)(x)


overloads(linalg.aslinearoperator)(as_operator)
register(
    linalg.LinearOperator, when_traced(linalg.LinearOperator, _linear_operator, reaches_traced)
)
COVERED.append(linalg.LinearOperator)
for _name in (
    *("matvec", "rmatvec", "matmat", "rmatmat", "dot", "__call__", "__add__", "__sub__"),
    *("__mul__", "__rmul__", "__matmul__", "__rmatmul__", "__truediv__"),
):
    _method = getattr(linalg.LinearOperator, _name)
    register(_method, when_traced(_method, functools.partial(_as_ours, _name), reaches_traced))
