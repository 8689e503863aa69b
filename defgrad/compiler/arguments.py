"""Splitting a call's arguments into what selects a trace and what is fed to the program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from defgrad.errors import ArgumentError
from defgrad.ir import Type
from defgrad.ir.spec import Spec
from defgrad.ir.types import SHORT_NAMES
from defgrad.lowering.devices import on_default_device
from defgrad.lowering.foreign import is_jax_tracer, python_type_of
from defgrad.ops.core.padded import Opened
from defgrad.source import signature_of
from defgrad.tracer import aliasing, tree
from defgrad.tracer.array import Array
from defgrad.tracer.concreteness import leaked
from defgrad.tracer.intake import SMALL_BYTES, WEAK_DTYPES, foreign_buffer, is_array
from defgrad.tracer.statics import Static

_NUMBERS = {kind: (Type((), dtype), True) for kind, dtype in WEAK_DTYPES.items()}
_ORDERS_FOR_JAX = 2


class Names(NamedTuple):
    """Some parameters of a function, however a call passes them."""

    positions: frozenset[int] = frozenset()
    keywords: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.positions or self.keywords)

    @staticmethod
    def of(places: Iterable[int | str]) -> Names:
        given = list(places)
        keywords = frozenset(x for x in given if isinstance(x, str))
        return Names(frozenset(x for x in given if isinstance(x, int)), keywords)

    def holds(self, where: int | str) -> bool:
        return where in self.positions or where in self.keywords

    def joined(self, other: Names) -> Names:
        return Names(self.positions | other.positions, self.keywords | other.keywords)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return signature_of(function).parameters
    except (TypeError, ValueError):
        return {}


def _positional_names(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    return [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def argument_names(function: Callable[..., Any]) -> dict[int | str, str]:
    """The name of each positional parameter, by its position."""
    return dict(enumerate(_positional_names(parameters_of(function))))


def named(
    function: Callable[..., Any], given: str | int | Iterable[str | int], option: str
) -> Names:
    """The parameters of `function` that an option such as `static=` names."""
    items = [given] if isinstance(given, str | int) else list(given)
    parameters = parameters_of(function) if items else {}
    positional = _positional_names(parameters)
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    starred = [
        name for name, p in parameters.items() if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    for name in items:
        if name in starred or (isinstance(name, int) and name < 0):
            raise ArgumentError(
                f"`{option}` cannot take `{name}`. Name each argument by its keyword, or by its "
                "position from the left."
            )
        if isinstance(name, str) and name not in parameters and not open_ended:
            raise ArgumentError(
                f"`{option}` names `{name}`, but the parameters are: {', '.join(parameters)}."
            )
    pairs = [(i, name) for i, name in enumerate(positional) if name in items or i in items]
    return Names(
        frozenset([i for i, _ in pairs] + [x for x in items if isinstance(x, int)]),
        frozenset([name for _, name in pairs] + [x for x in items if isinstance(x, str)]),
    )


class Arguments:
    """One call's arguments, flattened."""

    __slots__ = (
        "borrows",
        "buffers",
        "call",
        "foreign",
        "kinds",
        "leaves",
        "order",
        "overlaps",
        "state",
        "structure",
        "whole",
    )

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Names) -> None:
        #: The caller's own objects, positional and by keyword.
        self.call = args, kwargs
        #: The positions and keywords of those in `mutates=` that are static objects, with state.
        self.whole: Container[int | str] = ()
        #: What the program that was found for the call has read of its state.
        self.state: Any = None
        #: `None` if the call has only positional arguments, none of them a container.
        self.structure: tree.Structure | None = None
        #: Whether a buffer is memory that the caller can write to.
        self.borrows = False
        #: Whether a buffer is a JAX tracer or a `Spec`, so that nothing can run now.
        self.foreign = False
        #: How many derivatives the caller may take of the result.
        self.order = 0
        #: The pairs of leaves that share memory, once `find_overlaps` has looked.
        self.overlaps: Sequence[tuple[int, int]] = ()
        #: For each leaf, a `Static`, or its (type, whether it is weak).
        self.kinds: list[Any] = []
        #: The contents of each leaf that is not static.
        self.buffers: list[Any] = []
        self.leaves: Sequence[Any] = args
        if static:
            args = tuple(_fixed(x) if static.holds(i) else x for i, x in enumerate(args))
            kwargs = {name: _fixed(x) if static.holds(name) else x for name, x in kwargs.items()}
        if kwargs or static or not tree.PLAIN_LEAVES.issuperset(map(type, args)):
            self.leaves = []
            structure = tree.gather((args, kwargs), self.leaves)
            if kwargs or any(part is not tree.LEAF for part in structure.children[0].children):
                self.structure = structure
        for leaf in self.leaves:
            if type(leaf) is Array:
                if leaf._alias is not None or type(leaf._value) is np.ndarray or leaf._scope:
                    leaf = _settled(leaf)
                self.kinds.append((leaf._type, leaf._weak))
                self.buffers.append(leaf._value)
            elif type(leaf) is np.ndarray and leaf.dtype in SHORT_NAMES:
                self.borrows = True
                self.kinds.append(((leaf.shape, leaf.dtype), False))
                self.buffers.append(leaf)
            elif type(leaf) in _NUMBERS and (type(leaf) is not int or -(2**63) <= leaf < 2**63):
                self.kinds.append(_NUMBERS[type(leaf)])
                self.buffers.append(leaf)
            else:
                self._add_other(leaf)

    def _add_other(self, leaf: Any) -> None:
        if isinstance(leaf, Spec) or is_jax_tracer(leaf):
            self.foreign, buffer = True, leaf
            self.order = max(self.order, 0 if isinstance(leaf, Spec) else _ORDERS_FOR_JAX)
            if number := python_type_of(leaf):
                self.kinds.append(_NUMBERS[number])
                self.buffers.append(leaf)
                return
        elif is_array(leaf) and type(leaf) is not int:
            buffer = leaf._now()._value if isinstance(leaf, Array) else foreign_buffer(leaf)
            self.borrows |= isinstance(buffer, np.ndarray)
        else:
            self.kinds.append(leaf if isinstance(leaf, Static) else Static(leaf))
            return
        self.kinds.append((Type(buffer.shape, buffer.dtype), False))
        self.buffers.append(buffer)

    @property
    def is_padded(self) -> bool:
        """Whether an argument was padded for `varying=`."""
        return self.structure is not None and tree.holds(self.structure, Opened)

    @property
    def has_objects(self) -> bool:
        """Whether a library's object, such as a sparse matrix, has been taken apart."""
        return self.structure is not None and tree.holds(self.structure, tree.Adapter)

    def find_overlaps(self) -> tuple[tuple[int, int, bool], ...]:
        """Set `overlaps`, and describe them for a cache key."""
        self.overlaps = aliasing.overlapping(self.leaves)
        return tuple((i, j, self.leaves[i] is self.leaves[j]) for i, j in self.overlaps)

    def given(self, where: int | str) -> Any:
        """The caller's own argument at a position or a keyword."""
        return self.call[0][where] if isinstance(where, int) else self.call[1][where]

    def dynamic(self) -> list[int]:
        """The position among the leaves of each buffer."""
        return [i for i, kind in enumerate(self.kinds) if not isinstance(kind, Static)]

    def rebuild(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments that have these leaves."""
        if self.structure is None:
            return tuple(leaves), {}
        return tree.unflatten(self.structure, leaves)  # type: ignore[no-any-return]

    def origins(self) -> list[tuple[int | str, str]]:
        """For each leaf, the position or the keyword of its argument, and its path in that."""
        if self.structure is None:
            return [(i, "") for i in range(len(self.leaves))]
        args, kwargs = self.structure.children
        parts = [*enumerate(args.children), *zip(kwargs.extra[0], kwargs.children, strict=True)]
        return [(where, path) for where, part in parts for path in tree.paths(part)]

    def statics(self, labels: Sequence[str]) -> list[tuple[str, Any]]:
        """The static leaves, which have `labels`, and the static attributes of the containers."""
        pairs = zip(labels, self.kinds, strict=True)
        leaves = [(label, x.value) for label, x in pairs if isinstance(x, Static)]
        return leaves + ([] if self.structure is None else tree.statics(self.structure))

    def labels(self, function: Callable[..., Any]) -> list[str]:
        """What the user calls each leaf, such as `params['w']`."""
        names = argument_names(function)
        return [
            (names.get(where) or (f"arg{where}" if isinstance(where, int) else where.strip("<>")))
            + path
            for where, path in self.origins()
        ]


def _fixed(value: Any) -> Any:
    whole = with_whole_objects(value)
    return tree.map(lambda leaf: leaf if isinstance(leaf, Static) else Static(leaf), whole)


def with_whole_objects(value: Any) -> Any:
    """`value`, with each object of a library as a static leaf."""
    parts = tree.pruned(tree.flatten(value)[1], tree.is_adapter)
    items = tree.flatten_up_to(parts, value, "The arguments")
    return tree.unflatten(parts, [Static(x) if tree.adapter_of(x) else x for x in items])


def _settled(x: Array) -> Array:
    """`x` up to date and, if it is large, on the device for this call and the later ones."""
    x = x._now()
    if x._scope is not None:
        raise leaked(x)
    if type(x._value) is np.ndarray and x._value.nbytes > SMALL_BYTES and x._alias is None:
        x._value = on_default_device(x._value)
    return x


def is_python_integer(leaf: Any) -> bool:
    """Whether tracing may specialise on `leaf`, if it needs its value."""
    if isinstance(leaf, Array):
        return leaf._weak and leaf.dtype.kind in "ib"
    return isinstance(leaf, int | np.integer | np.bool_)
