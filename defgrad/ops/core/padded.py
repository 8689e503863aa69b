"""Arrays whose lengths depend on the data, such as `x[:i]` and `x[mask]`.

A `Padded` array holds an ordinary one of the largest shape that it can have, and a traced length for
each axis that may be shorter. The padding holds anything, so each operation needs a rule that keeps
it out of the result. `ops/lengths` has the rules, and any other use raises.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from defgrad.errors import ShapeError, TraceError
from defgrad.ir import DType, Expr, Shape, Type
from defgrad.ir.expr import clock
from defgrad.ir.types import BOOL, INT64
from defgrad.ops.core import basic
from defgrad.ops.core.effects import limit, require
from defgrad.source import user_source
from defgrad.tracer import aliasing, extents, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.assumptions import may_assume
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import from_foreign
from defgrad.tracer.placeholders import placeholder
from defgrad.tracer.scope import Scope, active_scope, state, traced_state

#: An int, or a traced int64 scalar.
Length: TypeAlias = Any

_MOST_UNPACKED = 4
_MISMATCH = "Arrays of the lengths {} and {} do not match."


class Unreadable(aliasing.Alias):
    """The alias of an array that has no node of its own, which makes every direct use refuse."""

    __slots__ = ()

    def resolve(self, x: Any) -> NoReturn:
        x.refuse()
        raise AssertionError


class TracedShape(tuple[Any, ...]):
    """The shape of a padded array. Whether it equals another may be known only at run time."""

    __slots__ = ()
    # `tree` rebuilds it as it does a named tuple.
    _fields, _make = (), tuple
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(other) != len(self):
            return False
        tests = [a == b for a, b in zip(self, other, strict=True) if not is_same(a, b)]
        if not all(test for test in tests if not is_traced(test)):
            return False
        return functools.reduce(operator.and_, tests, True)

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True


class Padded(Array):
    """The first `lengths[axis]` elements of `data` along each axis."""

    __slots__ = ("_data", "_lengths", "_source", "viewed")

    def __init__(self, data: Array, lengths: Sequence[Length]) -> None:
        self._data, self._lengths, self._source = data, tuple(lengths), user_source()
        self._value, self._scope, self._weak, self._sole = None, None, False, False
        self._born, self._alias = next(clock), Unreadable()
        #: For a view: the array that it is a view of, how to read it, and how to write it.
        self.viewed: tuple[Array, Callable[[], Array], Callable[[Array], None]] | None = None

    def refuse(self, name: str | None = None) -> NoReturn:
        for length in self.lengths:
            if is_traced(length):
                specialise_on(length)
        user = f"this call of `{name}`" if name else "this operation"
        made = f" It was made at {self._source.quote()}" if self._source else ""
        raise TraceError(
            f"The length of this array depends on the data, which {user} does not support. "
            "Keep all the elements and neutralise the others:\n"
            f"    dg.where(mask, x, 0)   instead of  x[mask]\n{made}"
        )

    @property
    def data(self) -> Array:
        return data_of(self.viewed[1]()) if self.viewed else self._data

    @property
    def lengths(self) -> tuple[Length, ...]:
        return self._lengths

    @property
    def bounds(self) -> Shape:
        """The shape of `data`."""
        return self._data.shape

    def _handles(self) -> list[Array]:
        base = self.viewed[0]._handles() if self.viewed else []
        return [self._data, *base, *(n for n in self._lengths if isinstance(n, Array))]

    def overwrite(self, data: Array) -> None:
        """Give this array, and the one that it is a view of, new contents."""
        if self.viewed:
            self.viewed[2](Padded(data, self.lengths))
        else:
            aliasing.overwrite(self._data, data)

    @property
    def _type(self) -> Type:  # type: ignore[override]
        self.refuse()

    @property
    def shape(self) -> Shape:
        return TracedShape(n._detached(weak=True) if is_traced(n) else n for n in self.lengths)

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._lengths)

    @property
    def size(self) -> int:
        return functools.reduce(operator.mul, self.shape)

    def _detached(self, weak: bool | None = None) -> Array:
        return Padded(self.data._detached(), self.lengths)

    def _opened(self) -> Any:
        return Opened(filled(self, 0), traced_lengths(self))

    def _unpadded(self, fill: Any) -> Array:
        return filled(self, fill)

    def __len__(self) -> int:
        if is_traced(self.lengths[0]):
            self.refuse()
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        if is_traced(self.lengths[0]) and self.bounds[0] <= _MOST_UNPACKED:
            # As in `low, high = v[:2]`.
            specialise_on(self.lengths[0])
            message = "An array of length {} was unpacked as one of length {}."
            require_same(self.lengths[0], self.bounds[0], message, is_limit=True)
            return (self[i] for i in range(self.bounds[0]))
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return format(self, "") if state.scope else f"<traced {self._data.dtype.name} array>"

    def __format__(self, spec: str) -> str:
        return placeholder(self, spec, Type(self.bounds, self.dtype))


class _Parts(NamedTuple):
    data: Any
    #: `None` where it is the size of `data`.
    lengths: tuple[Any, ...]


class Opened(_Parts):
    """A padded array as a container of ordinary ones, to cross the boundary of a graph.

    Rebuilding it from its leaves closes it again: see `tree.build`.
    """

    #: The least that a traced length can be.
    shortest = 0

    @classmethod
    def _make(cls, parts: Iterable[Any]) -> Any:  # type: ignore[override]
        data, lengths = parts
        if not isinstance(data, Array):
            return data
        sizes = [size if n is None else n for n, size in zip(lengths, data.shape, strict=False)]
        require_one_lane(sizes, len(lengths) == data.ndim)
        if not any(map(is_traced, (data, *sizes))):
            # On the host, since XLA would compile a slice for each length.
            return from_foreign(np.asarray(data)[tuple(slice(int(n)) for n in sizes)])
        for n, size in zip(sizes, data.shape, strict=True):
            # Of an outer scope's length, a check in this scope proves nothing.
            if isinstance(n, Array) and n._scope is state.scope:
                least, most = extents.of(n)
                extents.declare(n, max(least, cls.shortest), min(most, size))
        result = with_lengths(data, sizes)
        if isinstance(result, Padded) and result.bounds == data.shape:
            # A write must reach the caller's handle, which is how a program sees that it writes.
            result._data = data
        return result


def traced_lengths(x: Any) -> tuple[Array | None, ...]:
    return tuple(n if is_traced(n) else None for n in lengths_of(x))


def trimmed(data: Array, lengths: Sequence[Array | None]) -> Array:
    """`data` without its padding, given what `traced_lengths` gave."""
    if all(n is None for n in lengths):
        return data
    return Opened._make((data._detached(weak=False), tuple(lengths)))  # type: ignore[no-any-return]


def require_one_lane(lengths: Sequence[Any], has_own_axes: bool = True) -> None:
    if not has_own_axes or any(map(np.shape, lengths)):
        refuse_lanes()


def refuse_lanes() -> NoReturn:
    raise ShapeError(
        "The length of this result depends on the data, so its lanes cannot be stacked. Reduce "
        "it, or return all the elements and a mask."
    )


def opened(value: Any) -> Any:
    """`value`, with a container of ordinary arrays for each leaf that has traced lengths."""
    if all(type(x) is Array or not isinstance(x, Array) for x in tree.leaves(value)):
        return value
    return tree.map(lambda x: x._opened() if isinstance(x, Array) else x, value)


def storage(x: Array) -> Array:
    """The ordinary array that holds the elements of `x`, for questions of aliasing."""
    while isinstance(x, Padded):
        x = x.viewed[0] if x.viewed else x._data
    return x


def bounds_of(x: Array) -> Shape:
    return x.bounds if isinstance(x, Padded) else x.shape


def is_padded(x: Any) -> bool:
    """Whether `x`, or an item of it, has a length that depends on the data."""
    if type(x) in (tuple, list):
        return any(isinstance(item, Padded) for item in x)
    return isinstance(x, Padded)


def first_padded(values: Iterable[Any]) -> Padded | None:
    """The first padded array among `values` and the items of those that are lists or tuples."""
    items = (y for x in values for y in (x if type(x) in (tuple, list) else [x]))
    return next((x for x in items if isinstance(x, Padded)), None)


def data_of(x: Any) -> Array:
    return x.data if isinstance(x := basic.weak_operand(x), Padded) else x


def lengths_of(x: Any) -> tuple[Length, ...]:
    return x.lengths if isinstance(x := basic.weak_operand(x), Padded) else x.shape


def resized(x: Array, shape: Sequence[int]) -> Array:
    """`x`, cut or padded at the end of each axis."""
    x = basic.sliced(x, [(0, min(old, new), 1) for old, new in zip(x.shape, shape, strict=True)])
    return basic.padded(x, [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)])


def with_lengths(data: Array, lengths: Sequence[Length]) -> Array:
    """The first `lengths` elements of `data`: an ordinary array, if all those are known."""
    lengths = [basic.cast(n, INT64)._detached() if is_traced(n) else int(n) for n in lengths]
    pairs = zip(lengths, data.shape, strict=True)
    data = resized(data, [size if isinstance(n, Array) else n for n, size in pairs])
    return Padded(data._detached(weak=False), lengths) if any(map(is_traced, lengths)) else data


def valid(x: Any, axes: Sequence[int] | None = None) -> Array:
    """A mask in the shape of the data of `x`, which is false in the padding of `axes`, or of all."""
    shape = data_of(x).shape
    tests = [
        basic.iota(shape, axis) < n
        for axis, n in enumerate(lengths_of(x))
        if is_traced(n) and (axes is None or axis in axes)
    ]
    return functools.reduce(operator.and_, tests) if tests else basic.full(Type(shape, BOOL), True)


def filled(x: Any, value: Any, axes: Sequence[int] | None = None) -> Array:
    """The data of `x`, with `value` in the padding of `axes`, or of all."""
    data = data_of(x)
    if not any(is_traced(n) for i, n in enumerate(lengths_of(x)) if axes is None or i in axes):
        return data
    return basic.select(valid(x, axes), data, basic.full(data._type, value))


class Agreements(dict[Expr, tuple[Expr, Scope]]):
    """The lengths that have been checked to equal an earlier one, and the scope of each check."""


def _representative(n: Array) -> Expr:
    node: Expr = n._value
    table = traced_state(Agreements)
    while node in table and not table[node][1].closed:
        node = table[node][0]
    return node


def is_same(a: Length, b: Length) -> bool:
    """Whether two lengths are known to be equal."""
    if not (is_traced(a) and is_traced(b)):
        return not (is_traced(a) or is_traced(b)) and bool(a == b)
    if _representative(a) is _representative(b):
        return True
    return extents.difference(basic.cast(a, INT64), basic.cast(b, INT64)) == (0, 0)


def require_same(a: Length, b: Length, message: str, is_limit: bool = False) -> None:
    """Raise `ShapeError` if two lengths differ. They fill the fields of `message`."""
    if is_same(a, b):
        return
    x, y = basic.operand(a, INT64), basic.operand(b, INT64)
    if is_traced(a) != is_traced(b) and extents.difference(x, y) == (0, 0):
        return
    (limit if is_limit else require)(x == y, ShapeError, message, x, y)
    if is_traced(a) and is_traced(b):
        first, last = sorted(map(_representative, (a, b)), key=lambda node: node.serial)
        traced_state(Agreements)[last] = first, active_scope()


def agreed(a: Length, b: Length) -> Length:
    """The length that is both `a` and `b`. If they differ, it raises as NumPy does."""
    require_same(a, b, _MISMATCH)
    return b if is_traced(a) and not is_traced(b) else a


def _broadcast_size(first: tuple[Length, int], second: tuple[Length, int]) -> tuple[Length, int]:
    """The length that two axes broadcast to, and its bound. Both are known, or both are traced."""
    (a, a_bound), (b, b_bound) = first, second
    if not is_traced(a) or is_same(a, b):
        return agreed(a, b), min(a_bound, b_bound)
    require((a == b) | (a == 1) | (b == 1), ShapeError, _MISMATCH, a, b)
    if not may_assume():
        return basic.select(a == 1, b, a), max(a_bound, b_bound)
    message = "A length of 1 that depends on the data does not broadcast here: {} and {}."
    require_same(a, b, message, is_limit=True)
    return a, min(a_bound, b_bound)


def is_one(n: Length) -> bool:
    return isinstance(n, int) and n == 1


def stretched(x: Any, lengths: Sequence[Length], bounds: Sequence[int]) -> Array:
    """The data of `x`, ready to broadcast to an array of these `lengths` and `bounds`.

    As in NumPy, each length of `x` must be the same or 1.
    """
    data, own = data_of(x), lengths_of(x)
    if len(own) > len(lengths):
        raise ShapeError(f"An array of {len(own)} axes does not broadcast to {len(lengths)}.")
    skipped = len(lengths) - len(own)
    for axis, (n, wanted, bound) in enumerate(
        zip(own, lengths[skipped:], bounds[skipped:], strict=True)
    ):
        if is_one(n):
            continue
        data = resized(data, [bound if i == axis else size for i, size in enumerate(data.shape)])
        if is_same(n, wanted) or extents.difference(n, wanted) == (0, 0):
            continue
        least, most = extents.of(n)
        if not (least <= 1 <= most and bound):
            agreed(n, wanted)
            continue
        require((n == wanted) | (n == 1), ShapeError, _MISMATCH, n, basic.operand(wanted))
        first = basic.broadcast(basic.slice_axis(data, axis, 0, 1), data.shape)
        data = basic.select(n == 1, first, data)
    return data


def broadcast_together(xs: Sequence[Any]) -> tuple[list[Any], list[Length]]:
    """Data that broadcast as `xs` do, and the lengths of the result. Numbers stay as they are."""
    ndim = max(len(lengths_of(x)) for x in xs)
    xs = [basic.weak_operand(x) if lengths_of(x) else x for x in xs]
    lengths: list[Length] = []
    bounds = []
    for axis in range(-ndim, 0):
        sizes = [
            (lengths_of(x)[axis], bounds_of(x)[axis]) for x in xs if len(lengths_of(x)) >= -axis
        ]
        sizes = [(n, bound) for n, bound in sizes if not is_one(n)] or [(1, 1)]
        sizes = [(n, bound) for n, bound in sizes if not is_traced(n)] or sizes
        length, bound = functools.reduce(_broadcast_size, sizes)
        lengths.append(length)
        bounds.append(bound)
    return [stretched(x, lengths, bounds) if lengths_of(x) else x for x in xs], lengths


def lengths_as(x: Any, lengths: Sequence[Length], bounds: Sequence[int], fill: Any) -> Array:
    """The data of `x`, which must have just these `lengths`, in `bounds` and padded with `fill`."""
    if len(lengths_of(x)) != len(lengths):
        raise ShapeError(f"Expected an array of {len(lengths)} axes, not of {len(lengths_of(x))}.")
    for own, wanted in zip(lengths_of(x), lengths, strict=True):
        agreed(own, wanted)
    if not lengths:
        return data_of(x)
    data = resized(data_of(x), bounds)
    inside = [basic.iota(data.shape, axis) < n for axis, n in enumerate(lengths)]
    return basic.select(functools.reduce(operator.and_, inside), data, basic.full(data._type, fill))
