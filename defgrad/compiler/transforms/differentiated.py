"""The arguments that a derivative is taken in, and the graph of the function of those."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from defgrad.compiler.subgraphs import Shared, private_copy, trace_subgraph
from defgrad.compiler.transforms.missed_weights import holds_weights, warn_of_missed_weights
from defgrad.compiler.transforms.zero_gradients import warn_if_remembered, warn_if_zero
from defgrad.errors import ArgumentError, DTypeError, GradError, ShapeError
from defgrad.grad.masks import Layout, Presence
from defgrad.ir import Type
from defgrad.ir.types import FLOAT64, is_complex, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.padded import (
    Padded,
    filled,
    lengths_as,
    traced_lengths,
    trimmed,
)
from defgrad.tracer import tree
from defgrad.tracer.array import Array
from defgrad.tracer.intake import from_foreign, is_array
from defgrad.tracer.promotion import default_dtype

Argnums: TypeAlias = int | tuple[int, ...]
#: What `traced_lengths` gives.
Lengths: TypeAlias = tuple[Array | None, ...]


def as_argnums(argnums: int | Sequence[int]) -> Argnums:
    try:
        if isinstance(argnums, Iterable):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)
    except TypeError:
        raise ArgumentError(
            f"`argnums` is a position or a tuple of positions, not {argnums!r}."
        ) from None


def _positions(argnums: Argnums, count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= i < count for i in given):
        raise ArgumentError(
            f"`argnums={argnums}` needs more than the {count} positional arguments of this call. "
            "Pass the differentiated arguments by position."
        )
    positions = [i % count for i in given]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"`argnums={argnums}` names an argument twice.")
    return positions


def _as_float(x: Any) -> Any:
    """A bare Python int is taken as a float."""
    if type(x) is int:
        return float(x)
    if isinstance(x, Array) and x._weak and x.dtype.kind == "i":
        return basic.cast(x, FLOAT64)._detached(weak=True)
    return x


def is_differentiable(leaf: Any) -> bool:
    return is_array(leaf) and is_inexact(basic.common_dtype(leaf))


def conformed(given: Any, like: Type, what: str, lengths: Lengths = ()) -> Array:
    """A tangent or a cotangent from the user. It is padded to `like` if `lengths` has any."""
    array = basic.weak_operand(given)
    if isinstance(array, Padded) or any(n is not None for n in lengths):
        pairs = itertools.zip_longest(lengths, like.shape)
        array = lengths_as(array, [size if n is None else n for n, size in pairs], like.shape, 0)
    if array.shape != like.shape:
        raise ShapeError(f"{what} must be {like}, like its value, not {array._type}.")
    if is_complex(array.dtype) and not is_complex(like.dtype):
        raise DTypeError(f"{what} is complex, but its value is {like}.")
    return basic.cast(array, like.dtype)


def _is_ragged(leaf: Any) -> bool:
    return isinstance(leaf, Array) and type(leaf) is not Array


class Differentiated:
    """`function(*args, **kwargs)`, traced as a function of the float leaves of some arguments.

    Where lengths depend on the data, the graph has the padded arrays, with zeros in the padding.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
        name: str,
        has_aux: bool,
    ) -> None:
        positions = _positions(argnums, len(args))
        chosen = [_as_float(args[i]) for i in positions]
        self._leaves, self._structure = tree.flatten(
            chosen[0] if isinstance(argnums, int) else tuple(chosen)
        )
        for leaf in self._leaves:
            if isinstance(leaf, Shared):
                leaf.refuse("differentiated")
        self._flags = [is_differentiable(leaf) for leaf in self._leaves]
        floats = [from_foreign(x) for x in itertools.compress(self._leaves, self._flags)]
        self.inputs = [filled(x, 0) for x in floats]
        self.input_lengths = list(map(traced_lengths, floats))
        if name in ("grad", "jacobian"):
            for position, argument in zip(positions, chosen, strict=True):
                _require_floats(argument, position, name)
        warn_of_missed_weights(self._leaves, self._structure)

        def run(params: list[Array]) -> Any:
            remaining = map(trimmed, params, self.input_lengths)
            pairs = zip(self._leaves, self._flags, strict=True)
            new = tree.unflatten(
                self._structure, [next(remaining) if f else private_copy(x) for x, f in pairs]
            )
            replaced = dict(zip(positions, [new] if isinstance(argnums, int) else new, strict=True))
            others = [replaced[i] if i in replaced else private_copy(x) for i, x in enumerate(args)]
            result = function(*others, **private_copy(kwargs))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise GradError(
                    f"With `has_aux=True` the function must return a pair, `(value, aux)`, not "
                    f"{tree.flatten(result)[1]}."
                )
            value, aux = result if has_aux else (result, None)
            value = _as_float(value) if name == "grad" else value
            ragged = [(x, traced_lengths(x)) if _is_ragged(x) else None for x in tree.leaves(value)]
            return tree.map(lambda x: filled(x, 0) if _is_ragged(x) else x, value), aux, ragged

        label = f"the function under `{name}`"
        traced = trace_subgraph(run, self.inputs, label, order=1)
        self.graph, self.captures, self._results, self._escapes = traced
        self.weak_outputs = self._results.weak
        self.operands = self.captures + self.inputs
        self.value_structure = self._results.structure.children[0]
        n_leaves = tree.count(self.value_structure)
        self.value_statics = self._results.statics[:n_leaves]
        #: The types of the arrays in the value. They come first among the graph's outputs.
        self.value_types = self.graph.out_types[: sum(x is None for x in self.value_statics)]
        if self._escapes:
            warn_if_remembered(
                self.graph, len(self.value_types), len(self.weak_outputs), len(self.captures)
            )
        if name in ("grad", "jacobian"):
            counts = (sum(map(is_differentiable, tree.leaves(x))) for x in chosen)
            edges = itertools.pairwise(itertools.accumulate(counts, initial=len(self.captures)))
            for position, edge in zip(positions, edges, strict=True):
                warn_if_zero(
                    self.graph, len(self.value_types), range(*edge), f"argument {position}"
                )

    def input_layout(self, form: Presence) -> Layout:
        return (Presence.ZERO,) * len(self.captures) + (form,) * len(self.inputs)

    def output_layout(self, form: Presence) -> Layout:
        own = tuple(form if is_inexact(type.dtype) else Presence.ZERO for type in self.value_types)
        return own + (Presence.ZERO,) * (len(self.graph.outputs) - len(own))

    def value_and_aux(self, outputs: Sequence[Array]) -> tuple[Any, Any]:
        """What the function returned. What it stored outside takes effect now."""
        self._escapes.deliver(outputs[: len(self.graph.outputs)])
        value, aux, ragged = self._results.rebuild(outputs[: len(self.graph.outputs)])
        pairs = zip(tree.leaves(value), ragged, strict=True)
        leaves = [x if own is None else own[0] for x, own in pairs]
        return tree.unflatten(self.value_structure, leaves), aux

    def value_lengths(self, outputs: Sequence[Array]) -> list[Lengths]:
        """The traced lengths of each float array in the value."""
        value, _, ragged = self._results.rebuild(outputs[: len(self.graph.outputs)])
        pairs = zip(tree.leaves(value), ragged, strict=True)
        return [
            traced_lengths(x) if own is None else own[1] for x, own in pairs if is_differentiable(x)
        ]

    def like_value(self, derivatives: Iterable[Any]) -> Any:
        """The value's container, with one item for each of its float arrays and `None` elsewhere."""
        remaining = iter(derivatives)
        items = [next(remaining) if form else None for form in self.output_layout(Presence.DENSE)]
        return self._results.derivatives(items)[0]

    def input_slots(self) -> Slots:
        return Slots(self._structure, tuple(self._flags), tuple(x._weak for x in self.inputs))

    def tangents(self, given: Any) -> list[Array | None]:
        """The user's tangent for each input."""
        items = tree.flatten_up_to(self._structure, given, "The tangents")
        own = [item for item, flag in zip(items, self._flags, strict=True) if flag]
        return [
            None if t is None else conformed(t, x._type, "A tangent", lengths)
            for t, x, lengths in zip(own, self.inputs, self.input_lengths, strict=True)
        ]


