"""From Python functions of flat lists of arrays to closed graphs, and back again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from defgrad.ir import Expr, Graph, Primitive, Type, prim, rebuild
from defgrad.ir.control import Loop, Unwind
from defgrad.ir.expr import label
from defgrad.ir.verify import verified
from defgrad.lowering.status import may_fail
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind_all, results_of
from defgrad.tracer.lifting import lift, wrap
from defgrad.tracer.scope import Kind, Scope, active_scope, state
from defgrad.upcalls import executables

Body: TypeAlias = Callable[[list[Array]], Sequence[Array]]

_Apply: TypeAlias = Callable[[Expr, list[Any]], Sequence[Any]]


class Closure(NamedTuple):
    """A graph, and the values from outside that its leading parameters stand for."""

    graph: Graph
    captures: list[Array]


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    """Make `scope` the innermost one, for a while."""
    outer = state.scope
    try:
        state.scope, scope.closed = scope, False
        yield scope
    finally:
        state.scope, scope.closed = outer, outer is not scope


def opened(
    kind: Kind, label: str = "its branch or loop"
) -> contextlib.AbstractContextManager[Scope]:
    """Enter a new scope."""
    return entered(Scope(state.scope, kind, label))


def parameter(type: Type, weak: bool = False) -> Array:
    """A new parameter of the innermost scope."""
    scope = active_scope()
    return Array(scope.param(type), type, weak, scope)


def name(params: Iterable[Any], labels: Iterable[str | None]) -> None:
    """Say what the user calls some parameters, for pictures."""
    label((getattr(x, "_value", None) for x in params), labels)


def close(scope: Scope, outputs: Sequence[Array]) -> Closure:
    """The graph that `scope` has built."""
    with entered(scope):
        nodes = [lift(scope, x) for x in outputs]
    graph = Graph([*scope.captures, *scope.params], nodes, scope.effects)
    return Closure(
        verified(rebuild.substitute(graph, scope.replacements)), list(scope.captures.values())
    )


def stage(body: Body, types: Sequence[Type], kind: Kind = Kind.CONTROL) -> Closure:
    with opened(kind) as scope:
        return close(scope, body([parameter(type) for type in types]))


def build_graph(body: Body, types: Sequence[Type]) -> Graph:
    """The graph of a function, written with our own ops, that closes over nothing traced."""
    graph, captures = stage(body, types, Kind.REWRITE)
    assert not captures
    return graph


def types_of(arrays: Sequence[Array]) -> list[Type]:
    return [x._type for x in arrays]


def reapply(node: Expr, operands: Sequence[Array]) -> list[Array]:
    """The operation of `node` on other operands."""
    return [wrap(node)] if node.op is prim.const else bind_all(node.op, operands, node.attrs)


def replay(nodes: Iterable[Expr], values: dict[Expr, Any], apply: _Apply = reapply) -> None:
    """`rebuild.evaluate`, with each new node attributed to the line of the one that it comes from."""
    scope = active_scope()
    source = scope.source

    def attributed(node: Expr, operands: list[Any]) -> Sequence[Any]:
        scope.source = node.source or source
        return apply(node, operands)

    try:
        rebuild.evaluate(nodes, values, attributed)
    finally:
        scope.source = source


def interpret(
    graph: Graph, args: Sequence[Any], apply: _Apply, values: dict[Expr, Any] | None = None
) -> list[Any]:
    """Replay all of `graph`. A caller that wants to see each node's value passes `values`."""
    values = {} if values is None else values
    name(args, (param.label for param in graph.params))
    values.update(zip(graph.params, args, strict=True))
    replay(graph.nodes, values, apply)
    return [values[output] for output in graph.outputs]


