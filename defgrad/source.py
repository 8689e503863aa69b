"""Places in the user's code, and what counts as the user's code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(linecache.__file__)) + os.sep
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


class _Adoption(threading.local):
    #: The installed packages that count as user code in the trace that this thread is making.
    packages: set[str] | None = None


adoption = _Adoption()


class Source(NamedTuple):
    """The line that made a node. `backward` marks a node that differentiates that line."""

    file: str
    line: int
    backward: bool = False

    def __str__(self) -> str:
        return f"{_cell_name(self.file) or os.path.basename(self.file)}:{self.line}"

    @property
    def text(self) -> str:
        """The code on that line, or nothing if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def quote(self) -> str:
        """The place followed by its code."""
        return f"{self}: {self.text}" if self.text else str(self)


class Invocation:
    """One call of one of the user's functions, in a trace."""

    def __init__(self, name: str, site: Source | None, caller: Invocation | None) -> None:
        self.name, self.site, self.caller = name, site, caller


class _InCall(Source):
    """It equals the plain `Source`, so the call matters to nothing but pictures."""

    call: Invocation | None = None


def in_call(source: Source, call: Invocation | None) -> Source:
    (result := _InCall(*source)).call = call
    return result


def call_of(source: Source | None) -> Invocation | None:
    return source.call if isinstance(source, _InCall) else None


def _cell_name(file: str) -> str | None:
    """Such as "In[3]", if `file` is what IPython calls a cell."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    describe = getattr(getattr(shell, "compile", None), "format_code_name", None)
    described = describe and describe(file)
    return str(described[1]) if described else None


def is_own_file(file: str) -> bool:
    """One file of ours is plain Python that we compile, so it counts as the user's."""
    return file.startswith(_PACKAGE) and not file.endswith("graph_loops.py")


@functools.cache
def _recorded_files(folder: Path) -> frozenset[str]:
    """The files that the distributions installed in `folder` list as theirs."""
    files: set[str] = set()
    with contextlib.suppress(OSError):
        for record in folder.glob("*.dist-info/RECORD"):
            files.update(line.split(",")[0] for line in record.read_text("utf-8").splitlines())
    return frozenset(files)


@functools.cache
def installed_package(file: str) -> str | None:
    """The top-level package that holds `file`, if it is an installed copy. An editable one is not."""
    if file.startswith("<") or is_own_file(file):
        return None
    path = Path(os.path.realpath(file))
    for folder in path.parents:
        inside = path.relative_to(folder)
        if folder.name in _INSTALL_FOLDERS or inside.as_posix() in _recorded_files(folder):
            return inside.parts[0]
    return None


@functools.cache
def _is_always_users(file: str) -> bool:
    is_pythons = file.startswith("<frozen ") or os.path.realpath(file).startswith(_STANDARD_LIBRARY)
    return not (is_own_file(file) or is_pythons or installed_package(file))


def is_user_file(file: str) -> bool:
    """Whether `file` is neither ours, nor Python's, nor in a library that has not been adopted."""
    return _is_always_users(file) or installed_package(file) in (adoption.packages or ())


@contextlib.contextmanager
def adopting() -> Iterator[None]:
    """A block, around one trace, in which packages can be added to `adoption.packages`."""
    outer, adoption.packages = adoption.packages, set()
    try:
        yield
    finally:
        adoption.packages = outer


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """The signature of a user's function. Its annotations may name what only a type checker sees."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def user_frame(start: FrameType | None = None) -> FrameType | None:
    """The innermost frame that runs the user's code."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_source(start: FrameType | None = None) -> Source | None:
    """The line of the user's code that is running now."""
    frame = user_frame(start)
    return None if frame is None else Source(frame.f_code.co_filename, frame.f_lineno or 0)


def definition_of(function: object) -> Source:
    """The line of the `def` of `function` or, if it has no code, the user's running line."""
    if (code := getattr(function, "__code__", None)) is None or not is_user_file(code.co_filename):
        return user_source() or Source("<unknown>", 0)
    line = code.co_firstlineno
    while Source(code.co_filename, line).text.startswith("@") and code.co_name != "<lambda>":
        line += 1
    return Source(code.co_filename, line)


def warn_at(source: Source | None, message: str, kind: type[Warning] = RuntimeWarning) -> None:
    warnings.warn_explicit(message, kind, *(source or ("<unknown>", 0))[:2])


def user_callers() -> tuple[object, ...]:
    """The lines of the user's code that are running, out to the function that is being traced."""
    frame: FrameType | None = sys._getframe(1)
    lines = []
    while frame is not None and frame.f_code.co_name != "run_user_code":
        if is_user_file(frame.f_code.co_filename):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)
