"""Options: from the environment, for the process, or for one block on one thread."""

from __future__ import annotations

import dataclasses
import difflib
import dis
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from defgrad.errors import ArgumentError

LOG_TOPICS = ("trace", "compile", "ir", "hlo", "time", "device", "promotion")


class Settings(TypedDict, total=False):
    """The keywords of `configure`."""

    device: Any
    default_float: DTypeLike
    checks: bool
    debug_nans: bool
    log: str | Iterable[str] | None
    cache_dir: str | os.PathLike[str] | None
    loop_memory: int | str
    max_trips: int | None


def _user_cache_folder() -> str:
    if sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return os.path.join(os.path.expanduser(base), "defgrad")


@dataclasses.dataclass(frozen=True)
class Options:
    """The options in force."""

    device: Any = None
    default_float: np.dtype[Any] = np.dtype(np.float64)  # noqa: RUF009 (dtypes are immutable)
    checks: bool = True
    debug_nans: bool = False
    log: frozenset[str] = frozenset()
    cache_dir: str | None = dataclasses.field(default_factory=_user_cache_folder)
    loop_memory: int = 30 * 2**20
    max_trips: int | None = None
    #: Equal for options that trace and compile alike; a string, because it is hashed per call.
    key: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        shaping = ("device", "default_float", "checks", "debug_nans", "loop_memory", "max_trips")
        object.__setattr__(self, "key", repr([getattr(self, name) for name in shaping]))


def _is_off(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("", "0", "off", "false", "no", "none")
    return value is None or value is False


def _flag(value: Any) -> bool:
    if _is_off(value) or value == 0:
        return False
    if str(value).lower() in ("1", "on", "true", "yes"):
        return True
    raise ValueError("use True or False")


def _float_dtype(value: Any) -> np.dtype[Any]:
    name = value if isinstance(value, str) else np.dtype(value).name
    if name not in ("bfloat16", "float16", "float32", "float64"):
        raise ValueError("use bfloat16, float16, float32 or float64")
    return np.dtype(name)


def _topics(value: Any) -> frozenset[str]:
    if _is_off(value):
        return frozenset()
    topics = frozenset(value.replace(",", " ").split() if isinstance(value, str) else value)
    if not topics <= set(LOG_TOPICS):
        raise ValueError(f"use any of {', '.join(LOG_TOPICS)}")
    return topics


def _count(value: Any) -> int:
    count = int(value) if isinstance(value, str) or value == int(value) else operator.index(value)
    if count <= 0:
        raise ValueError("use a positive whole number")
    return count


def _byte_count(value: Any) -> int:
    if isinstance(value, str):
        digits = value.upper().removesuffix("B").removesuffix("I").strip()
        if digits[-1:] in ("K", "M", "G"):
            return _count(int(float(digits[:-1]) * 1024 ** ("KMG".index(digits[-1]) + 1)))
    return _count(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "device": lambda value: None if _is_off(value) else value,
    "default_float": _float_dtype,
    "checks": _flag,
    "debug_nans": _flag,
    "log": _topics,
    "cache_dir": lambda value: None if _is_off(value) else os.path.expanduser(value),
    "loop_memory": _byte_count,
    "max_trips": lambda value: None if _is_off(value) else _count(value),
}

#: Checks that higher layers attach to an option; each raises if a new value cannot be used.
VALIDATORS: dict[str, Callable[[Any], object]] = {}


def _parse(name: str, value: Any, shown_as: str) -> Any:
    if name not in _PARSERS:
        close = difflib.get_close_matches(name, _PARSERS, n=1)
        hint = f"Did you mean `{close[0]}`?" if close else f"The options: {', '.join(_PARSERS)}."
        raise ArgumentError(f"There is no option `{name}`. {hint}")
    try:
        return _PARSERS[name](value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{shown_as}={value!r} is not valid: {error}.") from None


def _from_environment() -> Options:
    variables = {name: f"DEFGRAD_{name.upper()}" for name in _PARSERS}
    return Options(
        **{
            name: _parse(name, os.environ[variable], variable)
            for name, variable in variables.items()
            if variable in os.environ
        }
    )


class _Blocks(threading.local):
    """What this thread's open `with configure(...)` blocks change, and on top of what."""

    changes: dict[str, Any] | None = None
    base: Options | None = None
    merged: Options


_process = _from_environment()
_blocks = _Blocks()
_lock = threading.Lock()


def options() -> Options:
    """The options in force on this thread."""
    changes = _blocks.changes
    if changes is None:
        return _process
    if _blocks.base is not _process:
        _blocks.base = _process
        _blocks.merged = dataclasses.replace(_process, **changes)
    return _blocks.merged


def _set_for_process(changes: dict[str, Any]) -> dict[str, Any]:
    global _process
    with _lock:
        previous = {name: getattr(_process, name) for name in changes}
        _process = dataclasses.replace(_process, **changes)
    return previous


def _opens_with_block(frame: FrameType) -> bool:
    """Whether the call that `frame` is making is the subject of a `with` statement."""
    following = (dis.opname[code] for code in frame.f_code.co_code[frame.f_lasti + 2 :: 2])
    name = next((name for name in following if name not in ("CACHE", "CALL", "COPY")), "")
    return name in ("BEFORE_WITH", "LOAD_SPECIAL")


class Configuration:
    """What `configure` returns: entering it confines the change to the block and the thread."""

    def __init__(self, changes: dict[str, Any], previous: dict[str, Any]) -> None:
        self._changes = changes
        self._previous = previous
        self._outer: list[dict[str, Any] | None] = []

    def __enter__(self) -> None:
        if self._previous:
            _set_for_process(self._previous)
            self._previous = {}
        self._outer.append(_blocks.changes)
        _blocks.changes, _blocks.base = (_blocks.changes or {}) | self._changes, None

    def __exit__(self, *exception: object) -> None:
        _blocks.changes, _blocks.base = self._outer.pop(), None

    def __repr__(self) -> str:
        return f"configure({', '.join(f'{k}={v!r}' for k, v in self._changes.items())})"


def configure(**options: Unpack[Settings]) -> Configuration:
    """Set options for the process or, as a `with` block, for that block and thread.

    Each option also has an environment variable, `DEFGRAD_<NAME>`.

    Args:
        device: Where programs run: a device, or a name such as "cpu", "gpu" or "cuda:1".
        default_float: The dtype of constructors and of `dg.random`. float64 at first.
        checks: Whether traced indices are checked at run time.
        debug_nans: Raise `NanError` when a NaN reaches a result.
        log: Topics to log: trace, compile, ir, hlo, time, device, promotion.
        cache_dir: The folder of compiled programs; `None` keeps nothing on disk.
        loop_memory: Bytes for the checkpoints of one `while` loop's gradient.
        max_trips: Raise `CheckError` when a `while` loop runs longer than this.

    >>> with dg.configure(default_float="float32"):
    ...     dg.zeros(2).dtype
    dtype('float32')
    """
    changes = {name: _parse(name, value, name) for name, value in options.items()}
    for name, value in changes.items():
        if name in VALIDATORS:
            VALIDATORS[name](value)
    # A `with` statement must not show its options to other threads, even for a moment.
    previous = {} if _opens_with_block(sys._getframe(1)) else _set_for_process(changes)
    return Configuration(changes, previous)
