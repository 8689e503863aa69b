"""Checks of a program's integer arguments, such as labels and indices, made in NumPy before it runs.

A call must wait for the checks inside its program. With none left, it returns while the device works.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.duration import elements_touched
from defgrad.ir.prune import used_params, without_effects
from defgrad.lowering import numpy_eval
from defgrad.lowering.status import error_of

#: A node takes NumPy a few microseconds, and a shorter program than this is not worth overlapping.
_MOST_NODES, _MOST_ELEMENTS, _LEAST_WORK = 48, 1 << 16, 1 << 20


def _suits_the_host(node: Expr) -> bool:
    if node.op is prim.check:
        return not node.attrs["failure"].is_warning
    is_known = node.op in (prim.param, prim.const) or node.op in numpy_eval.RULES
    if not is_known or node.op in (prim.pad, prim.div):
        return False
    return node.type.dtype.kind in "biu" and node.type.size <= _MOST_ELEMENTS


class HostChecks:
    def __init__(self, graph: Graph) -> None:
        self._params = list(compress(enumerate(graph.params), used_params(graph)))
        self._constants = {x: x.attrs["value"].value for x in graph.nodes if x.op is prim.const}
        self._steps = [node for node in graph.nodes if node.op is not prim.const]

    def __call__(self, buffers: Sequence[Any]) -> None:
        values = self._constants.copy()
        for i, param in self._params:
            values[param] = np.asarray(buffers[i], param.type.dtype)
        for node in self._steps:
            operands = [values[x] for x in node.inputs]
            if node.op is not prim.check:
                values[node] = np.asarray(numpy_eval.RULES[node.op](*operands, **node.attrs))
            elif not operands[0].all():
                details = [x.flat[operands[0].argmin()] for x in operands[1:]]
                raise error_of(node.attrs["failure"], details)


def split_checks(graph: Graph) -> tuple[HostChecks | None, Graph]:
    """The checks of `graph` and the rest of it, if the host can make them all and that pays."""
    checks = Graph(graph.params, [], graph.effects)
    nodes = {*checks.nodes, *(x for node in checks.nodes for x in node.inputs)}
    if not (0 < len(nodes) <= _MOST_NODES and all(map(_suits_the_host, nodes))):
        return None, graph
    if sum(map(elements_touched, graph.walk())) < _LEAST_WORK:
        return None, graph
    return HostChecks(checks), without_effects(graph)
