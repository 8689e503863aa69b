"""Tracing the user's function onto fresh parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from defgrad.errors import ArgumentError, ShapeError, TraceError
from defgrad.flow.control.iteration import PythonLoops
from defgrad.flow.mutation import uses
from defgrad.flow.mutation.escapes import Escapes
from defgrad.flow.session import run_user_code
from defgrad.ir import Graph
from defgrad.ir.prune import prune, restrict, used_params, without_effects
from defgrad.ops.core.constancy import grad_mode
from defgrad.ops.core.padded import Opened, opened
from defgrad.passes.pipeline import prepare, rolled
from defgrad.tracer import aliasing, doubts, staging, tree
from defgrad.tracer.array import Array
from defgrad.tracer.intake import WEAK_DTYPES, from_foreign, is_array
from defgrad.tracer.reachability import Reach
from defgrad.tracer.scope import Kind, Scope


class Results(NamedTuple):
    """What a function returned, without the contents of its arrays."""

    structure: tree.Structure
    #: Each leaf that is not an array, and `None` for each that is.
    statics: list[Any]
    #: Which of the arrays stand for Python numbers.
    weak: list[bool]

    def require_fixed_shapes(self, name: str, user: str) -> None:
        if tree.holds(self.structure, Opened):
            raise ShapeError(
                f"A length in the result of `{name}` depends on the data, but {user} needs fixed "
                "shapes. Reduce it, or return all the elements and a mask."
            )

    def filled(self, values: Iterable[Any]) -> Any:
        """The result with `values` in the places of its arrays."""
        remaining = iter(values)
        return tree.build(
            self.structure, iter([next(remaining) if x is None else x for x in self.statics])
        )

    def rebuild(self, arrays: Sequence[Array]) -> Any:
        return self.filled(map(Array._detached, arrays, self.weak))

    def derivatives(self, values: Iterable[Any]) -> Any:
        """The result with `values` for its arrays, and `None` for its other leaves."""
        remaining = iter(values)
        return tree.build(
            self.structure, iter([next(remaining) if x is None else None for x in self.statics])
        )


def split_results(result: Any, scope: Scope) -> tuple[list[Array], Results]:
    leaves, structure = tree.flatten(opened(result))
    statics = [None if is_array(leaf) else leaf for leaf in leaves]
    for array, name in Reach(("result", x) for x in statics if not callable(x)).arrays:
        if array._scope is scope:
            raise TraceError(
                f"The result of {scope.label} holds a traced {array._type}, at `{name}`, in a "
                "container that cannot be rebuilt. Use a tuple, list, dict or dataclass."
            )
    arrays = [from_foreign(leaf) for leaf in leaves if is_array(leaf)]
    for array in arrays:
        doubts.settle(array)
    for static in statics if scope.parent is None else ():
        uses.inspected(static)
    return arrays, Results(structure, statics, [x._weak for x in arrays])


def private_copy(value: Any) -> Any:
    """Arguments that the callee may write to. Python numbers stay as they are.

    An array that comes twice is copied once, and the copies of two that overlap are linked.
    """
    copies: dict[int, tuple[Any, Array]] = {}

    def copy(leaf: Any) -> Any:
        if not is_array(leaf) or type(leaf) in WEAK_DTYPES:
            return leaf
        return (copies.get(id(leaf)) or copies.setdefault(id(leaf), (leaf, from_foreign(leaf))))[1]

    result = tree.map(copy, value)
    pairs = [pair for pair in copies.values() if pair[1]._value is not None]
    originals, made = [x for x, _ in pairs], [x for _, x in pairs]
    for i, j in aliasing.overlapping(originals):
        aliasing.link(made[i], [made[j]])
    return result


class Shared:
    """Carries an argument in `mutates=` through transforms, which would otherwise copy it."""

    def __init__(self, value: Any, name: object) -> None:
        self.value, self.name = value, name

    def _reaches(self) -> object:
        return self.value

    def refuse(self, verb: str) -> NoReturn:
        raise ArgumentError(
            f"`{self.name}` is in `mutates=`, so it cannot be {verb}. Let the function return its new "
            "value instead."
        )


class Subgraph(NamedTuple):
    #: From (the captures, the inputs) to the arrays in the result, and then those of `escapes`.
    graph: Graph
    captures: list[Array]
    results: Results
    escapes: Escapes

    def without_escapes(self) -> staging.Closure:
        graph, count = self.graph, len(self.results.weak)
        if not self.escapes:
            return staging.Closure(graph, self.captures)
        graph = prune(graph, [i < count for i in range(len(graph.outputs))])
        used = tuple(x or i >= len(self.captures) for i, x in enumerate(used_params(graph)))
        narrow = restrict(graph, used, (True,) * count)
        return staging.Closure(narrow, list(itertools.compress(self.captures, used)))

    def store_at(self, inputs: Sequence[Array]) -> None:
        """Store what the function would for `inputs`, without its checks and hooks."""
        if self.escapes:
            flags = [i >= len(self.results.weak) for i in range(len(self.graph.outputs))]
            graph = prune(without_effects(self.graph), flags)
            self.escapes.deliver(staging.inline(graph, [*self.captures, *inputs]))


def trace_subgraph(
    run: Callable[[list[Array]], Any],
    inputs: Sequence[Array],
    label: str,
    order: int = 0,
    repeats: bool = False,
) -> Subgraph:
    """Trace `run` on parameters like `inputs`, for a transform that takes `order` derivatives.

    If it `repeats`, the transform runs it many times.
    """
    for x in inputs:
        doubts.settle(x)
    with staging.opened(Kind.FUNCTION, label) as scope, grad_mode(True):
        scope.order += order
        params = [staging.parameter(x._type, x._weak) for x in inputs]
        staging.name(params, (getattr(x._value, "label", None) for x in inputs))
        scope.repeats |= repeats
        with Escapes(run, scope) as escapes:
            arrays, results = split_results(run_user_code(scope, lambda: run(params)), scope)
            graph, captures = staging.close(scope, arrays + escapes.find())
    return Subgraph(prepare(rolled(graph, scope.trace[PythonLoops])), captures, results, escapes)
