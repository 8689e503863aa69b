"""Lists whose length depends on the data.

    hits = []                  # born here, and Python's own for as long as it can be
    if x > 0: hits.append(x)   # a traced branch changes its size: trace again, with a `GrowingList`

A `GrowingList` keeps each number or array of its items in one row of a buffer, and its length in a
scalar. It changes only by writes to those, which branches and loops already know how to join.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from defgrad import ops
from defgrad.errors import BoundsError, TraceError
from defgrad.flow.mutation import container_aliases
from defgrad.ir import DType, Shape, Type
from defgrad.ir.expr import clock
from defgrad.ir.types import INT64
from defgrad.ops.core import basic, padded
from defgrad.ops.core.capacities import Room, require_room, room_for
from defgrad.ops.core.doubts import holding
from defgrad.ops.core.effects import limit, require
from defgrad.ops.core.padded import Length, Opened
from defgrad.ops.indexing.traced_lengths import from_front
from defgrad.source import user_callers
from defgrad.tracer import aliasing, doubts, extents, host_arrays, tree
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import WEAK_DTYPES, is_array
from defgrad.tracer.promotion import joined
from defgrad.tracer.retracing import NeedsGrowing, Retrace
from defgrad.tracer.scope import Scope, active_scope, state, traced_state

#: Of the lists that one expression has made, this many are remembered.
_MOST_REMEMBERED = 64


class Column(NamedTuple):
    """A number or an array that each item has."""

    type: Type
    weak: bool


class Item(NamedTuple):
    """The form that all items of a list have."""

    structure: tree.Structure
    columns: tuple[Column, ...]
    #: If each item is itself a `GrowingList`, of a known length: the form of its own items.
    inner: Item | None = None

    @staticmethod
    def of(item: Any) -> tuple[Item, list[Any]] | None:
        """The form of `item`, and its leaves."""
        if isinstance(item, GrowingList) and not is_traced(item.length):
            leaves, structure, inner = item.columns(), tree.LEAF, item.form
        else:
            (leaves, structure), inner = tree.flatten(item), None
        if not all(is_array(x) and getattr(x, "_value", x) is not None for x in leaves):
            return None
        columns = tuple(Column(x._type, x._weak) for x in map(basic.weak_operand, leaves))
        return (Item(structure, columns, inner), leaves) if leaves else None

    def joined(self, other: Item) -> Item | None:
        """The form that holds the items of both."""
        shapes = [[x.type.shape for x in form.columns] for form in (self, other)]
        if shapes[0] != shapes[1] or not tree.matches(self.structure, other.structure):
            return None
        if self.inner != other.inner:
            return None
        columns = []
        for pair in zip(self.columns, other.columns, strict=True):
            dtype, weak = joined((x.type.dtype, x.weak) for x in pair)
            columns.append(Column(pair[0].type.with_dtype(dtype), weak))
        return self._replace(columns=tuple(columns))

    def stacked(self, columns: Sequence[Array], depth: int = 1) -> Array:
        """The array that NumPy makes of such items. Their parts come after `depth` axes."""
        remaining = iter(columns)

        def built(structure: tree.Structure) -> Array:
            if structure.kind is None:
                return next(remaining)
            parts = [built(child) for child in structure.children]
            if tree.is_mutable(structure.kind) and structure.kind is not list:
                raise TraceError(
                    "An array cannot be made of this list, whose items are not arrays."
                )
            return ops.stack(parts, depth)

        return self.inner.stacked(columns, depth + 1) if self.inner else built(self.structure)

    def rebuilt(self, rows: Sequence[Array]) -> Any:
        if self.inner is None:
            pairs = zip(rows, self.columns, strict=True)
            return tree.unflatten(self.structure, [x._detached(kind.weak) for x, kind in pairs])
        return self.inner.listed(rows, len(rows[0]))

    def listed(self, columns: Sequence[Array], length: Length) -> Any:
        """The list of the first `length` rows of `columns`."""
        if state.scope is not None:
            return GrowingList(self, [x._detached() for x in columns], length, None)
        # On the host, since XLA would compile a slice for each row.
        buffers = [np.asarray(x) for x in columns]
        return [self.rebuilt([concrete(x[i, ...]) for x in buffers]) for i in range(int(length))]


class _Form:
    """An `Item` as a static leaf."""

    def __init__(self, item: Item) -> None:
        self.item = item


class _OpenedList(Opened):
    @classmethod
    def _make(cls, parts: Iterable[Any]) -> Any:  # type: ignore[override]
        columns, (length, form) = parts
        if not isinstance(length, Array):
            return None if length is None else list(columns)
        padded.require_one_lane([length])
        return form.item.listed(columns, length)


class GrowingList(Array):
    """Stands for a list whose items are alike. To an op it is the array of those."""

    __slots__ = ("_columns", "_count", "_looped_in", "_room", "_witness", "form")

    def __init__(self, form: Item, columns: list[Array], length: Length, room: Room | None) -> None:
        self._value, self._scope, self._weak, self._sole = None, None, False, False
        self._born, self._alias = next(clock), padded.Unreadable()
        self.form, self._columns, self._room = form, columns, room
        self._count = basic.operand(length, INT64)._detached()
        #: It is linked to each array that may be an item, so a write to one makes the list stale.
        self._witness = basic.zeros(Type((1,), INT64))
        #: The scopes of the loops that go over this list.
        self._looped_in: list[Scope] = []

    def refuse(self) -> NoReturn:
        specialise_on(self._count)
        raise TraceError(
            "The length of this list depends on the data, which this operation does not support. "
            "Make an array of it with `np.array`."
        )

    @property
    def length(self) -> Length:
        """An int if it is known."""
        self._witness._now()
        count, capacity = self._count._detached(), len(self._columns[0])
        if is_traced(count):
            extents.declare(count, 0, capacity)
            return count
        if self._room:
            require_room(self._room, count)
        return int(count)

    def columns(self) -> list[Array]:
        """The buffers, cut to the length."""
        return [padded.with_lengths(x, [self.length, *x.shape[1:]]) for x in self._columns]

    def _operand(self) -> Array:
        data = self.form.stacked([x._detached() for x in self._columns])
        return padded.with_lengths(data, [self.length, *data.shape[1:]])

    def _opened(self) -> Any:
        return _OpenedList([x._detached() for x in self._columns], (self.length, _Form(self.form)))

    def _handles(self) -> list[Array]:
        return [*self._columns, self._count]

    def _items(self) -> list[Any] | None:
        return None if is_traced(self.length) else list(self)

    def _detached(self, weak: bool | None = None) -> Array:
        return self.copy()

    @property
    def _type(self) -> Type:  # type: ignore[override]
        return self._operand()._type

    @property
    def shape(self) -> Shape:
        return self._operand().shape

    @property
    def dtype(self) -> DType:
        return holding([basic.zeros(x.type) for x in self.form.columns])[0]

    @property
    def ndim(self) -> int:
        return self._operand().ndim

    def _share(self, item: Any, leaves: Sequence[Any]) -> None:
        """In Python the list holds `item` itself, so a change to either would reach the other."""
        for x in leaves:
            if isinstance(x, np.ndarray):
                aliasing.guard_foreign(self._witness, host_arrays.write_guard(x))
            elif isinstance(x, Array) and x.ndim:
                aliasing.link(self._witness, [aliasing.root(x), *aliasing.linked(x)])
        for container in [item] if self.form.inner else tree.mutable_containers(item):
            container_aliases.link(container, [self])

    def _position(self, index: Any, message: str) -> Array:
        length = basic.operand(self.length, INT64)
        position = basic.operand(index if is_traced(index) else operator.index(index))
        if position.shape or position.dtype.kind not in "iub":
            raise TypeError("list indices must be integers or slices")
        position = basic.cast(position, INT64)
        if extents.of(position)[0] < 0 or extents.difference(position, length)[1] >= 0:
            require((position >= -length) & (position < length), BoundsError, message)
        return from_front(position, length)  # type: ignore[no-any-return]

    def row(self, position: Any) -> Any:
        """The item at a position that is known to be in range."""
        rows = [basic.row(x, basic.operand(position, INT64)) for x in self._columns]
        item = self.form.rebuilt(rows)
        leaves = item._columns if self.form.inner else tree.leaves(item)
        for x in leaves:
            aliasing.maybe_view(x, [self._witness])
        self._share(item, ())
        return item

    def looped_row(self, position: Any) -> Any:
        """`row`, for a loop that has read the length once and for all."""
        self._looped_in.append(active_scope())
        return self.row(position)

    def _fitted(self, item: Any) -> list[Array]:
        found = Item.of(item)
        form = found and self.form.joined(found[0])
        if not found or not form:
            raise TraceError(
                "The length of this list depends on the data, so its items must all be alike: "
                "numbers, arrays of one shape, or tuples of those."
            )
        if form != self.form:
            if self._room is None:
                self.refuse()
            raise Retrace(
                NeedsGrowing("the items of a list need a wider dtype", self._room.site, form)
            )
        self._share(item, found[1])
        leaves = list(map(basic.weak_operand, found[1]))
        for x in leaves:
            doubts.settle(x)
        return [
            basic.operand(x, kind.type.dtype) for x, kind in zip(leaves, form.columns, strict=True)
        ]

    def _before_change(self) -> None:
        container_aliases.before_change(self)

    def _store(self, position: Array, item: Any) -> None:
        self._before_change()
        for column, x in zip(self._columns, self._fitted(item), strict=True):
            aliasing.overwrite(column, basic.with_row(column, position, x))

    def _resize(self, length: Length) -> None:
        self._before_change()
        if any(not scope.closed for scope in self._looped_in):
            raise TraceError(
                "This list changes size in a traced loop that goes over it. Count the position "
                "yourself: `while i < len(items)`."
            )
        aliasing.overwrite(self._count, basic.operand(length, INT64))

    def _make_room(self, length: Length) -> None:
        if self._room is None:
            self.refuse()
        require_room(self._room, length)

    def append(self, item: Any, /) -> None:
        count = self._count._detached()
        self._make_room(longer := count + 1)
        self._store(count, item)
        self._resize(longer)

    def extend(self, items: Iterable[Any], /) -> None:
        for item in items:
            self.append(item)

    def pop(self, index: Any = -1, /) -> Any:
        position = self._position(index, "pop index out of range")
        item = self.row(position)
        if is_traced(index) or index != -1:
            rows = basic.iota((len(self._columns[0]),), 0)
            sources = ops.minimum(rows + (rows >= position), rows.size - 1)
            for column in self._columns:
                aliasing.overwrite(column, basic.rows_at(column, sources))
        self._resize(self._count - 1)
        return item

    def clear(self) -> None:
        self._resize(0)

    def _with(self, columns: list[Array], length: Length, room: Room | None) -> GrowingList:
        other = GrowingList(self.form, columns, length, room)
        aliasing.maybe_view(other._witness, [self._witness])
        return other

    def copy(self) -> GrowingList:  # type: ignore[override]
        return self._with([x._detached() for x in self._columns], self.length, self._room)

    def sort(self, *, reverse: bool = False) -> None:  # type: ignore[override]
        if self.form.structure is not tree.LEAF or self.ndim != 1:
            self.refuse()
        self._before_change()
        message = "A list with a NaN is sorted in no particular order. Use `np.sort`."
        limit(ops.all(self._operand() == self._operand()), TraceError, message)
        ordered = padded.data_of(ops.sort(self._operand())[:: -1 if reverse else 1])
        aliasing.overwrite(self._columns[0], padded.resized(ordered, self._columns[0].shape))

    def reverse(self) -> None:
        self._before_change()
        for column, x in zip(self._columns, self.columns(), strict=True):
            aliasing.overwrite(column, padded.resized(padded.data_of(x[::-1]), column.shape))

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.row(self._position(index, "list index out of range"))
        parts = [x[index] for x in self.columns()]
        capacity = len(self._columns[0])
        columns = [padded.resized(padded.data_of(x), [capacity, *x.shape[1:]]) for x in parts]
        return self._with(
            [x._detached() for x in columns], padded.lengths_of(parts[0])[0], self._room
        )

    def __setitem__(self, index: Any, item: Any) -> None:
        if isinstance(index, slice):
            self.refuse()
        self._store(self._position(index, "list assignment index out of range"), item)

    def __len__(self) -> int:
        return operator.index(self.length)

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self.row(position)
            position += 1

    def __reversed__(self) -> Iterator[Any]:
        return map(self.row, reversed(range(len(self))))

    def __iadd__(self, other: Any) -> Any:
        if _is_numeric(other):
            return self._operand() + other
        self.extend(other)
        return self

    def __add__(self, other: Any) -> Any:
        if _is_numeric(other):
            return self._operand() + other
        return self.copy().__iadd__(other) if _is_list(other) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if _is_numeric(other):
            return other + self._operand()
        if type(other) is not list:
            return NotImplemented
        result = self.copy()
        result.reverse()
        result.extend(reversed(other))
        result.reverse()
        return result

    def __mul__(self, other: Any) -> Any:
        return self._operand() * other if _is_numeric(other) else list(self) * other

    __rmul__ = __imul__ = __mul__

    def _compared(self, name: str, other: Any) -> Any:
        if _is_numeric(other):
            return getattr(operator, name)(self._operand(), other)
        if type(other) is list and not other and name in ("eq", "ne"):
            return getattr(operator, name)(self.length, 0)
        return getattr(operator, name)(list(self), list(other) if _is_list(other) else other)

    def __eq__(self, other: Any) -> Any:
        return self._compared("eq", other)

    def __ne__(self, other: Any) -> Any:
        return self._compared("ne", other)

    def __lt__(self, other: Any) -> Any:
        return self._compared("lt", other)

    def __le__(self, other: Any) -> Any:
        return self._compared("le", other)

    def __gt__(self, other: Any) -> Any:
        return self._compared("gt", other)

    def __ge__(self, other: Any) -> Any:
        return self._compared("ge", other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __format__(self, spec: str) -> str:
        return format(list(self), spec)


def _is_list(x: Any) -> bool:
    return isinstance(x, list | GrowingList)


def _is_numeric(x: Any) -> bool:
    """Whether an operator on `x` and a list is NumPy's. A Python number's is not."""
    is_number = type(x) in WEAK_DTYPES or (isinstance(x, Array) and x._weak)
    return is_array(x) and not (is_number or _is_list(x))


class Births:
    """The lists that the traced code has made."""

    def __init__(self) -> None:
        lessons = active_scope().trace.lessons
        self.growing = {x.site: x.item for x in lessons if isinstance(x, NeedsGrowing)}
        self.made: dict[int, collections.deque[tuple[list[Any], object]]] = collections.defaultdict(
            lambda: collections.deque(maxlen=_MOST_REMEMBERED)
        )


def born(expression: int, value: Any) -> Any:
    """Pass on the value of an expression that always makes a new object, if it is a list."""
    if state.scope is None or not isinstance(value, list):
        return value
    # A helper's list may have other items for another caller.
    births, site = traced_state(Births), (expression, user_callers())
    if (form := births.growing.get(site)) is None:
        births.made[expression].append((value, site))
        return value
    room = room_for(site, sum(x.type.nbytes for x in form.columns), least=len(value) + 1)
    columns = [basic.zeros(x.type.with_shape((room.capacity, *x.type.shape))) for x in form.columns]
    result = GrowingList(form, columns, 0, room)
    result.extend(value)
    return result


def renamed(old: list[Any], new: list[Any]) -> list[Any]:
    """Return `new`, which takes the place of `old` as the value of the expression that made that."""
    for entries in traced_state(Births).made.values() if state.scope else ():
        if entries and entries[-1][0] is old:
            entries[-1] = new, entries[-1][1]
    return new


def lesson_for(grown: Any, items: Sequence[Any]) -> NeedsGrowing | None:
    """What would make the list `grown`, which has held `items`, a `GrowingList`, if anything."""
    made = (entry for entries in traced_state(Births).made.values() for entry in entries)
    site = next((site for value, site in made if value is grown), None)
    forms = [Item.of(item) for item in (*items[:1], *items[-1:])] if site else []
    if not forms or not forms[0] or not forms[1] or not (form := forms[0][0].joined(forms[1][0])):
        return None
    return NeedsGrowing("the length of a list must be traced", site, form)
