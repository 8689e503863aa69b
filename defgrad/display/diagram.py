"""What a picture of a graph shows: vertices in nested boxes, and edges."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from defgrad.ir import Expr, Graph, Type, prim
from defgrad.ir.patterns import scalar_literal
from defgrad.ir.printer import format_attrs, named_graphs
from defgrad.source import Invocation, Source, call_of


class Box(NamedTuple):
    """A branch or a loop body."""

    number: int
    label: str
    backward: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Vertex:
    #: "input", "output", "number", "op", "control" or "group".
    kind: str
    label: str
    types: tuple[Type, ...]
    #: The boxes around it, outermost first.
    boxes: tuple[Box, ...]
    source: Source | None = None
    detail: str = ""
    #: The calls, the loops and branches with their boxes, and the line that it is in, outermost first.
    path: tuple[Step, ...] = ()

    @property
    def op(self) -> str:
        return self.label if self.kind in ("op", "control") else self.kind

    @property
    def backward(self) -> bool:
        return bool(self.source and self.source.backward)

    @property
    def is_terminal(self) -> bool:
        """Whether it is an input or an output of the whole graph."""
        return not self.boxes and self.kind in ("input", "output")


Step: TypeAlias = Invocation | Vertex | Box | Source | None


@dataclasses.dataclass
class Diagram:
    #: In program order.
    vertices: list[Vertex] = dataclasses.field(default_factory=list)
    edges: list[tuple[Vertex, Vertex]] = dataclasses.field(default_factory=list)
    #: From the result of one trip of a loop to the carry that it becomes.
    feeds: list[tuple[Vertex, Vertex]] = dataclasses.field(default_factory=list)


def _calls(source: Source | None) -> list[Invocation]:
    """Outermost first."""
    calls, call = [], call_of(source)
    while call is not None:
        calls.append(call)
        call = call.caller
    return calls[::-1]


class _Setting(NamedTuple):
    """Where the vertices of one graph go."""

    boxes: tuple[Box, ...]
    path: tuple[Step, ...]
    #: The calls that the graph as a whole is in.
    calls: Collection[Invocation]

    def around(self, source: Source | None) -> tuple[Step, ...]:
        return (*self.path, *(call for call in _calls(source) if call not in self.calls))


class _Drafter:
    def __init__(self) -> None:
        self.diagram = Diagram()
        self._numbers = itertools.count()

    def add(self, vertex: Vertex, operands: Sequence[Vertex | str] = ()) -> Vertex:
        """Add `vertex`. An operand that is a number is written beside each of its uses."""
        for operand in dict.fromkeys(operands):
            if isinstance(operand, str):
                operand = self.add(Vertex("number", operand, (), vertex.boxes, vertex.source))
            self.diagram.edges.append((operand, vertex))
        self.diagram.vertices.append(vertex)
        return vertex

    def graph(self, graph: Graph, args: Sequence[Vertex | str], at: _Setting) -> list[Vertex | str]:
        shown: dict[Expr, Vertex | str] = dict(zip(graph.params, args, strict=True))
        # A node without a line goes with the next that has one.
        lines, following = {}, None
        for node in reversed(graph.nodes):
            lines[node] = following = node.source or following
        for node in graph.nodes:
            operands, source = [shown[x] for x in node.inputs], lines[node]
            if node.op is prim.get:
                shown[node] = operands[0]
            elif (literal := scalar_literal(node)) is not None:
                shown[node] = f"{literal.item():g}" if literal.dtype.kind in "fV" else str(literal)
            elif node.op.control:
                shown[node] = self._control(node, operands, at)
            else:
                detail, path = ", ".join(format_attrs(node)), (*at.around(source), source)
                operands += [str(node.attrs["exponent"])] if node.op is prim.integer_pow else []
                vertex = Vertex("op", node.op.name, node.types, at.boxes, source, detail, path)
                shown[node] = self.add(vertex, operands)
        return [shown[output] for output in graph.outputs]

    def _control(self, node: Expr, operands: list[Vertex | str], at: _Setting) -> Vertex:
        """Each graph in a box, with its results flowing into one vertex for the node itself."""
        steps = f", {node.attrs['length']} steps" if "length" in node.attrs else ""
        whole = Vertex(
            "control", node.op.name, node.types, at.boxes, node.source, node.op.name + steps
        )
        path, calls = (*at.around(node.source), whole), {*at.calls, *_calls(node.source)}
        results = [operands.pop(0)] if node.op in (prim.cond, prim.unwind) else []
        for name, graph in named_graphs(node):
            title = f"{node.op.name}: {name}" if name != "body" else node.op.name + steps
            box = Box(next(self._numbers), title, whole.backward)
            results += self._body(
                node, graph, operands, _Setting((*at.boxes, box), (*path, box), calls)
            )
        return self.add(dataclasses.replace(whole, detail="", path=path), results)

    def _body(
        self, node: Expr, graph: Graph, operands: list[Vertex | str], at: _Setting
    ) -> list[Vertex]:
        """The results of one of the graphs of `node`."""

        def end(kind: str, label: str, value: Expr, operand: Vertex | str) -> Vertex:
            vertex = Vertex(kind, label, value.types, at.boxes, node.source, "", at.path)
            return self.add(vertex, [operand])

        n_consts = node.attrs.get("n_consts", len(operands))
        n_carried = min(n_consts + node.attrs.get("n_carry", len(operands)), len(graph.params))
        entries = [
            end(
                "input",
                param.label or ("row" if i >= n_carried else f"carry {i - n_consts}"),
                param,
                operands[i],
            )
            for i, param in list(enumerate(graph.params))[n_consts:]
        ]
        results = self.graph(graph, [*operands[:n_consts], *entries], at)
        # The fold of an `unwind` comes after the states that it only reads.
        carries = entries[: n_carried - n_consts][-len(results) :]
        for i, carry in enumerate(carries):
            results[i] = following = end(
                "output", f"next {carry.label}", graph.outputs[i], results[i]
            )
            self.diagram.feeds.append((following, carry))
        return [x for x in results if isinstance(x, Vertex)]


def diagram_of(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Diagram:
    drafter = _Drafter()
    args = [
        drafter.add(Vertex("input", name, p.types, ()))
        for name, p in zip(inputs, graph.params, strict=True)
    ]
    chains = [set(chain) for node in graph.nodes if (chain := _calls(node.source))]
    results = drafter.graph(graph, args, _Setting((), (), set.intersection(*chains or [set()])))
    for name, node, result in zip(outputs, graph.outputs, results, strict=True):
        drafter.add(Vertex("output", name, node.types, (), node.source), [result])
    return drafter.diagram