def inline(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Copy `graph` into the innermost scope."""
    scope = active_scope()
    outputs = rebuild.inline(scope, graph, [lift(scope, x) for x in args])
    if scope.rewriting:
        return [wrap(node) for node in outputs]
    return [results_of(node)[0] for node in outputs]


def call(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Apply `graph` as if it were one operation: at once, if its operands are concrete."""
    if any(map(is_traced, args)) or (state.scope is not None and may_fail(graph)):
        return inline(graph, args)
    buffers = [x._now()._value for x in args]
    return [concrete(buffer) for buffer in executables.execute(graph, buffers)]


def share_captures(closures: Sequence[Closure]) -> tuple[list[Graph], list[Array]]:
    """The graphs, each taking all their captures, and those captures."""
    shared = {id(x._value): x for closure in closures for x in closure.captures}
    graphs = []
    for graph, captures in closures:
        own = {id(x._value): param for x, param in zip(captures, graph.params, strict=False)}
        leading = [
            own.get(key) or Expr(prim.param, (), {}, (x._type,), None) for key, x in shared.items()
        ]
        params = [*leading, *graph.params[len(captures) :]]
        graphs.append(Graph(params, graph.outputs, graph.effects))
    return graphs, list(shared.values())


def bind_cond(index: Array, branches: Sequence[Closure]) -> list[Array]:
    graphs, captures = share_captures(branches)
    return bind_all(prim.cond, [index, *captures], {"branches": tuple(graphs)})


def bind_loop(
    body: Closure,
    carry: Sequence[Array],
    xs: Sequence[Array] = (),
    length: int | None = None,
    reverse: bool = False,
    most_trips: int | None = None,
) -> list[Array]:
    """A `scan` or, without a length, a `while`."""
    view = Loop(body.graph, len(body.captures), len(carry), length, reverse, most_trips)
    return bind_all(view.op, [*body.captures, *carry, *xs], view.attrs)


def branch(index: Array, branches: Sequence[Callable[[], Sequence[Array]]]) -> list[Array]:
    """`branches[index]()`. For a bool index, the false branch comes first."""

    def staged(run: Callable[[], Sequence[Array]]) -> Closure:
        return stage(lambda _: run(), [])

    return bind_cond(index, [staged(run) for run in branches])


def loop(body: Body, carry: Sequence[Array]) -> list[Array]:
    """Apply `body` to `carry` while its first element is true."""
    return bind_loop(stage(body, types_of(carry)), carry)


def loop_while(
    test: Callable[[list[Array]], Array], body: Body, carry: Sequence[Array]
) -> list[Array]:
    """Apply `body` to `carry` while `test` holds."""

    def step(flagged: list[Array]) -> list[Array]:
        new = list(body(flagged[1:]))
        return [test(new), *new]

    return loop(step, [test(list(carry)), *carry])[1:]


def scan(
    body: Callable[[list[Array], list[Array]], Sequence[Array]],
    carry: Sequence[Array],
    xs: Sequence[Array],
    length: int | None,
    reverse: bool = False,
    most_trips: int | None = None,
) -> list[Array]:
    """`body(carry, rows)` gives the next carry, then rows to stack. So does the result.

    Without a length it is a `while`, so that a rewrite can treat both loops alike.
    """
    n = len(carry)
    types = [*types_of(carry), *(x._type.with_shape(x.shape[1:]) for x in xs)]
    closure = stage(lambda args: body(args[:n], args[n:]), types)
    return bind_loop(closure, carry, xs, length, reverse, most_trips)


def unwind(
    trips: Array,
    step: Body,
    back: Callable[[list[Array], list[Array]], Sequence[Array]],
    start: Sequence[Array],
    fold: Sequence[Array],
) -> list[Array]:
    """Fold `back(state, fold)` over the states that `step` visits from `start`, last first."""
    n = len(start)
    stepper = stage(step, types_of(start))
    folder = stage(lambda args: back(args[:n], args[n:]), types_of([*start, *fold]))
    (step_graph, back_graph), consts = share_captures([stepper, folder])
    attrs = Unwind(step_graph, back_graph, len(consts))._asdict()
    return bind_all(prim.unwind, [trips, *consts, *start, *fold], attrs)


def enclosed(op: Primitive, body: Callable[[], Sequence[Array]], **attrs: Any) -> list[Array]:
    """`body()` as the graph of a `checkpoint` or a `fence`."""
    graph, captures = stage(lambda _: body(), [])
    return bind_all(op, captures, {**attrs, "body": graph})
