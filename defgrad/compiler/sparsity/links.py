"""The record of what depends on what, element by element.

An element that depends on the input has a *name*, a positive integer, and any other has 0. The input's
elements are named from 1. Moving an element moves its name. Combining elements makes a new name, with
a *link* to each of theirs. So a sum of `n` elements costs `n` links, however many read it afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.ir import Expr, Shape, Type, prim
from defgrad.ir.types import INT32
from defgrad.ops.core import basic
from defgrad.source import Source
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.lifting import as_traced


class Value(NamedTuple):
    """What the analysis has of an array. At most one of the two is there."""

    #: The contents, if constants alone decide them.
    known: Array | None = None
    names: Array | None = None


def nameless(shape: Shape) -> Array:
    return basic.zeros(Type(shape, INT32))


class Links:
    #: In a branch that may not run, a write to a large array keeps what the place depended on.
    is_uncertain = False

    def fresh(self, shape: Shape) -> Array:
        """New names."""
        raise NotImplementedError

    def link(self, readers: Array, names: Array) -> None:
        """Each of `readers` depends on the name in the same place."""
        raise NotImplementedError

    def union(self, parts: Sequence[Array | None]) -> Array | None:
        distinct = list({id(x._value): x for x in parts if x is not None}.values())
        if len(distinct) < 2:
            return distinct[0] if distinct else None
        names = self.fresh(distinct[0].shape)
        for part in distinct:
            self.link(names, part)
        return names

    def reduced(self, names: Array, axes: Sequence[int]) -> Array:
        """The union along `axes`."""
        shape = [names.shape[i] for i in basic.other_axes(names.ndim, axes)]
        if basic.count_along(names.shape, axes) == 1:
            return basic.reshape(names, shape)
        whole = self.fresh(tuple(shape))
        self.link(basic.unreduce(whole, names.shape, axes), names)
        return whole

    def blurred(self, names: Array, axes: Sequence[int]) -> Array:
        """That union, in each place along them."""
        return basic.unreduce(self.reduced(names, axes), names.shape, axes)


class HostLinks(Links):
    """Outside loops, where names are concrete."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.next_name, self.count = inputs, inputs + 1, 0
        self.readers: list[NDArray[Any]] = []
        self.targets: list[NDArray[Any]] = []
        #: The first name that each line of the user's made, and that line.
        self.lines: list[tuple[int, Source | None]] = []

    def at(self, node: Expr) -> None:
        """The next names are for the results of `node`."""
        self.lines.append((self.next_name, node.source))

    def fresh(self, shape: Shape) -> Array:
        first, self.next_name = self.next_name, self.next_name + math.prod(shape)
        return basic.operand(np.arange(first, self.next_name, dtype=np.int32).reshape(shape))

    def link(self, readers: Array, names: Array) -> None:
        left, right = np.asarray(readers), np.asarray(names)
        is_real = (left != 0) & (right != 0)
        self.readers.append(left[is_real])
        self.targets.append(right[is_real])
        self.count += len(self.targets[-1])


class StagedLinks(Links):
    """In a loop, which is compiled to write its links to a buffer. Its control flow carries `state`."""

    def __init__(self, next_name: int, room: int) -> None:
        counters = [basic.operand(next_name, INT32), basic.operand(0)]
        #: The next name, the number of links, and the buffer.
        self.state = list(map(as_traced, [*counters, nameless((2, room))]))
        #: A guess at the number of links, and at how often the running code is repeated.
        self.estimate, self.repeats = 0, 1

    def fresh(self, shape: Shape) -> Array:
        first, count = self.state[0], math.prod(shape)
        self.state[0] = first + count
        return first + basic.reshape(basic.iota((count,), 0, INT32), shape)

    def link(self, readers: Array, names: Array) -> None:
        _, count, buffer = self.state
        self.estimate += self.repeats * names.size
        if 0 < names.size <= buffer.shape[1]:
            pairs = basic.stack([basic.flat(readers), basic.flat(names)])
            buffer = bind(prim.dynamic_update_slice, buffer, pairs, count, axes=(1,))
        self.state[1:] = count + names.size, buffer
