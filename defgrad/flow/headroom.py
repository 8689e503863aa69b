"""Room on the stack. Converted code takes several frames for each of the user's."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_FACTOR = 5
#: More could overflow the C stack.
_HIGHEST = 5000

_lock = threading.Lock()
_users = 0
_limits = (0, 0)


@contextlib.contextmanager
def headroom() -> Iterator[None]:
    """Raise Python's recursion limit for as long as any thread is inside."""
    global _users, _limits
    with _lock:
        if _users == 0:
            limit = sys.getrecursionlimit()
            _limits = limit, max(limit, min(_FACTOR * limit, _HIGHEST))
            sys.setrecursionlimit(_limits[1])
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0 and sys.getrecursionlimit() == _limits[1]:
                sys.setrecursionlimit(_limits[0])
