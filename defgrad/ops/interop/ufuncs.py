"""NumPy's ufuncs on our arrays: the keywords that they all have, and their methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from defgrad.errors import DTypeError
from defgrad.ir import DType
from defgrad.ir.types import BOOL, INT64, as_dtype, is_inexact, is_integer
from defgrad.ops import names
from defgrad.ops.core import basic, logic
from defgrad.ops.core.define import op
from defgrad.ops.core.padded import Padded
from defgrad.ops.indexing import subscript
from defgrad.ops.indexing.in_place import rewrite
from defgrad.ops.interop import accumulators, folds, outputs, overrides
from defgrad.ops.interop.counterparts import counterpart, in_numpy, prefers_scipy
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import WEAK_DTYPES, is_array, stood_in
from defgrad.tracer.promotion import rank

#: For a ufunc: our names for its `reduce` and `accumulate`, and how its `at` combines.
_METHODS = {
    "add": {"reduce": "sum", "accumulate": "cumsum", "at": "add"},
    "multiply": {"reduce": "prod", "accumulate": "cumprod", "at": "multiply"},
    "maximum": {"reduce": "max", "accumulate": "cummax", "at": "max"},
    "minimum": {"reduce": "min", "accumulate": "cummin", "at": "min"},
    "logical_and": {"reduce": "all"},
    "logical_or": {"reduce": "any"},
}
#: The keywords of every ufunc. `order` and `subok` mean nothing for our arrays.
_GENERAL = frozenset({"casting", "dtype", "order", "out", "signature", "subok", "where"})
_NUMBER_TYPES = {dtype: number for number, dtype in WEAK_DTYPES.items() if number is not bool}


def _parameters(ours: Callable[..., Any]) -> Set[str]:
    signature = outputs.signature_of(ours)
    assert signature is not None
    return signature.parameters.keys()


def _promoted_as(x: Any) -> Any:
    """The dtype of an operand or, for a Python number, its type, as `resolve_dtypes` takes them."""
    if type(x) in WEAK_DTYPES:
        return BOOL if type(x) is bool else type(x)
    array = basic.weak_operand(x)
    return _NUMBER_TYPES.get(array.dtype, array.dtype) if array._weak else array.dtype


def _loop(ufunc: Any, inputs: Sequence[Any], kwargs: dict[str, Any]) -> list[DType]:
    """The dtypes of the inputs and the results of the loop that NumPy would choose."""
    given, casting = [_promoted_as(x) for x in inputs], kwargs.get("casting", "same_kind")
    signature = kwargs.get("signature")
    if signature is None:
        signature = (None,) * ufunc.nin + (kwargs.get("dtype"),) * ufunc.nout
    results = [None] * ufunc.nout
    try:
        if casting == "equiv":
            # NumPy crashes if it is asked about a Python number under this rule.
            loop = ufunc.resolve_dtypes((*given, *results), signature=signature)
            given = [y if isinstance(x, type) else x for x, y in zip(given, loop, strict=False)]
        loop = ufunc.resolve_dtypes((*given, *results), signature=signature, casting=casting)
    except TypeError as error:
        raise DTypeError(f"{error}. Cast the operands with `astype`.") from None
    return [as_dtype(dtype) for dtype in loop]


def _as_input(x: Any, dtype: DType) -> Array:
    if isinstance(x, Array) and x._weak and rank(x.dtype) <= rank(dtype):
        # Promotion checks that a Python int fits.
        return basic.promote(x, np.zeros((), dtype))[0]
    return basic.operand(x, dtype)


def _results(
    ufunc: Any, ours: Callable[..., Any], inputs: Sequence[Any], kwargs: dict[str, Any]
) -> Sequence[Array]:
    own = {key: x for key, x in kwargs.items() if key not in _GENERAL}
    loop = None
    if kwargs.get("dtype") is not None or kwargs.get("signature") is not None:
        loop = _loop(ufunc, inputs, kwargs)
        # Integers compare by value, even those that do not fit the loop.
        if loop[-1] != BOOL or loop != _loop(ufunc, inputs, {}):
            inputs = list(map(_as_input, inputs, loop))
    elif "casting" in kwargs:
        _loop(ufunc, inputs, kwargs)
    results = ours(*inputs, **own)
    results = results if ufunc.nout > 1 else [results]
    return results if loop is None else list(map(names.astype, results, loop[ufunc.nin :]))


def _call(ufunc: Any, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, ours = f"np.{ufunc.__name__}", counterpart(ufunc)
    if ours is None or prefers_scipy(ufunc, inputs):
        is_numpys = vars(np).get(ufunc.__name__) is ufunc
        return in_numpy(ufunc, inputs, kwargs, f"defgrad has no `{name}`" if is_numpys else None)
    if not kwargs:
        return ours(*inputs)
    # Any keyword but the general ones, such as `axis`, must be one of ours.
    if unknown := kwargs.keys() - _GENERAL - _parameters(ours):
        return in_numpy(ufunc, inputs, kwargs, f"defgrad's `{name}` has no `{min(unknown)}=`")
    where = outputs.mask_of(kwargs.get("where", True))
    if where is not None and ufunc is np.power and is_integer(basic.common_dtype(*inputs)):
        # A negative exponent is an error only where it is used.
        exponent = basic.promote(*inputs)[1]
        inputs = [inputs[0], logic.where(where, exponent, 0)]
    finished = []
    outs = kwargs.get("out") or [None] * ufunc.nout
    for result, out in zip(_results(ufunc, ours, inputs, kwargs), outs, strict=True):
        if out is not None and out is not ...:
            result = outputs.stored(result, out, kwargs.get("casting", "same_kind"), where)
        elif where is not None:
            # NumPy leaves the other elements uninitialised.
            result = logic.where(where, result, names.zeros_like(result))
        finished.append(result)
    return tuple(finished) if ufunc.nout > 1 else finished[0]


#: Before this version `ufunc.at` makes an array of a Python number, which then does not give way.
_AT_TAKES_WEAK_NUMBERS = np.lib.NumpyVersion(np.__version__) >= "2.6.0rc1"


def _at(ufunc: Any, ours: Callable[..., Array], target: Any, index: Any, *values: Any) -> None:
    """Each update is computed in the promoted dtype, and then cast to that of `target`."""
    dtype = outputs.dtype_of(target)
    combine = _METHODS.get(ufunc.__name__, {}).get("at")
    if not values:
        rewrite(target, lambda x: subscript.updated(x, index, False, lambda old, _: ours(old)))
        return
    value = values[0]
    if _AT_TAKES_WEAK_NUMBERS and not isinstance(value, Padded) and basic.weak_operand(value)._weak:
        value = basic.promote(value, np.zeros((), dtype))[0]
    value = value if is_array(value) else basic.operand(value)
    if ufunc is np.subtract and isinstance(value, Padded):
        combine, value = "add", -value
    elif not isinstance(value, Padded):
        value = basic.weak_operand(value)._detached(weak=False)
        promoted = basic.common_dtype(value, np.zeros((), dtype))
        if ufunc is np.subtract and promoted != BOOL:
            wide = promoted if is_inexact(promoted) else INT64
            combine, value = "add", basic.cast(-basic.cast(value, wide), promoted)
    rewrite(target, lambda x: subscript.updated(x, index, value, combine or ours))


def _reduction(name: str, x: Any, kwargs: dict[str, Any]) -> Any:
    function, named = getattr(names, name), {"axis": 0, **kwargs}
    out = named.pop("out", [None])[0]
    if named.get("where") is True:
        del named["where"]
    if "dtype" not in _parameters(function):
        x = basic.operand(x, basic.optional_dtype(named.pop("dtype", None)))
    if out is None or out is ...:
        return function(x, **named)
    return accumulators.computed_into(out, name, function, [x], named)


@op
def _folded(ufunc: Any, method: str, x: Any, *indices: Any, **kwargs: Any) -> Array:
    if isinstance(x := basic.operand(x), Padded):
        x.refuse(f"{ufunc.__name__}.{method}")
    return folds.METHODS[method](ufunc, counterpart(ufunc), x, *indices, **kwargs)


def apply_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`__array_ufunc__`."""
    operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where")) if kwargs else inputs
    if any(map(overrides.has_own_ufuncs, operands)):
        return NotImplemented
    if (twins := stood_in(inputs)) is not inputs:
        return getattr(ufunc, method)(*twins, **kwargs)
    if method == "__call__":
        return _call(ufunc, inputs, kwargs)
    if method == "outer":
        x, y = map(basic.operand, inputs)
        return _call(ufunc, [x[(..., *[None] * y.ndim)], y], kwargs)
    if method == "at" and (ours := counterpart(ufunc)):
        return _at(ufunc, ours, *inputs)
    if name := _METHODS.get(ufunc.__name__, {}).get(method):
        return _reduction(name, inputs[0], kwargs)
    if (
        method in folds.METHODS
        and counterpart(ufunc)
        and any(map(is_traced, (*inputs, *kwargs.values())))
    ):
        (out,) = kwargs.pop("out", [None])
        if out is None or out is ...:
            return _folded(ufunc, method, *inputs, **kwargs)
        kwargs["dtype"] = kwargs.get("dtype") or outputs.dtype_of(out)
        return outputs.stored(_folded(ufunc, method, *inputs, **kwargs), out, "unsafe")
    lack = f"defgrad has no `np.{ufunc.__name__}.{method}`"
    return in_numpy(getattr(ufunc, method), inputs, kwargs, lack)
