"""Shrinking a diagram until it can be read, with every dependency kept.

The vertices form a tree: calls, loops and branches, inside those lines, and inside those operations.
A part of the tree is a run of vertices in program order, so folding it makes no cycle. Parts are opened
from the top for as long as there is room, and all the calls of one function together.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
import textwrap
from collections.abc import Hashable, Iterator, Mapping, Sequence

from defgrad.display.diagram import Box, Diagram, Step, Vertex
from defgrad.source import Invocation

#: Up to this many inputs, or outputs, are never grouped.
_MOST_ENDS = 8
_MOST_TRIES = 200
#: A part is not cut into fewer runs than this.
_FEWEST_RUNS = 4


@dataclasses.dataclass(eq=False)
class _Part:
    members: list[Vertex]
    #: How many steps of their paths the members share, and the last of those.
    depth: int
    step: Step
    #: The boxes to draw it in.
    boxes: tuple[Box, ...]
    #: Whether it is several parts, for each of which there was no room.
    is_joined: bool = False

    @property
    def can_open(self) -> bool:
        return len(self.members) > 1 and not self.is_joined

    @property
    def kind(self) -> Hashable:
        """Equal for the parts that are opened together."""
        if isinstance(self.step, Invocation):
            return self.step.name
        return self.step.source[:2] if isinstance(self.step, Vertex) and self.step.source else None

    def opened(self, numbers: Iterator[int]) -> list[_Part]:
        def key(x: Vertex) -> tuple[Step, bool]:
            step = x.path[self.depth] if self.depth < len(x.path) else x
            return step, (step if isinstance(step, Vertex | Box) else x).backward

        runs = [(step, list(run)) for (step, _), run in itertools.groupby(self.members, key)]
        boxes = self.boxes
        if isinstance(self.step, Invocation) and len(runs) > 1:
            boxes += (Box(next(numbers), self.step.name, self.members[-1].backward),)
        parts = [
            _Part(run, self.depth + 1, step, (*boxes, step) if isinstance(step, Box) else boxes)
            for step, run in runs
        ]
        return [x for part in parts for x in part.opened_if_plain(numbers)]

    def opened_if_plain(self, numbers: Iterator[int]) -> list[_Part]:
        """A box has no vertex of its own to fold into."""
        return self.opened(numbers) if isinstance(self.step, Box) else [self]


def _joined(whole: _Part, parts: list[_Part], count: int) -> list[_Part]:
    """The `parts` of `whole`, as `count` runs or a few more."""
    if len(parts) <= count:
        return parts
    turns = {part: i * count // len(parts) for i, part in enumerate(parts)}
    runs = itertools.groupby(parts, lambda part: (turns[part], part.members[-1].backward))
    members = ([x for part in run for x in part.members] for _, run in runs)
    return [_Part(x, whole.depth, None, whole.boxes, True) for x in members]


def _title(part: _Part) -> str:
    step, lines = part.step, list(dict.fromkeys(x.source[:2] for x in part.members if x.source))
    sources = [x.source for x in part.members if x.source]
    if isinstance(step, Invocation):
        return step.name
    if isinstance(step, Vertex):
        return step.detail or step.label
    if len(lines) == 1:
        return textwrap.shorten(sources[0].text, 52, placeholder=" …") or str(sources[0])
    return f"{sources[0]} to {sources[-1]}" if sources else part.members[-1].label


def _vertex(part: _Part, results: Sequence[Vertex]) -> Vertex:
    """`results` are the members that others read."""
    last = part.members[-1]
    if len(part.members) == 1 and not isinstance(part.step, Invocation):
        return dataclasses.replace(last, boxes=part.boxes)
    counts = collections.Counter(x.label for x in part.members if x.kind in ("op", "control"))
    detail = ", ".join(f"{count} {name}" for name, count in counts.most_common(8))
    source = part.step.source if isinstance(part.step, Vertex) else last.source
    if isinstance(part.step, Invocation) and part.step.site:
        source = part.step.site._replace(backward=last.backward)
    types = tuple(type for x in reversed(results or [last]) for type in x.types)
    return Vertex("group", _title(part), types, part.boxes, source, detail)


def _ends_vertex(ends: Sequence[Vertex]) -> Vertex:
    if len(ends) == 1:
        return ends[0]
    columns = zip(*(re.split(r"(?=[\[.])", x.label) for x in ends), strict=False)
    start = "".join(x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, columns))
    names = ", ".join(x.label for x in ends[:2]) + (f" and {len(ends) - 2} more" * (len(ends) > 2))
    label = f"{start}: {len(ends)} arrays" if start else names
    types = tuple(type for x in ends for type in x.types)
    detail = ", ".join(x.label for x in ends[:20])
    return Vertex(ends[0].kind, label, types, (), ends[0].source, detail)


class _Folder:
    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram
        self._edges = [(a, b) for a, b in diagram.edges if a.kind != "number"]
        self._ends = [x for x in diagram.vertices if x.is_terminal]
        self._neighbours: dict[Vertex, list[Vertex]] = {x: [] for x in self._ends}
        for pair in self._edges:
            for end, other in (pair, pair[::-1]):
                self._neighbours.get(end, []).append(other)

    def _end_groups(self, parts: Sequence[_Part], by_reader: bool) -> list[list[Vertex]]:
        """The inputs that the same parts read are one vertex, and so are the outputs of one part."""
        homes = {x: i for i, part in enumerate(parts) for x in part.members}
        counts, groups = (
            collections.Counter(x.kind for x in self._ends),
            collections.defaultdict(list),
        )
        for end in self._ends:
            readers = frozenset(homes.get(x) for x in self._neighbours[end])
            key = end if counts[end.kind] <= _MOST_ENDS else readers
            groups[end.kind, key if by_reader else None].append(end)
        return list(groups.values())

    def size(self, parts: Sequence[_Part]) -> int:
        return len(parts) + len(self._end_groups(parts, True))

    def finest(
        self, parts: list[_Part], opened: Mapping[_Part, list[_Part]], most: int
    ) -> list[_Part]:
        """`parts` with some opened, or else cut into as many runs as there is room for."""
        count = max(map(len, opened.values()))
        while True:
            finer = [x for part in parts for x in _joined(part, opened.get(part, [part]), count)]
            if len(finer) <= most and self.size(finer) <= most:
                return finer
            count = min(count // 2, most // 4)
            if count < _FEWEST_RUNS or len(parts) > most // 4:
                return parts

    def drawn(self, parts: Sequence[_Part], most: int) -> Diagram:
        homes = {x: part for part in parts for x in part.members}
        # A part shows the types of what it hands on, rather than those of its residuals.
        onward = {
            a
            for a, b in self._edges
            if homes.get(a) is not homes.get(b) and a.backward == b.backward
        }
        images: dict[Vertex, Vertex] = {}
        for part in parts:
            results = [x for x in part.members if x in onward]
            images |= dict.fromkeys(part.members, _vertex(part, results))
        for ends in self._end_groups(parts, self.size(parts) <= most):
            images |= dict.fromkeys(ends, _ends_vertex(ends))

        def mapped(pairs: Sequence[tuple[Vertex, Vertex]]) -> list[tuple[Vertex, Vertex]]:
            images_of = ((images[a], images[b]) for a, b in pairs)
            return list(dict.fromkeys((a, b) for a, b in images_of if a is not b))

        vertices = dict.fromkeys(images[x] for x in self._diagram.vertices if x in images)
        return Diagram(list(vertices), mapped(self._edges), mapped(self._diagram.feeds))


def folded(diagram: Diagram, most: int | None) -> Diagram:
    """`diagram`, with `most` vertices at the most if that can be."""
    if most is None or len(diagram.vertices) <= most:
        return diagram
    folder = _Folder(diagram)
    numbers = itertools.count(
        1 + max((b.number for x in diagram.vertices for b in x.boxes), default=0)
    )
    members = [x for x in diagram.vertices if not x.is_terminal and x.kind != "number"]
    parts = [_Part(members, 0, None, ())] if members else []
    closed: set[Hashable] = set()
    for _ in range(_MOST_TRIES):
        candidates = [x for x in parts if x.can_open and x.kind not in closed]
        if not candidates:
            break
        # Lines are opened last, and otherwise the part that hides the most.
        kind = max(candidates, key=lambda x: (x.kind is not None, len(x.members))).kind
        opened = {x: x.opened(numbers) for x in candidates if x.kind == kind}
        parts = folder.finest(parts, opened, most)
        closed.update([kind] if opened.keys() & parts else [])
    return folder.drawn(parts, most)
