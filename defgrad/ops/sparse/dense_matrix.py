"""What stands for the `np.matrix` that SciPy's `spmatrix` classes give as a dense result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from defgrad.errors import TraceError
from defgrad.ops.core import basic
from defgrad.tracer.array import Array


class DenseMatrix(Array):
    """Its `*` is the matrix product. NumPy's functions take it as an ordinary array."""

    __slots__ = ()

    def __init__(self, x: Array) -> None:
        now = basic.reshape(x, (1, 1, *x.shape)[-2:])._detached()
        super().__init__(now._value, now._type, False, now._scope)

    def _operand(self) -> Array:
        return self._detached()

    @property
    def A(self) -> Array:
        return self._detached()

    @property
    def A1(self) -> Array:
        return basic.flat(self.A)

    @property
    def T(self) -> Array:
        return DenseMatrix(self.A.T)

    def ravel(self, *order: Any) -> Array:
        return DenseMatrix(self.A.ravel(*order))

    flatten = ravel  # type: ignore[assignment]

    def __mul__(self, other: Any) -> Array:
        if not (x := basic.weak_operand(other)).ndim:
            return DenseMatrix(self.A * x)
        return DenseMatrix(self.A @ DenseMatrix(x).A)

    def __rmul__(self, other: Any) -> Array:
        x = basic.weak_operand(other)
        return DenseMatrix(x @ self.A if x.ndim else x * self.A)

    def _refuse(self, *args: Any) -> NoReturn:
        raise TraceError(
            "This is an `np.matrix` in SciPy, whose powers, subscripts and writes differ from an "
            "array's. Convert it with `np.asarray`, or use a sparse array such as `csr_array`."
        )

    __pow__ = __getitem__ = __setitem__ = __imul__ = _refuse


def _staying_matrix(name: str) -> Callable[..., Any]:
    def method(self: DenseMatrix, *others: Any) -> Any:
        result = getattr(self.A, name)(*others)
        return DenseMatrix(result) if isinstance(result, Array) else result

    return method


for _name in ("add", "radd", "sub", "rsub", "truediv", "rtruediv", "matmul", "neg"):
    setattr(DenseMatrix, f"__{_name}__", _staying_matrix(f"__{_name}__"))
