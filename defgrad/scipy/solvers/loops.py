"""Loops and branches over containers of arrays, whose types do not change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from defgrad.ops import where
from defgrad.ops.core import basic
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array

_T = TypeVar("_T")


def _arrays(value: Any, like: list[Array] | None = None) -> list[Array]:
    leaves = tree.leaves(value)
    if like is None:
        return list(map(basic.operand, leaves))
    pairs = zip(leaves, like, strict=True)
    return [basic.broadcast(basic.operand(x, y.dtype), y.shape) for x, y in pairs]


def iterate(goes_on: Callable[[_T], Array], step: Callable[[_T], _T], state: _T) -> _T:
    """`while goes_on(state): state = step(state)`."""
    start, structure = _arrays(state), tree.flatten(state)[1]
    final = staging.loop_while(
        lambda leaves: goes_on(tree.unflatten(structure, leaves)),
        lambda leaves: _arrays(step(tree.unflatten(structure, leaves)), start),
        start,
    )
    return tree.unflatten(structure, final)  # type: ignore[no-any-return]


def counting(count: Array, step: Callable[[Array, _T], _T], state: _T) -> _T:
    """`for k in range(count): state = step(k, state)`."""
    start = basic.operand(0), state
    return iterate(lambda s: s[0] < count, lambda s: (s[0] + 1, step(*s)), start)[1]


def when(pred: Array, change: Callable[[], _T], otherwise: _T) -> _T:
    """`change() if pred else otherwise`."""
    kept, structure = _arrays(otherwise), tree.flatten(otherwise)[1]
    results = staging.branch(pred, [lambda: kept, lambda: _arrays(change(), kept)])
    return tree.unflatten(structure, results)  # type: ignore[no-any-return]


def chosen(pred: Array, on_true: _T, on_false: _T) -> _T:
    """`where`, leaf by leaf."""
    return tree.map(lambda a, b: where(pred, a, b), on_true, on_false)  # type: ignore[no-any-return]


def mapped(function: Callable[..., _T], *xs: Array) -> _T:
    """The results of `function` on each row of `xs`, stacked."""
    structures = []

    def body(carry: list[Array], rows: list[Array]) -> list[Array]:
        result = function(*rows)
        structures.append(tree.flatten(result)[1])
        return _arrays(result)

    results = staging.scan(body, [], xs, len(xs[0]))
    return tree.unflatten(structures[0], results)  # type: ignore[no-any-return]


def either(pred: Array, on_true: Callable[[], _T], on_false: Callable[[], _T]) -> _T:
    """`on_true() if pred else on_false()`."""
    structures = []

    def arm(function: Callable[[], _T]) -> Callable[[], list[Array]]:
        def run() -> list[Array]:
            result = function()
            structures.append(tree.flatten(result)[1])
            return _arrays(result)

        return run

    results = staging.branch(pred, [arm(on_false), arm(on_true)])
    return tree.unflatten(structures[0], results)  # type: ignore[no-any-return]
