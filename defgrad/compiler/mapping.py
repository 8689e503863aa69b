"""`vmap` and `vectorize`."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Collection
from typing import Any, ParamSpec

import numpy as np

from defgrad.batching.batcher import Batcher, Lanes
from defgrad.compiler.function import Function, transformed
from defgrad.compiler.subgraphs import private_copy, trace_subgraph
from defgrad.errors import ArgumentError, ShapeError
from defgrad.ir import Shape
from defgrad.ops import basic
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array
from defgrad.tracer.intake import is_array

_P = ParamSpec("_P")
_Axes = tuple[tree.Structure, tuple[Any, ...]]


def _hashable(axes: Any, option: str) -> _Axes:
    leaves, structure = tree.flatten(axes)
    if not all(type(axis) is int or isinstance(axis, np.integer) for axis in leaves):
        raise ArgumentError(f"`{option}` holds integers and `None`, not {axes!r}.")
    return structure, tuple(map(int, leaves))


def _mapped(x: Any, axis: int, label: str) -> Array:
    array = basic.operand(x)
    if not -array.ndim <= axis < array.ndim:
        raise ShapeError(
            f"`vmap` cannot map over axis {axis} of {label}, which is {array._type}. Give it `None` "
            "in `in_axes`, so that every lane shares it."
        )
    return basic.move_axis(array, axis % array.ndim, 0)


def _vmap(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    in_axes: Any,
    out_axes: Any,
) -> Any:
    leaves, structure = tree.flatten((args, kwargs))
    axes = tree.spread_prefix((in_axes, 0), structure, "`in_axes`")
    labels = [
        *tree.paths(structure.children[0], "args"),
        *tree.paths(structure.children[1], "kwargs"),
    ]
    mapped = {
        i: _mapped(leaf, axis, labels[i])
        for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None and is_array(leaf)
    }
    sizes = {x.shape[0]: labels[i] for i, x in mapped.items()}
    if len(sizes) != 1:
        found = (
            ", ".join(f"{label} has {size}" for size, label in sizes.items()) or "none is mapped"
        )
        raise ShapeError(f"`vmap` needs mapped axes of one size, but {found}.")
    batcher = Batcher(next(iter(sizes)))

    def run(params: list[Array]) -> Any:
        rows = dict(zip(mapped, params, strict=True))
        own = [rows[i] if i in rows else private_copy(leaf) for i, leaf in enumerate(leaves)]
        lane_args, lane_kwargs = tree.unflatten(structure, own)
        return function(*lane_args, **lane_kwargs)

    like = [basic.zeros(x._type.with_shape(x.shape[1:])) for x in mapped.values()]
    graph, captures, results = trace_subgraph(run, like, "the function under `vmap`")
    spread = tree.spread_prefix(out_axes, results.structure, "`out_axes`")
    targets = [axis for axis, static in zip(spread, results.statics, strict=True) if static is None]

    def placed(x: Lanes, axis: int | None, weak: bool) -> Array:
        if axis is None:
            if x.batched:
                raise ShapeError("`out_axes` is `None` for a result that differs between lanes.")
            return x.array
        array = basic.operand(batcher.spread(x)._detached(weak))
        return basic.move_axis(array, 0, basic.one_axis(axis, array.ndim))

    def batched(params: list[Array]) -> list[Array]:
        lanes = batcher.run(graph, [Lanes(x, i >= len(captures)) for i, x in enumerate(params)])
        return list(map(placed, lanes, targets, results.weak))

    operands = [*captures, *mapped.values()]
    return results.filled(
        staging.call(staging.build_graph(batched, staging.types_of(operands)), operands)
    )


@dataclasses.dataclass(frozen=True)
class _Vmap:
    in_axes: _Axes
    out_axes: _Axes
    name = "vmap"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _vmap(
            function, args, kwargs, tree.unflatten(*self.in_axes), tree.unflatten(*self.out_axes)
        )


def vmap(f: Callable[_P, Any], in_axes: Any = 0, out_axes: Any = 0) -> Function[_P, Any]:
    """`f` applied to each slice of its arguments along `in_axes`, as one batched program.

    An axis is an integer, `None` for an argument that all lanes share, or a container of those.
    Keyword arguments are mapped over axis 0.

    >>> dg.vmap(lambda x, y: x if x > y else y, in_axes=(0, None))(np.array([1.0, 5.0]), 2.0)
    Array([2., 5.])
    """
    return transformed(f, _Vmap(_hashable(in_axes, "in_axes"), _hashable(out_axes, "out_axes")))


_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*")


def _core_axes(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", core) for core in re.findall(_CORE, side)]


def _check_core(
    shape: Shape, names: list[str], sizes: dict[str, int], signature: str | None
) -> None:
    for name, size in zip(names, shape, strict=False):
        if sizes.setdefault(name, int(name) if name.isdigit() else size) != size:
            raise ShapeError(f"In {signature!r}, `{name}` is both {sizes[name]} and {size}.")
    if len(shape) != len(names):
        raise ShapeError(
            f"The shape {shape} does not fit the axes {names} of {signature or '()->()'!r}."
        )


@dataclasses.dataclass(frozen=True)
class _Vectorize:
    excluded: frozenset[int | str]
    signature: str | None
    name = "vectorize"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        arrays = {
            k: basic.weak_operand(x)
            for k, x in given.items()
            if k not in self.excluded and x is not None
        }
        sides = (
            [_core_axes(side) for side in self.signature.split("->")] if self.signature else None
        )
        cores = sides[0] if sides else [[] for _ in arrays]
        if len(cores) != len(arrays):
            raise ArgumentError(f"{self.signature!r} takes {len(cores)} arrays, not {len(arrays)}.")
        sizes: dict[str, int] = {}
        loops = []
        for x, core in zip(arrays.values(), cores, strict=True):
            loops.append(x.shape[: max(x.ndim - len(core), 0)])
            _check_core(x.shape[len(loops[-1]) :], core, sizes, self.signature)
        shape = basic.common_shape(*loops)

        def run(*values: Array) -> Any:
            own = given | dict(zip(arrays, values, strict=True))
            result = function(*(own[i] for i in range(len(args))), **{k: own[k] for k in kwargs})
            outputs = result if isinstance(result, tuple) else (result,)
            expected = sides[1] if sides else [[] for _ in outputs]
            if len(outputs) != len(expected):
                raise ShapeError(
                    f"{self.signature!r} has {len(expected)} results, not {len(outputs)}."
                )
            for x, core in zip(outputs, expected, strict=True):
                _check_core(basic.weak_operand(x).shape, core, sizes, self.signature)
            return result

        def lanes(inner: Callable[..., Any], *values: Array) -> Any:
            return _vmap(inner, values, {}, tuple(0 if loop else None for loop in loops), 0)

        for _ in shape:
            run = functools.partial(lanes, run)
        pairs = zip(arrays.values(), loops, strict=True)
        return run(
            *(basic.broadcast(x, shape + x.shape[len(loop) :]) if loop else x for x, loop in pairs)
        )


def vectorize(
    pyfunc: Callable[_P, Any], *, excluded: Collection[int | str] = (), signature: str | None = None
) -> Function[_P, Any]:
    """`pyfunc` broadcast over its arguments, as by `np.vectorize`, but compiled.

    `signature`, such as "(m,n),(n)->(m)", names the trailing axes that `pyfunc` itself takes.
    The arguments in `excluded`, by position or keyword, are passed whole.

    >>> dg.vectorize(lambda x: x if x > 0 else 0.0)(np.array([[-1.0, 2.0]]))
    Array([[0., 2.]])
    """
    compact = None if signature is None else "".join(signature.split())
    if compact is not None and not _SIGNATURE.fullmatch(compact):
        raise ArgumentError(f'{signature!r} is not a signature such as "(m,n),(n)->(m)".')
    return transformed(pyfunc, _Vectorize(frozenset(excluded), compact))
