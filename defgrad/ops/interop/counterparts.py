"""Finding our function for one of NumPy's, and falling back on NumPy's own if there is none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad.errors import TraceError
from defgrad.ops import linalg, names, special
from defgrad.ops.core.define import NUMPY_FORMS
from defgrad.ops.core.padded import Padded
from defgrad.ops.interop import outputs
from defgrad.ops.numpy import fft
from defgrad.tracer import aliasing, host_arrays, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import no_overload, specialise_on
from defgrad.tracer.intake import from_foreign, is_array

_SCIPY_UFUNC_NAMES = {"psi": "digamma"}


def counterpart(function: Any) -> Callable[..., Any] | None:
    """What to call for a function of NumPy's, or a ufunc of SciPy's."""
    if function in NUMPY_FORMS:
        return NUMPY_FORMS[function]
    name = getattr(function, "__name__", "")
    for theirs, ours in ((np, names), (np.linalg, linalg), (np.fft, fft)):
        if vars(theirs).get(name) is function:
            found = getattr(ours, name, None)
            return found if callable(found) else None
    if isinstance(function, np.ufunc):
        name = _SCIPY_UFUNC_NAMES.get(name, name)
        return getattr(special, name, None) if name in special.__all__ else None
    return None


def prefers_scipy(ufunc: Any, inputs: Sequence[Any]) -> bool:
    """Whether `ufunc` should run itself: nothing is traced, and it takes more than ours does."""
    return ufunc.__name__ in special.NARROWER and not any(map(is_traced, tree.leaves(list(inputs))))


def in_numpy(function: Any, args: Sequence[Any], kwargs: dict[str, Any], lack: str | None) -> Any:
    """Call NumPy's `function` on concrete arrays. For a traced one, raise, with `lack` as the cause."""
    leaves, structure = tree.flatten((args, kwargs))
    for traced in filter(is_traced, leaves):
        if isinstance(traced, Padded):
            traced.refuse(function.__name__)
        specialise_on(traced)
        if lack is None:
            raise TraceError(no_overload(function))
        raise TraceError(
            f"{lack}, so it cannot take a traced {traced._type}. Write it with other functions, or "
            "call it through `dg.callback` (and `dg.custom_grad`, for its derivative)."
        )
    # Our buffers are immutable, so NumPy writes to a copy, which then replaces the buffer.
    targets = outputs.written_by(function, args, kwargs)
    scratch = {id(x): np.array(x) for x in targets if isinstance(x, Array)}
    for target in targets:
        if isinstance(target, np.ndarray):
            host_arrays.before_write(target, traced=False)
    given = [scratch.get(id(x), np.asarray(x)) if isinstance(x, Array) else x for x in leaves]
    args, kwargs = tree.unflatten(structure, given)
    result = function(*args, **kwargs)
    for target in targets:
        if isinstance(target, Array):
            aliasing.overwrite(target, from_foreign(scratch[id(target)]))

    def adopt(x: Any) -> Any:
        for target in targets:
            if x is scratch.get(id(target), target):
                return target
        if not (isinstance(x, np.ndarray | np.generic) and is_array(x)):
            return x
        pairs = zip(leaves, given, strict=True)
        viewed = [a for a, b in pairs if isinstance(a, Array) and np.may_share_memory(x, b)]
        return aliasing.maybe_view(from_foreign(x), viewed)

    return tree.map(adopt, result)
