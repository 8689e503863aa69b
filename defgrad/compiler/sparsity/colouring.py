"""Choosing the passes that give all the entries of a pattern.

Columns that share no row can have one *colour*: one forward pass gives them all. Likewise for rows and
reverse passes. A full row would give every column a colour of its own. So the fullest rows are left to
reverse mode or, in a symmetric matrix, read from the matching columns.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.compiler.sparsity import graph_loops
from defgrad.compiler.sparsity.running import run

#: A reverse pass costs about so many forward ones, and using both modes so many more.
_REVERSE, _BOTH = 1.3, 2


class Passes(NamedTuple):
    #: The colour of each column and of each row, or -1 for one that is in no pass.
    columns: NDArray[Any]
    rows: NDArray[Any]
    #: For each entry, row by row, its place in the forward and then the reverse passes' results.
    places: NDArray[Any]

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of forward and of reverse passes."""
        return int(self.columns.max(initial=-1)) + 1, int(self.rows.max(initial=-1)) + 1


def _colours(pattern: Any) -> NDArray[Any]:
    by_column, (_, n) = pattern.tocsc(), pattern.shape
    used, widths = np.diff(by_column.indptr) > 0, np.diff(pattern.indptr).astype(float)
    if widths.max(initial=0) == used.sum():
        return np.where(used, np.cumsum(used) - 1, -1)
    parts = by_column.indptr, by_column.indices, pattern.indptr, pattern.indices
    (colours,) = run(
        graph_loops.colour, int(widths @ widths), *parts, np.full(n, -1), np.full(n + 2, -1)
    )
    return np.where(used, colours, -1)


def _only(pattern: Any, rows: NDArray[Any]) -> Any:
    """`pattern` without the entries of the other rows."""
    widths = np.diff(pattern.indptr)
    columns, starts = pattern.indices[np.repeat(rows, widths)], np.r_[0, np.cumsum(widths * rows)]
    return type(pattern)((np.ones(len(columns), bool), columns, starts), pattern.shape)


def _splits(pattern: Any) -> list[NDArray[Any]]:
    """Choices of the rows to treat apart: none, and those above each halving of the greatest width."""
    widths = np.diff(pattern.indptr)
    bounds = int(widths.max(initial=0)) >> np.arange(20)
    counts = {int(np.count_nonzero(widths > bound)): bound for bound in bounds[::-1] if bound}
    return [widths > bound for count, bound in sorted(counts.items()) if count <= widths.max()] or [
        widths < 0
    ]


def _widest(pattern: Any, rows: NDArray[Any]) -> int:
    """A lower bound on the colours that the columns need for `rows`."""
    return int(np.diff(pattern.indptr)[rows].max(initial=0))


def _best_split(pattern: Any, costs: tuple[float, float]) -> tuple[float, NDArray[Any]]:
    def cost(apart: NDArray[Any]) -> float:
        tallest = np.bincount(_only(pattern, apart).indices).max() if apart.any() else 0
        return costs[0] * _widest(pattern, ~apart) + (costs[1] * tallest + _BOTH if tallest else 0)

    return min(((cost(apart), apart) for apart in _splits(pattern)), key=lambda pair: pair[0])


def _entries(pattern: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices


def in_both_modes(pattern: Any, mode: str) -> Passes:
    (m, n), (rows, columns), turned = pattern.shape, _entries(pattern), pattern.T.tocsr()
    is_turned, apart = mode == "reverse", np.zeros(n if mode == "reverse" else m, bool)
    if mode == "auto":
        choices = _best_split(pattern, (1, _REVERSE)), _best_split(turned, (_REVERSE, 1))
        is_turned = choices[1][0] < choices[0][0]
        apart = choices[int(is_turned)][1]
    own = turned if is_turned else pattern
    colours = _colours(_only(own, ~apart)), _colours(_only(own, apart).T.tocsr())
    of_columns, of_rows = colours[::-1] if is_turned else colours
    is_forward = apart[columns] if is_turned else ~apart[rows]
    first_reverse = (of_columns.max(initial=-1) + 1) * m
    places = np.where(
        is_forward, of_columns[columns] * m + rows, first_reverse + of_rows[rows] * n + columns
    )
    return Passes(of_columns, of_rows, places)


def by_symmetry(pattern: Any) -> Passes:
    """Each of the fullest columns has a forward pass to itself, which gives its row too."""
    n, (rows, columns) = pattern.shape[0], _entries(pattern)

    def cost(apart: NDArray[Any]) -> int:
        inner = np.bincount(rows[~apart[rows] & ~apart[columns]], minlength=1)
        return int(apart.sum() + inner.max())

    apart = min(_splits(pattern), key=cost)
    colours = _colours(_only(_only(pattern, ~apart).T.tocsr(), ~apart))
    colours = np.where(apart, colours.max(initial=-1) + np.cumsum(apart), colours)
    places = np.where(apart[rows], colours[rows] * n + columns, colours[columns] * n + rows)
    return Passes(colours, np.full(n, -1), places)
