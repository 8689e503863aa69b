"""Branches, loops and checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from defgrad.ir import Graph, prim
from defgrad.ir.control import Loop
from defgrad.ir.duration import is_long
from defgrad.ir.ranges import ranges_inside
from defgrad.ir.storage import origins, passed_through
from defgrad.ir.types import INT64
from defgrad.lowering.native.emitter import Cells, Frame, Home, contents, native
from defgrad.lowering.native.loops import SMALL, Position, count, each, repeat, when
from defgrad.lowering.native.rules.reduction import all_of
from defgrad.lowering.native.scalars import Affine, constant, convert
from defgrad.lowering.native.tensors import Registers, Tensor, View, row


@native(prim.cond)
def _cond(frame: Frame, index: Tensor, *_: Tensor, branches: tuple[Graph, ...]) -> list[Tensor]:
    node, code, unchanged = frame.node, frame.code, passed_through(frame.node)
    homes: list[Home | None] = []
    taken: dict[int, View] = {}
    for k, type in enumerate(node.types):
        # A result takes over the memory of an operand that some branch only updates or passes on.
        sources = (1 + i for x in branches if (i := origins(x, True)[k]) is not None)
        if unchanged[k] is not None:
            homes.append(None)
        elif type.size <= SMALL:
            homes.append(Cells(code, type))
        elif source := next((i for i in sources if i not in taken and frame.can_take(i)), 0):
            homes.append(taken.setdefault(source, frame.take(source, k)))
        else:
            homes.append(frame.output(k))
    # An operand that is also a result must outlive the branch, so it cannot be one that was taken.
    args = [taken[i] if i in taken else frame.operand(i) for i in range(1, len(node.inputs))]
    kept = {i: _kept(frame, args[i - 1], i in taken) for i in unchanged if i is not None}

    labels, after = [code.label() for _ in branches], code.label()
    which = convert(index.at(()), INT64).greatest(0)
    cases = " ".join(f"i64 {i}, label %{label}" for i, label in enumerate(labels[:-1]))
    code.do(f"switch {which.typed}, label %{labels[-1]} [{cases}]")
    for label, branch in zip(labels, branches, strict=True):
        code.start(label)
        with code.scope():
            given = ranges_inside(node, frame.ranges)
            frame.shared.mark(branch)
            Frame(frame.shared, branch, args, given, taken.values()).run(homes)
        code.jump(after)
    code.start(after)
    return [
        kept[i or 0] if x is None else contents(x) for x, i in zip(homes, unchanged, strict=True)
    ]


def _kept(frame: Frame, x: Tensor, is_overwritten: bool) -> Tensor:
    return frame.copied(x) if is_overwritten else x


class _Looping:
    """The state of a loop. A carry that no trip changes has no home, and is read as a const is."""

    def __init__(self, frame: Frame, loop: Loop) -> None:
        self._frame, self._loop, node = frame, loop, frame.node
        consts, carries, rows = loop.split(range(len(node.inputs)))
        self.homes: list[Home | None] = []
        for k, (i, same) in enumerate(zip(carries, passed_through(node), strict=False)):
            if same is not None:
                self.homes.append(None)
            elif node.types[k].size <= SMALL:
                self.homes.append(Cells(frame.code, node.types[k]).set(frame.operand(i)))
            else:
                self.homes.append(frame.take(i, k))
        self._consts = [frame.reusable(frame.operand(i)) for i in consts]
        pairs = zip(carries, self.homes, strict=True)
        self._fixed = {i: frame.reusable(frame.operand(i)) for i, home in pairs if home is None}
        self._carries = carries
        self.rows = [frame.addressable(frame.operand(i)) for i in rows]
        self._given = ranges_inside(node, frame.ranges)
        self._polls = frame.shared.poll is not None and is_long(node, frame.ranges)

    def carries(self) -> list[Tensor]:
        pairs = zip(self._carries, self.homes, strict=True)
        return [self._fixed[i] if home is None else contents(home) for i, home in pairs]

    def trip(self, rows: Sequence[Tensor] = (), stacked: Sequence[Home] = ()) -> None:
        shared, args = self._frame.shared, [*self._consts, *self.carries(), *rows]
        if self._polls and shared.poll:
            shared.poll()
        Frame(shared, self._loop.body, args, self._given, self.homes).run([*self.homes, *stacked])


@native(prim.while_loop)
def _while(frame: Frame, *_: Tensor, **attrs: Any) -> list[Tensor]:
    state = _Looping(frame, Loop.of(attrs))

    def trip() -> Any:
        state.trip()
        return state.carries()[0].at(())

    repeat(state.carries()[0].at(()), trip)
    return state.carries()


@native(prim.scan)
def _scan(frame: Frame, *_: Tensor, **attrs: Any) -> list[Tensor]:
    loop = Loop.of(attrs)
    state, length = _Looping(frame, loop), loop.length or 0
    stacks = [frame.output(k) for k in range(loop.n_carry, len(frame.node.types))]

    def trip(i: Affine) -> None:
        i = length - 1 - i if loop.reverse else i
        rows = [row(x, i) if x.type.size else _empty_row(x) for x in state.rows]
        places = [row(stack, i) for stack in stacks]
        state.trip(rows, [View.whole(frame.code, x.type, x.as_buffer()) for x in places])

    count(constant(frame.code, 0), length, trip)
    return [*state.carries(), *stacks]


def _empty_row(x: Tensor) -> Tensor:
    return Registers(x.code, x.type.with_shape(x.shape[1:]), [])


@native(prim.check)
def _check(frame: Frame, pred: Tensor, *details: Tensor, failure: prim.Failure) -> Sequence[Tensor]:
    number = frame.shared.codes[failure, tuple(x.dtype for x in details)]

    def report(position: Position) -> None:
        with when(~pred.at(position), is_rare=True):
            frame.shared.fail(number, [x.at(position) for x in details])

    if pred.type.size == 1:
        each(frame.code, pred.shape, report)
    elif (holds := all_of(pred)).value is not np.True_:
        with when(~holds, is_rare=True):
            each(frame.code, pred.shape, report)
    return ()


@native(prim.poll)
def _poll(frame: Frame) -> Sequence[Tensor]:
    assert frame.shared.poll is not None
    frame.shared.poll()
    return ()
