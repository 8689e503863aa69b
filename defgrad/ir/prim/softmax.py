"""Composites that normalise lanes: the softmax family, and standardisation.

A lane is the elements that differ only along `axes`. It is void if they are all `-inf`.
"""

from __future__ import annotations

from defgrad.ir.prim.declare import primitive, require_kind, require_types, without
from defgrad.ir.types import Type


def _lanes(name: str, x: Type, axes: tuple[int, ...]) -> Type:
    require_kind(name, x.dtype, "f")
    return x.with_shape(without(x.shape, axes))


@primitive(composite=True)
def logsumexp(x: Type, *, axes: tuple[int, ...]) -> Type:
    return _lanes("logsumexp", x, axes)


@primitive(composite=True)
def softmax(x: Type, *, axes: tuple[int, ...], allow_void: bool) -> Type:
    """A void lane gives zeros if it is allowed, and NaN if not."""
    _lanes("softmax", x, axes)
    return x


@primitive(composite=True)
def log_softmax(x: Type, *, axes: tuple[int, ...], allow_void: bool) -> Type:
    """A void lane gives `-inf` if it is allowed, and NaN if not."""
    _lanes("log_softmax", x, axes)
    return x


@primitive(composite=True)
def cross_entropy(logits: Type, labels: Type, *, axis: int) -> Type:
    """`-log_softmax(logits)` at each lane's label, which is in range."""
    lanes = _lanes("cross_entropy", logits, (axis,))
    require_kind("a label", labels.dtype, "i")
    require_types("cross_entropy", [labels], [lanes.with_dtype(labels.dtype)])
    return lanes


@primitive(composite=True)
def softmax_error(logits: Type, labels: Type, *, axis: int) -> Type:
    """`softmax(logits) - one_hot(labels)`: the gradient of `cross_entropy`."""
    cross_entropy.infer(logits, labels, axis=axis)
    return logits


@primitive(composite=True)
def standardise(x: Type, eps: Type, *, axes: tuple[int, ...], centre: bool) -> Type:
    """`d / sqrt(mean(d**2) + eps)`, where `d` is `x`, less its mean if `centre` is set."""
    require_types("standardise", [eps], [_lanes("standardise", x, axes)])
    return x
