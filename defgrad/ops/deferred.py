"""A call of the user's function that is put off until the program runs."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import Any

from defgrad.errors import TraceError
from defgrad.tracer import tree
from defgrad.tracer.array import is_traced
from defgrad.tracer.intake import from_foreign, is_array
from defgrad.tracer.reach import names_in
from defgrad.tracer.scope import state

_BY_VALUE = (int, float, complex, str, bytes, type(None))


def _value_key(x: Any) -> object:
    if type(x) is tuple:
        return tuple(map(_value_key, x))
    return repr(x) if isinstance(x, _BY_VALUE) else id(x)


def _was_made_in_trace(fn: types.FunctionType, cell: types.CellType) -> bool:
    is_converted = any(name.startswith("_defgrad_") for name in fn.__code__.co_freevars)
    return (
        is_converted and state.scope is not None and id(cell) not in state.scope.trace.outer_cells
    )


def _variables_now(fn: Any) -> dict[int, Any]:
    """By position in the closure, the variables of the traced code that `fn` only reads."""
    if not isinstance(fn, types.FunctionType):
        return {}
    values, stored = {}, names_in(fn.__code__).stored_cells
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
    for i, (name, cell) in enumerate(cells):
        if name not in stored and _was_made_in_trace(fn, cell):
            with contextlib.suppress(ValueError):
                values[i] = cell.cell_contents
    return values


def _holds_traced(x: Any) -> bool:
    return any(map(is_traced, tree.leaves(x)))


class Deferred:
    """`fn(*args)`, where `fn` sees the traced code's variables as they are now.

    The arrays in both are operands of the node, and arrive as NumPy arrays.
    """

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        if not callable(fn):
            raise TraceError(f"Expected a function to call, but got this {type(fn).__name__}.")
        self._fn = fn
        variables = _variables_now(fn)
        self._fixed = {i: x for i, x in variables.items() if not _holds_traced(x)}
        flowing = {i: x for i, x in variables.items() if i not in self._fixed}
        leaves, self._structure = tree.flatten((args, flowing))
        n_args = tree.count(self._structure.children[0])
        self._statics = [None if is_array(leaf) else leaf for leaf in leaves]
        self.arrays = [from_foreign(leaf) for leaf in leaves if is_array(leaf)]
        #: Which of the arrays are variables that stand for Python numbers.
        self._numbers = [
            i >= n_args and from_foreign(x)._weak for i, x in enumerate(leaves) if is_array(x)
        ]
        shape = self._structure, hash(self._structure), self._numbers
        #: Equal for the calls that two traces of one line make, if they behave alike.
        self.key = self._identity(variables), shape, list(map(_value_key, self._statics))

    def _identity(self, variables: dict[int, Any]) -> object:
        fn = self._fn
        if isinstance(fn, types.MethodType | types.BuiltinMethodType):
            return id(fn.__self__), id(getattr(fn, "__func__", None)), fn.__name__
        if not isinstance(fn, types.FunctionType) or fn.__kwdefaults__:
            return id(fn)
        cells = [
            (_value_key(self._fixed.get(i)),) if i in variables else id(cell)
            for i, cell in enumerate(fn.__closure__ or ())
        ]
        return id(fn.__code__), id(fn.__globals__), cells, _value_key(fn.__defaults__)

    def __call__(self, values: Sequence[Any]) -> Any:
        pairs = zip(values, self._numbers, strict=True)
        remaining = (x.item() if is_number else x for x, is_number in pairs)
        leaves = iter([next(remaining) if x is None else x for x in self._statics])
        args, flowing = tree.build(self._structure, leaves)
        fn, variables = self._fn, self._fixed | flowing
        if variables:
            assert isinstance(fn, types.FunctionType)
            closure = tuple(
                types.CellType(variables[i]) if i in variables else cell
                for i, cell in enumerate(fn.__closure__ or ())
            )
            twin = types.FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, closure)
            twin.__kwdefaults__, fn = fn.__kwdefaults__, twin
        return fn(*args)
