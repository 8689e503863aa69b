"""Running the functions of `graph_loops`: in Python if that is quick, and else compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.compiler.function import defn
from defgrad.options import Configuration

#: Python does this many steps in the time that compiling takes.
_MOST_IN_PYTHON = 2 * 10**6


def on_cpu() -> Configuration:
    """The analysis is scalar code, whatever the program that it is for runs on."""
    return Configuration({"device": "cpu", "native": True, "max_trips": None, "debug_nans": False})


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return defn(function, mutates=())


def run(function: Callable[..., Any], steps: int, *args: NDArray[Any]) -> list[NDArray[Any]]:
    """`function(*args)`, which takes about so many steps."""
    if steps <= _MOST_IN_PYTHON:
        return [np.array(x, int) for x in function(*(x.tolist() for x in args))]
    return [np.asarray(x) for x in _compiled(function)(*(np.asarray(x, int) for x in args))]
