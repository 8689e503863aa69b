"""NumPy's functions on our arrays.

`np.f` becomes our function of that name, or its registered NumPy form. If we lack it, concrete
arrays go to NumPy itself, and traced ones raise: a gradient is never dropped.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.ir.types import as_dtype
from defgrad.ops import basic, logic, syntax, writing
from defgrad.ops.define import NUMPY_FORMS
from defgrad.ops.selection import Selection, map_selected
from defgrad.source import is_library_file
from defgrad.tracer import aliasing, buffers, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import from_foreign, is_array
from defgrad.tracer.scope import state

#: For a ufunc: our names for its `reduce` and `accumulate`, and how its `at` combines.
_UFUNC_METHODS = {
    "add": {"reduce": "sum", "accumulate": "cumsum", "at": "add"},
    "multiply": {"reduce": "prod", "accumulate": "cumprod", "at": "multiply"},
    "maximum": {"reduce": "max", "accumulate": "cummax", "at": "max"},
    "minimum": {"reduce": "min", "accumulate": "cummin", "at": "min"},
    "logical_and": {"reduce": "all"},
    "logical_or": {"reduce": "any"},
}
#: In these, `order` chooses only a memory layout, and our arrays have none.
_LAYOUT_ONLY: set[Any] = {
    np.array,
    np.asarray,
    np.asanyarray,
    np.copy,
    np.full,
    np.zeros,
    np.ones,
    np.empty,
}
_LAYOUT_ONLY |= {np.full_like, np.zeros_like, np.ones_like, np.empty_like}
_SCIPY_UFUNC_NAMES = {"psi": "digamma"}


def counterpart(function: Any) -> Callable[..., Any] | None:
    """What to call for a function of NumPy's, or a ufunc of SciPy's."""
    if function in NUMPY_FORMS:
        return NUMPY_FORMS[function]
    name = getattr(function, "__name__", "")
    for theirs, ours in ((np, ops), (np.linalg, ops.linalg), (np.fft, ops.fft)):
        if vars(theirs).get(name) is function:
            found = getattr(ours, name, None)
            return found if callable(found) else None
    if isinstance(function, np.ufunc):
        name = _SCIPY_UFUNC_NAMES.get(name, name)
        return getattr(ops.special, name, None) if name in ops.special.__all__ else None
    return None


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _respelled(
    theirs: Any, ours: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call to NumPy's function, arranged for ours.

    Leading parameters correspond by position, and those that we take only by keyword, by name.
    """
    their_signature, our_signature = _signature(theirs), _signature(ours)
    if their_signature is None or our_signature is None:
        return list(args), kwargs
    their_parameters = list(their_signature.parameters.values())
    if any(
        p.kind is p.VAR_POSITIONAL for p in [*their_parameters, *our_signature.parameters.values()]
    ):
        return list(args), kwargs
    named = dict(zip(their_signature.parameters, args, strict=False)) | kwargs
    positional = []
    for their, our in zip(their_parameters, our_signature.parameters.values(), strict=False):
        if our.kind not in (our.POSITIONAL_ONLY, our.POSITIONAL_OR_KEYWORD):
            break
        if their.name not in named or their.name == "out":
            break
        positional.append(named.pop(their.name))
    defaults = {p.name: p.default for p in their_parameters}
    return positional, {
        name: value
        for name, value in named.items()
        if name not in defaults or not _is_default(value, defaults[name])
    }


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str) and value == default)


def in_numpy(function: Any, args: Sequence[Any], kwargs: dict[str, Any], lack: str) -> Any:
    """Let NumPy do the work, if everything is concrete."""
    leaves, structure = tree.flatten((args, kwargs))
    for traced in filter(is_traced, leaves):
        specialise_on(traced)
        raise TraceError(
            f"{lack}, so it cannot take a traced {traced._type}. Write it with other functions, or "
            "call it through `dg.callback` (and `dg.custom_grad`, for its derivative)."
        )
    given = [np.asarray(x) if isinstance(x, Array) else x for x in leaves]
    args, kwargs = tree.unflatten(structure, given)

    def adopt(x: Any) -> Any:
        if not (isinstance(x, np.ndarray | np.generic) and is_array(x)):
            return x
        pairs = zip(leaves, given, strict=True)
        viewed = [a for a, b in pairs if isinstance(a, Array) and np.may_share_memory(x, b)]
        return aliasing.maybe_view(from_foreign(x), viewed)

    return tree.map(adopt, function(*args, **kwargs))


