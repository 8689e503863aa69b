"""From Python functions of flat lists of arrays to closed graphs, and back again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from defgrad.ir import Expr, Graph, Type, prim
from defgrad.ir.substitute import substitute
from defgrad.ir.verify import verified
from defgrad.lowering.status import may_fail
from defgrad.tracer import bind as binding
from defgrad.tracer.array import Array, concrete, is_traced
from defgrad.tracer.bind import bind_all, lift, wrap
from defgrad.tracer.scope import Kind, Scope, active_scope, state

Body: TypeAlias = Callable[[list[Array]], Sequence[Array]]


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


def close(scope: Scope, outputs: Sequence[Array]) -> Closure:
    """The graph that `scope` has built."""
    with entered(scope):
        nodes = [lift(scope, x) for x in outputs]
    graph = Graph([*scope.captures, *scope.params], nodes, scope.effects)
    return Closure(verified(substitute(graph, scope.replacements)), list(scope.captures.values()))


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


def interpret(
    graph: Graph,
    args: Sequence[Any],
    apply: Callable[[Expr, list[Any]], Sequence[Any]],
    values: dict[Expr, Any] | None = None,
) -> list[Any]:
    """Run `graph`, with `apply(node, operands)` giving the results of each node.

    New nodes are attributed to the line of the node that they come from. A caller that wants to see
    each node's value passes the dict `values`.
    """
    scope = active_scope()
    source = scope.source
    values = {} if values is None else values
    values.update(zip(graph.params, args, strict=True))
    try:
        for node in graph.nodes:
            if node.op is prim.get:
                values[node] = values[node.inputs[0]][node.attrs["index"]]
                continue
            scope.source = node.source or source
            results = apply(node, [values[operand] for operand in node.inputs])
            values[node] = results if node.op.multiple else results[0]
    finally:
        scope.source = source
    return [values[output] for output in graph.outputs]


def reapply(node: Expr, operands: Sequence[Array]) -> list[Array]:
    """The operation of `node` on other operands."""
    return [wrap(node)] if node.op is prim.const else bind_all(node.op, operands, node.attrs)


def inline(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Copy `graph` into the innermost scope."""
    scope = active_scope()
    outputs = scope.inline(graph, [lift(scope, x) for x in args])
    if scope.rewriting:
        return [wrap(node) for node in outputs]
    return [binding.results_of(node)[0] for node in outputs]


def call(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Apply `graph` as if it were one operation: at once, if its operands are concrete."""
    if any(map(is_traced, args)) or (state.scope is not None and may_fail(graph)):
        return inline(graph, args)
    buffers = [x._now()._value for x in args]
    return [concrete(buffer) for buffer in binding.Compiler.execute(graph, buffers)]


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


def bind_while(body: Closure, carry: Sequence[Array]) -> list[Array]:
    attrs = {"body": body.graph, "n_consts": len(body.captures)}
    return bind_all(prim.while_loop, [*body.captures, *carry], attrs)


def bind_scan(
    body: Closure, carry: Sequence[Array], xs: Sequence[Array], length: int, reverse: bool
) -> list[Array]:
    counts = {"n_consts": len(body.captures), "n_carry": len(carry)}
    attrs = {"body": body.graph, **counts, "length": length, "reverse": reverse}
    return bind_all(prim.scan, [*body.captures, *carry, *xs], attrs)


def branch(index: Array, branches: Sequence[Callable[[], Sequence[Array]]]) -> list[Array]:
    """`branches[index]()`. For a bool index, the false branch comes first."""

    def staged(run: Callable[[], Sequence[Array]]) -> Closure:
        return stage(lambda _: run(), [])

    return bind_cond(index, [staged(run) for run in branches])


def loop(body: Body, carry: Sequence[Array]) -> list[Array]:
    """Apply `body` to `carry` while its first element is true."""
    return bind_while(stage(body, types_of(carry)), carry)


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
    length: int,
    reverse: bool = False,
) -> list[Array]:
    """`body(carry, rows)` gives the next carry, then rows to stack. So does the result."""
    n = len(carry)
    types = [*types_of(carry), *(x._type.with_shape(x.shape[1:]) for x in xs)]
    return bind_scan(
        stage(lambda args: body(args[:n], args[n:]), types), carry, xs, length, reverse
    )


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
    attrs = {"step": step_graph, "back": back_graph, "n_consts": len(consts)}
    return bind_all(prim.unwind, [trips, *consts, *start, *fold], attrs)


def checkpoint(
    body: Callable[[], Sequence[Array]], policy: str, fenced: bool = False
) -> list[Array]:
    graph, captures = stage(lambda _: body(), [])
    return bind_all(prim.checkpoint, captures, {"body": graph, "policy": policy, "fenced": fenced})
