"""Overloads of `scipy.special`. Its ufuncs need none: NumPy hands them our arrays."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import scipy.special

from defgrad.flow.overloads.registry import converting, reaches_traced, register, when_traced
from defgrad.ops import special
from defgrad.scipy.binding import COVERED, overloads, unsupported
from defgrad.tracer import tree
from defgrad.tracer.array import is_traced
from defgrad.tracer.concreteness import specialise_on


def _ufunc_of(function: Any) -> np.ufunc | None:
    """`function` or, where `SCIPY_ARRAY_API=1` has put a wrapper around a ufunc, that ufunc."""
    inner = getattr(function, "__wrapped__", function)
    return inner if isinstance(inner, np.ufunc) else None


def _refuse_exact(function: Any, *args: Any) -> NoReturn:
    """Python's unbounded integers need concrete arguments, which Python ints can become."""
    for x in filter(is_traced, tree.leaves(args)):
        specialise_on(x)
    unsupported(function, "exact=True", "Leave it out, to get a float.")


@overloads(scipy.special.comb)
def _comb(N: Any, k: Any, exact: Any, repetition: Any) -> Any:
    if exact:
        _refuse_exact(scipy.special.comb, N, k)
    return special.comb(N, k, repetition=repetition)


@overloads(scipy.special.factorial)
def _factorial(n: Any, exact: Any) -> Any:
    if exact:
        _refuse_exact(scipy.special.factorial, n)
    return special.factorial(n)


for _name in sorted({*special.__all__} - {"comb", "factorial"}):
    _theirs = getattr(scipy.special, _name)
    if (_ufunc := _ufunc_of(_theirs)) is None:
        overloads(_theirs, ignoring=["tol"])(getattr(special, _name))
        continue
    COVERED.append(f"scipy.special.{_name}")
    if _ufunc is not _theirs:
        # The wrapper takes neither lists of traced values nor a ufunc's keywords.
        register(_theirs, when_traced(_theirs, converting(_ufunc), reaches_traced))
