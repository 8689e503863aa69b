"""What happens when Python asks a traced array for a value that it does not have yet."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import NDArray

from defgrad.errors import TraceError
from defgrad.ir import prim
from defgrad.ir.expr import ancestors
from defgrad.tracer.scope import Retrace, Scope, state

if TYPE_CHECKING:
    from defgrad.tracer.array import Array

_NUMBER = "Keep it as an array, or name the argument that it comes from in `static=`."
_ADVICE = {
    "bool": (
        "Python needs True or False here, because this code was not converted: its source is "
        "missing, it belongs to an installed library, or it is a generator or the filter of a "
        "comprehension. Use the explicit forms:\n"
        "    dg.cond(x > 0, lambda: a, lambda: b)      instead of  a if x > 0 else b\n"
        "    dg.while_loop(lambda x: x < 1, step, x)   instead of  while x < 1: x = step(x)"
    ),
    "index": (
        "Shapes, axes and indices of Python lists must be known while tracing. Index an array "
        "instead (`dg.asarray(items)[i]`), keep a fixed shape and mask it with `dg.where`, or name "
        "the argument that it comes from in `static=`."
    ),
    "numpy": (
        "NumPy would lose its gradient. Use the `dg` function of the same name, `dg.stack` for a "
        "list of traced values, or `dg.callback` for code that defgrad cannot trace."
    ),
}
_MARKER = re.compile(r"<traced \w+\[[\d, ]*\] #(\d+)>")


def leaked(x: Array) -> TraceError:
    source = x._value.source
    made = f" It was made at {source.quote()}" if source else ""
    assert x._scope is not None
    return TraceError(
        f"A traced {x._type} is used outside {x._scope.label}, where it was traced. Return it from "
        f"there instead of storing it in a list, an attribute or a global.{made}"
    )


def require_visible(x: Array) -> Scope:
    """The scope of the traced `x`, which must enclose the running code."""
    scope, current = x._scope, state.scope
    if scope is None or scope.closed or current is None or scope.trace is not current.trace:
        raise leaked(x)
    return scope


def specialise_on(x: Array) -> None:
    """If Python int and bool arguments alone decide `x`, trace again with their values."""
    positions: set[int] = set()
    pending = [x._now()]
    while pending:
        array = pending.pop()
        if array._scope is None:
            continue
        scope = array._scope
        for node in ancestors([array._value]):
            if node in scope.captures:
                pending.append(scope.captures[node])
            elif node in scope.trace.integers:
                positions.add(scope.trace.integers[node])
            elif node.op is prim.param:
                return
    if positions and state.scope is not None:
        state.scope.trace.wanted_concrete |= positions
        raise Retrace


def refuse(x: Array, use: str) -> NoReturn:
    require_visible(x)
    specialise_on(x)
    raise TraceError(
        f"The value of a traced {x._type} is not known until the program runs. "
        + _ADVICE.get(use, f"`{use}` needs it now. {_NUMBER}")
    )


def format_value(value: NDArray[Any], spec: str) -> str:
    if not spec:
        return str(value)
    return format(value.item() if value.ndim == 0 else value, spec)


def placeholder(x: Array, spec: str) -> str:
    """Text that stands for `x` in a string, until a `print` or a check fills it in at run time."""
    scope = state.scope
    if scope is None or scope.rewriting:
        return f"<traced {x._type}>"
    scope.trace.formatted.append((x._detached(), spec))
    return f"<traced {x._type} #{len(scope.trace.formatted) - 1}>"


def split_placeholders(text: str) -> tuple[list[str], list[tuple[Array, str]]]:
    """The literal parts of `text`, and the (value, format spec) between each two."""
    scope = state.scope
    if scope is None:
        return [text], []
    parts = _MARKER.split(text)
    return parts[::2], [scope.trace.formatted[int(number)] for number in parts[1::2]]
