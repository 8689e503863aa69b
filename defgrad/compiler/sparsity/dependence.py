"""Running a graph on names. The result holds for every input, so both sides of a branch count.

A loop whose trips are known is *followed*: it is compiled, and runs on names with its true counter and
indices. Any other is *tied*: each carry gets names that depend on both its start and the body's result.
Such a cycle of links is the fixpoint over all trips.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from defgrad.compiler.sparsity.links import HostLinks, Links, StagedLinks, Value
from defgrad.compiler.sparsity.rules import RULES, elementwise, mixed, names_of
from defgrad.ir import Expr, Graph, Type, prim, rebuild
from defgrad.ir.control import LOOPS, Loop, Unwind
from defgrad.ir.dataflow import reached, settled
from defgrad.ir.expr import graphs_in
from defgrad.ir.prune import prune
from defgrad.ir.storage import is_large, passed_through, unchanged_carries
from defgrad.ir.types import is_inexact
from defgrad.ops.core import basic
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.lifting import as_traced

#: A loop that would make more links than this is tied, though it could be followed.
_MOST_LINKS = 6 * 10**7
_GUESSED_TRIPS = 16


class _Layout:
    """Which of some values are known and which have names, as a branch or a loop passes them on."""

    def __init__(
        self, types: Sequence[Type], unknown: Sequence[bool], named: Sequence[bool]
    ) -> None:
        self._types, self._unknown = types, unknown
        self._named = [flag and is_inexact(x.dtype) for flag, x in zip(named, types, strict=True)]

    @staticmethod
    def of(types: Sequence[Type], values: Sequence[Value]) -> _Layout:
        return _Layout(types, *_flags(values))

    def packed(self, values: Sequence[Value]) -> list[Array]:
        rows = zip(values, self._types, self._unknown, self._named, strict=True)
        items = [
            names_of(x, t.shape) if named else None if unknown else x.known
            for x, t, unknown, named in rows
        ]
        return [x for x in items if x is not None]

    def unpacked(self, arrays: Iterator[Array]) -> list[Value]:
        return [
            Value(names=next(arrays)) if named else Value() if unknown else Value(next(arrays))
            for unknown, named in zip(self._unknown, self._named, strict=True)
        ]


def _flags(values: Sequence[Value]) -> tuple[list[bool], list[bool]]:
    return [x.known is None for x in values], [x.names is not None for x in values]


class Analysis:
    def __init__(self, links: Links, tied_levels: int = 0) -> None:
        #: `tied_levels` of the outermost loops are tied, whether or not their trips are known.
        self.links, self._tied_levels = links, tied_levels

    def run(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        values = dict(zip(graph.params, args, strict=True))
        rebuild.evaluate(graph.nodes, values, self._apply)
        return [values[output] for output in graph.outputs]

    def _apply(self, node: Expr, values: list[Value]) -> list[Value]:
        known = [x.known for x in values if x.known is not None]
        if len(known) == len(values):
            return [Value(x) for x in staging.reapply(node, known)]
        if isinstance(self.links, HostLinks):
            self.links.at(node)
        if node.op.control:
            return self._control(node, values)
        has_names = [is_inexact(x.dtype) and x.size > 0 for x in node.types]
        if not (any(has_names) and any(_flags(values)[1])):
            return [Value()] * len(node.types)
        if rule := RULES.get(node.op, elementwise if node.op.elementwise else None):
            return [Value(names=rule(self.links, node, values))]
        names = mixed(self.links, values, [x.shape for x in node.types])
        return [Value(names=x if flag else None) for x, flag in zip(names, has_names, strict=True)]

    def _control(self, node: Expr, values: list[Value]) -> list[Value]:
        unknown, named = (reached(node, flags) for flags in _flags(values))
        if all(unknown) and not any(named):
            return [Value()] * len(node.types)
        if node.op is prim.cond:
            index, branches = values[0].known, node.attrs["branches"]
            if index is None:
                return self._any_branch(node, values[1:])
            if not is_traced(index):
                return self.run(branches[min(max(int(index), 0), len(branches) - 1)], values[1:])
            return self._one_branch(
                index, branches, values[1:], _Layout(node.types, unknown, named)
            )
        if node.op not in (*LOOPS, prim.unwind):
            return self.run(node.attrs["body"], values)
        if isinstance(self.links, HostLinks):
            return _compiled(self.links, node, values, _Layout(node.types, unknown, named))
        return self.loop(node, values)

    def _carrying(self, run: Callable[[], list[Array]], state: Sequence[Array]) -> list[Array]:
        """`run()` in a branch or a body, followed by the links' state, which starts as `state`."""
        assert isinstance(self.links, StagedLinks)
        self.links.state = list(state)
        results = run()
        return [*results, *self.links.state]

    def _one_branch(
        self, index: Array, branches: Sequence[Graph], args: list[Value], layout: _Layout
    ) -> list[Value]:
        assert isinstance(self.links, StagedLinks)
        state = self.links.state

        def arm(branch: Graph) -> Callable[[], list[Array]]:
            return lambda: self._carrying(lambda: layout.packed(self.run(branch, args)), state)

        results = iter(staging.branch(index, list(map(arm, branches))))
        values, self.links.state = layout.unpacked(results), list(results)
        return values

    def _any_branch(self, node: Expr, args: list[Value]) -> list[Value]:
        """In a loop, a union of large arrays would cost too much. They go through each in turn."""
        in_loop, origins = isinstance(self.links, StagedLinks), passed_through(node, True)
        threaded = {
            i - 1: k for k, i in enumerate(origins) if in_loop and i and is_large(node.types[k])
        }
        was_uncertain, self.links.is_uncertain = self.links.is_uncertain, in_loop
        outcomes = []
        for branch in node.attrs["branches"]:
            outcomes.append(last := self.run(branch, args))
            args = [
                last[threaded[i]] if i in threaded and last[threaded[i]].names is not None else x
                for i, x in enumerate(args)
            ]
        self.links.is_uncertain = was_uncertain
        return [
            Value(
                names=column[-1].names
                if k in threaded.values()
                else self.links.union([x.names for x in column])
            )
            for k, column in enumerate(zip(*outcomes, strict=True))
        ]

    def loop(self, node: Expr, values: list[Value]) -> list[Value]:
        inner = Analysis(self.links, max(self._tied_levels - 1, 0))
        if node.op is prim.unwind:
            unwind = Unwind(**node.attrs)
            consts, state, fold = unwind.split(values[1:])
            states = inner._tied(unwind.stepping, consts + state)
            return _with_known(node, values, inner._tied(unwind.folding, consts + states + fold))
        loop = Loop.of(node.attrs)
        is_open = loop.length is None and settled(loop, _flags(values)[0])[loop.n_consts]
        if is_open or self._tied_levels:
            return _with_known(node, values, inner._tied(loop, values))
        return inner._followed(loop, values)

    def _tied(self, loop: Loop, values: list[Value]) -> list[Value]:
        consts, start, rows = loop.split(values)
        _, types, _ = loop.split(loop.body.in_types)
        _, named, _ = loop.split(settled(loop, _flags(values)[1]))
        same = unchanged_carries(loop)
        carries = [
            x
            if is_same
            else Value(names=self.links.fresh(t.shape) if flag and is_inexact(t.dtype) else None)
            for x, t, flag, is_same in zip(start, types, named, same, strict=True)
        ]
        rows = [
            Value(names=None if x.names is None else self.links.reduced(x.names, [0])) for x in rows
        ]
        ends, ys = loop.split_results(self.run(loop.body, consts + carries + rows))
        for carry, first, last, is_same in zip(carries, start, ends, same, strict=True):
            for names in (first.names, last.names):
                if not is_same and carry.names is not None and names is not None:
                    self.links.link(carry.names, names)
        stacks = [
            None
            if y.names is None
            else basic.broadcast(y.names, (loop.length or 0, *y.names.shape))
            for y in ys
        ]
        return carries + [Value(names=x) for x in stacks]

    @contextlib.contextmanager
    def _repeated(self, trips: int) -> Iterator[StagedLinks]:
        assert isinstance(self.links, StagedLinks)
        outer, self.links.repeats = self.links.repeats, self.links.repeats * trips
        yield self.links
        self.links.repeats = outer

    def _followed(self, loop: Loop, values: list[Value]) -> list[Value]:
        consts, start, xs = loop.split(values)
        _, types, row_types = loop.split(loop.body.in_types)
        flags = (loop.split(settled(loop, x))[1] for x in _flags(values))
        carried, of_rows = (
            _Layout(types, *flags),
            _Layout.of([x.with_shape((loop.length or 0, *x.shape)) for x in row_types], xs),
        )
        stacked = []

        def body(carry: list[Array], rows: list[Array]) -> list[Array]:
            remaining, ys = iter(carry), list[Array]()
            args = consts + carried.unpacked(remaining) + of_rows.unpacked(iter(rows))

            def trip() -> list[Array]:
                ends, others = loop.split_results(self.run(loop.body, args))
                stacked.append(_Layout.of(loop.split_results(loop.body.out_types)[1], others))
                ys.extend(stacked[0].packed(others))
                return carried.packed(ends)

            return self._carrying(trip, list(remaining)) + ys

        with self._repeated(loop.length or loop.most_trips or _GUESSED_TRIPS) as links:
            first = carried.packed(start) + links.state
            results = iter(staging.scan(body, first, of_rows.packed(xs), loop.length, loop.reverse))
        ends, links.state = carried.unpacked(results), list(itertools.islice(results, 3))
        return ends + stacked[0].unpacked(results)


