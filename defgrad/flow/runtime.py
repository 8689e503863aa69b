"""What converted code calls. Each function keeps Python's meaning unless a value is traced."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from defgrad.errors import CheckError, Error, TraceError
from defgrad.flow import matching, outcomes, standins
from defgrad.flow.branching import choose, choose_value, here, then, truth
from defgrad.flow.calls import callee
from defgrad.flow.iteration import for_, iterable, marked, while_
from defgrad.flow.operands import binary
from defgrad.flow.outcomes import NEXT, RAISED_AT, RETURN, Block, Outcome, Unreachable
from defgrad.flow.places import Box
from defgrad.flow.session import why_unset
from defgrad.flow.standins import is_instance
from defgrad.flow.subscripts import subscripted, to_read, to_set, to_update, updatable
from defgrad.flow.watching import anything_may_change, rebinding
from defgrad.ops.effects import check_text
from defgrad.source import user_source
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.buffers import born
from defgrad.tracer.scope import Retrace, state

__all__ = [
    "anything_may_change", "binary", "born", "callee", "for_", "is_instance", "iterable", "marked",
    "matching", "rebinding", "subscripted", "then", "to_read", "to_set", "to_update", "updatable",
    "while_",
]  # fmt: skip

_Thunk = Callable[[], Any]

BREAK = outcomes.ended(outcomes.BREAK)
CONTINUE = outcomes.ended(outcomes.CONTINUE)


def returned(value: Any) -> Outcome:
    return outcomes.ended(RETURN, value)


def finish(outcome: Outcome | None) -> Any:
    """What a function returns, given how its body ended."""
    if outcome is not None and NEXT in outcome.possible:
        outcome = then(outcome, lambda: returned(None))
    if outcome is None:
        return None
    if not outcome.possible:
        raise Unreachable
    return outcome.result


def nothing() -> None:
    return None


def if_(test: Any, body: Block, orelse: Block) -> Outcome | None:
    if not is_traced(test):
        return body() if test else orelse()
    outcome = choose(truth(test), [orelse, body], [body, orelse], here("`if`"))
    if outcome is not None and not outcome.possible:
        raise Unreachable
    return outcome


def if_else(test: Any, body: _Thunk, orelse: _Thunk) -> Any:
    if not is_traced(test):
        return body() if test else orelse()
    return choose_value(truth(test), [orelse, body], [body, orelse], here("conditional expression"))


def as_test(x: Any) -> Any:
    """`x`, of which only the truth matters."""
    return truth(x)._detached(weak=True) if is_traced(x) else bool(x)


def not_(x: Any) -> Any:
    return ~as_test(x) if is_traced(x) else not x


def and_(left: Any, right: _Thunk) -> Any:
    if not is_traced(left):
        return left and right()
    second = None

    def evaluate() -> Any:
        nonlocal second
        second = right()
        return second

    result = choose_value(truth(left), [lambda: left, evaluate], [right], here("`and`"))
    # `traced and False` is false either way, and the code that it guards may not be traceable.
    return False if second is False and left.dtype == bool else result


def or_(left: Any, right: _Thunk) -> Any:
    if not is_traced(left):
        return left or right()
    return choose_value(truth(left), [right, lambda: left], [right], here("`or`"))


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": standins.is_same,
    "IsNot": lambda left, right: not_(standins.is_same(left, right)),
    "In": lambda item, items: _contains(items, item),
    "NotIn": lambda item, items: not_(_contains(items, item)),
}


def _is_traced_scalar(x: Any) -> bool:
    return isinstance(x, Array) and not x.ndim and is_traced(x)


def _contains(items: Any, item: Any) -> Any:
    if is_traced(items) or (isinstance(items, np.ndarray) and is_traced(item)):
        return as_test((items == item).any())
    if _is_traced_scalar(item) and isinstance(items, range):
        low, high = sorted((items[0], items[-1])) if items else (1, 0)
        return as_test((low <= item) & (item <= high) & ((item - low) % items.step == 0))
    listed = type(items) in (tuple, list)
    if _is_traced_scalar(item):
        listed = listed or type(items) in (set, frozenset)
    elif listed:
        listed = isinstance(item, int | float) and Array in set(map(type, items))
    if not listed:
        return item in items
    found = False
    for candidate in items:
        found = found | as_test(candidate is item or item == candidate)
    return found


def compared(comparison: str, left: Any, right: Any) -> Any:
    return _COMPARISONS[comparison](left, right)


def type_test(comparison: str, function: Any, x: Any, other: Any) -> Any:
    """`type(x) is other` and the like, where `function` is what `type` means."""
    kind = standins.type_to_compare(x, other) if function is type else callee(function)(x)
    return compared(comparison, kind, other)


def compare(left: Any, comparison: str, following: _Thunk, *more: Any) -> Any:
    """A chain such as `a < b <= c`, given as `a, "Lt", lambda: b, "LtE", lambda: c`."""
    right = following()
    result = _COMPARISONS[comparison](left, right)
    return and_(result, lambda: compare(right, *more)) if more else result


_FILTERED_OUT = object()


def provided(consumer: Any, test: Any, item: _Thunk) -> Any:
    """An item of a filtered comprehension that is handed to `sum`, `any` or `all`."""
    if not (is_traced(test) and consumer in (sum, any, all)):
        return item() if test else _FILTERED_OUT
    result = Box("the item", 0 if consumer is sum else consumer is all)

    def take() -> None:
        result.set(item() if consumer is sum else as_test(item()))

    choose(truth(test), [nothing, take], [item], here("filter"), [result])
    return result.get()


def present(items: Iterable[Any]) -> Iterable[Any]:
    kept = (item for item in items if item is not _FILTERED_OUT)
    return list(kept) if isinstance(items, list) else kept


def assign(reader: types.FunctionType, value: Any) -> Any:
    """`name := value`, given `lambda: name`. It works inside the closures that we add."""
    if reader.__closure__:
        reader.__closure__[0].cell_contents = value
    else:
        reader.__globals__[reader.__code__.co_names[0]] = value
    return value


def raising(error: Any) -> Any:
    """Mark what a `raise` statement raises, so that a traced branch can put it off to run time."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if isinstance(error, Exception) and state.scope is not None:
        vars(error)[RAISED_AT] = user_source()
    return error


def catchable(kinds: Any = BaseException) -> Any:
    """What a handler of `kinds` catches. Python would not raise what tracing does, so not that."""
    error, scope = sys.exception(), state.scope
    if scope is None:
        return kinds
    named = kinds if isinstance(kinds, tuple) else (kinds,)
    if isinstance(error, Retrace | Unreachable) or why_unset(error, scope):
        return ()
    if any(isinstance(k, type) and issubclass(k, Error) and isinstance(error, k) for k in named):
        scope.escaped = None
        return kinds
    if type(error) is NameError and "free variable" in str(error) and UnboundLocalError in named:
        # In a block, the function's variables are free ones.
        return NameError
    return () if isinstance(error, TraceError) else kinds


def finally_(body: Block, final: Block) -> Outcome | None:
    """A `try` whose `finally` may jump, which then overrides how the body ended."""
    try:
        outcome = body()
    except (Retrace, Error):
        raise
    except BaseException as error:
        pending = error

        def resume() -> None:
            raise pending

        return then(final(), resume)
    return then(final(), lambda: outcome)


def holds(test: Any, message: _Thunk | None) -> bool:
    """Whether an `assert` passes, as far as is known. A traced one becomes a check."""
    if not is_traced(test):
        return bool(test)
    check_text(
        truth(test), CheckError, "An assertion failed." if message is None else str(message())
    )
    return True


AssertionFailed = AssertionError
