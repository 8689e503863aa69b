"""What converted code calls. Each function keeps Python's meaning unless a value is traced."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any

from defgrad.errors import CheckError
from defgrad.flow import outcomes
from defgrad.flow.branching import choose, choose_value, here, then, truth
from defgrad.flow.calls import callee
from defgrad.flow.iteration import for_, iterable, while_
from defgrad.flow.outcomes import NEXT, RAISED_AT, RETURN, Block, Outcome, Unreachable
from defgrad.flow.subscripts import attribute_to_update, subscripted, to_update, updatable
from defgrad.ops.effects import check_text
from defgrad.source import user_source
from defgrad.tracer.array import is_traced
from defgrad.tracer.buffers import born
from defgrad.tracer.scope import state

__all__ = [
    "attribute_to_update", "born", "callee", "for_", "iterable", "subscripted", "then",
    "to_update", "updatable", "while_",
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


def _nothing() -> None:
    return None


def if_(test: Any, body: Block, orelse: Block = _nothing) -> Outcome | None:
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
    return choose_value(truth(left), [lambda: left, right], [right], here("`and`"))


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
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: _contains(items, item),
    "NotIn": lambda item, items: not_(_contains(items, item)),
}


def _contains(items: Any, item: Any) -> Any:
    if is_traced(items):
        return as_test((items == item).any())
    if is_traced(item) and not item.shape and isinstance(items, tuple | list | set | frozenset):
        found = False
        for candidate in items:
            found = found | (item == candidate)
        return as_test(found)
    return item in items


def compare(left: Any, comparison: str, operand: _Thunk, *more: Any) -> Any:
    """A chain such as `a < b <= c`, given as `a, "Lt", lambda: b, "LtE", lambda: c`."""
    right = operand()
    result = _COMPARISONS[comparison](left, right)
    return and_(result, lambda: compare(right, *more)) if more else result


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


def holds(test: Any, message: _Thunk | None) -> bool:
    """Whether an `assert` passes, as far as is known. A traced one becomes a check."""
    if not is_traced(test):
        return bool(test)
    check_text(
        truth(test), CheckError, "An assertion failed." if message is None else str(message())
    )
    return True


AssertionFailed = AssertionError
