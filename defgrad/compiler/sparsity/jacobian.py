"""`SparseJacobian`: the pattern of a graph's Jacobian, and the passes that give its entries."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from defgrad.batching.batcher import Batcher, Lanes
from defgrad.compiler.sparsity import colouring
from defgrad.compiler.sparsity.closure import TooDense, pattern_from
from defgrad.compiler.sparsity.dependence import Analysis
from defgrad.compiler.sparsity.indices import index_parameters
from defgrad.compiler.sparsity.links import HostLinks, Value
from defgrad.compiler.sparsity.rules import names_of
from defgrad.compiler.sparsity.running import on_cpu
from defgrad.compiler.sparsity.stencils import stencil_entries
from defgrad.errors import GradError, TraceError
from defgrad.grad.forward import with_tangents
from defgrad.grad.masks import Layout, Presence, densified
from defgrad.grad.reverse import differentiate
from defgrad.ir import Graph, Type
from defgrad.ir.dataflow import Flags
from defgrad.ir.prune import prune, without_effects
from defgrad.ir.types import is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.static_values import foreknown
from defgrad.ops.sparse.pattern import Pattern, gathered
from defgrad.passes.pipeline import sparsely
from defgrad.reporting import log
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.scope import outside_traces

#: The passes that run side by side have intermediates of at most about this many elements.
_MOST_AT_ONCE = 2**19
_REMEMBERED = 8
_patterns: collections.OrderedDict[object, Any] = collections.OrderedDict()
_lock = threading.Lock()


def _where(flags: Flags, form: Presence) -> Layout:
    return tuple(form if flag else Presence.ZERO for flag in flags)


@dataclasses.dataclass(frozen=True)
class Derivative:
    """That of some outputs of a graph in some of its parameters, each flattened and joined."""

    graph: Graph
    inputs: Flags
    outputs: Flags

    def types(self, is_reverse: bool) -> tuple[list[Type], list[Type]]:
        """Those of what a pass is given, and of what it gives."""
        both = self.graph.in_types, self.graph.out_types
        ins, outs = (
            list(itertools.compress(*x))
            for x in zip(both, (self.inputs, self.outputs), strict=True)
        )
        return (outs, ins) if is_reverse else (ins, outs)

    def linear(self, is_reverse: bool, form: Presence) -> Graph:
        """One pass: from the parameters and the seeds, in that `form`, to dense derivatives."""
        graph, count = without_effects(self.graph), len(self.graph.outputs)
        if is_reverse:
            whole, _, layout = differentiate(
                graph, _where(self.inputs, Presence.DENSE), _where(self.outputs, form)
            )
        else:
            whole, layout = with_tangents(
                graph, _where(self.inputs, form), _where(self.outputs, Presence.DENSE)
            )
        types, flags = (
            (graph.in_types, self.inputs) if is_reverse else (graph.out_types, self.outputs)
        )

        def run(args: list[Array]) -> list[Array]:
            derivatives = densified(staging.inline(whole, args)[count:], layout, types)
            return list(itertools.compress(derivatives, flags))

        return prune(staging.build_graph(run, whole.in_types))

    @functools.cached_property
    def mode(self) -> str:
        """ "auto", unless only one mode can serve."""
        if any(is_complex(x.dtype) for x in self.types(False)[1]):
            return "forward"
        try:
            self.linear(False, Presence.DENSE)
        except GradError:
            return "reverse"
        return "auto"

    def _known(self, args: Sequence[Array], specialises: bool) -> list[Array | None]:
        """The operands that are constants or, if it `specialises`, indices that can become so."""
        deciding, known = index_parameters(self.graph) * specialises, list[Array | None]()
        for i, (x, is_input) in enumerate(zip(args, self.inputs, strict=True)):
            known.append(None if is_traced(x) or is_input else x)
            if is_traced(x) and not is_inexact(x.dtype) and deciding >> i & 1:
                with contextlib.suppress(TraceError):
                    known[-1] = basic.operand(foreknown(x, "An index", ""))
        return known

    def _analysed(self, known: list[Array | None], most: int) -> Any:
        is_reverse = self.mode == "reverse"
        seeds, results = self.types(is_reverse)
        edges = [0, *itertools.accumulate(x.size for x in seeds)]
        links = HostLinks(edges[-1])
        named = [
            Value(
                names=basic.operand(np.arange(start + 1, stop + 1, dtype=np.int32).reshape(x.shape))
            )
            for x, (start, stop) in zip(seeds, itertools.pairwise(edges), strict=True)
        ]
        values = Analysis(links).run(
            sparsely(self.linear(is_reverse, Presence.DENSE)), [*map(Value, known), *named]
        )
        names = [
            np.asarray(names_of(x, t.shape)).ravel() for x, t in zip(values, results, strict=True)
        ]
        pattern = pattern_from(links, np.concatenate([np.zeros(0, np.int32), *names]), most)
        return pattern.T.tocsr() if is_reverse else pattern

    def pattern(self, args: Sequence[Array], most: int, specialises: bool = True) -> Any:
        """A boolean `csr_array`, whatever the traced `args` are. Past `most` entries, `TooDense`."""
        known = self._known(args, specialises)
        digests = [x is not None and hashlib.sha1(np.asarray(x).tobytes()).digest() for x in known]
        key = self.graph.digest, self.inputs, self.outputs, most, *digests
        with _lock:
            found = _patterns.pop(key, None)
        if found is None:
            with outside_traces(), on_cpu():
                found = self._analysed(
                    [x if x is None else basic.operand(np.asarray(x)) for x in known], most
                )
        with _lock:
            _patterns[key] = found
            if len(_patterns) > _REMEMBERED:
                _patterns.popitem(last=False)
        return found


class SparseJacobian:
    def __init__(self, derivative: Derivative, pattern: Any, mode: str = "auto") -> None:
        """`mode` may also be "symmetric"."""
        self._derivative = derivative
        mode = (
            derivative.mode
            if mode == "auto" or (mode, derivative.mode) == ("symmetric", "reverse")
            else mode
        )
        with outside_traces(), on_cpu():
            if mode == "symmetric":
                pattern = (pattern + pattern.T).tocsr()
                self.passes = colouring.by_symmetry(pattern)
            else:
                self.passes = colouring.in_both_modes(pattern, mode)
        self.pattern = Pattern.of(pattern)
        forward, reverse = self.passes.counts
        log(
            "trace",
            lambda: (
                f"A Jacobian with {self.pattern} takes {forward} forward and {reverse} reverse passes"
            ),
        )

    @property
    def cost(self) -> int:
        """How many numbers the passes give."""
        return sum(a * b for a, b in zip(self.passes.counts, self.pattern.shape, strict=True))

    def _results(self, args: Sequence[Array], is_reverse: bool) -> Array:
        """Those of the passes in one mode, end to end. Masks say where a seed is zero."""
        linear = self._derivative.linear(is_reverse, Presence.MASKED)
        colours = self.passes.rows if is_reverse else self.passes.columns
        count, seeds = int(colours.max()) + 1, self._derivative.types(is_reverse)[0]
        largest = max(x.size for node in (*linear.params, *linear.walk()) for x in node.types)
        blocks = -(-count // max(_MOST_AT_ONCE // largest, 1))
        width = -(-count // blocks)
        own = basic.operand(colours.astype(np.int8 if blocks * width < 2**7 else np.int32))
        parts = np.split(np.asarray(own), list(itertools.accumulate(x.size for x in seeds))[:-1])

        def block(operands: list[Array], first: Array) -> Array:
            lanes = [Lanes(x, False) for x in operands[: len(args)]]
            for x, type in zip(operands[len(args) :], seeds, strict=True):
                hot = x == first + basic.iota((width, *x.shape), 0, x.dtype)
                lanes += [Lanes(basic.cast(hot, type.dtype), True), Lanes(hot, True)]
            batcher = Batcher(width)
            results = basic.promote(*map(batcher.spread, batcher.run(linear, lanes)))
            return basic.concatenate(
                [basic.reshape(x, (width, x.size // width)) for x in results], 1
            )

        def run(operands: list[Array]) -> list[Array]:
            if blocks == 1:
                return [block(operands, basic.operand(0, own.dtype))]
            firsts = basic.iota((blocks,), 0, own.dtype) * width
            return staging.scan(lambda _, rows: [block(operands, rows[0])], [], [firsts], blocks)

        operands = [
            *args,
            *(basic.operand(x.reshape(t.shape)) for x, t in zip(parts, seeds, strict=True)),
        ]
        (results,) = staging.call(staging.build_graph(run, staging.types_of(operands)), operands)
        return basic.flat(results)[: count * results.shape[-1]]

    def entries(self, args: Sequence[Array]) -> Array:
        """The entries at `args`, row by row. They can be differentiated again."""
        if self._derivative.mode != "reverse" and not self.passes.counts[1]:
            linear, most = self._derivative.linear(False, Presence.DENSE), 2 * self.passes.counts[0]
            if (entries := stencil_entries(linear, args, self.pattern, most)) is not None:
                return entries
        modes = itertools.compress((False, True), self.passes.counts)
        nothing = [basic.zeros(x.with_shape((0,))) for x in self._derivative.types(False)[0]]
        parts = [self._results(args, is_reverse) for is_reverse in modes] or nothing
        return gathered(basic.concatenate(basic.promote(*parts)), self.passes.places)


def if_sparse(
    derivative: Derivative, args: Sequence[Array], specialises: bool
) -> SparseJacobian | None:
    """For a solver: the Jacobian, unless it is too full for a sparse factorisation to pay."""
    n, m = (sum(x.size for x in types) for types in derivative.types(False))
    most = min(m * n // 16, 300 * max(m, n))
    try:
        pattern = derivative.pattern(args, most, specialises)
    except TooDense:
        return None
    jacobian = SparseJacobian(derivative, pattern) if pattern.nnz <= most else None
    return jacobian if jacobian and jacobian.cost <= 8 * most else None
