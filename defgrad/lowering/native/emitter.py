"""Walking a graph in a kernel, and deciding where each value lives.

A small value is in registers. A large one stays a view or a formula until it must be stored, so a
chain of elementwise nodes fuses into the reduction or the write that ends it. A write is in place if
nothing needs the old array. Views and formulas that still read it are copied out first.

No memory is allocated while a kernel runs: each buffer has a fixed place in one scratch array.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from defgrad.ir import DType, Expr, Graph, Primitive, Type, prim
from defgrad.ir.control import LOOPS
from defgrad.ir.patterns import result_of
from defgrad.ir.ranges import Interval, ranges_in
from defgrad.ir.storage import WRITES, passed_through
from defgrad.lowering.native.code import Code
from defgrad.lowering.native.loops import SMALL, Cell
from defgrad.lowering.native.probe import Probe
from defgrad.lowering.native.scalars import Affine
from defgrad.lowering.native.schedule import scheduled
from defgrad.lowering.native.tensors import Buffer, Formula, Registers, Tensor, View, new_tag

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: `rule(frame, *tensors, **attrs)` for each primitive that a kernel can hold.
RULES: dict[Primitive, Callable[..., Any]] = {}

#: A formula that costs more than this for each element is stored, if it has several readers.
_CHEAP = 6
#: Any formula is stored once it is nested this deep, to bound the recursion.
_DEEPEST = 40
_ALIGNMENT = 64


def native(*ops: Primitive) -> Callable[[_Rule], _Rule]:
    """Register the native rule of the primitives."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


class Cells:
    """The home of a small array that changes."""

    def __init__(self, code: Code, type: Type) -> None:
        self._code, self._type = code, type
        self._cells = [Cell(code, type.dtype) for _ in range(type.size)]

    def get(self) -> Registers:
        return Registers(self._code, self._type, [cell.get() for cell in self._cells])

    def set(self, value: Tensor) -> Cells:
        for cell, element in zip(self._cells, Registers.of(value).elements, strict=True):
            cell.set(element)
        return self


#: Where a graph leaves one of its results.
Home: TypeAlias = Cells | View


def contents(home: Home) -> Tensor:
    return home.get() if isinstance(home, Cells) else home


