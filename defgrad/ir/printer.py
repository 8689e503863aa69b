"""A graph as a readable program."""

from __future__ import annotations

import itertools
import keyword
import string
from collections.abc import Iterator, Sequence

import numpy as np

from defgrad.ir import prim
from defgrad.ir.expr import Expr, Graph, graphs_in
from defgrad.ir.patterns import scalar_literal

_COMMENT_COLUMN_LIMIT = 72


def format_attrs(node: Expr) -> list[str]:
    """The attributes worth reading: not graphs, and not what the node's type already says."""
    return [
        f"{name}={value.name if isinstance(value, np.dtype) else repr(value)}"
        for name, value in node.attrs.items()
        if name not in ("shape", "dtype", "layout")
        and value is not None
        and not any(graphs_in({name: value}))
    ]


def named_graphs(node: Expr) -> list[tuple[str, Graph]]:
    """The graphs inside `node`, each with a label."""
    if node.op is prim.cond:
        branches = node.attrs["branches"]
        if node.inputs[0].type.dtype == np.bool_:
            return [("true", branches[1]), ("false", branches[0])]
        return [(f"case {i}", branch) for i, branch in enumerate(branches)]
    return [(name, value) for name, value in node.attrs.items() if isinstance(value, Graph)]


class _Printer:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.lines: list[tuple[str, str]] = []
        self.fresh: Iterator[str] = (
            name
            for length in itertools.count(1)
            for name in map("".join, itertools.product(string.ascii_lowercase, repeat=length))
            if name not in reserved and not keyword.iskeyword(name)
        )

    def graph(self, graph: Graph, title: str, given: Sequence[str], indent: str) -> None:
        names = dict(zip(graph.params, itertools.chain(given, self.fresh), strict=False))
        params = ", ".join(f"{names[param]}: {param.type}" for param in graph.params)
        results = ", ".join(map(repr, graph.out_types))
        results = results if len(graph.outputs) == 1 else f"({results})"
        self.lines.append((f"{indent}{title}({params}) -> {results}", ""))
        indent += "  "
        parts: dict[Expr, list[str]] = {}
        for node in graph.nodes:
            if node.op is prim.get:
                names[node] = parts[node.inputs[0]][node.attrs["index"]]
            elif (literal := scalar_literal(node)) is not None:
                names[node] = str(literal)
            else:
                parts[node] = [next(self.fresh) for _ in node.types]
                names[node] = "".join(parts[node][:1])
                self.node(node, parts[node], [names[x] for x in node.inputs], indent)
        returned = ", ".join(names[output] for output in graph.outputs)
        self.lines.append((f"{indent}return {returned}".rstrip(), ""))

    def node(self, node: Expr, results: list[str], operands: list[str], indent: str) -> None:
        targets = ", ".join(f"{n}: {t}" for n, t in zip(results, node.types, strict=True))
        call = f"{node.op.name} {', '.join(operands + format_attrs(node))}".rstrip()
        comment = ""
        if node.source:
            comment = f"{node.source}{', backward' if node.source.backward else ''}"
        self.lines.append((f"{indent}{targets} = {call}" if results else indent + call, comment))
        for label, inner in named_graphs(node):
            self.graph(inner, label, (), indent + "  ")


def format_graph(graph: Graph, name: str = "", param_names: Sequence[str] = ()) -> str:
    printer = _Printer(param_names)
    printer.graph(graph, f"graph {name}".rstrip(), param_names, "")
    widths = [len(code) for code, comment in printer.lines if comment]
    column = max((width for width in widths if width <= _COMMENT_COLUMN_LIMIT), default=0)
    return "\n".join(
        f"{code:{column}}  # {comment}" if comment else code for code, comment in printer.lines
    )
