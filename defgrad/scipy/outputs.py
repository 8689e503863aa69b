"""Overloads of functions that can write their result to an array of the caller's."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from defgrad.flow.overloads import registry
from defgrad.scipy.binding import overloads
from defgrad.tracer.array import Array

_F = TypeVar("_F", bound=Callable[..., Any])


def is_buffer(output: Any) -> bool:
    return isinstance(output, Array | np.ndarray)


def overloads_writer(function: Any) -> Callable[[_F], _F]:
    """`overloads`, but a call with an array as `output` or `out` returns that array, not a new one."""

    def decorate(stand_in: _F) -> _F:
        stand_in.__name__ = function.__name__
        overloads(function)(stand_in)
        overload, signature = registry.find(function), inspect.signature(function)

        def call(*args: Any, **kwargs: Any) -> Any:
            assert overload is not None
            result, given = overload(*args, **kwargs), signature.bind(*args, **kwargs).arguments
            return next(filter(is_buffer, map(given.get, ("output", "out"))), result)

        registry.register(function, call)
        return stand_in

    return decorate
