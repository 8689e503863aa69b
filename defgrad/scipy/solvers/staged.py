"""`Staged`: a function that is traced once, and can then be called and differentiated many times."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad.batching.batcher import Batcher, Lanes
from defgrad.compiler.subgraphs import trace_subgraph
from defgrad.errors import ShapeError
from defgrad.flow.calls import converted
from defgrad.grad.forward import push_forward
from defgrad.grad.masks import Masked, all_dense, dense_where
from defgrad.grad.reverse import pull_back
from defgrad.ir import Graph
from defgrad.ir.prune import without_effects
from defgrad.ir.types import is_inexact
from defgrad.ops import where
from defgrad.ops.core import basic
from defgrad.options import options
from defgrad.scipy.binding import fixed
from defgrad.scipy.solvers.loops import mapped
from defgrad.tracer import staging
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.promotion import result_dtype
from defgrad.tracer.scope import active_scope

_MOST_AT_ONCE = 2**21
Tangents = Sequence[Array | None]


def is_differentiated() -> bool:
    """Whether a derivative may be taken of the code that is being traced."""
    return active_scope().order > 0


def in_full_precision(x: Any) -> Array:
    """`x` as a new array of the floats, or complex numbers, that a solver works in."""
    array = fixed(x)
    dtype = result_dtype([(array.dtype, False), (options().default_float, False)])
    return basic.cast(array, dtype)._detached()


def scalar(x: Any, what: str) -> Array:
    array = in_full_precision(x)
    if array.size != 1:
        raise ShapeError(f"{what} must be one number, but it is {array._type}.")
    return basic.reshape(array, ())


def with_arguments(function: Any, args: Any, kwargs: Any = None) -> Callable[..., Any]:
    """The user's `function`, with SciPy's `args=` appended. One that is no tuple is one argument."""
    extra = args if isinstance(args, tuple) else (args,)
    return lambda *xs: converted(function)(*xs, *extra, **(kwargs or {}))


def random_direction(x: Array, seed: int) -> Array:
    """A fixed direction of change in `x`, in proportion to its elements other than zeros."""
    rng = np.random.default_rng(seed)
    shares = rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    return where(x == 0, 1, x) * basic.operand(shares, x.dtype)


@dataclasses.dataclass(frozen=True)
class Staged:
    #: From (the captures, the inputs) to the results.
    graph: Graph
    captures: Sequence[Array]
    #: Stores, outside the function, what it would store for some inputs. A solver calls it with its
    #: solution, which stands for the last evaluation.
    store_at: Callable[[Sequence[Array]], None] = lambda inputs: None

    @staticmethod
    def of(
        function: Callable[..., Any], inputs: Sequence[Array], label: str, order: int = 0
    ) -> Staged:
        """Trace `function`, whose own derivatives up to `order` will be part of a result."""
        traced = trace_subgraph(lambda xs: function(*xs), inputs, label, order, repeats=True)
        traced.store_at(inputs)
        return Staged(*traced.without_escapes(), traced.store_at)

    @staticmethod
    def built(function: Callable[..., Sequence[Array]], inputs: Sequence[Array]) -> Staged:
        """Likewise for our own code. The graph has no effects."""
        graph, captures = staging.stage(lambda xs: function(*xs), staging.types_of(inputs))
        return Staged(without_effects(graph), captures)

    @property
    def _are_parameters(self) -> list[bool]:
        return [is_traced(x) and is_inexact(x.dtype) for x in self.captures]

    @property
    def parameters(self) -> list[Array]:
        """The captures that can have derivatives."""
        return list(itertools.compress(self.captures, self._are_parameters))

    def frozen(self) -> Staged:
        """The function with constant captures, for the iterations."""
        return Staged(
            self.graph, [basic.stop_grad(x) if is_traced(x) else x for x in self.captures]
        )

    def silent(self) -> Staged:
        """The function without its checks and hooks, for a point that it has been at."""
        return Staged(without_effects(self.graph), self.captures, self.store_at)

    def all(self, *inputs: Array) -> list[Array]:
        return staging.inline(self.graph, [*self.captures, *inputs])

    def __call__(self, *inputs: Array) -> Array:
        return self.all(*inputs)[0]

    def pushed(
        self, inputs: Sequence[Array], tangents: Tangents, of_parameters: Tangents = ()
    ) -> tuple[list[Array], list[Array]]:
        """The results and their tangents."""
        remaining = iter(of_parameters)
        leading = [next(remaining, None) if flag else None for flag in self._are_parameters]
        given = [None if t is None else Masked(t) for t in (*leading, *tangents)]
        allowed = dense_where([True] * len(self.graph.outputs))
        results, changes = push_forward(self.graph, [*self.captures, *inputs], given, allowed)
        return results, all_dense(changes, self.graph.out_types)

    def pulled(
        self,
        inputs: Sequence[Array],
        cotangents: Tangents,
        wanted: Sequence[bool],
        parameters: bool = False,
    ) -> list[Array]:
        """The cotangents of the parameters, if asked for, and then of the wanted inputs."""
        flags = [*(parameters and flag for flag in self._are_parameters), *wanted]
        seeds = [None if g is None else Masked(g) for g in cotangents]
        results = pull_back(self.graph, [*self.captures, *inputs], dense_where(flags), seeds)[1]
        types = list(itertools.compress(self.graph.in_types, flags))
        return all_dense(list(itertools.compress(results, flags)), types)

    def gradient(self, x: Array) -> Array:
        """For a function from one array to a scalar."""
        return self.pulled([x], [basic.full(self.graph.out_types[0], 1)], [True])[0]

    def jacobian(self, *inputs: Array) -> Array:
        """The derivative of the result in the last input. Both are vectors."""
        *others, x = inputs
        held = [None] * len(others)
        column = Staged.built(lambda v: self.silent().pushed(inputs, [*held, v])[1], [x])
        grid = (len(x), len(x))
        return column.on_rows(basic.cast(basic.iota(grid, 0) == basic.iota(grid, 1), x.dtype))[0].T

    def on_rows(self, *xs: Array) -> list[Array]:
        """The results for each row of `xs`, stacked. Small ones that do not branch run at once."""
        largest = max((x.size for node in self.graph.nodes for x in node.types), default=0)
        if largest * len(xs[0]) > _MOST_AT_ONCE or any(
            node.op.control for node in self.graph.nodes
        ):
            return mapped(self.all, *xs)
        batcher = Batcher(len(xs[0]))
        args = [*(Lanes(x, False) for x in self.captures), *(Lanes(x, True) for x in xs)]
        return list(map(batcher.spread, batcher.run(self.graph, args)))

    def probe(self) -> list[Array]:
        """A direction of change in the parameters, along which a solver can watch its error."""
        return [random_direction(x, i + 1) for i, x in enumerate(self.parameters)]
