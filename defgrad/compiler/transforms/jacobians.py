"""`jacobian`, `hessian` and `sparsity`. A dense one is one mode, batched over a basis."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec

from defgrad.batching.batcher import Batcher, Lanes
from defgrad.compiler.function import Function, transformed
from defgrad.compiler.transforms.derivatives import grad
from defgrad.compiler.transforms.differentiated import Argnums, Differentiated, as_argnums
from defgrad.errors import ArgumentError, DTypeError, GradError
from defgrad.grad.forward import with_tangents
from defgrad.grad.masks import Layout, Presence, densified
from defgrad.grad.reverse import differentiate
from defgrad.ir import Graph, Type
from defgrad.ir.prune import without_effects
from defgrad.ir.types import is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.tracer import staging
from defgrad.tracer.array import Array

_P = ParamSpec("_P")
_NEEDS_FORWARD = 'The Jacobian of a complex result needs `mode="forward"`.'


def _over_basis(
    f: Differentiated, linear: Graph, spanned: Sequence[Type], layout: Layout, types: Sequence[Type]
) -> tuple[list[Array], list[list[Array]]]:
    """Run `linear` on each unit vector of the space of `spanned`. Masks say where each is zero.

    Gives the outputs of `f`, and for each spanned type its block of each derivative.
    """
    edges = [0, *itertools.accumulate(type.size for type in spanned)]
    count, n_outputs = edges[-1], len(f.graph.outputs)

    def run(args: list[Array]) -> list[Array]:
        units = []
        for type, start in zip(spanned, edges, strict=False):
            grid = (count, type.size)
            hot = basic.reshape(
                basic.iota(grid, 0) == basic.iota(grid, 1) + start, (count, *type.shape)
            )
            units += [basic.cast(hot, type.dtype), hot]
        if count == 1:
            results = staging.inline(linear, args + [basic.reshape(x, x.shape[1:]) for x in units])
            return results[:n_outputs] + [
                basic.reshape(x, (1, *x.shape)) for x in results[n_outputs:]
            ]
        batcher = Batcher(count)
        lanes = batcher.run(
            linear, [Lanes(x, False) for x in args] + [Lanes(x, True) for x in units]
        )
        return [x.array for x in lanes[:n_outputs]] + list(map(batcher.spread, lanes[n_outputs:]))

    outputs = staging.call(staging.build_graph(run, f.graph.in_types), f.operands)
    stacked = densified(
        outputs[n_outputs:], layout, [t.with_shape((count, *t.shape)) for t in types]
    )
    blocks = [
        [basic.reshape(basic.slice_axis(x, 0, *edge), type.shape + x.shape[1:]) for x in stacked]
        for type, edge in zip(spanned, itertools.pairwise(edges), strict=True)
    ]
    return outputs, blocks


def _forward(f: Differentiated) -> tuple[list[Array], list[list[Array]]]:
    allowed = f.output_layout(Presence.DENSE)
    dual, layout = with_tangents(f.graph, f.input_layout(Presence.MASKED), allowed)
    outputs, columns = _over_basis(f, dual, staging.types_of(f.inputs), layout, f.graph.out_types)

    def block(x: Array, like: Array) -> Array:
        x = basic.transpose(x, [*range(like.ndim, x.ndim), *range(like.ndim)])
        return x if is_complex(x.dtype) else basic.cast(x, like.dtype)

    rows = [
        [block(c[i], x) for c, x in zip(columns, f.inputs, strict=True)]
        for i, form in enumerate(allowed)
        if form
    ]
    return outputs, rows


def _reverse(f: Differentiated) -> tuple[list[Array], list[list[Array]]]:
    spanned = [type for type in f.value_types if is_inexact(type.dtype)]
    if any(is_complex(type.dtype) for type in spanned):
        raise DTypeError(_NEEDS_FORWARD)
    joint = differentiate(f.graph, f.input_layout(Presence.DENSE), f.output_layout(Presence.MASKED))
    outputs, rows = _over_basis(f, joint.graph, spanned, joint.layout, f.graph.in_types)
    return outputs, [row[len(f.captures) :] for row in rows]


def _cheaper(f: Differentiated) -> tuple[list[Array], list[list[Array]]]:
    if any(is_complex(type.dtype) for type in f.value_types):
        return _forward(f)
    if sum(x.size for x in f.inputs) > sum(t.size for t in f.value_types if is_inexact(t.dtype)):
        return _reverse(f)
    try:
        return _forward(f)
    except GradError:
        # A custom rule may serve reverse mode only.
        return _reverse(f)


_MODES = {"auto": _cheaper, "forward": _forward, "reverse": _reverse}


def _differentiated(
    function: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
) -> Differentiated:
    f = Differentiated(function, args, kwargs, argnums, "jacobian", has_aux)
    if any(is_complex(x.dtype) for x in f.inputs):
        raise DTypeError(
            "A function of a complex input has no single Jacobian. Pass its real and imaginary "
            "parts as real arrays, or use `jvp` or `vjp`."
        )
    return f


@dataclasses.dataclass(frozen=True)
class _Jacobian:
    argnums: Argnums
    mode: str
    has_aux: bool
    name = "jacobian"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        f = _differentiated(function, args, kwargs, self.argnums, self.has_aux)
        outputs, rows = _MODES[self.mode](f)
        lengths = [[out + own for own in f.input_lengths] for out in f.value_lengths(outputs)]
        result = f.like_value(map(f.input_slots().filled, rows, lengths))
        aux = f.value_and_aux(outputs)[1]
        return (result, aux) if self.has_aux else result


@dataclasses.dataclass(frozen=True)
class _SparseJacobian(_Jacobian):
    """Its `mode` may also be "symmetric" or, for the pattern alone, "pattern"."""

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        from defgrad.compiler.transforms import sparse_jacobians

        f = _differentiated(function, args, kwargs, self.argnums, self.has_aux)
        if self.mode == "pattern":
            f.value_and_aux(outputs := staging.call(without_effects(f.graph), f.operands))
            return sparse_jacobians.pattern_of(f, outputs)
        if self.mode == "reverse" and any(is_complex(x.dtype) for x in f.value_types):
            raise DTypeError(_NEEDS_FORWARD)
        outputs = staging.call(f.graph, f.operands)
        result, aux = sparse_jacobians.matrix_of(f, outputs, self.mode), f.value_and_aux(outputs)[1]
        return (result, aux) if self.has_aux else result


def jacobian(
    f: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    *,
    mode: Literal["auto", "forward", "reverse"] = "auto",
    has_aux: bool = False,
    sparse: bool = False,
) -> Function[_P, Any]:
    """The Jacobian of `f`. Each block has the result's axes and then the argument's.

    "auto" takes forward mode unless there are more inputs than outputs. With `sparse`, the result is
    one `scipy.sparse.csr_array` over the flattened result and arguments, whose pattern we find.

    >>> dg.jacobian(lambda x: x**2)(np.array([1.0, 2.0]))
    Array([[2., 0.],
           [0., 4.]])
    >>> dg.jacobian(lambda x: np.diff(x**2), sparse=True)(np.ones(1000)).nnz
    1998
    """
    if mode not in _MODES:
        raise ArgumentError(f'`mode` is "auto", "forward" or "reverse", not {mode!r}.')
    kind = _SparseJacobian if sparse else _Jacobian
    return transformed(f, kind(as_argnums(argnums), mode, has_aux))


def hessian(
    f: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    sparse: bool = False,
) -> Function[_P, Any]:
    """The second derivatives of `f`, by forward mode over reverse mode. `sparse` is as for `jacobian`.

    >>> dg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    Array([[6., 2.],
           [2., 0.]])
    """
    if sparse:
        outer = _SparseJacobian(as_argnums(argnums), "symmetric", has_aux)
        result = transformed(grad(f, argnums, has_aux=has_aux), outer)
    else:
        result = jacobian(
            jacobian(f, argnums, mode="reverse", has_aux=has_aux), argnums, has_aux=has_aux
        )
    result._name = "hessian(" + result._name.split("(", 2)[2][:-1]
    return result


def sparsity(f: Callable[..., Any], *args: Any, argnums: int | Sequence[int] = 0) -> Any:
    """Where the Jacobian of `f` can be other than zero, for any arguments of these shapes.

    It is a boolean `scipy.sparse.csr_array`. Arguments that serve as indices are taken as they are.

    >>> dg.sparsity(lambda x: x[1:] * x[0], np.zeros(3)).toarray().astype(int).tolist()
    [[1, 1, 0], [1, 0, 1]]
    """
    return transformed(f, _SparseJacobian(as_argnums(argnums), "pattern", False))(*args)