class Slots:
    """Where the derivatives go in the container of the differentiated arguments."""

    def __init__(
        self, structure: tree.Structure, flags: tuple[bool, ...], weak: tuple[bool, ...]
    ) -> None:
        self._structure, self._flags, self._weak = structure, flags, weak

    def filled(self, derivatives: Sequence[Array], lengths: Sequence[Lengths]) -> Any:
        def finished(x: Array, weak: bool) -> Array:
            if weak and x.shape:
                return basic.cast(x, default_dtype(x.dtype))
            return x._detached(weak)

        remaining = map(trimmed, map(finished, derivatives, self._weak), lengths)
        return tree.unflatten(
            self._structure, [next(remaining) if f else None for f in self._flags]
        )


def _require_floats(argument: Any, position: int, name: str) -> None:
    leaves = tree.leaves(argument)
    if leaves and not any(map(is_differentiable, leaves)):
        first = leaves[0]
        shown = (
            filled(from_foreign(first), 0)._type if is_array(first) else f"a {type(first).__name__}"
        )
        way_out = "Convert it with `x.astype(float)`"
        if holds_weights(first):
            way_out = "Decorate its class with `@dg.tree.register`"
        raise DTypeError(
            f"`{name}` needs floats to differentiate, but argument {position} holds {shown}. "
            f"{way_out}, or choose another argument with `argnums`."
        )