def _with_known(node: Expr, values: list[Value], results: list[Value]) -> list[Value]:
    """`results`, with the contents of those that do not depend on any unknown operand."""
    if all(unknown := reached(node, _flags(values)[0])):
        return [x._replace(known=None) for x in results]
    pairs = zip(values, node.inputs, strict=True)
    contents = staging.reapply(
        node, [as_traced(basic.zeros(y.type)) if x.known is None else x.known for x, y in pairs]
    )
    return [
        x._replace(known=None) if flag else Value(y)
        for x, y, flag in zip(results, contents, unknown, strict=True)
    ]


def _compiled(host: HostLinks, node: Expr, values: list[Value], layout: _Layout) -> list[Value]:
    """Run an outermost loop as a program of its own, and take over its links."""

    def staged(room: int, tied_levels: int) -> tuple[staging.Closure, int]:
        made = []

        def program(_: list[Array]) -> list[Array]:
            made.append(links := StagedLinks(host.next_name, room))
            return layout.packed(Analysis(links, tied_levels).loop(node, values)) + links.state

        return staging.stage(program, []), made[0].estimate

    depth = sum(x.op.control for graph in graphs_in(node.attrs) for x in graph.walk()) + 1
    for tied_levels in range(depth + 1):
        is_last, count = tied_levels == depth, staged(0, tied_levels)[1]
        # The estimate may be far too high: it counts all branches, and the most trips.
        room = 0 if count > 50 * _MOST_LINKS and not is_last else min(max(count, 1), _MOST_LINKS)
        while room:
            graph, captures = staged(room, tied_levels)[0]
            *results, next_name, used, buffer = staging.call(prune(graph), captures)
            if (count := int(used)) <= room:
                host.next_name = int(next_name)
                host.link(*map(basic.operand, np.asarray(buffer)[:, :count]))
                return layout.unpacked(basic.operand(np.asarray(x)) for x in results)
            room = count if count <= _MOST_LINKS or is_last else 0
    raise AssertionError("With every loop tied, the second try has room.")
