"""Primitives that reach the host: checks, hooks and callbacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from defgrad.ir.expr import Opaque
from defgrad.ir.prim.declare import primitive, require, require_kind
from defgrad.ir.types import Type
from defgrad.source import Source


@dataclasses.dataclass(frozen=True)
class Failure:
    """What a check raises."""

    #: The exception's class, or the exception that the user's `raise` made.
    error: type[Exception] | Opaque
    #: A format string, with a field for each of the check's details.
    message: str
    source: Source | None
    #: Whether it is a limit of compiled programs, where Python would raise nothing.
    is_limit: bool = False
    #: For a test that a length, its first detail, fits a capacity: the number of that capacity.
    room: int | None = None

    def __repr__(self) -> str:
        return repr(self.message)

    @property
    def is_warning(self) -> bool:
        """Whether the program goes on, and warns when it has ended. Such a check has no details."""
        return isinstance(self.error, type) and issubclass(self.error, Warning)


@primitive(multiple=True, effect=True)
def check(pred: Type, *details: Type, failure: Failure) -> Sequence[Type]:
    """Fail unless all of `pred` holds. The details at its first false element fill the message."""
    require_kind("check", pred.dtype, "b")
    require(all(x.shape == pred.shape for x in details), "Details have the predicate's shape.")
    return ()


@primitive(multiple=True, effect=True)
def poll() -> Sequence[Type]:
    """Fail if Ctrl-C has been pressed. In a kernel, it makes each long loop there do so too."""
    return ()


@primitive(multiple=True, effect=True)
def hook(lanes: Type, *values: Type, fn: Opaque) -> Sequence[Type]:
    """Call `fn` once for each true element of `lanes`, whose axes lead those of every value."""
    require_kind("hook", lanes.dtype, "b")
    require(all(x.shape[: lanes.ndim] == lanes.shape for x in values), "Values lack the lanes.")
    return ()


@primitive(multiple=True)
def callback(
    *operands: Type, fn: Opaque, results: tuple[Type, ...], lanes: tuple[int, ...]
) -> Sequence[Type]:
    """Call the pure `fn` once for each index of the leading axes `lanes`, to which all broadcast."""
    return [result.with_shape(lanes + result.shape) for result in results]
