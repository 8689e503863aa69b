"""Walking a graph under `jax.jit`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax

from defgrad.ir import Expr, Graph, Primitive, prim
from defgrad.lowering.status import Failures, Status

Value: TypeAlias = jax.Array
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: `rule(*values, **attrs)` for each primitive.
RULES: dict[Primitive, Callable[..., Any]] = {}
#: The primitives whose rule takes the `Context` first.
_CONTEXTUAL: set[Primitive] = set()


def lowers(op: Primitive, *, context: bool = False) -> Callable[[_Rule], _Rule]:
    """Register the lowering rule of `op`."""

    def register(rule: _Rule) -> _Rule:
        RULES[op] = rule
        if context:
            _CONTEXTUAL.add(op)
        return rule

    return register


@dataclasses.dataclass
class Context:
    """What a rule may need beyond its operands."""

    #: "cpu", "cuda", "rocm" or "tpu"; or "any", for a program that must suit several.
    platform: str
    failures: Failures
    #: The first failure so far, or `None` while nothing can have failed.
    status: Status | None = None

    def apply(self, op: Primitive, operands: Sequence[Value], attrs: Any) -> Any:
        if op in _CONTEXTUAL:
            return RULES[op](self, *operands, **attrs)
        return RULES[op](*operands, **attrs)

    def run(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        values: dict[Expr, Any] = dict(zip(graph.params, args, strict=True))
        for node in graph.nodes:
            if node.op is prim.get:
                values[node] = values[node.inputs[0]][node.attrs["index"]]
            else:
                values[node] = self.apply(node.op, [values[x] for x in node.inputs], node.attrs)
        return [values[output] for output in graph.outputs]

    def run_nested(
        self, graph: Graph, args: Sequence[Value], status: Status | None
    ) -> tuple[list[Value], Status | None]:
        """Run a branch or a loop body, from `status` to the status after it."""
        inner = dataclasses.replace(self, status=status)
        return inner.run(graph, args), inner.status

    def current_status(self) -> Status:
        return self.failures.clear() if self.status is None else self.status


def as_function(graph: Graph, platform: str, failures: Failures) -> Callable[..., Any]:
    """A JAX function of the graph's parameters that returns (outputs, status or None)."""

    def program(*args: Value) -> tuple[list[Value], Status | None]:
        return Context(platform, failures).run_nested(graph, args, None)

    return program
