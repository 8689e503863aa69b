"""Walking a graph under `jax.jit`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import jax

from defgrad.ir import Expr, Graph, Primitive
from defgrad.ir.rebuild import evaluate
from defgrad.lowering.settings import running_rules
from defgrad.lowering.status import Failures, Status, Watch
from defgrad.lowering.unfused import called, on_its_own, stretches

if TYPE_CHECKING:
    from defgrad.lowering.native.probe import Probe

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


def _line_of(node: Expr) -> str:
    """The scope that XLA's tools show for `node`."""
    return f"{node.source}{' backward' * node.backward}" if node.source else node.op.name


@dataclasses.dataclass
class Context:
    """What a rule may need beyond its operands."""

    #: "cpu", "cuda", "rocm" or "tpu"; or "any", for a program that must suit several.
    platform: str
    failures: Failures
    #: The first failure so far, or `None` while nothing can have failed.
    status: Status | None = None
    #: Whether hooks must also keep their order with those elsewhere in a JAX program.
    ordered: bool = False
    #: The nodes, of any graph in the program, that XLA must not fuse.
    unfused: frozenset[Expr] = frozenset()
    #: Only in a program that polls.
    watch: Watch | None = None
    #: Whether we run the program ourselves on one CPU, where it can call Python directly.
    is_direct: bool = False
    #: Only in a profile.
    probe: Probe | None = None

    def apply(self, op: Primitive, operands: Sequence[Value], attrs: Any) -> Any:
        if op in _CONTEXTUAL:
            return RULES[op](self, *operands, **attrs)
        return RULES[op](*operands, **attrs)

    def _lowered(self, node: Expr, operands: list[Value]) -> Any:
        with jax.named_scope(self.probe.tag(node) if self.probe else _line_of(node)):
            if node in self.unfused:
                result = on_its_own(node, operands, self.apply)
            else:
                result = self.apply(node.op, operands, node.attrs)
        return result if node.op.multiple else [result]

    def _call(self, nodes: Sequence[Expr], values: dict[Expr, Any], wanted: list[Expr]) -> None:
        """Lower `nodes` as a call, and add the values of the `wanted` ones to `values`."""
        inside = set(nodes)
        given = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside))

        def body(args: list[Any], status: Status | None) -> tuple[list[Any], Status | None]:
            inner = dataclasses.replace(self, status=status)
            evaluate(nodes, own := dict(zip(given, args, strict=True)), inner._lowered)
            return [own[node] for node in wanted], inner.status

        results, self.status = called(body, [values[x] for x in given], self.status)
        values.update(zip(wanted, results, strict=True))

    def run(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        values: dict[Expr, Any] = dict(zip(graph.params, args, strict=True))
        for nodes, leaving in stretches(graph, self.unfused):
            if leaving is None:
                evaluate(nodes, values, self._lowered)
            else:
                self._call(nodes, values, leaving)
        return [values[output] for output in graph.outputs]

    def run_nested(
        self, graph: Graph, args: Sequence[Value], status: Status | None
    ) -> tuple[list[Value], Status | None]:
        """Run a branch or a loop body, from `status` to the status after it."""
        inner = dataclasses.replace(self, status=status)
        return inner.run(graph, args), inner.status

    def current_status(self) -> Status:
        return self.failures.clear() if self.status is None else self.status


def as_function(
    graph: Graph,
    platform: str,
    failures: Failures,
    ordered: bool = False,
    unfused: frozenset[Expr] = frozenset(),
    is_direct: bool = False,
    probe: Probe | None = None,
) -> Callable[..., Any]:
    """A JAX function of the graph's parameters that returns (outputs, status or None)."""

    def program(*args: Value, watch: Watch | None = None) -> tuple[list[Value], Status | None]:
        context = Context(platform, failures, None, ordered, unfused, watch, is_direct, probe)
        with running_rules():
            return context.run_nested(graph, args, None)

    return program
