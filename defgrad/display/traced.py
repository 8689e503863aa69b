"""The public view of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from defgrad.display import graphviz, notebook
from defgrad.display.diagram import Diagram, diagram_of
from defgrad.display.folding import folded
from defgrad.ir import DType, Expr, Graph, Shape, prim
from defgrad.ir.patterns import result_of
from defgrad.ir.printer import format_graph
from defgrad.ir.spec import Spec
from defgrad.tracer import tree

_READABLE = 120
#: A larger graph is not compiled just to be shown, since XLA might take minutes.
_QUICK_TO_COMPILE = 1500


class Details(NamedTuple):
    """What compiling a graph shows."""

    optimised: Graph
    stablehlo: str
    flops: float
    temp_bytes: int


class Node:
    """One operation of a graph. For one with several results, `shape` and `dtype` are tuples."""

    def __init__(self, expr: Expr, inputs: tuple[Node, ...]) -> None:
        self._expr, self._inputs = expr, inputs

    @property
    def op(self) -> str:
        """Its name, such as "mul"; "param" for an input."""
        return self._expr.op.name

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self._inputs

    def _each(self, values: list[Any]) -> Any:
        return tuple(values) if self._expr.op.multiple else values[0]

    @property
    def shape(self) -> Shape | tuple[Shape, ...]:
        return self._each([type.shape for type in self._expr.types])  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType | tuple[DType, ...]:
        return self._each([type.dtype for type in self._expr.types])  # type: ignore[no-any-return]

    @property
    def source(self) -> str | None:
        """The line that made it, such as "model.py:12". A backward node has the forward line."""
        return self._expr.source and str(self._expr.source)

    def __repr__(self) -> str:
        return repr(self._expr)


class Traced:
    """A function's graph. It prints as a program, and draws itself in a notebook."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        labels: Sequence[str],
        outputs: Any,
        stored: Sequence[str],
        details: Callable[[], Details],
    ) -> None:
        """The last outputs are stored in the places that `stored` names."""
        self._graph, self._name, self._labels = graph, name, labels
        self._outputs, self._stored, self._details = outputs, stored, details

    @property
    def outputs(self) -> Any:
        """The function's result, with a `Spec` in the place of each array."""
        return self._outputs

    def __repr__(self) -> str:
        return format_graph(self._graph, self._name, self._labels)

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        nodes: dict[Expr, Node] = {}
        for expr in self._graph.params + self._graph.nodes:
            if expr.op is not prim.get:
                nodes[expr] = Node(expr, tuple(nodes[result_of(x)[0]] for x in expr.inputs))
        return list(nodes.values())

    def parents(self) -> dict[Node, list[Node]]:
        """Each node, in program order, with its consumers: once for each use. A loop is one node."""
        parents: dict[Node, list[Node]] = {node: [] for node in self._nodes}
        for node in self._nodes:
            for operand in node.inputs:
                parents[operand].append(node)
        return parents

    def _diagram(self, most: int | None, graph: Graph | None = None) -> Diagram:
        leaves, structure = tree.flatten(self._outputs)
        names = [
            name
            for name, leaf in zip(tree.paths(structure, "result"), leaves, strict=True)
            if isinstance(leaf, Spec)
        ]
        return folded(diagram_of(graph or self._graph, self._labels, [*names, *self._stored]), most)

    def to_networkx(self, max_nodes: int | None = None) -> Any:
        """The picture's graph as a `networkx.DiGraph`, with the insides of loops and branches.

        Each node has `op`, `label`, `shape`, `dtype`, `source`, `backward` and `scope`. The
        result of a loop's trip also has `feeds`, the node of the carry that it becomes.
        """
        import networkx

        diagram, result = self._diagram(max_nodes), networkx.DiGraph()
        names = {vertex: f"n{i}" for i, vertex in enumerate(diagram.vertices)}
        for vertex, name in names.items():
            only = vertex.types[0] if len(vertex.types) == 1 else None
            result.add_node(
                name,
                op=vertex.op,
                label=vertex.label,
                shape=only and only.shape,
                dtype=only and only.dtype,
                source=vertex.source and str(vertex.source),
                backward=vertex.backward,
                scope=tuple(box.label for box in vertex.boxes),
            )
        for following, carry in diagram.feeds:
            result.nodes[names[following]]["feeds"] = names[carry]
        result.add_edges_from((names[a], names[b]) for a, b in diagram.edges)
        return result

    def to_dot(self, max_nodes: int | None = None) -> str:
        """The picture in Graphviz's language. Beyond `max_nodes`, nodes fold into lines and calls."""
        return graphviz.to_dot(self._diagram(max_nodes))

    def to_svg(self, max_nodes: int | None = _READABLE) -> str:
        """The picture. Beyond `max_nodes`, nodes fold into lines and calls."""
        return graphviz.to_svg(self._diagram(max_nodes))

    def _shown(self, graph: Graph) -> tuple[str, str | None]:
        """The HTML for the text of `graph`, and for its picture if that can be drawn."""
        text = notebook.text_block(format_graph(graph, self._name, self._labels))
        try:
            return text, notebook.picture_block(graphviz.to_svg(self._diagram(_READABLE, graph)))
        except ImportError:
            return text, None

    def _compiled_sections(self, size: int) -> list[tuple[str, str]]:
        if size > _QUICK_TO_COMPILE:
            hint = "This graph is large. Compile it with `.compile(...)`, whose result has these."
            return [("Optimised graph, StableHLO, flops and memory", notebook.text_block(hint))]
        details = self._details()
        text, picture = self._shown(details.optimised)
        costs = f"{details.flops:,.0f} flops, with one trip for a loop that has no known bound\n"
        costs += f"{details.temp_bytes:,} temporary bytes"
        return [
            ("Optimised graph", (picture or "") + text),
            ("StableHLO", notebook.text_block(details.stablehlo)),
            ("Flops and memory", notebook.text_block(costs)),
        ]

    def _repr_html_(self) -> str:
        nodes = [node for node in self._graph.walk() if node.op is not prim.get]
        text, picture = self._shown(self._graph)
        return notebook.page(
            self._name,
            f"{len(nodes):,} nodes",
            picture is not None and any(node.source and node.source.backward for node in nodes),
            picture or text + notebook.text_block(graphviz.INSTALL_HINT),
            [("Text IR", text)] * (picture is not None) + self._compiled_sections(len(nodes)),
        )
