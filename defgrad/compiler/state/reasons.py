"""What the attempts at one trace learn about state. It names objects, so no later trace inherits it."""

from __future__ import annotations

import dataclasses
import enum

from defgrad.flow.mutation.places import Place
from defgrad.tracer.retracing import Lessons, Reason


class Change(enum.IntEnum):
    """What a place was seen to be given."""

    #: Another integer, or one more concrete item at the end of a list.
    TALLY = 0
    CONCRETE = 1
    TRACED = 2


@dataclasses.dataclass(frozen=True)
class StateReason(Reason):
    pass


@dataclasses.dataclass(frozen=True)
class NeedsState(StateReason):
    """The value in a place must be an input of the program."""

    place: Place
    change: Change


@dataclasses.dataclass(frozen=True)
class NeedsLog(StateReason):
    """A list is guessed to be only appended to, so that its length does not matter."""

    identity: int


@dataclasses.dataclass(frozen=True)
class NeedsHooks(StateReason):
    """How often a list is appended to is not known until the program runs."""

    identity: int


@dataclasses.dataclass(frozen=True)
class NeedsItself(StateReason):
    """A part of a place's value can have no stand-in: an integer, a list or some other object."""

    place: Place
    #: Its position in the outline of that value.
    offset: int


@dataclasses.dataclass(frozen=True)
class NeedsDeferring(StateReason):
    """An attribute has no value on some paths, so hooks must make the stores to it."""

    place: Place


@dataclasses.dataclass(frozen=True)
class NeedsSharing(StateReason):
    """An array is written in place, so it matters which others share its memory."""


@dataclasses.dataclass(frozen=True)
class NeedsConcrete(StateReason):
    """The places that have had no greater change than this must not be traced."""

    change: Change


@dataclasses.dataclass(frozen=True)
class NeedsOthersState(StateReason):
    """What other compiled functions store must be an input, as they may run between any two calls."""


OTHERS_STATE = NeedsOthersState("something that it reads has changed", source=None)


def lasting(lessons: Lessons) -> Lessons:
    """Those that a later trace may inherit."""
    return Lessons({key: x for key, x in lessons.items() if not isinstance(x, StateReason)})
