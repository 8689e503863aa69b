"""The order of the passes. Each needs a row in the table of `tests/passes/test_pipeline.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from defgrad.ir import Graph
from defgrad.ir.prune import prune
from defgrad.passes.algebra.as_written import keep_as_written
from defgrad.passes.algebra.blanks import fill_blanks
from defgrad.passes.algebra.cholesky_uses import bypass_cholesky
from defgrad.passes.algebra.matrix_chains import reorder_products
from defgrad.passes.algebra.recognise import recognise_functions
from defgrad.passes.algebra.shared_svd import share_svds
from defgrad.passes.algebra.simplify import simplify
from defgrad.passes.algebra.slices import merge_slices
from defgrad.passes.algebra.sparse_sums import sum_sparsely
from defgrad.passes.algebra.squared_norm import square_norms
from defgrad.passes.cpu import outline
from defgrad.passes.cpu.channels_last import channels_last
from defgrad.passes.cpu.conv_groups import isolate_groups
from defgrad.passes.cpu.fences import fence_roundings
from defgrad.passes.cpu.flatten_dots import flatten_dots
from defgrad.passes.cpu.in_place import order_reads_first
from defgrad.passes.cpu.join_pads import join_pads
from defgrad.passes.cpu.key_chains import break_key_chains
from defgrad.passes.cpu.loop_matrices import lay_out_loop_matrices, thin_products
from defgrad.passes.cpu.outline import outline_loops
from defgrad.passes.cpu.polls import add_polls
from defgrad.passes.cpu.powers import expand_powers
from defgrad.passes.cpu.row_tiling import compute_by_blocks
from defgrad.passes.cpu.sort import pack_sort_keys
from defgrad.passes.cpu.window_kernels import window_kernels
from defgrad.passes.erase import erase_annotations
from defgrad.passes.expand import expand_composites
from defgrad.passes.loops.bounds import decide_comparisons
from defgrad.passes.loops.hoist import hoist_invariants, hoist_stacks
from defgrad.passes.loops.predicate import predicate_branches
from defgrad.passes.loops.propagate import propagate
from defgrad.passes.loops.roll import Marks, roll_loops
from defgrad.passes.loops.row_products import hoist_row_products
from defgrad.passes.loops.sink import sink_products
from defgrad.passes.loops.thread_arrays import thread_arrays
from defgrad.passes.loops.trip_counts import bound_trips
from defgrad.passes.loops.unnest import unnest_branches
from defgrad.passes.loops.unwind import expand_unwinds

_Pass = Callable[[Graph], Graph]

_TIDYING: list[_Pass] = [propagate, decide_comparisons, simplify, merge_slices]

#: Before a transform, since they lead to better derivatives. They leave annotations in place.
_BEFORE_TRANSFORMS: list[_Pass] = [
    fill_blanks,
    recognise_functions,
    square_norms,
    bypass_cholesky,
    reorder_products,
    hoist_row_products,
]
#: Before a derivative, so that a read or a write of a window costs no more than that backwards.
_BEFORE_DERIVATIVES: list[_Pass] = [hoist_stacks, bound_trips, thread_arrays]
#: After the transforms, while composites are still whole.
_WITH_COMPOSITES: list[_Pass] = [
    share_svds,
    reorder_products,
    # Reordering makes annotations of its own.
    erase_annotations,
    sum_sparsely,
    expand_unwinds,
    keep_as_written,
]
#: On plain primitives.
_EXPANDED: list[_Pass] = [predicate_branches, hoist_row_products, sink_products]
#: A kernel branches cheaply, so it gets its loops before `predicate_branches` has been at them.
_NATIVE: list[_Pass] = [
    hoist_row_products,
    sink_products,
    merge_slices,
    hoist_invariants,
    outline_loops,
]
_EXPANDED_ON_CPU: list[_Pass] = [
    pack_sort_keys,
    thin_products,
    lay_out_loop_matrices,
    merge_slices,
    expand_powers,
    break_key_chains,
    channels_last,
    window_kernels,
    isolate_groups,
    order_reads_first,
    fence_roundings,
    join_pads,
    flatten_dots,
    simplify,
    compute_by_blocks,
]


def _applied(graph: Graph, passes: Iterable[_Pass]) -> Graph:
    for rewrite in passes:
        if (new := rewrite(graph)) is not graph:
            graph = prune(new)
    return graph


def rolled(graph: Graph, loops: Sequence[Marks]) -> Graph:
    """A traced graph, with its long Python loops as scans and its deep branches as switches."""
    new = roll_loops(graph, loops)
    flat = _applied(new, [unnest_branches])
    return prune(flat if new is graph else propagate(merge_slices(flat)))


def prepare(graph: Graph) -> Graph:
    """`graph`, ready for a transform."""
    has_loops = any(node.op.control for node in graph.nodes)
    return _applied(
        graph, [*(_TIDYING if has_loops else []), *_BEFORE_TRANSFORMS, *_BEFORE_DERIVATIVES]
    )


def sparsely(graph: Graph) -> Graph:
    """A derivative without annotations, in which a loop that reads a window adds to just that."""
    return _applied(graph, [erase_annotations, *_TIDYING, sum_sparsely])


def legalise(graph: Graph) -> Graph:
    """`graph` after only the passes that lowering cannot do without."""
    return _applied(prune(graph), [erase_annotations, expand_composites, expand_unwinds])


def optimise(graph: Graph, platform: str, native: bool = False) -> Graph:
    """`graph`, ready to lower. `platform` is "any" for a program that must suit several."""
    passes: list[_Pass] = [erase_annotations, *_TIDYING, *_WITH_COMPOSITES, expand_composites]
    graph = _applied(prune(graph), [*passes, simplify])
    if native and platform == "cpu" and outline.may_be_native(graph):
        graph = _applied(graph, _NATIVE)
    on_cpu = [x for x in _EXPANDED_ON_CPU if native or x not in (thin_products, window_kernels)]
    passes = [*_EXPANDED, *(on_cpu if platform == "cpu" else [])]
    return _applied(graph, [*passes, hoist_invariants, simplify])


def interruptible(graph: Graph) -> Graph:
    """An optimised graph that Ctrl-C can end, if we run it ourselves on one CPU."""
    return _applied(graph, [add_polls])
