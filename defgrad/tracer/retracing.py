"""Tracing again, with something that the last attempt showed to be needed.

Tracing starts out hopeful: every integer argument is traced, every NumPy array stays NumPy's, a loop
over concrete values is short, and one over traced values becomes one node. Where that fails, a
`Reason` says which choice to give up. `retrying` adds it to the function's `Lessons`, and makes
another attempt.
"""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from defgrad.reporting import log
from defgrad.source import Source, user_source

_R = TypeVar("_R")
_E = TypeVar("_E", bound=Exception)

_CURE = "__defgrad_cure__"


def _source() -> Source | None:
    # The `__init__` of a dataclass has no file, so it would pass for the user's code.
    return user_source(sys._getframe(2))


@dataclasses.dataclass(frozen=True)
class Reason:
    """A choice that tracing must give up. Two are equal if they name the same choice."""

    #: What it is for, in words.
    text: str = dataclasses.field(compare=False)
    source: Source | None = dataclasses.field(default_factory=_source, compare=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class NeedsInteger(Reason):
    """An `int` or `bool` argument must be concrete."""

    #: Its position among the call's buffers.
    position: int


@dataclasses.dataclass(frozen=True)
class NeedsIndices(Reason):
    """An argument's array of integers or bools must be concrete."""

    #: What the user calls it, such as `mesh.cells`.
    label: str


@dataclasses.dataclass(frozen=True)
class NeedsObjects(Reason):
    """The objects of libraries among the arguments, such as sparse matrices, must stay whole."""


@dataclasses.dataclass(frozen=True)
class NeedsWhole(Reason):
    """An argument that the function changes must be a static object, and not be taken apart."""

    where: int | str


@dataclasses.dataclass(frozen=True)
class NeedsOwnArray(Reason):
    """An expression of converted code must give one of our arrays in the place of NumPy's."""

    #: The expression's number, and then the array's path in its value.
    site: tuple[int, ...]
    #: The array that it gave in the last attempt.
    memory: weakref.ref[Any] = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class NeedsUnrolling(Reason):
    """A loop must run in Python."""

    loop: object


@dataclasses.dataclass(frozen=True)
class NeedsRolling(Reason):
    """A loop that could run in Python is too long for that, and is traced once."""

    loop: object
    #: The nodes that one trip would take if nothing in it were rolled.
    trip_size: float = dataclasses.field(compare=False, default=0)


@dataclasses.dataclass(frozen=True)
class NeedsPeeling(Reason):
    """The first iteration of a loop must be traced apart from the others."""

    loop: object


@dataclasses.dataclass(frozen=True)
class NeedsLengths(Reason):
    """A variable has other sizes on other paths through a branch or a loop, so those are traced."""

    place: tuple[str, str]


@dataclasses.dataclass(frozen=True)
class NeedsGrowing(Reason):
    """An expression must give a `GrowingList` in the place of Python's list."""

    site: object
    #: The form of its items. The latest lesson for a site holds.
    item: Any


@dataclasses.dataclass(frozen=True)
class NeedsRoom(Reason):
    """A traced length needs this capacity."""

    site: object
    capacity: int


@dataclasses.dataclass(frozen=True)
class NeedsGeneralForm(Reason):
    """What a line assumed of its lengths has failed in a run."""

    line: Source | None


@dataclasses.dataclass(frozen=True)
class NeedsAssumptions(Reason):
    """The function cannot be traced without its assumptions, so their failures end the call."""


@dataclasses.dataclass(frozen=True)
class NeedsBounds(Reason):
    """The program will run where it cannot be run again, so it must guess as little as it can."""


@dataclasses.dataclass(frozen=True)
class NeedsTicket(Reason):
    """A run may be repeated, so its hooks must be counted."""


@dataclasses.dataclass(frozen=True)
class NeedsChecks(Reason):
    """The exceptions that a `try` would catch at run time must end the call instead."""

    body: object


@dataclasses.dataclass(frozen=True)
class NeedsCaptures(Reason):
    """The arrays that a lambda passes on must be concrete, and so cannot become its arguments."""


class Lessons(dict[Reason, Reason]):
    """All that the attempts at a trace have learnt. Each reason maps to its first occurrence."""

    def learn(self, reasons: Iterable[Reason], label: str) -> bool:
        """Add `reasons`, and say whether any was new."""
        new = [reason for reason in dict.fromkeys(reasons) if reason not in self]
        for reason in new:
            self[reason] = reason
            where = f" ({reason.source})" if reason.source else ""
            log("trace", f"Tracing {label} again: {reason.text}{where}".__str__)
        return bool(new)

    def integers(self) -> frozenset[int]:
        return frozenset(reason.position for reason in self if isinstance(reason, NeedsInteger))


class Retrace(BaseException):
    """Abandons the attempt at the whole function. It is no `Exception`, so handlers let it pass."""

    def __init__(self, *reasons: Reason) -> None:
        self.reasons = reasons


def retrying(
    attempt: Callable[[], _R],
    lessons: Lessons,
    remedy: Callable[[Exception], Iterable[Reason]],
    label: str,
    whole: bool = True,
) -> _R:
    """Call `attempt` until it succeeds, or fails in a way that teaches nothing new.

    `remedy(error)` gives the reasons that may explain an error. An attempt that is not at the `whole`
    function, but at one of its loops, leaves a `Retrace` to its caller.
    """
    while True:
        known = len(lessons)
        try:
            return attempt()
        except Retrace as request:
            if not (whole and (lessons.learn(request.reasons, label) or len(lessons) > known)):
                raise
        except Exception as error:
            if not lessons.learn(remedy(error), label):
                raise


def curable(error: _E, reason: Reason) -> _E:
    """Return `error`, which tracing will get past once it has learnt `reason`."""
    vars(error)[_CURE] = reason
    return error


def cure_of(error: BaseException) -> list[Reason]:
    return [vars(error)[_CURE]] if _CURE in vars(error) else []


def summary(error: Exception) -> str:
    """The first sentence of `error`, for the text of a reason."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
