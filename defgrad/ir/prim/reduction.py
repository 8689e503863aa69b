"""Reductions and running totals along axes."""

from __future__ import annotations

from defgrad.ir.expr import Primitive
from defgrad.ir.prim.declare import primitive, require, require_kind, require_types, without
from defgrad.ir.types import INT64, Type


def _require_elements(name: str, x: Type, axes: tuple[int, ...]) -> None:
    require(
        all(x.shape[axis] for axis in axes),
        f"`{name}` of no elements has no value, and {x} is empty along the axes {axes}.",
    )


def _reduction(name: str, kinds: str, has_identity: bool = True) -> Primitive:
    def infer(x: Type, *, axes: tuple[int, ...]) -> Type:
        require_kind(name, x.dtype, kinds)
        if not has_identity:
            _require_elements(name, x, axes)
        return x.with_shape(without(x.shape, axes))

    return Primitive(name, infer)


def _arg_reduction(name: str) -> Primitive:
    def infer(x: Type, *, axis: int) -> Type:
        require_kind(name, x.dtype, "biuf")
        _require_elements(name, x, (axis,))
        return Type(without(x.shape, [axis]), INT64)

    return Primitive(name, infer)


def _cumulative(name: str, kinds: str) -> Primitive:
    def infer(x: Type, *, axis: int, reverse: bool) -> Type:
        require_kind(name, x.dtype, kinds)
        return x

    return Primitive(name, infer)


reduce_sum = _reduction("sum", "iufc")
reduce_max = _reduction("max", "iuf", has_identity=False)
reduce_min = _reduction("min", "iuf", has_identity=False)
reduce_any = _reduction("any", "b")
reduce_all = _reduction("all", "b")
argmax = _arg_reduction("argmax")
argmin = _arg_reduction("argmin")
cumsum = _cumulative("cumsum", "iufc")
reduce_prod = _reduction("prod", "iufc")
cumprod = _cumulative("cumprod", "iufc")
cummax = _cumulative("cummax", "iuf")
cummin = _cumulative("cummin", "iuf")


@primitive()
def recurrence(factors: Type, terms: Type, *, axis: int, reverse: bool) -> Type:
    """`h[i] = factors[i] * h[i - 1] + terms[i]`, from `h[0] = terms[0]`."""
    require_kind("recurrence", terms.dtype, "fc")
    require_types("recurrence", [factors], [terms])
    return terms
