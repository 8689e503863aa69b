"""Values that SciPy computes on the host while the program runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.flow.hooks import callback
from defgrad.ir import Type
from defgrad.ir.spec import Spec
from defgrad.ops.core import basic
from defgrad.tracer.array import Array


def on_host(function: Callable[..., Any], types: Sequence[Type], *args: Array) -> list[Array]:
    """The results of `function`, as constants. Where it fails they are NaN.

    An exception on the host would pass the user's `try` by, so the caller tests for NaN instead.
    """

    def call(*values: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            if all(np.isfinite(x).all() for x in values):
                results = function(*values)
                return list(results) if len(types) > 1 else [results]
        except (np.linalg.LinAlgError, ValueError):
            pass
        return [np.full(x.shape, np.nan, x.dtype) for x in types]

    call.__name__ = function.__name__
    specs = [Spec(x.shape, x.dtype) for x in types]
    return callback(call, specs, *map(basic.stop_grad, args))  # type: ignore[no-any-return]
