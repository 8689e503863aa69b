"""A diagram in Graphviz's language, and drawn by it.

Vertices are opaque and light, and the rest is a middle grey, so one picture suits light and dark pages.
"""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterator, Sequence

from defgrad.display.diagram import Diagram, Vertex
from defgrad.errors import Error

INSTALL_HINT = (
    'Pictures need the notebook extra: run `pip install ".[notebook]"` in a clone of defgrad.'
)
#: The fill and the outline of each part of a program.
FORWARD, BACKWARD, ENDS = ("#dbe9f9", "#4c7fb8"), ("#fde4cf", "#d17a30"), ("#f1f2f4", "#7d8590")
_GREY = "#7d8590"
_FEEDS = 'class=feeds, style=dotted, penwidth=1.5, constraint=false, tooltip="the next trip"'
_FONT = 'fontname="Helvetica,Arial,sans-serif", fontsize=11'


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


def _escaped(text: str) -> str:
    """`text` for an attribute, in which Graphviz would read backslashes, quotes and entities."""
    printable = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    return html.escape(printable).replace("\\", "&#92;")


def _types(vertex: Vertex) -> str:
    shown = ", ".join(map(repr, vertex.types[:2]))
    return shown + (f" and {len(vertex.types) - 2} more" if len(vertex.types) > 2 else "")


def _vertex(vertex: Vertex, name: str) -> str:
    title = vertex.label
    text = _escaped(title) or " "
    if vertex.kind == "number":
        return f'{name} [label=<{text}>, shape=plain, fontcolor="{_GREY}", tooltip=" "];'
    is_end = vertex.kind in ("input", "output")
    fill, line = BACKWARD if vertex.backward else ENDS if is_end else FORWARD
    label = f"<B>{text}</B>" if vertex.kind == "control" or vertex.is_terminal else text
    if second := _types(vertex):
        small = f'<FONT POINT-SIZE="9" COLOR="#57606a">{_escaped(second)}</FONT>'
        rows = f"<TR><TD>{label}</TD></TR><TR><TD>{small}</TD></TR>"
        label = f'<TABLE BORDER="0" CELLPADDING="1" CELLSPACING="0">{rows}</TABLE>'
    place = vertex.source and vertex.source.quote() + (" (backward)" if vertex.backward else "")
    tooltip = _escaped("\n".join(filter(None, [place, vertex.detail])) or title)
    tooltip = tooltip.replace("\n", "&#10;").replace("&#92;", "&#10741;")
    shape = 'style="filled"' if is_end else 'style="filled,rounded"'
    colours = f'fillcolor="{fill}", color="{line}"'
    return f'{name} [label=<{label}>, {shape}, {colours}, tooltip="{tooltip}"];'


def _nested(vertices: Sequence[Vertex], names: dict[Vertex, str], depth: int) -> Iterator[str]:
    def box_of(vertex: Vertex) -> int:
        return vertex.boxes[depth].number if len(vertex.boxes) > depth else -1

    for number, group in itertools.groupby(sorted(vertices, key=box_of), box_of):
        members = list(group)
        if number < 0:
            yield from (_vertex(vertex, names[vertex]) for vertex in members)
            continue
        box = members[0].boxes[depth]
        line = (BACKWARD if box.backward else FORWARD)[1]
        yield f"subgraph cluster_{number} {{"
        label = _escaped(box.label)
        yield f'label=<<B>{label}</B>>; tooltip="{label}"; labeljust=l; margin=10;'
        yield f'style="rounded,filled"; color="{line}"; fontcolor="{line}"; fillcolor="{line}14";'
        yield from _nested(members, names, depth + 1)
        yield "}"


def to_dot(diagram: Diagram) -> str:
    names = {vertex: f"n{i}" for i, vertex in enumerate(diagram.vertices)}

    def edge(a: Vertex, b: Vertex) -> str:
        style = ""
        if a.kind != "number":
            # A dashed edge is a residual: a forward value that the backward pass reads.
            style = f', color="{BACKWARD[1]}"' if a.backward else ", style=dashed" * b.backward
        return f'{names[a]} -> {names[b]} [tooltip=" "{style}];'

    lines = [
        "digraph defgrad {",
        f'graph [{_FONT}, bgcolor=transparent, nodesep=0.22, ranksep=0.22, tooltip=" "];',
        f'node [{_FONT}, shape=box, fontcolor="#1f2328", height=0.1, width=0.1, margin="0.09,0.03"];',
        f'edge [color="{_GREY}", arrowsize=0.55, penwidth=0.9];',
        *_nested(diagram.vertices, names, 0),
        *itertools.starmap(edge, diagram.edges),
        *(f"{names[a]}:e -> {names[b]}:e [{_FEEDS}];" for a, b in diagram.feeds),
        "}",
    ]
    return "\n".join(lines)


def to_svg(diagram: Diagram) -> str:
    try:
        import pygraphviz
    except ImportError:
        raise MissingExtraError(INSTALL_HINT) from None
    svg: str = pygraphviz.AGraph(string=to_dot(diagram)).draw(format="svg", prog="dot").decode()
    # Graphviz's own names for things would show on hover, and clash between pictures in one page.
    return re.sub(
        r'<title>[^<]*</title>\n|<!--.*?-->\n| id="[\w-]+"(?=[ >])', "", svg[svg.index("<svg") :]
    )
