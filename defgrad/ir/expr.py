"""Primitives, nodes and graphs."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Final, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from defgrad.ir.digest import graph_digest
from defgrad.ir.types import Type
from defgrad.source import Source

_F = TypeVar("_F", bound=Callable[..., Any])

#: Every primitive, by name.
PRIMITIVES: dict[str, Primitive] = {}

#: Ticks for everything whose order of creation matters.
clock = itertools.count()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """An operation. Its other rules live with the passes that use them."""

    name: str
    #: The shape rule: from the inputs' types and the attributes to the result's type(s).
    infer: Callable[..., Any]
    #: It has a sequence of results, which `get` nodes pick from.
    multiple: bool = False
    #: Each element of the result depends only on the same element of each input.
    elementwise: bool = False
    #: Its derivative is zero, even though it can map floats to floats.
    constant: bool = False
    #: It must run, in order, whether or not it is used.
    effect: bool = False
    #: Two such nodes never merge.
    distinct: bool = False
    #: It runs the graphs among its attributes.
    control: bool = False
    #: It has an expansion into other primitives, in the place of a lowering rule.
    composite: bool = False

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"Two primitives are called {self.name}.")

    def __repr__(self) -> str:
        return self.name


class Literal:
    """A constant array as an attribute. Equality is by dtype, shape and bits."""

    __slots__ = ("key", "value")

    def __init__(self, value: NDArray[Any]) -> None:
        self.value = value
        self.key = (value.dtype.name, value.shape, value.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        if self.value.ndim == 0:
            return str(self.value)
        return " ".join(np.array2string(self.value, threshold=8, separator=", ").split())


class Opaque:
    """A Python object as an attribute. Equality is by identity, so it never leaves the process.

    Objects that are made afresh by each trace but behave alike may share a `key`. The ids in it
    must be of objects that `value` keeps alive.
    """

    __slots__ = ("key", "value")

    def __init__(self, value: Any, key: str | None = None) -> None:
        self.value = value
        self.key = key or str(id(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(getattr(self.value, "__name__", type(self.value).__name__))


NO_ATTRS: Final[Mapping[str, Any]] = MappingProxyType({})


class Expr:
    """One operation on other nodes. It is immutable and compares by identity."""

    __slots__ = ("attrs", "effectful", "inputs", "label", "op", "serial", "source", "types")

    op: Primitive
    inputs: tuple[Expr, ...]
    attrs: Mapping[str, Any]
    types: tuple[Type, ...]
    source: Source | None
    #: When it was made. A node is younger than its inputs, so this orders a graph.
    serial: int
    effectful: bool
    #: What the user calls a parameter. It alone may be set later, as only pictures show it.
    label: str | None

    def __init__(
        self,
        op: Primitive,
        inputs: tuple[Expr, ...],
        attrs: Mapping[str, Any],
        types: tuple[Type, ...],
        source: Source | None,
    ) -> None:
        put = object.__setattr__
        put(self, "op", op)
        put(self, "inputs", inputs)
        put(self, "attrs", MappingProxyType(dict(attrs)) if attrs else NO_ATTRS)
        put(self, "types", types)
        put(self, "source", source)
        put(self, "serial", next(clock))
        put(self, "effectful", has_effects(op, attrs))
        put(self, "label", None)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("An Expr is immutable.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("An Expr is immutable.")

    @property
    def type(self) -> Type:
        """The type of a node that has one result."""
        return self.types[0]

    @property
    def backward(self) -> bool:
        """Whether it belongs to a backward pass, where some more rewrites are allowed."""
        return self.source is not None and self.source.backward

    def __repr__(self) -> str:
        return f"<{self.op.name}: {', '.join(map(repr, self.types))}>"


def label(params: Iterable[object], labels: Iterable[str | None]) -> None:
    """Name those of `params` that are parameters, and have no name yet."""
    for param, text in zip(params, labels, strict=False):
        if text and isinstance(param, Expr) and param.op.name == "param" and not param.label:
            object.__setattr__(param, "label", text)


def graphs_in(attrs: Mapping[str, Any]) -> Iterator[Graph]:
    """The graphs among a node's attributes."""
    for value in attrs.values():
        if isinstance(value, Graph):
            yield value
        elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
            yield from value


def map_graphs(attrs: Mapping[str, Any], change: Callable[[Graph], Graph]) -> dict[str, Any]:
    """The attributes, with `change` applied to each graph among them."""
    changed = dict(attrs)
    for name, value in attrs.items():
        if isinstance(value, Graph):
            changed[name] = change(value)
        elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
            changed[name] = tuple(map(change, value))
    return changed


def has_effects(op: Primitive, attrs: Mapping[str, Any]) -> bool:
    return op.effect or (op.control and any(graph.effects for graph in graphs_in(attrs)))


def ancestors(roots: Iterable[Expr]) -> list[Expr]:
    """`roots` and all that they depend on, in the order they were made."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for node in stack.pop().inputs:
            if node not in seen:
                seen.add(node)
                stack.append(node)
    return sorted(seen, key=lambda node: node.serial)


class Graph:
    """A closed function: all that its outputs and effects need comes from its parameters.

    Graphs compare by structure.
    """

    def __init__(
        self, params: Sequence[Expr], outputs: Sequence[Expr], effects: Sequence[Expr] = ()
    ) -> None:
        self.params: Final = tuple(params)
        self.outputs: Final = tuple(outputs)
        self.effects: Final = tuple(effects)
        self.memo: Final[dict[object, Any]] = {}

    @functools.cached_property
    def nodes(self) -> tuple[Expr, ...]:
        """Every node but the parameters, in program order."""
        params = set(self.params)
        return tuple(n for n in ancestors(self.outputs + self.effects) if n not in params)

    @functools.cached_property
    def digest(self) -> bytes:
        """The structural hash. It is stable across processes unless the graph holds an `Opaque`."""
        return graph_digest(self)

    @property
    def in_types(self) -> tuple[Type, ...]:
        return tuple(param.type for param in self.params)

    @property
    def out_types(self) -> tuple[Type, ...]:
        return tuple(output.type for output in self.outputs)

    def parents(self) -> dict[Expr, list[Expr]]:
        """The parents tree: each node's consumers, once per use."""
        parents: dict[Expr, list[Expr]] = {node: [] for node in self.params + self.nodes}
        for node in self.nodes:
            for operand in node.inputs:
                parents[operand].append(node)
        return parents

    def walk(self) -> Iterator[Expr]:
        """Every node that can run, those of branches and loop bodies included."""
        pending: list[Iterator[Expr]] = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                yield node
                if node.op.control:
                    pending.append(itertools.chain(*(x.nodes for x in graphs_in(node.attrs))))
                    break
            else:
                pending.pop()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<graph {list(self.in_types)} -> {list(self.out_types)}>"


def per_graph(function: _F) -> _F:
    """Remember `function(graph, *hashable)` on the graph, for as long as that lives."""

    @functools.wraps(function)
    def remembered(graph: Graph, *args: Any) -> Any:
        key = (function, args)
        if key not in graph.memo:
            graph.memo[key] = function(graph, *args)
        return graph.memo[key]

    return remembered  # type: ignore[return-value]
