"""`implicit`: the derivative of an equation's solution, by the implicit function theorem.

Everything is packed into one real vector, so a complex residual need not be holomorphic. The linear
system in each derivative is again an equation, which gives the higher orders.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from defgrad.compiler.subgraphs import trace_subgraph
from defgrad.compiler.transforms.differentiated import is_differentiable
from defgrad.errors import ArgumentError, DTypeError, GradError, ShapeError
from defgrad.flow.calls import converted
from defgrad.flow.custom import custom_grad
from defgrad.flow.explicit import copies
from defgrad.grad.forward import push_forward
from defgrad.grad.masks import Masked, all_dense, dense_where
from defgrad.grad.reverse import pull_back
from defgrad.ir import Graph, prim
from defgrad.ir.dataflow import spread
from defgrad.ir.prune import without_effects
from defgrad.ir.types import is_complex, is_inexact, real_dtype
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.core.logic import where
from defgrad.ops.core.padded import first_padded
from defgrad.ops.linalg.matrix_free import Matvec, by_columns, gmres
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import from_foreign
from defgrad.tracer.lifting import as_traced
from defgrad.tracer.scope import state

_T = TypeVar("_T")
#: `solver(matvec, b, adjoint)`. The last says that `matvec` is the adjoint of the Jacobian.
Solver: TypeAlias = Callable[[Matvec, Array, bool], Array]

#: The most unknowns whose Jacobian is built and factorised.
MOST_DENSE = 1000


def _real_parts(value: Any, what: str) -> list[Array]:
    leaves = [x for x in tree.leaves(value) if is_differentiable(x)]
    if first_padded(leaves) is not None:
        raise ShapeError(
            f"A length in the {what} of `implicit` depends on the data. Give it a fixed shape, with "
            "an equation such as `x == 0` for each unused element."
        )
    flat = [basic.flat(from_foreign(x)) for x in leaves]
    return [part for x in flat for part in ((x.real, x.imag) if is_complex(x.dtype) else (x,))]


class _Packing:
    """Between containers like the solution and real vectors."""

    def __init__(self, solution: Any) -> None:
        self._leaves, self._structure = tree.flatten(solution)
        if not (parts := _real_parts(solution, "solution")):
            raise DTypeError(
                "The solution of `implicit` holds no floats. Convert it with `x.astype(float)`."
            )
        self._sizes = [x.size for x in parts]
        self._dtype = basic.common_dtype(*map(basic.widened, parts))

    def packed(self, value: Any, what: str) -> Array:
        parts = _real_parts(value, what)
        if (count := sum(x.size for x in parts)) != sum(self._sizes):
            raise ShapeError(
                f"The solution of `implicit` has {sum(self._sizes)} real numbers, but the {what} has "
                f"{count}. There must be one equation for each unknown. For a minimum or a "
                "least-squares fit, the residual is the gradient of the objective."
            )
        return basic.concatenate([basic.cast(x, self._dtype) for x in parts])

    def unpacked(self, vector: Array) -> Any:
        edges = itertools.pairwise([0, *itertools.accumulate(self._sizes)])
        parts = (basic.slice_axis(vector, 0, *edge) for edge in edges)

        def rebuilt(leaf: Any) -> Array:
            like = from_foreign(leaf)
            x = basic.cast(next(parts), real_dtype(like.dtype))
            if is_complex(like.dtype):
                x = bind(prim.make_complex, x, basic.cast(next(parts), x.dtype))
            return basic.reshape(x, like.shape)._detached(like._weak)

        leaves = [rebuilt(x) if is_differentiable(x) else copies(x) for x in self._leaves]
        return tree.unflatten(self._structure, leaves)


def _is_diagonal(residual: Graph) -> bool:
    """Whether each equation has only its own unknown, as in a vectorised bisection."""
    varying = spread(residual, [0] * (len(residual.params) - 1) + [1], differentiable=True)
    return all(x.op.elementwise or x.op is prim.reshape for x in residual.nodes if varying[x])


def _by_columns(matvec: Matvec, b: Array, adjoint: bool) -> Array:
    return by_columns(matvec, b)


def by_division(matvec: Matvec, b: Array, adjoint: bool) -> Array:
    return b / matvec(basic.full(b._type, 1))


def by_gmres(matvec: Matvec, b: Array, adjoint: bool = False) -> Array:
    eps = float(np.finfo(b.dtype).eps)
    x, left = gmres(matvec, b, eps**0.8)
    message = (
        "In the derivative of `implicit`, GMRES stalled at a relative residual of {:.1e}. The "
        "Jacobian of the residual is singular or ill-conditioned. Scale or precondition the residual, "
        "or pass a solver that suits it as `solve=`."
    )
    require((left <= eps**0.5) | ~bind(prim.is_finite, abs(b).max()), GradError, message, left)
    return x


class _Host(threading.local):
    is_allowed = True


_host = _Host()


@contextlib.contextmanager
def without_host() -> Iterator[None]:
    """A block in which `implicit` chooses no solver that calls Python, as an export needs."""
    outer, _host.is_allowed = _host.is_allowed, False
    try:
        yield
    finally:
        _host.is_allowed = outer


def _by_sparse_factors(residual: Graph, args: list[Array]) -> Solver | None:
    from defgrad.compiler.sparsity.jacobian import Derivative, if_sparse
    from defgrad.ops.sparse.factors import SparseSolver

    inputs = (False,) * (len(args) - 1) + (True,)
    if (jacobian := if_sparse(Derivative(residual, inputs, (True,)), args, False)) is None:
        return None
    entries = jacobian.entries([basic.stop_grad(x) if is_traced(x) else x for x in args])
    factors = SparseSolver.suited_to(jacobian.pattern)
    return lambda matvec, b, adjoint: factors.solved(entries, b, "NT"[adjoint])[0]


def _default_solver(residual: Graph, args: list[Array]) -> Solver:
    if _is_diagonal(residual):
        return by_division
    if len(args[-1]) <= MOST_DENSE:
        return _by_columns
    return (_host.is_allowed and _by_sparse_factors(residual, args)) or by_gmres


def _solved(matvec: Matvec, b: Array, solver: Solver, adjoint: bool) -> Array:
    def oriented(matvec: Matvec, b: Array, again: bool) -> Array:
        return solver(matvec, b, adjoint != again)

    return root(solver(matvec, b, adjoint), lambda x: matvec(x) - b, oriented)


def if_converged(converged: Array, is_asked: Array, derivatives: Sequence[Array]) -> list[Array]:
    """A failed solver's result solves no equation. So its derivative, if one is asked for, is NaN."""
    text = (
        "The derivative of a solver's result is NaN. It did not converge, or it ended at a kink or a "
        "jump, or where the Jacobian is singular."
    )
    warn_unless(converged | ~is_asked, RuntimeWarning, text)
    return [
        where(converged, x, where(is_asked, math.nan, basic.zeros_like(x))) for x in derivatives
    ]


