"""`eigsh`: ARPACK on the host, with the derivatives that `A @ v == w * M @ v` implies."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import linalg

from defgrad.compiler.transforms.implicit import root
from defgrad.errors import ShapeError
from defgrad.flow.custom import custom_grad
from defgrad.ir import Type
from defgrad.ops import sqrt, vdot
from defgrad.ops.core import basic
from defgrad.ops.linalg.matrix_free import Matvec
from defgrad.ops.sparse.entries import Entries, total
from defgrad.ops.sparse.factors import SparseSolver, host_call
from defgrad.ops.sparse.matrix import entries_of
from defgrad.scipy.binding import overloads, unsupported
from defgrad.scipy.solvers.loops import mapped
from defgrad.scipy.solvers.staged import is_differentiated
from defgrad.tracer.array import Array


def _pair(a: Entries, m: Entries, value: Array, vector: Array) -> tuple[Array, Array]:
    """One eigenvalue and its vector, which are constants, with their derivatives."""
    n, image = len(vector), basic.stop_grad(m.applied(vector))
    # The last equation fixes the vector's length and phase.
    border = Entries.of_dense(image[:, None]).pattern
    parts = [a, m.scaled(-value)]
    parts = [x.moved((n + 1, n + 1), 0, 0) for x in parts] + [
        Entries(border, -image).moved((n + 1, n + 1), 0, n),
        Entries(border.transposed, -basic.conj(image)).moved((n + 1, n + 1), n, 0),
    ]
    jacobian = total(parts)
    factors = SparseSolver(jacobian.pattern)

    def residual(z: Array) -> Array:
        v = z[:n]
        return basic.concatenate([a.applied(v) - z[n] * m.applied(v), 1 - vdot(image, v)[None]])

    def solver(matvec: Matvec, b: Array, adjoint: bool) -> Array:
        return factors.solved(jacobian.data, b)[0]

    z = root(basic.concatenate([vector, basic.cast(value, vector.dtype)[None]]), residual, solver)
    w, v = z[n].real, z[:n] / sqrt(vdot(z[:n], m.applied(z[:n])).real)

    def backward(g: Array) -> list[Array]:
        """This needs no linear system, which is singular where eigenvalues repeat."""
        of_a, of_m = (
            basic.rows_at(v, x.pattern.operands[0])
            * basic.conj(basic.rows_at(v, x.pattern.operands[1]))
            for x in (a, m)
        )
        return [g * of_a, -g * w * of_m]

    return custom_grad(value, [a.data, m.data], backward), v


@overloads(linalg.eigsh, ignoring=["v0", "rng"])
def eigsh(
    A: Any,
    k: Any,
    M: Any,
    sigma: Any,
    which: Any,
    ncv: Any,
    maxiter: Any,
    tol: Any,
    return_eigenvectors: Any,
    mode: Any,
) -> Any:
    if hasattr(A, "matvec") or hasattr(M, "matvec"):
        unsupported(linalg.eigsh, "a LinearOperator", "Pass a sparse matrix.")
    a, (count,), has_vectors = entries_of(A), basic.as_shape(k), bool(return_eigenvectors)
    n = a.shape[0]
    m = entries_of(sparse.eye_array(n, dtype=np.int8) if M is None else M)
    if {*a.shape, *m.shape} != {n} or not 0 < count < n:
        raise ShapeError(
            f"`eigsh` needs square matrices with more than k={count} rows, not {a.shape}."
        )
    of_a, of_m = basic.promote(a.data, m.data, inexact=True)
    settings = {"which": which, "mode": mode, "tol": float(tol)}
    settings |= {name: x and int(x) for name, x in (("ncv", ncv), ("maxiter", maxiter))}

    def search(of_a: NDArray[Any], of_m: NDArray[Any], *shift: NDArray[Any]) -> list[NDArray[Any]]:
        left, right = (
            x.pattern.filled(data, sparse.coo_array).tocsc() for x, data in ((a, of_a), (m, of_m))
        )
        start = np.random.default_rng(0).uniform(-1, 1, n).astype(of_a.dtype)
        problem = left, count, None if M is None else right, *(x.item() for x in shift)
        values, vectors = linalg.eigsh(*problem, v0=start, **settings)
        vectors = vectors / np.sqrt((vectors.conj() * (right @ vectors)).sum(0).real)
        keys = {"LM": abs(values), "SM": -abs(values), "SA": -values}.get(
            "" if shift else which, values
        )
        # SciPy's order depends on whether the vectors are asked for.
        order = np.arange(count) if has_vectors else np.argsort(keys)
        return [values[order], vectors.T[order]]

    shift = [] if sigma is None else [basic.operand(sigma, of_a.real.dtype)]
    types = [Type((count,), of_a.real.dtype), Type((count, n), of_a.dtype)]
    values, vectors = host_call(search, id(search), types, of_a, of_m, *shift)
    if is_differentiated():
        both = Entries(a.pattern, of_a), Entries(m.pattern, of_m)
        values, vectors = mapped(lambda w, v: _pair(*both, w, v), values, vectors)
    return (values, vectors.T) if has_vectors else values
