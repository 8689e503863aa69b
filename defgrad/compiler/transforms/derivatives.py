"""`grad`, `value_and_grad`, `vjp`, `jvp` and `hvp`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, ParamSpec

from defgrad.compiler.function import Function, transformed
from defgrad.compiler.transforms.differentiated import (
    Argnums,
    Differentiated,
    Lengths,
    as_argnums,
    conformed,
)
from defgrad.errors import ArgumentError, DTypeError, ShapeError
from defgrad.grad.forward import with_tangents
from defgrad.grad.masks import Layout, Presence, dense_where, densified
from defgrad.grad.partition import partition
from defgrad.grad.reverse import differentiate, seeded
from defgrad.ir import Graph
from defgrad.ir.prune import restrict
from defgrad.ir.types import is_inexact, kind
from defgrad.ops.core import basic
from defgrad.ops.core.padded import trimmed
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array

_P = ParamSpec("_P")
_DENSE = Presence.DENSE
#: The traced lengths of a function's inputs, and of its results.
_BothLengths = tuple[list[Lengths], list[Lengths]]
#: The keyword that carries tangents. No parameter can have this name.
_TANGENTS = "<tangents>"


def _require_scalar(f: Differentiated) -> None:
    if f.value_structure is not tree.LEAF or not f.value_types:
        shown = f.value_statics[0] if f.value_structure is tree.LEAF else f.value_structure
        raise ShapeError(
            f"`grad` needs a function that returns one scalar, but this one returns {shown!r}. "
            "For `(value, extras)`, pass `has_aux=True`."
        )
    (type,), source = f.value_types, f.graph.outputs[0].source
    if type.shape:
        raise ShapeError(
            f"`grad` needs a function that returns a scalar, but this one returns {type}. Reduce it "
            "with `.sum()` or `.mean()`, or use `jacobian` or `vjp`.",
            source,
        )
    if kind(type.dtype) != "f":
        way_out = "Take `.real` or `abs`" if is_inexact(type.dtype) else "Compute it in floats"
        raise DTypeError(f"`grad` needs a real float result, not {type}. {way_out}.", source)


@dataclasses.dataclass(frozen=True)
class _Grad:
    argnums: Argnums
    has_aux: bool
    with_value: bool

    @property
    def name(self) -> str:
        return "value_and_grad" if self.with_value else "grad"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        f = Differentiated(function, args, kwargs, self.argnums, "grad", self.has_aux)
        _require_scalar(f)
        joint = differentiate(f.graph, f.input_layout(_DENSE), f.output_layout(_DENSE))
        outputs = staging.call(seeded(joint.graph), f.operands)
        gradients = densified(outputs[len(f.graph.outputs) :], joint.layout, f.graph.in_types)
        gradient = f.input_slots().filled(gradients[len(f.captures) :], f.input_lengths)
        value, aux = f.value_and_aux(outputs)
        if self.with_value:
            return (value, aux) if self.has_aux else value, gradient
        return (gradient, aux) if self.has_aux else gradient


def grad(
    f: Callable[_P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function[_P, Any]:
    """The gradient of `f`, which returns a real scalar, in the arguments at `argnums`.

    A gradient has its argument's structure, shapes and dtypes, with `None` for a leaf that is not a
    float or complex. With `has_aux`, `f` returns `(value, aux)` and this returns `(gradient, aux)`.

    >>> dg.grad(lambda x: (x**2).sum())(np.array([1.0, 2.0]))
    Array([2., 4.])
    """
    return transformed(f, _Grad(as_argnums(argnums), has_aux, False))


def value_and_grad(
    f: Callable[_P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function[_P, tuple[Any, Any]]:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`.

    >>> dg.value_and_grad(lambda x: x**3)(2.0)
    (Array(8.), Array(12.))
    """
    return transformed(f, _Grad(as_argnums(argnums), has_aux, True))


