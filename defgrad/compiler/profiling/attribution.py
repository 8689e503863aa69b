"""From the instructions that XLA ran to the nodes of our graph, and so to source lines."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.costs import effort_of, repeats
from defgrad.ir.expr import graphs_in
from defgrad.ir.patterns import result_of
from defgrad.ir.storage import updated_outputs
from defgrad.lowering.instructions import Instruction
from defgrad.lowering.native.probe import Probe
from defgrad.source import Source

#: An amount for each line. What belongs to no line is under `None`.
Shares: TypeAlias = dict[Source | None, float]

#: With fewer samples than this, a kernel's time is shared out by the estimates alone.
_FEWEST_SAMPLES = 20
_CONTROL = ("while", "conditional", "call")
_WITHOUT_MEMORY = (
    *(*_CONTROL, "parameter", "constant"),
    *("tuple", "get-tuple-element", "bitcast", "opt-barrier"),
)


def _add(total: Shares, shares: Mapping[Source | None, float], amount: float) -> None:
    """Add `amount` to `total`, in the proportions of `shares`."""
    whole = sum(shares.values())
    for source, share in shares.items() if whole else [(None, 1.0)]:
        total[source] = total.get(source, 0.0) + amount * share / (whole or 1)


class Attribution:
    def __init__(self, graph: Graph, instructions: Mapping[str, Instruction], probe: Probe) -> None:
        self._instructions, self._probe = instructions, probe
        #: How often each node may run in one call.
        self._runs = {node: count for x, count in repeats(graph) for node in x.nodes}
        #: Each node's line or, if the optimiser gave it none, that of a node which reads it.
        self._lines: dict[Expr | None, Source | None] = {}
        for node in reversed(self._runs):
            self._lines[node] = node.source or self._lines.get(node)
            self._lines.update(
                (x, self._lines[node]) for x in node.inputs if not self._lines.get(x)
            )
        #: For each instruction, the node that it was lowered from or, failing that, an operand's.
        self._nodes: dict[str, Expr | None] = {}
        for name, x in instructions.items():
            others = (self._nodes[other] for other in (*x.inside[-1:], *x.operands))
            found = probe.tagged(x.scopes) or next(filter(None, others), None)
            self._nodes[name] = None if x.opcode == "tuple" or self._is_filling(name) else found
        # XLA shares constants between lines. So the zeros of a tape go with what reads them.
        for name, x in reversed(list(instructions.items())):
            for operand in x.operands:
                self._nodes[operand] = self._nodes[operand] or self._nodes[name]

    def _is_filling(self, name: str) -> bool:
        """Whether it only spreads a constant."""
        x = self._instructions[name]
        if x.opcode == "fusion":
            opcodes = {self._instructions[inner].opcode for inner in x.inside}
            only_spreads = opcodes <= {"parameter", "constant", "broadcast"}
            return only_spreads and all(map(self._is_filling, x.operands))
        return x.opcode == "constant"

    def _within(self, name: str) -> Iterator[str]:
        pending = list(self._instructions[name].inside)
        while pending:
            yield (inner := pending.pop())
            pending += self._instructions[inner].inside

    def _efforts(self, nodes: list[Expr]) -> Shares:
        efforts: Shares = collections.defaultdict(float)
        for node in nodes:
            effort = 1 if node.op.control else effort_of(node)
            efforts[self._lines.get(node)] += (effort + 1e-3) * self._runs.get(node, 1)
        return efforts

    def _in_kernel(self, kernel: Expr) -> Shares:
        nodes = [kernel, *kernel.attrs["body"].walk()]
        graphs = {id(x): x for node in nodes for x in graphs_in(node.attrs)}.values()
        if sum(map(self._probe.samples_in, graphs)) < _FEWEST_SAMPLES:
            return self._efforts(nodes[1:])
        shares: Shares = {}
        for graph in graphs:
            efforts = self._efforts(list(graph.nodes) or [kernel])
            _add(shares, efforts, self._probe.samples_in(graph))
        return shares

    def _kernel_of(self, name: str) -> Expr | None:
        node = self._nodes[name]
        is_call = self._instructions[name].opcode == "custom-call"
        return node if is_call and node is not None and node.op is prim.kernel else None

    def _shares(self, name: str) -> Shares:
        if kernel := self._kernel_of(name):
            return self._in_kernel(kernel)
        within = () if self._is_filling(name) else self._within(name)
        fused = (self._probe.tagged(self._instructions[x].scopes) for x in within)
        return self._efforts(list(filter(None, {self._nodes[name], *fused})))

    def seconds(self, measured: Mapping[str, float], whole: float) -> Shares:
        """`whole`, shared among the lines as the `measured` times of instructions are."""
        found: Shares = {}
        for name, seconds in measured.items():
            # The time of a loop includes that of its instructions, where those were timed too.
            if not any(x in measured for x in self._within(name)):
                _add(found, self._shares(name), seconds)
        total: Shares = {}
        _add(total, found or self._efforts(list(self._runs)), whole)
        return total

    def nbytes(self) -> Shares:
        """The memory of the results that are stored. One in a loop counts once."""
        total: Shares = collections.defaultdict(float)
        parents = [name for name, x in self._instructions.items() if x.opcode not in _CONTROL]
        fused = {inner for name in parents for inner in self._instructions[name].inside}
        for name, x in self._instructions.items():
            opcodes = {x.opcode, *(self._instructions[inner].opcode for inner in x.inside)}
            if kernel := self._kernel_of(name):
                body = kernel.attrs["body"]
                in_place = set(updated_outputs(body).values())
                for k, output in enumerate(body.outputs):
                    total[result_of(output)[0].source] += output.type.nbytes * (k not in in_place)
            elif not (
                name in fused or x.opcode in _WITHOUT_MEMORY or "dynamic-update-slice" in opcodes
            ):
                total[self._lines.get(self._nodes[name])] += x.nbytes
        for node, nbytes in self._probe.scratch.items():
            total[self._lines.get(node)] += nbytes
        return total
