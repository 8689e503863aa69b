"""A Jacobian's entries with no passes, for a function of elementwise steps, slices and gathers.

A tangent is then a short sum of *terms*: an array of coefficients, and for each the column that it is
in. The columns are known while tracing, so the program computes only the coefficients, as a stencil's
Jacobian is written by hand. A pass for each colour would mostly compute zeros.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defgrad.ir import Expr, Graph, prim
from defgrad.ir.dataflow import spread
from defgrad.ops.core import basic
from defgrad.ops.sparse.pattern import Pattern, gathered, summed
from defgrad.tracer import staging
from defgrad.tracer.array import Array, concrete, is_traced

_LINEAR = {prim.add, prim.sub, prim.neg, prim.mul, prim.div, prim.select, prim.gate, prim.opaque}
_LINEAR |= {prim.convert, prim.real, prim.imag, prim.conj, prim.make_complex, prim.fresh}
_MOVING = {prim.broadcast, prim.reshape, prim.transpose, prim.reverse, prim.slice, prim.gather}
_JOINING = {prim.concatenate, prim.pad}


class _Term(NamedTuple):
    coefficients: Array
    #: Counted from 1. Where it is 0 there is no term, and the coefficient may be anything.
    columns: NDArray[Any]


class _Sum(list[_Term]):
    """A tangent."""

    def add(self, new: _Term) -> None:
        for i, (coefficients, columns) in enumerate(self):
            if np.array_equal(columns, new.columns):
                self[i] = _Term(coefficients + new.coefficients, columns)
                return
        for i, old in enumerate(self):
            is_shared = (old.columns != 0) & (new.columns != 0)
            if is_shared.any() and (old.columns == new.columns)[is_shared].all():
                parts = [
                    basic.keep(basic.operand(x.columns != 0), x.coefficients) for x in (old, new)
                ]
                self[i] = _Term(parts[0] + parts[1], np.maximum(old.columns, new.columns))
                return
        self.append(new)


class _NoStencil(Exception):
    pass


def _moved(node: Expr, terms: Sequence[_Term | Array | None]) -> _Term:
    """`node` on a term of each operand, or on none of it. An index is itself."""
    coefficients, columns = [], []
    for term, operand in zip(terms, node.inputs, strict=True):
        if isinstance(term, Array) and is_traced(term):
            raise _NoStencil
        if term is None:
            term = _Term(
                basic.zeros(operand.type), np.broadcast_to(np.int32(0), operand.type.shape)
            )
        coefficients.append(term if isinstance(term, Array) else term.coefficients)
        columns.append(term if isinstance(term, Array) else concrete(term.columns))
    moved, places = (staging.reapply(node, operands)[0] for operands in (coefficients, columns))
    return _Term(moved, np.asarray(places))


def _applied(node: Expr, operands: list[Any], most: int) -> list[Any]:
    tangents = [x if isinstance(x, _Sum) else _Sum() for x in operands]
    if not any(isinstance(x, _Sum) for x in operands):
        return staging.reapply(node, operands)
    result = _Sum()
    if node.op in _JOINING:
        result += [_moved(node, terms) for terms in itertools.zip_longest(*tangents)]
    elif node.op in _MOVING:
        result += [_moved(node, [term, *operands[1:]]) for term in tangents[0]]
    else:
        # `opaque` has its second operand only for show.
        for i, tangent in enumerate(tangents[: 1 if node.op is prim.opaque else None]):
            for term in tangent:
                pairs = zip(operands, node.inputs, strict=True)
                others = [basic.zeros(y.type) if isinstance(x, _Sum) else x for x, y in pairs]
                others[i] = term.coefficients
                is_same = node.op in (prim.add, prim.opaque)
                result.add(
                    term
                    if is_same
                    else term._replace(coefficients=staging.reapply(node, others)[0])
                )
    if len(result) > most:
        raise _NoStencil
    return [_Sum(term for term in result if term.columns.any())]


def _in_order(outputs: Sequence[Any], graph: Graph, pattern: Pattern) -> Array:
    """The terms' coefficients, at the entries of `pattern`."""
    firsts = itertools.accumulate((x.size for x in graph.out_types), initial=0)
    terms = [
        (first, term)
        for first, x in zip(firsts, outputs, strict=False)
        if isinstance(x, _Sum)
        for term in x
    ]
    columns = np.concatenate([term.columns.ravel() for _, term in terms])
    rows = np.concatenate([first + np.arange(term.columns.size) for first, term in terms])
    values = basic.concatenate(basic.promote(*(basic.flat(term.coefficients) for _, term in terms)))
    keys, wanted = rows * pattern.shape[1] + columns - 1, pattern.keys
    entries = np.searchsorted(wanted, keys).clip(0, len(wanted) - 1)
    used = np.flatnonzero((columns != 0) & (wanted[entries] == keys))
    if (np.bincount(entries[used], minlength=len(wanted)) != 1).any():
        return summed(gathered(values, used), entries[used], len(wanted))
    places = np.empty_like(used)
    places[entries[used]] = used
    return gathered(values, places)


def stencil_entries(
    linear: Graph, args: Sequence[Array], pattern: Pattern, most: int
) -> Array | None:
    """The entries of the forward derivative `linear`, if no tangent has more than `most` terms."""
    seeds = linear.in_types[len(args) :]
    is_tangent = spread(linear, [0] * len(args) + [1] * len(seeds))
    if not (
        len(pattern)
        and {x.op for x in linear.nodes if is_tangent[x]} <= _LINEAR | _MOVING | _JOINING
    ):
        return None
    firsts = itertools.accumulate((x.size for x in seeds), initial=1)
    tangents = [
        _Sum(
            [
                _Term(
                    basic.full(x, 1),
                    np.arange(first, first + x.size, dtype=np.int32).reshape(x.shape),
                )
            ]
        )
        for first, x in zip(firsts, seeds, strict=False)
    ]
    try:
        outputs = staging.interpret(
            linear, [*args, *tangents], lambda node, xs: _applied(node, xs, most)
        )
    except _NoStencil:
        return None
    return (
        _in_order(outputs, linear, pattern)
        if any(isinstance(x, _Sum) and x for x in outputs)
        else None
    )
