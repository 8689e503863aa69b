"""Counters and logs that are a function's only stores, and that nothing else in it has to do with.

They count its traces and not its calls. Programs rely on that to watch the cache, and it leaves such a
function free for `jax.jit` and `export`.
"""

from __future__ import annotations

from defgrad.compiler.state.reasons import Change, NeedsItself, NeedsState
from defgrad.ir import Graph, prim
from defgrad.ir.prune import prune, used_params, without_effects
from defgrad.tracer.retracing import Lessons


def may_be_tallies(lessons: Lessons) -> bool:
    """Whether each place was only counted up or appended to, and none was needed as it is."""
    changes = [x.change for x in lessons if isinstance(x, NeedsState)]
    is_needed = any(isinstance(x, NeedsItself) for x in lessons)
    return max(changes, default=None) is Change.TALLY and not is_needed


def are_apart(graph: Graph, n_results: int, arguments: slice) -> bool:
    """Whether no result needs the state, which follows the `arguments`, and no store needs those."""
    are_results = [i < n_results for i in range(len(graph.outputs))]
    # An integer that is counted up is checked for overflow.
    graph = Graph(graph.params, graph.outputs, [x for x in graph.effects if x.op is not prim.check])
    for_results = used_params(prune(graph, are_results))
    for_stores = used_params(prune(without_effects(graph), [not flag for flag in are_results]))
    return not any(for_results[arguments.stop :] + for_stores[arguments])
