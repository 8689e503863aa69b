"""Turn a sum of thin products, accumulated by a scan, into one large product after it.

A weight's gradient is such a sum: `total += outer(x, g)` in each trip. The loop then only stacks `x`
and `g`, and `xs.T @ gs` follows it, so the whole sum is no longer read and written in every trip.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.control import Loop
from defgrad.passes.bodies import MOST_STACKED, run_like
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind
from defgrad.tracer.scope import active_scope

sink_products = Rewrite()


class _Addend(NamedTuple):
    product: Expr
    #: The transposes and reshapes of the product, last first.
    moves: list[Expr]


def _terms(total: Expr, carry: Expr, uses: dict[Expr, int]) -> list[_Addend] | None:
    """The products, if `total` is `carry` plus products and no part of that has another use."""
    terms, pending, found = [], [total], False
    while pending:
        node, moves = pending.pop(), []
        while node.op in (prim.transpose, prim.reshape) and uses[node] == 1:
            moves.append(node)
            node = node.inputs[0]
        if uses[node] != 1:
            return None
        if node is carry and not moves:
            found = True
        elif node.op is prim.add and not moves:
            pending += node.inputs
        elif node.op is prim.dot:
            terms.append(_Addend(node, moves))
        else:
            return None
    return terms if found else None


def _summed_over_trips(term: _Addend, x: Array, y: Array) -> Array:
    contract, batch = (
        tuple(tuple(axis + 1 for axis in side) for side in term.product.attrs[name])
        for name in ("contract", "batch")
    )
    axes = {"contract": tuple((0, *side) for side in contract), "batch": batch}
    total = bind(prim.dot, x, y, **axes, precision=term.product.attrs["precision"])
    for move in reversed(term.moves):
        (total,) = staging.reapply(move, [total])
    return total


@sink_products.on(prim.scan)
def _sink(site: Site, *operands: Array, **attrs: Any) -> list[Array] | None:
    loop, length = Loop.of(attrs), attrs["length"]
    body = loop.body
    (consts, start, xs), (_, carries, rows) = loop.split(operands), loop.split(body.params)
    uses = {
        node: len(readers) + body.outputs.count(node) for node, readers in body.parents().items()
    }
    sums: dict[int, list[_Addend]] = {}
    for i, carry in enumerate(carries):
        terms = _terms(body.outputs[i], carry, uses) or []
        per_trip = sum(
            x.type.nbytes for term in terms for x in term.product.inputs if x not in rows
        )
        are_thin = per_trip <= 2 * carry.type.nbytes * len(terms)
        if terms and are_thin and length * per_trip <= MOST_STACKED:
            sums[i] = terms
    if not sums:
        return None

    known = dict(zip(rows, xs, strict=True))
    ys = list(body.outputs[loop.n_carry :])
    factors = dict.fromkeys(
        x for terms in sums.values() for term in terms for x in term.product.inputs
    )
    more = [x for x in factors if x not in known and x not in ys]
    updates = [carries[i] if i in sums else x for i, x in enumerate(body.outputs[: loop.n_carry])]
    lighter = Graph(body.params, updates + ys + more, body.effects)
    results = run_like(
        loop, lambda carry, rows: staging.inline(lighter, [*consts, *carry, *rows]), start, xs
    )
    known.update(zip(ys + more, results[loop.n_carry :], strict=True))
    for i, terms in sums.items():
        results[i] = start[i]
        for term in terms:
            active_scope().source = term.product.source or site.node.source
            results[i] = results[i] + _summed_over_trips(
                term, *(known[x] for x in term.product.inputs)
            )
    return results[: len(body.outputs)]
