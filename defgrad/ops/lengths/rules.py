"""Declaring a function's rule for padded arrays, and the rule of all elementwise functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from defgrad.ir import Shape
from defgrad.ir.types import is_complex, is_inexact
from defgrad.ops import names, nn, special
from defgrad.ops.core import basic, padded
from defgrad.ops.core.define import LENGTH_RULES
from defgrad.ops.core.padded import Length, Padded, is_padded, lengths_of, with_lengths
from defgrad.ops.indexing.boolean_mask import Selection, map_selected
from defgrad.tracer import aliasing, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import is_array

_F = TypeVar("_F", bound=Callable[..., Any])


def _as_array(x: Any, takes_lists: bool) -> Any:
    if type(x) in (tuple, list) and any(isinstance(y, Array) and y._value is None for y in x):
        return type(x)(_as_array(y, False) for y in x) if takes_lists else basic.operand(x)
    return x._operand() if isinstance(x, Array) else x


def rule(
    *functions: Any, applies: Callable[[Any], bool] = is_padded, takes_lists: bool = False
) -> Callable[[_F], _F]:
    """Register `rule(function, *args, **kwargs)`, for the calls where `applies` holds of an argument.

    It may give `NotImplemented`. The function itself then runs, and refuses the padded array.
    A list of padded arrays is stacked first, unless the function `takes_lists`.
    """

    def register(implementation: _F) -> _F:
        signature = inspect.signature(implementation)

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            args = tuple(_as_array(x, takes_lists) for x in args)
            kwargs = {name: _as_array(x, takes_lists) for name, x in kwargs.items()}
            if not any(map(applies, (*args, *kwargs.values()))):
                return NotImplemented
            try:
                signature.bind(function, *args, **kwargs)
            except TypeError:
                return NotImplemented
            return implementation(function, *args, **kwargs)

        for function in functions:
            LENGTH_RULES[function.__wrapped__] = functools.partial(call, function)
        return implementation

    return register


def arguments(function: Any, args: Any, kwargs: Any) -> inspect.BoundArguments:
    """A call's arguments by name. After a change to them, its `args` and `kwargs` follow."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to `axis`."""
    return (*[slice(None)] * axis, item)


def lane(x: Any, axis: int | None) -> tuple[Any, int]:
    """`x` and `axis` counted from the front. As in NumPy, `None` flattens it."""
    x = basic.weak_operand(x)
    return (names.ravel(x), 0) if axis is None else (x, basic.one_axis(axis, x.ndim))


def _is_elementwise(name: str) -> bool:
    theirs = vars(np).get(name)
    return isinstance(theirs, np.ufunc) and theirs.signature is None


_NOT_ELEMENTWISE = ("log_softmax", "logsumexp", "multigammaln", "softmax")
_ELEMENTWISE = [
    *(x for name, x in vars(names).items() if _is_elementwise(name)),
    *(getattr(special, x) for x in special.__all__ if x not in _NOT_ELEMENTWISE),
    *(
        names.astype,
        names.clip,
        names.copy,
        names.isclose,
        names.nan_to_num,
    ),
    *(names.bitwise_invert, names.bitwise_left_shift, names.bitwise_right_shift, names.pow),
    *(names.round, names.sinc, names.where, names.rsqrt, names.angle, names.count_leading_zeros),
    *(names.iscomplex, names.isreal, names.isneginf, names.isposinf),
    *(nn.elu, nn.gelu, nn.leaky_relu, nn.relu, nn.sigmoid, nn.silu, nn.softplus),
]
#: These check their elements, as for a negative power of an integer.
_CHECKING = (
    names.pow,
    special.polygamma,
    *(getattr(special, x) for x in special.orthogonal.__all__),
)


def _without_padding(function: Any, x: Any) -> Any:
    if not isinstance(x, Padded) or (is_inexact(x.dtype) and function is names.pow):
        return x
    if isinstance(x, Selection):
        return Selection(basic.keep(x.chosen(), x.dense), x.mask, x.axis)
    return Padded(padded.filled(x, 0), x.lengths)


def _shielded(data: Any, x: Any, lengths: Sequence[Length], shape: Shape) -> Any:
    """The gradient of an operand is summed over the axes that it lacks, but not over their padding."""
    own = [1] * (len(lengths) - len(lengths_of(x))) + list(lengths_of(x))
    spread = [i for i, n in enumerate(lengths) if is_traced(n) and padded.is_one(own[i])]
    if not (spread and is_traced(data) and is_inexact(data.dtype)) or data._weak:
        return data
    return padded.filled(Padded(basic.broadcast(data, shape), lengths), 1, spread)


@rule(*(x for x in _ELEMENTWISE if hasattr(x, "__wrapped__")))
def elementwise(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = dict[Any, Any](enumerate(args)) | kwargs
    if function is names.nan_to_num and not given.get("copy", given.get(1, True)):
        return NotImplemented
    if function is names.astype and not given.get("copy", True) and args[0].dtype == args[1]:
        return args[0]
    keys = [key for key, x in given.items() if is_array(x) or isinstance(x, list | tuple | range)]
    operands = [
        _without_padding(function, given[key]) if function in _CHECKING else given[key]
        for key in keys
    ]

    def call(*datas: Any) -> Any:
        named = given | dict(zip(keys, datas, strict=True))
        positional = [named.pop(i) for i in range(len(args))]
        return function(*positional, **named)

    has_one_result = getattr(vars(np).get(function.__name__), "nout", 1) == 1
    if has_one_result and (selection := map_selected(call, operands)) is not None:
        return selection
    datas, lengths = padded.broadcast_together(operands)
    shape = basic.common_shape(*map(lengths_of, datas))
    datas = [_shielded(data, x, lengths, shape) for data, x in zip(datas, operands, strict=True)]
    return tree.map(lambda x: with_lengths(x, lengths), call(*datas))


@rule(names.select, takes_lists=True)
def _select(function: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    datas, lengths = padded.broadcast_together([*condlist, *choicelist, default])
    return with_lengths(
        function(datas[: len(condlist)], datas[len(condlist) : -1], datas[-1]), lengths
    )


@rule(names.real, names.imag)
def _part(function: Any, x: Padded, /) -> Array:
    if function is names.real and not is_complex(x.dtype):
        return x
    part = with_lengths(function(x.data), x.lengths)
    aliasing.maybe_view(padded.storage(part), [padded.storage(x)] * is_complex(x.dtype))
    return part


@rule(names.asarray)
def _asarray(function: Any, obj: Any, dtype: Any = None, *, copy: Any = None) -> Array:
    same = type(obj) in (Padded, Selection) and not copy and dtype in (None, obj.dtype)
    return obj if same else names.astype(obj, obj.dtype if dtype is None else dtype)
