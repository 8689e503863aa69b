"""The warning for float arrays in a differentiated argument that get no derivative."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from defgrad.flow.mutation.places import Variable
from defgrad.ir.types import is_inexact
from defgrad.ops.core import basic
from defgrad.source import user_source, warn_at
from defgrad.tracer import tree
from defgrad.tracer.intake import is_array
from defgrad.tracer.reachability import is_plain


def _is_weight(x: Any) -> bool:
    is_number = isinstance(x, float | complex | np.generic)
    return is_array(x) and not is_number and is_inexact(basic.common_dtype(x))


def holds_weights(instance: Any, seen: set[int] | None = None) -> bool:
    """Whether `instance` is of a class of the user's, and has float arrays among its attributes."""
    seen = set() if seen is None else seen
    if not is_plain(instance) or isinstance(instance, type) or id(instance) in seen:
        return False
    seen.add(id(instance))
    leaves = tree.leaves(tree.attributes_of(instance))
    return any(_is_weight(x) or holds_weights(x, seen) for x in leaves)


def _bound_to(function: Any) -> list[Any]:
    if isinstance(function, types.MethodType):
        return [function.__self__]
    if isinstance(function, functools.partial):
        return [*_bound_to(function.func), *function.args]
    cells = function.__closure__ if isinstance(function, types.FunctionType) else None
    return [Variable(cell, None, "").get() for cell in cells or ()]


def warn_of_missed_weights(leaves: Sequence[Any], structure: tree.Structure) -> None:
    statics = tree.statics(structure, declared=False)
    others = [(name, x) for name, value in statics for x in tree.leaves(value)]
    if not all(map(is_array, leaves)):
        others += zip(tree.paths(structure, "argument"), leaves, strict=True)
    for path, x in others:
        owners = (y for y in _bound_to(x) if tree.is_registered(type(y)) and holds_weights(y))
        if (owner := next(owners, None)) is not None:
            text = (
                f"The function at `{path}` is bound to the original `{type(owner).__name__}`, so what "
                "it reads of that gets no derivative, and no updates. Make it a method."
            )
        elif holds_weights(x):
            text = (
                f"The `{type(x).__name__}` at `{path}` holds float arrays, but it is not a container, "
                "so they get no derivative. Decorate its class with `@dg.tree.register`. If they are "
                "meant to stay fixed, pass it as another argument."
            )
        else:
            continue
        return warn_at(user_source(), text)
