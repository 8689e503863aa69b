"""From links to a pattern: the inputs that each element of the result reaches."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from defgrad.compiler.sparsity import graph_loops
from defgrad.compiler.sparsity.links import HostLinks
from defgrad.compiler.sparsity.running import run
from defgrad.source import Source

#: A shared name's inputs are remembered if there are no more than this.
_FEW = 32
_SAMPLES = 16


class TooDense(Exception):
    def __init__(self, entries: int, source: Source | None) -> None:
        self.entries, self.source = entries, source


def _widening(links: HostLinks, graph: Any, reached: NDArray[Any]) -> Source | None:
    """The last line at which the search from one element fans out to about as many as it ends with."""
    counts = np.diff(graph.indptr)[reached]
    firsts = np.array([first for first, _ in links.lines])
    made = reached > links.inputs
    by_line = np.bincount(np.searchsorted(firsts, reached[made], "right") - 1, counts[made], 1)
    wide = np.flatnonzero(by_line >= min((~made).sum() / 2, by_line.max()))
    return links.lines[wide[-1]][1] if links.lines else None


def _sampled(links: HostLinks, graph: Any, names: NDArray[Any]) -> tuple[int, int, Source | None]:
    """From a few elements: about how many entries there are, the steps to find them, and why."""
    chosen = names[np.random.default_rng(0).integers(0, len(names), _SAMPLES)]
    searches = [breadth_first_order(graph, x, return_predecessors=False) for x in chosen]
    # The widest are left out, since one full row is no sign of others.
    searches = sorted(searches, key=lambda x: np.count_nonzero(x <= links.inputs))[:-2]
    entries, steps = (
        len(names) * sum(map(count, searches)) // len(searches)
        for count in (lambda x: int(np.count_nonzero(x <= links.inputs)), len)
    )
    return entries, steps, _widening(links, graph, searches[-1])


def pattern_from(links: HostLinks, names: NDArray[Any], most: int) -> Any:
    """A boolean `csr_array`, with a row for each of `names`. It has at most `most` entries."""
    count, shape = links.next_name, (len(names), links.inputs)
    if not names.any():
        return sparse.csr_array(shape, dtype=bool)
    readers, targets = (np.concatenate([*x, names[:0]]) for x in (links.readers, links.targets))
    graph = sparse.csr_array((np.ones(len(readers)), (readers, targets)), (count, count))
    entries, steps, source = _sampled(links, graph, names)
    readings = np.bincount(graph.indices, minlength=count) + np.bincount(names, minlength=count)
    shared = np.flatnonzero(readings[links.inputs + 1 :] > 1) + links.inputs + 1
    room_for_shared = graph.nnz + 8 * len(shared)
    room = 2 * entries + 2 * links.inputs
    while entries <= most:
        limits = np.array([links.inputs, len(shared), _FEW, graph.nnz, room_for_shared])
        listed = np.zeros(room_for_shared + _FEW + 1 + room, int)
        listed[: graph.nnz] = graph.indices
        work = np.full(count, -1), np.zeros(count + 1, int)
        roots, spans = np.r_[shared, names], (graph.indptr[:-1], graph.indptr[1:])
        args = *spans, listed, *work, roots, np.zeros(count, int), limits
        sizes, found, end = run(graph_loops.reach, 4 * (steps + graph.nnz), *args)
        if ((sizes := sizes[len(shared) :]) >= 0).all():
            starts = np.r_[0, np.cumsum(sizes)]
            columns = found[end - starts[-1] : end] - 1
            pattern = sparse.csr_array((np.ones(len(columns), bool), columns, starts), shape)
            pattern.sort_indices()
            return pattern
        entries, room = room, 4 * room
    raise TooDense(entries, source)
