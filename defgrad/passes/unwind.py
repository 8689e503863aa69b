"""Turn each `unwind` into loops, and let the forward loop leave checkpoints for it.

An `unwind` can always start from its first state. But the `while` loop that counted its trips has
been through the same states, so saving some of them on the way spares a whole forward pass. After
other transforms the two are related only by what they compute, so that is what we prove.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from defgrad.ir import Builder, Expr, Graph, prim
from defgrad.ir.patterns import is_literal, result_of
from defgrad.ir.prune import prune, without_effects
from defgrad.ir.types import INT64, Type
from defgrad.ops.unwinding import checkpointed_loop, expand_unwind
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array

expand_unwinds = Rewrite()


class _Recurrence(NamedTuple):
    """`step` maps (consts, state) to the next state, and `operands` are the consts and the start."""

    step: Graph
    operands: Sequence[Expr]
    n_consts: int


def _equal_states(recurrences: Sequence[_Recurrence]) -> list[list[int]]:
    """Number the state variables, so that those with one number are equal after every step.

    Those that start equal are assumed to stay so, and told apart until the assumption holds.
    """
    labels: list[list[object]] = [list(r.operands[r.n_consts :]) for r in recurrences]
    updates = [
        [prune(without_effects(r.step), [i == j for j in range(len(own))]) for i in range(len(own))]
        for r, own in zip(recurrences, labels, strict=True)
    ]
    while True:
        builder = Builder()
        params: dict[object, Expr] = {}
        numbers: dict[object, int] = {}
        refined = []
        for r, own, graphs in zip(recurrences, labels, updates, strict=True):
            state = [
                params.setdefault(label, builder.param(x.type))
                for label, x in zip(own, r.operands[r.n_consts :], strict=True)
            ]
            args = [*r.operands[: r.n_consts], *state]
            keys = zip(own, (builder.inline(graph, args)[0] for graph in graphs), strict=True)
            refined.append([numbers.setdefault(key, len(numbers)) for key in keys])
        if len(numbers) == len(params):
            return refined
        labels = [list(own) for own in refined]


def _saved_carries(loop: Expr, unwind: Expr) -> list[int] | None:
    """The carry of `loop` for each state of `unwind`, if they go through the same values."""
    whole, counter = result_of(unwind.inputs[0])
    step, first = unwind.attrs["step"], loop.attrs["n_consts"]
    if whole is not loop or not is_literal(start := loop.inputs[first + counter], 0):
        return None
    counting = staging.build_graph(lambda args: [args[0] + 1], [Type((), INT64)])
    carries, states, (count,) = _equal_states(
        [
            _Recurrence(loop.attrs["body"], loop.inputs, first),
            _Recurrence(step, unwind.inputs[1 : 1 + len(step.params)], unwind.attrs["n_consts"]),
            _Recurrence(counting, [start], 0),
        ]
    )
    if carries[counter] != count or not set(states) <= set(carries):
        return None
    return [carries.index(state) for state in states]


@expand_unwinds.on(prim.while_loop)
def _checkpointing(site: Site, *operands: Array, body: Graph, n_consts: int) -> list[Array] | None:
    loop = site.node
    readers = [reader for result in site.parents[loop] for reader in site.parents[result]]
    for unwind in (reader for reader in readers if reader.op is prim.unwind):
        saved = _saved_carries(loop, unwind)
        if saved is not None:
            results, site.notes[unwind] = checkpointed_loop(
                lambda carry: staging.inline(body, [*operands[:n_consts], *carry]),
                operands[n_consts:],
                result_of(unwind.inputs[0])[1],
                saved,
            )
            return results
    return None


@expand_unwinds.on(prim.unwind)
def _sweeping(site: Site, *operands: Array, **attrs: Any) -> list[Array]:
    return expand_unwind(*operands, **attrs, stack=site.notes.get(site.node))
