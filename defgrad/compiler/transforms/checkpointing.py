"""Trading time for memory in the backward pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

from defgrad.compiler.function import Function, transformed
from defgrad.compiler.subgraphs import trace_subgraph
from defgrad.errors import ArgumentError
from defgrad.flow.calls import converted
from defgrad.ir import Type, prim
from defgrad.ir.types import INT64
from defgrad.ops.core import basic
from defgrad.tracer.bind import bind_all
from defgrad.tracer.scope import state

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LENGTH = Type((), INT64)


@dataclasses.dataclass(frozen=True)
class _Checkpoint:
    policy: str
    name = "checkpoint"

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        label = "the function under `checkpoint`"
        graph, captures, results, escapes = trace_subgraph(
            lambda _: function(*args, **kwargs), [], label
        )
        attrs = {"body": graph, "policy": self.policy, "recomputes": False}
        # A length that comes from outside stays the same node, so it is still known to be equal.
        passed = {p: x for p, x in zip(graph.params, captures, strict=True) if p.type == _LENGTH}
        outputs = list(map(passed.get, graph.outputs, bind_all(prim.checkpoint, captures, attrs)))
        escapes.deliver(outputs)
        return results.rebuild(outputs)


def checkpoint(f: Callable[_P, _T], *, policy: Literal["all", "cheap"] = "all") -> Function[_P, _T]:
    """`f`, recomputed in the backward pass instead of stored.

    With `policy="cheap"` the results of matrix products and convolutions are kept.
    """
    if policy not in ("all", "cheap"):
        raise ArgumentError(f'`policy` is "all" or "cheap", not {policy!r}.')
    return transformed(f, _Checkpoint(policy))


def _in_order(layers: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = converted(layer)(x)
    return x


def checkpoint_sequential(layers: Iterable[Callable[[Any], Any]], x: Any, *, every: int) -> Any:
    """Apply `layers` in order, and store one activation for each `every` of them."""
    layers, (step,) = list(layers), basic.as_shape([every])
    if step < 1:
        raise ArgumentError(f"`every` must be 1 or more, not {step}.")
    if state.scope is None:
        return _in_order(layers, x)
    # The backward pass starts with the last group, so recomputing that one would save nothing.
    last = max(len(layers) - 1, 0) // step * step
    for start in range(0, last, step):
        x = _Checkpoint("all")(lambda x: _in_order(layers[start : start + step], x), x)  # noqa: B023 (called at once)
    return _in_order(layers[last:], x)
