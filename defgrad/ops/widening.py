"""NumPy's forms of the functions that it always computes in double precision, while we do not."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.ir.types import FLOAT64, is_inexact
from defgrad.ops import basic, grids, histograms, polynomials, sampled, statistics
from defgrad.ops.define import numpy_form


def _widening(function: Callable[..., Any], name: str, integers_too: bool) -> Callable[..., Any]:
    """`function`, with its argument `name` in double precision."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def form(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        if (given := call.arguments.get(name)) is not None:
            x = basic.operand(given)
            if integers_too or is_inexact(x.dtype):
                call.arguments[name] = basic.promote(x, basic.operand(0, FLOAT64))[0]
        return function(*call.args, **call.kwargs)

    return form


for _ours, _name, _integers_too in (
    (statistics.cov, "m", True),
    (statistics.corrcoef, "x", True),
    (histograms.bincount, "weights", True),
    (sampled.interp, "xp", True),
    (grids.geomspace, "start", True),
    (grids.vander, "x", False),
    (polynomials.polyder, "p", False),
    (polynomials.polyint, "p", False),
    (polynomials.polyfit, "x", True),
):
    numpy_form(getattr(np, _ours.__name__))(_widening(_ours, _name, _integers_too))