def _stored(result: Array, out: Any, where: Any = True) -> Any:
    if where is not True:
        result = logic.where(where, result, 0 if out is None else out)
    if out is None:
        return result
    if isinstance(out, Array):
        syntax.store(out, result)
    else:
        buffers.before_write(out, is_traced(result))
        np.copyto(out, np.asarray(result))
    return out


def serves_library(kwargs: dict[str, Any]) -> bool:
    """Whether an installed library is calling NumPy on our concrete arrays, outside any trace.

    It wants NumPy's own result, which it may hand to compiled code.
    """
    file = sys._getframe(2).f_code.co_filename
    if state.scope is not None or not is_library_file(file):
        return False
    return not any(isinstance(x, Array) for x in tree.leaves(kwargs.get("out")))


def for_library(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree.map(lambda x: np.asarray(x) if isinstance(x, Array) else x, (args, kwargs))
    return function(*args, **kwargs)


def apply_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    ours = counterpart(function)
    if ours is None:
        return in_numpy(function, args, kwargs, f"defgrad has no `{name}`")
    positional, named = _respelled(function, ours, args, kwargs)
    if function in _LAYOUT_ONLY:
        named = {key: value for key, value in named.items() if key != "order"}
    signature = _signature(ours)
    out = None if signature and "out" in signature.parameters else named.pop("out", None)
    try:
        if signature:
            signature.bind(*positional, **named)
    except TypeError as error:
        return in_numpy(function, args, kwargs, f"defgrad's `{name}` differs here ({error})")
    return _stored(ours(*positional, **named), out)


def _apply_method(ufunc: Any, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`np.add.reduce` and the like, or `NotImplemented`."""
    if method == "outer" and not kwargs:
        x, y = map(basic.operand, inputs)
        return ufunc(basic.reshape(x, x.shape + (1,) * y.ndim), y)
    if method == "at" and ufunc is np.subtract:
        return _apply_method(np.add, method, (*inputs[:2], ops.negative(inputs[2])), kwargs)
    name = _UFUNC_METHODS.get(ufunc.__name__, {}).get(method)
    if name is None:
        return NotImplemented
    if method != "at":
        out = kwargs.pop("out", [None])[0]
        kwargs = {key: x for key, x in kwargs.items() if key != "dtype" or x is not None}
        return _stored(getattr(ops, name)(inputs[0], **{"axis": 0, **kwargs}), out)
    target, index, value = inputs
    _stored(writing.updated(basic.operand(target), index, value, name), target)
    return None


def apply_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, ours = f"np.{ufunc.__name__}", counterpart(ufunc)
    if method != "__call__":
        result = _apply_method(ufunc, method, inputs, dict(kwargs))
        if result is not NotImplemented:
            return result
        return in_numpy(getattr(ufunc, method), inputs, kwargs, f"defgrad has no `{name}.{method}`")
    if ours is None:
        return in_numpy(ufunc, inputs, kwargs, f"defgrad has no `{name}`")
    if ufunc is np.vecdot and "axis" in kwargs:
        kwargs = dict(kwargs)
        ours = functools.partial(ours, axis=kwargs.pop("axis"))
    if unknown := kwargs.keys() - ({"out", "where", "dtype"} if ufunc.nout == 1 else {"dtype"}):
        return in_numpy(ufunc, inputs, kwargs, f"defgrad's `{name}` has no `{min(unknown)}=`")
    if any(isinstance(x, Selection) for x in inputs) and not kwargs and not ufunc.signature:
        return map_selected(ours, inputs)
    if kwargs.get("dtype") is not None:
        inputs = [basic.operand(x, as_dtype(kwargs["dtype"])) for x in inputs]
    return _stored(ours(*inputs), kwargs.get("out", [None])[0], kwargs.get("where", True))
