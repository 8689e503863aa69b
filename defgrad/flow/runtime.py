"""What converted code calls. Each function keeps Python's meaning unless a value is traced."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.errors import CheckError
from defgrad.flow.calls import callee, prepared
from defgrad.flow.control import outcomes
from defgrad.flow.control.branching import choose, choose_value, then
from defgrad.flow.control.comprehensions import FOLDING, TAKING_ALL, Loops, folded, listed, take
from defgrad.flow.control.handlers import (
    ANYTHING,
    Transparent,
    catchable,
    clause,
    finally_,
    try_,
    unbranched,
    with_,
)
from defgrad.flow.control.iterables import iterable
from defgrad.flow.control.iteration import for_, marked, while_
from defgrad.flow.control.joining import here, truth
from defgrad.flow.control.outcomes import (
    NEXT,
    RETURN,
    Block,
    Outcome,
    Unreachable,
)
from defgrad.flow.control.raising import branches_on, is_handling, marked_as_raised
from defgrad.flow.convert import matching
from defgrad.flow.headroom import roomy
from defgrad.flow.mutation.growing import GrowingList
from defgrad.flow.mutation.growing import born as list_born
from defgrad.flow.mutation.places import place_of
from defgrad.flow.mutation.snapshots import anything_may_change, rebinding
from defgrad.flow.mutation.subscripts import subscripted, to_read, to_set
from defgrad.flow.mutation.uses import (
    PLAIN,
    advanced,
    inspected,
    is_namespace,
    looked_up,
    noted,
    used,
)
from defgrad.flow.overloads import type_queries
from defgrad.flow.overloads.operands import Updating, binary
from defgrad.flow.overloads.registry import load_pending, special_method
from defgrad.flow.overloads.type_queries import is_instance
from defgrad.ops.core.effects import check_text
from defgrad.source import user_source
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.host_arrays import born
from defgrad.tracer.intake import stood_in
from defgrad.tracer.scope import state

__all__ = [
    "ANYTHING", "Transparent", "Updating", "anything_may_change", "binary", "born", "branches_on",
    "callee", "catchable", "clause", "finally_", "for_", "inspected", "is_handling", "is_instance",
    "iterable", "list_born", "listed", "load_pending", "marked", "matching", "prepared", "rebinding",
    "special_method", "subscripted", "take", "then", "to_read", "to_set", "try_", "unbranched",
    "used", "while_", "with_",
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
        return roomy(body if test else orelse)()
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
    "Is": type_queries.is_same,
    "IsNot": lambda left, right: not_(type_queries.is_same(left, right)),
    "In": lambda item, items: _contains(items, item),
    "NotIn": lambda item, items: not_(_contains(items, item)),
}


def _is_traced_scalar(x: Any) -> bool:
    return isinstance(x, Array) and not x.ndim and is_traced(x)


def _contains(items: Any, item: Any) -> Any:
    if isinstance(items, GrowingList):
        items = items._operand() if items.ndim == 1 else list(items)
    if is_traced(items) or (isinstance(items, np.ndarray | Array) and is_traced(item)):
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
    if not (type(left) in PLAIN and type(right) in PLAIN) and comparison[:2] != "Is":
        if comparison.endswith("In") and is_namespace(right):
            looked_up(right, left)
        noted(inspected(left))
        noted(advanced(inspected(right)) if comparison.endswith("In") else inspected(right))
        if not comparison.endswith("In"):
            left, right = stood_in([left, right])
    return _COMPARISONS[comparison](left, right)


def type_test(comparison: str, function: Any, x: Any, other: Any) -> Any:
    """`type(x) is other` and the like, where `function` is what `type` means."""
    kind = type_queries.type_to_compare(x, other) if function is type else callee(function)(x)
    return compared(comparison, kind, other)


def compare(left: Any, comparison: str, following: _Thunk, *more: Any) -> Any:
    """A chain such as `a < b <= c`, given as `a, "Lt", lambda: b, "LtE", lambda: c`."""
    right = following()
    result = compared(comparison, left, right)
    return and_(result, lambda: compare(right, *more)) if more else result


def consumed(site: int, function: Any, loops: Loops, generator: _Thunk, *others: Any) -> Any:
    """`function(generator(), *others)`. For a built-in that allows it, `loops` make the items."""
    if state.scope is not None and any(function is known for known in FOLDING):
        if len(others) <= (function is sum or function is next):
            return folded(function, loops, *others)
    takes_all = state.scope is not None and any(function is known for known in TAKING_ALL)
    items = listed(site, loops) if takes_all else generator()
    return (
        items
        if takes_all and function is list and not others
        else prepared(site, function, items, *others)()
    )


def assign(reader: types.FunctionType, value: Any) -> Any:
    """`name := value`, given `lambda: name`. It works inside the closures that we add."""
    place_of(reader).set(value)
    return value


def raising(error: Any) -> Any:
    """Mark what a `raise` statement raises, so that a traced branch can put it off to run time."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if isinstance(error, Exception) and state.scope is not None:
        marked_as_raised(error, user_source())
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
