"""Places in the user's code, and what counts as the user's code."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"] + os.sep
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_NEVER_ADOPTED = frozenset({"defgrad", "jax", "jaxlib", "numpy", "scipy", "optax"})

_verdicts: dict[str, bool] = {}
_adopted: set[str] = set()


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


def _cell_name(file: str) -> str | None:
    """Such as "In[3]", if `file` is what IPython calls a cell."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    describe = getattr(getattr(shell, "compile", None), "format_code_name", None)
    described = describe and describe(file)
    return str(described[1]) if described else None


def is_own_file(file: str) -> bool:
    return file.startswith(_PACKAGE)


def _install_root(file: str) -> str | None:
    """The installed package or module that holds `file`."""
    for folder in _INSTALL_FOLDERS:
        before, found, after = file.rpartition(folder)
        if found:
            return before + found + after.split(os.sep)[0]
    return None


def is_user_file(file: str) -> bool:
    """Whether `file` is neither ours, nor Python's, nor an installed library's."""
    verdict = _verdicts.get(file)
    if verdict is None:
        if is_own_file(file):
            verdict = False
        elif root := _install_root(file):
            verdict = root in _adopted
        else:
            verdict = not file.startswith((_STANDARD_LIBRARY, "<frozen "))
        _verdicts[file] = verdict
    return verdict


def is_library_file(file: str) -> bool:
    return not (is_own_file(file) or is_user_file(file)) and _install_root(file) is not None


def adopt(file: str) -> None:
    """Count the installed package around `file` as user code: it handed us a function."""
    root = _install_root(file)
    if root and root not in _adopted and os.path.basename(root) not in _NEVER_ADOPTED:
        _adopted.add(root)
        _verdicts.clear()


def user_frame() -> FrameType | None:
    """The innermost frame that runs the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_source() -> Source | None:
    """The line of the user's code that is running now."""
    frame = user_frame()
    return None if frame is None else Source(frame.f_code.co_filename, frame.f_lineno or 0)
