"""Where a trace's nodes and constants come from, for pictures. Nothing else depends on it."""

from __future__ import annotations

import itertools
import weakref
from types import FrameType
from typing import Any

from numpy.typing import NDArray

from defgrad.source import Invocation, Source, in_call, user_frame


class Calls:
    """The user's frames that were running at the last node, outermost first."""

    def __init__(self) -> None:
        self._frames: dict[FrameType, tuple[Invocation, object]] = {}
        self._last: tuple[FrameType, Source] | None = None

    def here(self) -> Source | None:
        """The user's running line, which knows the call that it is in."""
        if (frame := user_frame()) is None:
            return None
        if self._last is None or self._last[0] is not frame or self._last[1].line != frame.f_lineno:
            line = Source(frame.f_code.co_filename, frame.f_lineno or 0)
            self._last = frame, in_call(line, self._call_of(frame))
        return self._last[1]

    def _call_of(self, frame: FrameType) -> Invocation:
        known, new = self._frames, []
        outer: FrameType | None = frame
        while outer is not None and outer not in known:
            new.append(outer)
            outer = outer.f_back and user_frame(outer.f_back)
        while known and next(reversed(known)) is not outer:
            known.popitem()
        for caller, inner in itertools.pairwise([outer, *reversed(new)]):
            assert inner is not None
            code, (call, start) = inner.f_code, known[caller] if caller else (None, None)
            name = code.co_qualname.rpartition("<locals>.")[2]
            # The blocks of a converted function have its name, but not its code.
            if not (call and code is not start and name in (call.name, "<listcomp>", "<genexpr>")):
                site = caller and Source(caller.f_code.co_filename, caller.f_lineno or 0)
                call, start = Invocation(name, site, call), code
            known[inner] = call, start
        return known[frame][0]

    def release(self) -> None:
        self._frames, self._last = {}, None


class Copies(dict[int, tuple["weakref.ref[NDArray[Any]]", int, int]]):
    """By id, the copies that a trace took of NumPy arrays, with the ids of the array and its owner."""
