"""Taking a loop apart and putting it together again, for the rewrites that change loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from defgrad.ir import Expr, Graph, prim
from defgrad.tracer import staging
from defgrad.tracer.array import Array

_T = TypeVar("_T")

#: A rewrite may stack up to this many bytes over the trips of a scan.
MOST_STACKED = 2**26


class Loop(NamedTuple):
    """A `scan` or a `while`. To a rewrite, a `while` is a scan that has no rows."""

    body: Graph
    n_consts: int
    n_carry: int
    #: `None` for a `while`.
    length: int | None = None
    reverse: bool = False

    @staticmethod
    def of(attrs: Mapping[str, Any]) -> Loop:
        return Loop(**{"n_carry": len(attrs["body"].outputs), **attrs})

    def split(self, items: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
        """The consts, the carries and the rest, of the operands or of the body's parameters."""
        end = self.n_consts + self.n_carry
        return list(items[: self.n_consts]), list(items[self.n_consts : end]), list(items[end:])

    def run(
        self,
        step: Callable[[list[Array], list[Array]], Sequence[Array]],
        carry: Sequence[Array],
        xs: Sequence[Array],
    ) -> list[Array]:
        """A loop of this kind, with `step(carry, rows)` for its body."""
        if self.length is None:
            return staging.loop(lambda carry: step(carry, []), carry)
        return staging.scan(step, carry, xs, self.length, self.reverse)


def depending_only_on(
    graph: Graph, params: Sequence[Expr], allowed: Callable[[Expr], bool]
) -> set[Expr]:
    """`params`, and the pure nodes that can be computed from them by `allowed` nodes."""
    found = set(params)
    for node in graph.nodes:
        opaque = node.effectful or node.op.control or node.op in (prim.callback, prim.from_jax)
        if not opaque and found.issuperset(node.inputs) and allowed(node):
            found.add(node)
    return found


def replayed(graph: Graph, args: Sequence[Array], known: Mapping[Expr, Array]) -> list[Array]:
    """Run `graph` here, with the values of some nodes given."""
    return staging.interpret(
        graph, args, lambda node, xs: [known[node]] if node in known else staging.reapply(node, xs)
    )
