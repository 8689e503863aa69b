"""`Holder`: one of SciPy's interpolants, with data that may be traced.

SciPy's own object becomes a holder when a method of it meets a traced argument, or when it is passed
to a compiled function. A holder becomes SciPy's object when it is returned from one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from defgrad import ops
from defgrad.errors import DTypeError, ShapeError
from defgrad.flow.overloads.refusals import naming
from defgrad.flow.overloads.registry import reaches_traced, register
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Padded, with_lengths
from defgrad.scipy.binding import COVERED, require_finite, unsupported
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.scope import state

FILL_INSTEAD = "Give a `fill_value`, with `bounds_error=False`."


@dataclasses.dataclass(eq=False)
class Holder:
    """Its fields are options, which must be hashable, and the containers of arrays in `DATA`."""

    DATA: ClassVar[tuple[str, ...]]
    #: The one of those that is fitted to the others. It is no leaf, and is fitted again if `None`.
    FITTED: ClassVar[str | None] = None
    #: The class of SciPy's that it stands for.
    like: type

    @classmethod
    def of(cls, theirs: Any) -> Self:
        raise NotImplementedError

    def to_scipy(self) -> Any:
        """SciPy's object, given that the data are NumPy arrays."""
        raise NotImplementedError

    def _reaches(self) -> object:
        return [getattr(self, name) for name in self.DATA]

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and name != "like" and hasattr(self.like, name):
            way_out = "Return the interpolant from the compiled function, and use it outside."
            unsupported(f"scipy.interpolate.{self.like.__name__}", f".{name}", way_out)
        raise AttributeError(f"This interpolant has no attribute {name!r}.")


def _is_concrete(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.number | float) or (type(x) is Array and not is_traced(x))


def _adapter(holder: type[Holder]) -> type[tree.Adapter]:
    class Interpolant(tree.Adapter):
        @staticmethod
        def opened(node: Any) -> tuple[Any, dict[str, Any]]:
            fields = vars(node if isinstance(node, Holder) else holder.of(node))
            options = tuple((name, x) for name, x in fields.items() if name not in holder.DATA)
            return options, {name: fields[name] for name in holder.DATA if name != holder.FITTED}

        @staticmethod
        def closed(fixed: Any, children: dict[str, Any]) -> Any:
            children = children | ({holder.FITTED: None} if holder.FITTED else {})
            if state.scope is None and all(map(_is_concrete, tree.leaves(children))):
                # The leaves may be no interpolant's: a gradient has the same structure.
                with contextlib.suppress(ValueError):
                    return holder(**dict(fixed), **tree.map(np.array, children)).to_scipy()
            return holder(**dict(fixed), **children)

    return Interpolant


def _method(holder: type[Holder], cls: type, name: str) -> None:
    theirs = getattr(cls, name)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Other classes, such as `BPoly`, may inherit the same function.
        if isinstance(self, cls) and reaches_traced((*args, *kwargs.values())):
            return getattr(holder.of(self), name)(*args, **kwargs)
        bound = types.MethodType(theirs, self)
        return naming(bound, bound, *args, **kwargs)

    register(theirs, call)
    COVERED.append(f"scipy.interpolate.{cls.__name__}.{name}")


def stands_for(holder: type[Holder], classes: Sequence[type], methods: Sequence[str]) -> None:
    """Register `holder` for SciPy's `classes`, of which the first is the base of the others."""
    tree.ADAPTERS.update(dict.fromkeys([holder, *classes], _adapter(holder)))
    for name in methods:
        _method(holder, classes[0], name)


def doubles(x: Any) -> Array:
    """A copy of `x` in at least the default precision, in which SciPy interpolates."""
    return basic.promote(basic.operand(x), basic.operand(0.0))[0]._detached()


def data(x: Any) -> Array:
    """`doubles`, for what an interpolant is built from."""
    if isinstance(array := basic.operand(x), Padded):
        array.refuse("scipy.interpolate")
    return doubles(array)


def reals(x: Any) -> Array:
    if is_complex((array := data(x)).dtype):
        raise DTypeError(f"The coordinates of an interpolant must be real, not {array._type}.")
    return array


def abscissas(given: Any, least: int) -> Array:
    x = reals(given)
    if x.ndim != 1 or len(x) < least:
        raise ShapeError(f"`x` must be a vector of at least {least} points, not {x._type}.")
    require_finite(x)
    require(
        x[1:] > x[:-1], ValueError, "`x` must be strictly increasing. Sort it, and drop repeats."
    )
    return x


def ordinates(name: str, y: Array, axis: Any, count: int) -> tuple[Array, int]:
    """`y` with `axis` first, and that axis counted from the front."""
    axis = basic.one_axis(axis, y.ndim)
    if y.shape[axis] != count:
        raise ShapeError(f"`{name}` needs {count} values along axis {axis}, but is {y._type}.")
    return basic.move_axis(y, axis, 0), axis


def against(x: Array, other: Array) -> Array:
    """`x` with axes added at the end, to broadcast against `other`."""
    return basic.reshape(x, x.shape + (1,) * (other.ndim - x.ndim))


def at_points(evaluate: Callable[[Array], Array], x: Any, axis: int) -> Array:
    """`evaluate` maps a vector to rows. In the result, the axes of `x` take the place of `axis`."""
    x = basic.operand(x)
    points = x.data if isinstance(x, Padded) else x
    rows = evaluate(basic.flat(points))
    rows = basic.move_axis(rows, 0, axis)
    before, after = rows.shape[:axis], rows.shape[axis + 1 :]
    result = basic.reshape(rows, before + points.shape + after)._detached()
    return with_lengths(result, [*before, *x.lengths, *after]) if isinstance(x, Padded) else result


def extrapolation(given: Any, default: bool | str) -> bool | str:
    return default if given is None else "periodic" if isinstance(given, str) else bool(given)


def wrapped(x: Array, low: Array, high: Array) -> Array:
    return low + (x - low) % (high - low)


def nan_unless(valid: Array, values: Array) -> Array:
    return ops.where(against(valid, values), values, np.nan)


def interval_of(knots: Array, x: Array, side: str = "right") -> Array:
    """The interval that holds each `x`, or the nearest. By default a knot begins its interval."""
    return ops.clip(ops.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)


def periodic_integral(
    integral: Callable[[Array, Array], Array], a: Array, b: Array, low: Array, high: Array
) -> Array:
    """From `a` to `b`, given the `integral` between points of the period from `low` to `high`."""
    turns = (b - low) // (high - low) - (a - low) // (high - low)
    within = integral(wrapped(a, low, high), wrapped(b, low, high))
    return basic.stop_grad(turns) * integral(low, high) + within