@dataclasses.dataclass
class Resources:
    """What all the graphs of one kernel share."""

    code: Code
    #: The address of the scratch array, and how many of its bytes are taken.
    scratch: str
    scratch_bytes: int
    #: `fail(status code, details)` leaves the kernel.
    fail: Callable[[int, Sequence[Any]], None]
    codes: Mapping[tuple[prim.Failure, tuple[DType, ...]], int]
    #: Leaves the kernel if Ctrl-C has been pressed, or is `None` if the kernel ends soon anyway.
    poll: Callable[[], None] | None
    probe: Probe | None
    #: The node whose code is being written.
    node: Expr | None = None

    def mark(self, graph: Graph | None) -> None:
        """In a profile, tell the sampler that the time from here on is that of `graph`."""
        if self.probe:
            self.code.outside["@region = external global i32"] = None
            number = 0 if graph is None else self.probe.region_of(graph)
            self.code.do(f"store volatile i32 {number}, ptr @region")

    def allocate(self, type: Type) -> View:
        if type.size <= SMALL:
            return View.on_stack(self.code, type)
        address = f"getelementptr inbounds i8, ptr {self.scratch}, i64 {self.scratch_bytes}"
        self.scratch_bytes += -(-type.nbytes // _ALIGNMENT) * _ALIGNMENT
        if self.probe:
            self.probe.scratch[self.node] += type.nbytes
        buffer = Buffer(self.code.at_entry(address), type.size, new_tag(self.code))
        return View.whole(self.code, type, buffer)


def _earlier_versions(node: Expr) -> Iterable[tuple[Expr, int]]:
    """`node`, and the values that become it in place."""
    while True:
        yield (result := result_of(node))
        whole, index = result
        if whole.op in WRITES or whole.op is prim.reshape:
            node = whole.inputs[0]
        elif whole.op in LOOPS and index < whole.attrs.get("n_carry", len(whole.types)):
            node = whole.inputs[whole.attrs["n_consts"] + index]
        elif whole.op is prim.cond and (position := passed_through(whole, True)[index]) is not None:
            node = whole.inputs[position]
        else:
            return


class Frame:
    """One graph, while its code is written."""

    def __init__(
        self,
        shared: Resources,
        graph: Graph,
        args: Sequence[Tensor],
        given: tuple[Interval, ...],
        owned: Iterable[Home | None] = (),
    ) -> None:
        """The parameters lie in the ranges `given`. The graph may overwrite what is `owned`."""
        self.shared, self.code, self._graph = shared, shared.code, graph
        self.ranges = ranges_in(graph, given)
        #: The node whose rule is running.
        self.node: Expr
        self._owned = {home.buffer for home in owned if isinstance(home, View)}
        operands = (x for node in graph.nodes if node.op is not prim.get for x in node.inputs)
        self._uses = collections.Counter([*operands, *graph.outputs])
        self._results: dict[Expr, list[Expr]] = collections.defaultdict(list)
        for node in graph.nodes:
            self._results[result_of(node)[0]] += [] if node.op.multiple else [node]
        #: The values that are still needed.
        self._values: dict[Expr, Tensor] = {}
        #: For a result that will end up in an empty home: that home's memory.
        self._destinations: dict[tuple[Expr, int], Buffer] = {}
        self._released: set[int] = set()
        for param, arg in zip(graph.params, args, strict=True):
            self._define(param, arg)

    def _define(self, node: Expr, value: Tensor) -> None:
        if not self._uses[node]:
            return
        if node.type.size <= SMALL:
            elements = Registers.of(value).elements
            bounded = [x.within(*self.ranges[node]) if type(x) is Affine else x for x in elements]
            value = Registers(self.code, node.type, bounded)
        elif isinstance(value, Formula):
            if value.depth > _DEEPEST or (self._uses[node] > 1 and value.cost > _CHEAP):
                value = self.copied(value, result_of(node))
        self._values[node] = value

    def operand(self, position: int) -> Tensor:
        """An operand of the node. Taking another one may move it."""
        return self._values[self.node.inputs[position]]

    def _release(self, position: int) -> None:
        if position not in self._released:
            self._released.add(position)
            self._uses[x := self.node.inputs[position]] -= 1
            if not self._uses[x]:
                del self._values[x]

    def allocate(self, type: Type, result: tuple[Expr, int] | None = None) -> View:
        """New memory. If it is for that result of a node, it may be where the result must go."""
        buffer = self._destinations.get(result) if result else None
        if buffer is None or buffer in self._owned or buffer.size != type.size:
            buffer = self.shared.allocate(type).buffer
        self._owned.add(buffer)
        return View.whole(self.code, type, buffer)

    def output(self, index: int = 0) -> View:
        """New memory for a result of the node."""
        return self.allocate(self.node.types[index], (self.node, index))

    def copied(self, x: Tensor, result: tuple[Expr, int] | None = None) -> View:
        return self.allocate(x.type, result).filled(x)

    def reusable(self, x: Tensor) -> Tensor:
        """`x`, in a form whose elements are cheap to read many times."""
        return self.copied(x) if x.cost > 2 else x

    def addressable(self, x: Tensor) -> Tensor:
        """`x`, in a form that is cheap to read many times inside a loop."""
        return x.addressable() if isinstance(x, Registers) and x.elements else self.reusable(x)

    def _in_the_way(self, position: int, sparing: int | None) -> list[Expr] | None:
        """The values to copy before an operand is overwritten, or `None` to copy the operand."""
        x, value = self.node.inputs[position], self.operand(position)
        if not (isinstance(value, View) and value.is_whole and value.buffer in self._owned):
            return None
        spared = None if sparing is None else self.node.inputs[sparing]
        readers = [
            node
            for node, other in self._values.items()
            if value.buffer in other.reads and self._uses[node] > (node is x or node is spared)
        ]
        return readers if sum(node.type.size for node in readers) < x.type.size else None

    def can_take(self, position: int) -> bool:
        return self._in_the_way(position, None) is not None

    def take(self, position: int, index: int = 0, sparing: int | None = None) -> View:
        """Memory that holds an operand, for the node to turn into that result.

        The operand `sparing` may go on reading it.
        """
        value, readers = self.operand(position), self._in_the_way(position, sparing)
        if readers is None:
            value = self.copied(value, (self.node, index))
        for node in readers or ():
            self._values[node] = self.copied(self._values[node])
        self._release(position)
        assert isinstance(value, View)
        return value

    def write(self, target: View, source: Tensor) -> None:
        if target.buffer not in source.reads:
            target.filled(source)
        elif not target.try_to_fill(source):
            target.filled(self.copied(source))

    def _deliver(self, homes: Sequence[Home | None]) -> None:
        pending: list[tuple[View, Tensor]] = []
        for home, output in zip(homes, self._graph.outputs, strict=True):
            value = self._values[output]
            if isinstance(home, Cells):
                home.set(value)
            elif home is not None and not (home.is_whole and home.is_same(value)):
                pending.append((home, value))
        while pending:
            blocking = [
                [j for j, (_, x) in enumerate(pending) if j != i and home.buffer in x.reads]
                for i, (home, _) in enumerate(pending)
            ]
            first = min(range(len(pending)), key=lambda i: len(blocking[i]))
            for j in blocking[first]:
                pending[j] = (
                    pending[j][0],
                    self.shared.allocate(pending[j][1].type).filled(pending[j][1]),
                )
            self._destinations.clear()
            self.write(*pending.pop(first))

    def run(self, homes: Sequence[Home | None]) -> None:
        """Write the graph's code, which leaves each output in its home, if it has one."""
        for home, output in zip(homes, self._graph.outputs, strict=True):
            if isinstance(home, View) and home.is_whole and home.type.size > SMALL:
                self._destinations.update(dict.fromkeys(_earlier_versions(output), home.buffer))
        for node in scheduled(self._graph):
            self.node, self.shared.node, self._released = node, node, set()
            operands = [self._values[x] for x in node.inputs]
            if node.op in LOOPS:
                self.shared.mark(node.attrs["body"])
            if node.op.multiple or node.op.control or node.type.size:
                results = RULES[node.op](self, *operands, **node.attrs)
            else:
                results = Registers(self.code, node.type, [])
            if node.op.control:
                self.shared.mark(self._graph)
            for position in range(len(operands)):
                self._release(position)
            for x in self._results[node]:
                self._define(x, results[x.attrs["index"]] if node.op.multiple else results)
        self._deliver(homes)
