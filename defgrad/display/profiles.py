"""`Profile`, as a table and as source code with bars."""

from __future__ import annotations

import collections
import html
import itertools
import linecache
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from defgrad.display import notebook
from defgrad.display.graphviz import BACKWARD, FORWARD
from defgrad.source import Source

_MOST_ROWS = 30
#: The view fills in the code between two of its lines if they are at most this far apart.
_LONGEST_GAP = 6
_BAR_PIXELS = 140


class Row(NamedTuple):
    """What one line costs in one call."""

    file: str
    line: int
    phase: Literal["forward", "backward"]
    seconds: float
    bytes: int


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.1f} {unit}"


def _size(nbytes: int) -> str:
    power = min((len(str(nbytes)) - 1) // 3, 3)
    return f"{nbytes / 1000**power:.1f} {' kMG'[power]}B" if power else f"{nbytes} B"


class Profile:
    """The time and memory of one call, by source line. It prints as a table."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self._name, self._rows = name, sorted(rows, key=lambda row: -row.seconds)

    @property
    def rows(self) -> list[Row]:
        """Each has `file`, `line`, `phase`, `seconds` and `bytes`. The slowest comes first."""
        return list(self._rows)

    @property
    def seconds(self) -> float:
        """The time of the call, which is the sum over the rows."""
        return sum(row.seconds for row in self._rows)

    def __repr__(self) -> str:
        shown, rest = self._rows[:_MOST_ROWS], self._rows[_MOST_ROWS:]
        places = [Source(row.file, row.line) for row in shown]
        width, whole = max(len(str(place)) for place in places), self.seconds
        lines = [f"{self._name}: {_time(whole)} a call"]
        lines.append(f"{'time':>9} {'share':>6} {'memory':>9}  {'phase':8}  {'line':{width}}  code")
        lines += [
            f"{_time(row.seconds):>9} {row.seconds / whole:6.1%} {_size(row.bytes):>9}  "
            f"{row.phase:8}  {place!s:{width}}  {place.text[:80]}"
            for row, place in zip(shown, places, strict=True)
        ]
        if rest:
            seconds = sum(row.seconds for row in rest)
            lines.append(f"{_time(seconds):>9} {seconds / whole:6.1%} in {len(rest)} more rows")
        return "\n".join(line.rstrip() for line in lines)

    def _listing(self, file: str, rows: Mapping[int, list[Row]], longest: float) -> Iterator[str]:
        numbers = sorted(rows)
        gaps = (range(a, b) for a, b in itertools.pairwise(numbers) if b - a <= _LONGEST_GAP)
        name = html.escape(str(Source(file, 0)).removesuffix(":0"))
        yield f'<tr><th colspan="5" style="text-align:left;padding:.6em 0 .1em">{name}</th></tr>'
        last = numbers[0] - 1
        for number in sorted({*numbers, *itertools.chain(*gaps)}):
            own = sorted(rows.get(number, ()), key=lambda row: row.phase, reverse=True)
            seconds, nbytes = sum(x.seconds for x in own), sum(x.bytes for x in own)
            cells = [
                ("right", _time(seconds) if own else ""),
                ("left", "".join(_bar(row, longest) for row in own)),
                ("right", _size(nbytes) if nbytes else ""),
                ("right;opacity:.6", number),
                (
                    "left;font-family:monospace",
                    html.escape(linecache.getline(file, number).rstrip()),
                ),
            ]
            style = (
                f"padding:{0 if number == last + 1 else 0.8}em .5em 0;white-space:pre;text-align:"
            )
            last = number
            yield "<tr style=background:none>"
            yield (
                "".join(f'<td style="{style}{more}">{text}</td>' for more, text in cells) + "</tr>"
            )

    def _repr_html_(self) -> str:
        files: dict[str, dict[int, list[Row]]] = {}
        for row in self._rows:
            files.setdefault(row.file, {}).setdefault(row.line, []).append(row)
        longest = max(
            sum(x.seconds for x in own) for rows in files.values() for own in rows.values()
        )
        body = "".join(
            x for file, rows in files.items() for x in self._listing(file, rows, longest)
        )
        table = f'<table style="border-collapse:collapse;font-size:12px;margin:0">{body}</table>'
        has_backward = any(row.phase == "backward" for row in self._rows)
        main = f'<div style="overflow:auto;max-height:60em">{table}</div>'
        return notebook.page(self._name, f"{_time(self.seconds)} a call", has_backward, main, [])


def _bar(row: Row, longest: float) -> str:
    colour = (FORWARD if row.phase == "forward" else BACKWARD)[1]
    return (
        f'<span title="{row.phase}: {_time(row.seconds)}" style="display:inline-block;height:.8em;'
        f'width:{_BAR_PIXELS * row.seconds / longest:.1f}px;background:{colour}"></span>'
    )


def profile_of(
    name: str,
    seconds: Mapping[Source | None, float],
    nbytes: Mapping[Source | None, float],
    definition: Source,
) -> Profile:
    """What belongs to no line is put on that of the `definition`."""
    totals: dict[tuple[str, int, bool], list[float]] = collections.defaultdict(lambda: [0.0, 0.0])
    for column, amounts in enumerate((seconds, nbytes)):
        for source, amount in amounts.items():
            totals[(source or definition)[:3]][column] += amount
    rows = [
        Row(file, line, "backward" if backward else "forward", time, int(size))
        for (file, line, backward), (time, size) in totals.items()
        if time or size
    ]
    return Profile(name, rows)
