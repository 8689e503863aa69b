"""`vmap` and `vectorize`."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec

import numpy as np

from defgrad.batching.batcher import Batcher, Lanes
from defgrad.compiler.function import Function, transformed
from defgrad.compiler.subgraphs import Shared, private_copy, trace_subgraph
from defgrad.errors import ArgumentError, ShapeError
from defgrad.flow.mutation.growing import GrowingList
from defgrad.ir import Shape
from defgrad.ops.core import basic
from defgrad.ops.core.padded import (
    Length,
    Padded,
    agreed,
    bounds_of,
    data_of,
    first_padded,
    lengths_of,
    refuse_lanes,
    resized,
    traced_lengths,
    trimmed,
)
from defgrad.ops.numpy.manipulation import broadcast_arrays, moveaxis
from defgrad.tracer import extents, staging, tree
from defgrad.tracer.array import Array, is_traced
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
            f"`vmap` cannot map over axis {axis} of {label}, which is {data_of(array)._type}. Give "
            "it `None` in `in_axes`, so that every lane shares it."
        )
    return moveaxis(array, axis, 0)._detached()


def _lane_count(mapped: dict[int, Array], labels: list[str]) -> tuple[Length, int]:
    """How many lanes there are, and how many with the padding."""
    lengths = {i: lengths_of(x)[0] for i, x in mapped.items()}
    sizes = {n: labels[i] for i, n in lengths.items() if not is_traced(n)}
    if len(sizes) > 1 or not mapped:
        found = (
            ", ".join(f"{label} has {size}" for size, label in sizes.items()) or "none is mapped"
        )
        raise ShapeError(f"`vmap` needs mapped axes of one size, but {found}.")
    count = functools.reduce(agreed, lengths.values())
    return count, min(bounds_of(x)[0] for x in mapped.values()) if is_traced(count) else count


def _lanes_of(x: Array, count: Length, size: int) -> Array:
    """The data of `x`. The padding repeats lane 0, so that it passes checks and ends loops."""
    data = resized(data_of(x), (size, *bounds_of(x)[1:]))
    if not (is_traced(count) and size):
        return data
    return basic.select(
        basic.iota(data.shape, 0) < count, data, basic.broadcast(data[:1], data.shape)
    )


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
    for leaf, axis in zip(leaves, axes, strict=True):
        if isinstance(leaf, Shared) and axis is not None:
            leaf.refuse("mapped over")
    mapped = {
        i: _mapped(leaf, axis, labels[i])
        for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None and is_array(leaf)
    }
    count, size = _lane_count(mapped, labels)
    datas = [_lanes_of(x, count, size) for x in mapped.values()]

    def run(params: list[Array]) -> Any:
        lengths = (traced_lengths(x)[1:] for x in mapped.values())
        rows = dict(zip(mapped, map(trimmed, params, lengths), strict=True))
        own = [rows[i] if i in rows else private_copy(leaf) for i, leaf in enumerate(leaves)]
        lane_args, lane_kwargs = tree.unflatten(structure, own)
        result = function(*lane_args, **lane_kwargs)
        items = tree.leaves(result)
        if any(isinstance(x, GrowingList) for x in items):
            refuse_lanes()
        return tree.map(lambda x: data_of(x) if isinstance(x, Padded) else x, result), [
            traced_lengths(x) if isinstance(x, Padded) else None for x in items
        ]

    like = [basic.zeros(x._type.with_shape(x.shape[1:])) for x in datas]
    label = "the function under `vmap`"
    graph, captures, results, escapes = trace_subgraph(run, like, label, repeats=True)
    are_shared: list[bool] = []
    spread = tree.spread_prefix(out_axes, results.structure.children[0], "`out_axes`")
    targets = [
        axis for axis, static in zip(spread, results.statics, strict=False) if static is None
    ]

    def placed(x: Lanes, axis: int | None, weak: bool) -> Array:
        if axis is None:
            if x.batched:
                raise ShapeError("`out_axes` is `None` for a result that differs between lanes.")
            return x.array
        array = basic.operand(Batcher(size).spread(x)._detached(weak))
        return basic.move_axis(array, 0, basic.one_axis(axis, array.ndim))

    def batched(params: list[Array]) -> list[Array]:
        live = params.pop() if is_traced(count) else None
        given = [Lanes(x, i >= len(captures)) for i, x in enumerate(params)]
        lanes = Batcher(size, live).run(graph, given)
        lengths, stored = lanes[len(targets) : len(results.weak)], lanes[len(results.weak) :]
        are_shared[:] = [not x.batched for x in stored]
        if any(x.batched for x in lengths):
            refuse_lanes()
        return [*map(placed, lanes, targets, results.weak), *(x.array for x in lengths + stored)]

    operands = [*captures, *datas, *([basic.iota((size,), 0) < count] if is_traced(count) else [])]
    whole = staging.build_graph(batched, staging.types_of(operands))
    if graph.effects and is_traced(count) and extents.of(count)[0] < 1:
        arms = [
            lambda: list(map(basic.zeros, whole.out_types)),
            lambda: staging.call(whole, operands),
        ]
        outputs = staging.branch(count > 0, arms)
    else:
        outputs = staging.call(whole, operands)
    escapes.deliver(outputs, are_shared)
    result, ragged = results.filled(outputs)

    def closed(x: Any, own: Sequence[Array | None] | None, axis: int | None) -> Any:
        if not isinstance(x, Array):
            return x
        lengths = list(own or [None] * (x.ndim - (axis is not None)))
        if axis is not None:
            lengths.insert(axis % x.ndim, count if is_traced(count) else None)
        return trimmed(x, lengths)

    items = map(closed, tree.leaves(result), ragged, spread)
    return tree.unflatten(results.structure.children[0], items)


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
        if (ragged := first_padded(arrays.values())) is not None:
            if self.signature:
                ragged.refuse("vectorize")
            arrays = dict(zip(arrays, broadcast_arrays(*arrays.values()), strict=True))
            loops = [x.shape for x in arrays.values()]
            shape = loops[0]
        else:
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
            *(
                basic.broadcast(x, shape + x.shape[len(loop) :]) if loop and ragged is None else x
                for x, loop in pairs
            )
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
