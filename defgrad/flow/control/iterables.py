"""What a `for` statement iterates over, in a form that a traced counter can index."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from defgrad.errors import ArgumentError, DTypeError
from defgrad.flow.mutation import uses
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.subscripts import is_table, subscripted
from defgrad.ir import prim
from defgrad.ir.types import INT64, is_integer
from defgrad.ops.core import basic, elementwise
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded
from defgrad.ops.interop.syntax import on_numbers
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind
from defgrad.tracer.intake import StandIn, is_array
from defgrad.tracer.scope import state

_CHOICES = (itertools.combinations, itertools.combinations_with_replacement, itertools.permutations)
_ITERATIONS = (
    *(range, zip, enumerate, reversed, np.ndindex),
    *(itertools.count, itertools.product, itertools.pairwise, *_CHOICES),
)
#: A table of the positions that `combinations` and its kin choose has at most this many rows.
_MOST_CHOICES = 2**22


@dataclasses.dataclass(frozen=True)
class Indexed:
    """An iterable whose items can be had from a traced position."""

    #: `None` if it has no end.
    length: int | Array | None
    item: Callable[[Any], Any]
    #: Makes the iterator that Python would use.
    python: Callable[[], Any]
    traced: bool

    def __iter__(self) -> Iterator[Any]:
        items: Iterable[Any] = self.python()
        return iter(items)


def counted(start: Any, step: Any, position: Any) -> Any:
    """`start + step * position`, without needless nodes."""
    is_number = all(not isinstance(x, Array) or x._weak for x in (start, step))
    # Strong operands, since an item of a range needs no test for overflow.
    start, step, position = (
        x._detached(weak=False) if isinstance(x, Array) and x.dtype == INT64 else x
        for x in (start, step, position)
    )
    offset = position if isinstance(step, int) and step == 1 else step * position
    item = offset if isinstance(start, int) and start == 0 else start + offset
    return item._detached(weak=True) if isinstance(item, Array) and is_number else item


def _python_int(bound: Any) -> Any:
    if not is_traced(bound):
        return range(bound).stop
    if bound.shape or not (is_integer(bound.dtype) or bound.dtype == bool):
        raise DTypeError(f"`range` takes integers, not {bound._type}. Convert with `int(...)`.")
    return basic.cast(bound, INT64)._detached(weak=True)


def _traced_range(*bounds: Any) -> Indexed:
    start, stop, step = map(_python_int, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    require(basic.operand(step != 0), ArgumentError, "The step of `range` must not be zero.")
    span = stop if isinstance(start, int) and start == 0 else stop - start
    length = span if isinstance(step, int) and step == 1 else -(-span // step)
    return Indexed(length, functools.partial(counted, start, step), lambda: range(*bounds), True)


def _row(x: Any, position: Any) -> Any:
    return (x if isinstance(position, int) else subscripted(x))[position]


def indexed(x: Any) -> Indexed | None:
    x = x._iterated() if isinstance(x, StandIn) else x
    if isinstance(x, Indexed):
        return x
    if isinstance(x, range):
        return Indexed(len(x), functools.partial(counted, x.start, x.step), lambda: x, False)
    if isinstance(x, GrowingList):
        return Indexed(x.length, x.looped_row, lambda: x, is_traced(x.length) or len(x) > 2)
    if type(x) in (list, tuple) and is_table(x):
        return Indexed(len(x), lambda i: _row(x, i), lambda: x, False)
    if isinstance(x, Padded):
        return Indexed(x.shape[0], lambda i: _row(x, i), lambda: x, True)
    if isinstance(x, Array | np.ndarray) and is_array(x):
        return Indexed(len(x), lambda i: _row(x, i), lambda: x, is_traced(x))
    return None


def _zipped(parts: list[Indexed], python: Callable[[], Iterable[Any]], strict: bool) -> Any:
    lengths = [part.length for part in parts if part.length is not None]
    known = [length for length in lengths if isinstance(length, int)]
    if strict and (len(known) < len(parts) or len(set(known)) > 1):
        return python()
    length: Any = min(known, default=None)
    for traced in lengths:
        if isinstance(traced, Array):
            length = traced if length is None else on_numbers(elementwise.minimum, length, traced)
    traced_items = any(part.traced for part in parts)
    return Indexed(length, lambda i: tuple(part.item(i) for part in parts), python, traced_items)


def _multiplied(parts: list[Indexed], python: Callable[[], Any]) -> Any:
    """`itertools.product`."""
    lengths = [part.length for part in parts if isinstance(part.length, int)]
    if len(lengths) < len(parts) or not 0 < math.prod(lengths) < 2**62:
        return python()

    def item(position: Any) -> tuple[Any, ...]:
        digits, rest = [], basic.operand(position, INT64)
        for length in map(basic.operand, lengths[:0:-1]):
            digits.append(bind(prim.rem, rest, length))
            rest = bind(prim.div, rest, length)
        pairs = zip(parts, [rest, *digits[::-1]], strict=True)
        return tuple(part.item(digit._detached(weak=True)) for part, digit in pairs)

    return Indexed(math.prod(lengths), item, python, False)


def _chosen(function: Any, pool: Indexed, size: Any, python: Callable[[], Any]) -> Any:
    """`itertools.combinations` and its kin, by a table of the positions that they choose."""
    if not (isinstance(pool.length, int) and type(size) is int and 0 < size < 8):
        return python()
    if pool.length**size > _MOST_CHOICES * size:
        return python()
    table = np.array(list(function(range(pool.length), size)), INT64)

    def item(position: Any) -> tuple[Any, ...]:
        row = _row(table, position)
        return tuple(pool.item(row[k]._detached(weak=True)) for k in range(size))

    return Indexed(len(table), item, python, False)


def _pooled(x: Any) -> Indexed | None:
    """The items that `x` has now, as `itertools` takes them. Rows would stay views of an array."""
    is_copied = isinstance(x, list | GrowingList) or (is_array(x) and np.ndim(x) == 1)
    return indexed(x.copy() if is_copied else x)


def _from_itertools(function: Any, args: Any, kwargs: Any, python: Callable[[], Any]) -> Any:
    if function is np.ndindex:
        sizes = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
        if (
            not sizes
            or kwargs
            or not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes)
        ):
            return python()
        function, args = itertools.product, list(map(range, sizes))
    if function is itertools.product:
        parts = [_pooled(x) for x in args] * kwargs.get("repeat", 1)
        known = [part for part in parts if part is not None]
        return _multiplied(known, python) if known and len(known) == len(parts) else python()
    if (
        kwargs
        or not args
        or (pool := (_pooled if function in _CHOICES else indexed)(args[0])) is None
    ):
        return python()
    if function in _CHOICES:
        return _chosen(function, pool, args[1] if len(args) == 2 else None, python)
    # `pairwise` keeps an item from the trip before, which only a `range` cannot change meanwhile.
    if not isinstance(args[0], range | tuple) or not isinstance(pool.length, int):
        return python()
    return Indexed(
        max(pool.length - 1, 0), lambda i: (pool.item(i), pool.item(i + 1)), python, False
    )


def iterable(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call in the head of a `for`. Those of the built-in kinds of iteration stay indexable."""
    if state.scope is None or not any(function is kind for kind in _ITERATIONS):
        return function(*(x.python() if isinstance(x, Indexed) else x for x in args), **kwargs)
    for argument in args:
        uses.used(argument)
    if function is range and any(map(is_traced, args)) and len(args) <= 3:
        return _traced_range(*args)
    python: Callable[[], Any] = functools.partial(function, *args, **kwargs)
    if function is itertools.count and not kwargs:
        start, step = args[0] if args else 0, args[1] if len(args) > 1 else 1
        return Indexed(None, functools.partial(counted, start, step), python, False)
    if function not in (range, zip, enumerate, reversed, itertools.count):
        return _from_itertools(function, args, kwargs, python)
    if function is zip or function is enumerate or function is reversed:
        parts = [indexed(arg) for arg in (args if function is zip else args[:1])]
        known = [part for part in parts if part is not None]
        if function is reversed and isinstance(args[0], Indexed):
            python = lambda: reversed(args[0].python())  # noqa: E731
        if not known or len(known) < len(parts):
            return python()
        if function is zip:
            return _zipped(known, python, kwargs.get("strict", False))
        inner = known[0]
        if function is enumerate:
            first = args[1] if len(args) > 1 else kwargs.get("start", 0)
            return dataclasses.replace(
                inner, item=lambda i: (counted(first, 1, i), inner.item(i)), python=python
            )
        if (length := inner.length) is not None:
            return dataclasses.replace(
                inner, item=lambda i: inner.item(length - 1 - i), python=python
            )
    return python()
