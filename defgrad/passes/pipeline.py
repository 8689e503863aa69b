"""The order of the rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from defgrad.ir import Graph
from defgrad.ir.prune import prune
from defgrad.passes.blocks import compute_by_blocks
from defgrad.passes.bounds import decide_comparisons
from defgrad.passes.chains import reorder_products
from defgrad.passes.channels_last import channels_last
from defgrad.passes.conv_depthwise import depthwise_as_slices
from defgrad.passes.conv_phases import split_phases
from defgrad.passes.conv_products import conv_as_products
from defgrad.passes.erase import erase_annotations
from defgrad.passes.expand import expand_composites
from defgrad.passes.fences import fence_roundings
from defgrad.passes.flatten_dots import flatten_dots
from defgrad.passes.hoist import hoist_invariants
from defgrad.passes.in_place import order_reads_first
from defgrad.passes.join_pads import join_pads
from defgrad.passes.key_chains import break_key_chains
from defgrad.passes.loop_matrices import lay_out_loop_matrices
from defgrad.passes.powers import expand_powers
from defgrad.passes.propagate import propagate
from defgrad.passes.recognise import recognise_functions
from defgrad.passes.roll import Marks, roll_loops
from defgrad.passes.row_products import hoist_row_products
from defgrad.passes.shared_svd import share_svds
from defgrad.passes.simplify import simplify
from defgrad.passes.sink import sink_products
from defgrad.passes.slices import merge_slices
from defgrad.passes.sort import pack_sort_keys
from defgrad.passes.sparse_sums import sum_sparsely
from defgrad.passes.squared_norm import square_norms
from defgrad.passes.unwind import expand_unwinds
from defgrad.passes.window_taps import window_taps

_Pass = Callable[[Graph], Graph]

_TIDYING: list[_Pass] = [propagate, decide_comparisons, simplify, merge_slices]

#: Before a transform, since they lead to better derivatives. They leave annotations in place.
_BEFORE_TRANSFORMS: list[_Pass] = [
    recognise_functions,
    square_norms,
    reorder_products,
    hoist_row_products,
]
#: After the transforms, while composites are still whole.
_WITH_COMPOSITES: list[_Pass] = [
    square_norms,
    share_svds,
    reorder_products,
    sum_sparsely,
    expand_unwinds,
]
#: On plain primitives.
_EXPANDED: list[_Pass] = [
    hoist_row_products,
    sink_products,
]
_EXPANDED_ON_CPU: list[_Pass] = [
    pack_sort_keys,
    lay_out_loop_matrices,
    merge_slices,
    expand_powers,
    break_key_chains,
    channels_last,
    split_phases,
    depthwise_as_slices,
    conv_as_products,
    window_taps,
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
    """A traced graph, with its long Python loops as scans."""
    new = roll_loops(graph, loops)
    return prune(graph if new is graph else propagate(merge_slices(new)))


def prepare(graph: Graph) -> Graph:
    """`graph`, ready for a transform."""
    has_loops = any(node.op.control for node in graph.nodes)
    return _applied(graph, [*(_TIDYING if has_loops else []), *_BEFORE_TRANSFORMS])


def legalise(graph: Graph) -> Graph:
    """Only what it takes to lower `graph`."""
    return _applied(prune(graph), [erase_annotations, expand_composites, expand_unwinds])


def optimise(graph: Graph, platform: str) -> Graph:
    """`graph`, ready to lower. `platform` is "any" for a program that must suit several."""
    on_cpu = platform == "cpu"
    passes: list[_Pass] = [
        erase_annotations,
        *_TIDYING,
        *_WITH_COMPOSITES,
    ]
    passes += [expand_composites, simplify, *_EXPANDED, *(_EXPANDED_ON_CPU if on_cpu else [])]
    return _applied(prune(graph), [*passes, hoist_invariants, simplify])
