"""Recognising small shapes of nodes."""

from __future__ import annotations

from typing import Any

from defgrad.ir import prim
from defgrad.ir.expr import Expr


def scalar_literal(node: Expr) -> Any | None:
    """The number in every element of `node`, as a 0-d array, if it is such a constant."""
    while node.op is prim.broadcast:
        node = node.inputs[0]
    return node.attrs["value"].value if node.op is prim.const and not node.type.shape else None


def is_literal(node: Expr, number: float) -> bool:
    """Whether every element of `node` is the constant `number`."""
    literal = scalar_literal(node)
    return literal is not None and bool(literal == number)


def result_of(node: Expr) -> tuple[Expr, int]:
    """The node that computes `node`, and which of its results that is."""
    return (node.inputs[0], node.attrs["index"]) if node.op is prim.get else (node, 0)