def root(
    solution: Array,
    residual: Callable[[Array], Array],
    solver: Solver | None = None,
    converged: Array | None = None,
) -> Array:
    """`implicit` for one array. Without a `solver` it is a real vector.

    `converged` is a flag for the whole solution, or one for each of many independent equations.
    """
    if state.scope is None or state.scope.order <= 0:
        return basic.stop_grad(solution)
    traced = trace_subgraph(lambda x: residual(x[0]), [solution], "the residual", repeats=True)
    graph, captures = traced.without_escapes()
    graph, x = without_effects(graph), bind(prim.fresh, basic.stop_grad(as_traced(solution)))
    if solver is None:
        solver = _default_solver(graph, [*captures, x])
    are_inputs = [is_traced(y) and is_inexact(y.dtype) for y in captures]
    args, fixed = [*captures, x], [None] * len(captures)

    def pushed(tangents: Sequence[Array | None]) -> Array:
        given = [None if t is None else Masked(t) for t in tangents]
        results = push_forward(graph, args, given, dense_where([True]))[1]
        return all_dense(results, graph.out_types)[0]

    def pulled(g: Array, wanted: Sequence[bool]) -> list[Array]:
        results = pull_back(graph, args, dense_where(wanted), [Masked(g)])[1]
        types = list(itertools.compress(graph.in_types, wanted))
        return all_dense(list(itertools.compress(results, wanted)), types)

    def forward(*tangents: Array) -> Array:
        remaining = iter(tangents)
        change = pushed([*(next(remaining) if flag else None for flag in are_inputs), None])
        b = -change if converged is None else basic.keep(converged, -change)
        tangent = _solved(lambda t: pushed([*fixed, t]), b, solver, False)
        return tangent if converged is None else if_converged(converged, ~converged, [tangent])[0]

    def backward(g: Array) -> list[Array]:
        b = -g if converged is None else basic.keep(converged, -g)
        adjoint = _solved(lambda y: pulled(y, [False] * len(fixed) + [True])[0], b, solver, True)
        gradients = pulled(adjoint, [*are_inputs, False])
        if converged is None:
            return gradients
        is_singular = (converged & ~bind(prim.is_finite, adjoint)).any() & bind(
            prim.is_finite, g
        ).all()
        is_lost = ((~converged | is_singular) & (g != 0)).any()
        return if_converged(converged.any() & ~(is_lost | is_singular), is_lost, gradients)

    result = custom_grad(x, list(itertools.compress(captures, are_inputs)), backward, jvp=forward)
    traced.store_at([result])
    return result


def implicit(
    solution: _T,
    residual: Callable[[_T], Any],
    *,
    solve: Callable[[Callable[[_T], _T], _T], _T] | None = None,
) -> _T:
    """Return `solution`, with the derivative that `residual(solution) == 0` implies.

    That is a derivative in all that `residual` closes over. However `solution` was computed is not
    differentiated. It may be any container, and the residual has as many numbers, in any container.

    Each derivative solves a linear system: densely for up to 1,000 unknowns, and else by sparse factors
    or, if the Jacobian is not sparse, by GMRES.
    `solve(matvec, b)` replaces that. It gets the Jacobian or its transpose as a function, and both
    `b` and what `matvec` takes and gives are like `solution`.

    >>> def cube_root(a):
    ...     x = a
    ...     while abs(x**3 - a) > 1e-12:
    ...         x = (2 * x + a / x**2) / 3
    ...     return dg.implicit(x, lambda x: x**3 - a)
    >>> round(float(dg.grad(cube_root)(8.0)), 6)
    0.083333
    """
    for name, function in (("residual", residual), ("solve", solve or residual)):
        if not callable(function):
            raise ArgumentError(
                f"`{name}` must be a function, as in `dg.implicit(x, lambda x: A @ x - b)`."
            )
    if state.scope is None or state.scope.order <= 0:
        return copies(solution)
    packing = _Packing(solution)

    def equations(x: Array) -> Array:
        return packing.packed(converted(residual)(packing.unpacked(x)), "residual")

    def by_user(matvec: Matvec, b: Array, adjoint: bool) -> Array:
        def product(x: Any) -> Any:
            return packing.unpacked(matvec(packing.packed(x, "argument of `matvec`")))

        assert solve is not None
        return packing.packed(converted(solve)(product, packing.unpacked(b)), "result of `solve`")

    vector = root(packing.packed(solution, "solution"), equations, solve and by_user)
    return packing.unpacked(vector)  # type: ignore[no-any-return]