class _Backward:
    """The part of a pullback that does not depend on the data."""

    def __init__(self, f: Differentiated, graph: Graph, layout: Layout) -> None:
        self._graph, self._layout = graph, layout[len(f.captures) :]
        self._in_types, self._slots = staging.types_of(f.inputs), f.input_slots()
        self._structure = f.value_structure
        types = iter(f.value_types)
        self._types = [next(types) if static is None else None for static in f.value_statics]

    def __call__(self, residuals: Sequence[Array], lengths: _BothLengths, cotangent: Any) -> Any:
        given = tree.flatten_up_to(self._structure, cotangent, "The cotangent")
        pairs = zip(given, self._types, strict=True)
        floats = [(g, type) for g, type in pairs if type is not None and is_inexact(type.dtype)]
        seeds = [
            basic.zeros(type) if g is None else conformed(g, type, "A cotangent", own)
            for (g, type), own in zip(floats, lengths[1], strict=True)
        ]
        outputs = staging.call(self._graph, [*residuals, *seeds])
        return self._slots.filled(densified(outputs, self._layout, self._in_types), lengths[0])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pullback:
    """Maps a cotangent of the result to one for each primal. It is a container of its residuals."""

    _residuals: list[Array]
    _lengths: _BothLengths
    _backward: _Backward

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        return self._backward(self._residuals, self._lengths, cotangent)  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True)
class _Vjp:
    has_aux: bool
    name = "vjp"

    def __call__(self, function: Callable[..., Any], /, *args: Any) -> Any:
        f = Differentiated(function, args, {}, tuple(range(len(args))), "vjp", self.has_aux)
        joint = differentiate(f.graph, f.input_layout(_DENSE), f.output_layout(_DENSE))
        forward, backward = partition(joint)
        outputs = staging.call(forward, f.operands)
        saved = f.operands + outputs[len(f.graph.outputs) :]
        parents = backward.parents()
        used = [
            i >= len(saved) or bool(parents[p]) or p in backward.outputs
            for i, p in enumerate(backward.params)
        ]
        backward = restrict(backward, tuple(used), (True,) * len(backward.outputs))
        residuals = [x._detached(weak=False) for x in compress(saved, used)]
        value, aux = f.value_and_aux(outputs)
        pullback = Pullback(
            residuals,
            (f.input_lengths, f.value_lengths(outputs)),
            _Backward(f, backward, joint.layout),
        )
        return (value, pullback, aux) if self.has_aux else (value, pullback)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`(f(*primals), pullback)`, where `pullback(cotangent)` gives a cotangent for each primal.

    >>> y, pullback = dg.vjp(lambda x, w: x * w, 2.0, 3.0)
    >>> pullback(1.0)
    (Array(3.), Array(2.))
    """
    return transformed(f, _Vjp(has_aux))(*primals)


@dataclasses.dataclass(frozen=True)
class _Jvp:
    has_aux: bool
    name = "jvp"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        f = Differentiated(function, args, {}, tuple(range(len(args))), "jvp", self.has_aux)
        tangents = f.tangents(kwargs[_TANGENTS])
        given = dense_where([False] * len(f.captures) + [t is not None for t in tangents])
        allowed = f.output_layout(_DENSE)
        dual, layout = with_tangents(f.graph, given, allowed)
        outputs = staging.call(dual, f.operands + [t for t in tangents if t is not None])
        results = densified(outputs[len(layout) :], layout, f.graph.out_types)
        value, aux = f.value_and_aux(outputs)
        floats = compress(map(Array._detached, results, f.weak_outputs), allowed)
        tangent = f.like_value(map(trimmed, floats, f.value_lengths(outputs)))
        return (value, tangent, aux) if self.has_aux else (value, tangent)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> Any:
    """`(f(*primals), its derivative in the direction tangents)`, by forward mode.

    >>> dg.jvp(lambda x: x**2, (3.0,), (1.0,))
    (Array(9.), Array(6.))
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError(
            "`jvp` takes tuples of primals and tangents, as in `jvp(f, (x,), (v,))`."
        )
    return transformed(f, _Jvp(has_aux))(*primals, **{_TANGENTS: tuple(tangents)})


def hvp(f: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The Hessian of the scalar `f` at `primals`, times `tangents`, by forward mode over reverse mode.

    Both are tuples, as for `jvp`, or else each is the one argument. For one argument the result is
    like that, as `grad`'s is. For several it is a tuple.

    >>> dg.hvp(lambda x: (x**3).sum(), (np.array([1.0, 2.0]),), (np.ones(2),))
    Array([ 6., 12.])
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    return jvp(grad(f, 0 if len(primals) == 1 else range(len(primals))), primals, tangents)[1]
