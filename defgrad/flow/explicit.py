"""`cond`, `switch`, `while_loop`, `fori_loop` and `scan`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from defgrad.errors import DTypeError, ShapeError
from defgrad.flow import session
from defgrad.flow.branching import choose_value, here, truth
from defgrad.flow.calls import converted
from defgrad.flow.iteration import counted
from defgrad.flow.looping import Loop, run_while
from defgrad.flow.outcomes import Unreachable
from defgrad.flow.places import Box
from defgrad.ir.types import INT64, is_integer
from defgrad.ops import basic
from defgrad.tracer import staging, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import ArrayLike, from_foreign, is_array
from defgrad.tracer.scope import state

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Carry = TypeVar("_Carry")


def copies(value: _R) -> _R:
    """`value` with new containers and new handles, so that writes do not reach the original."""
    return tree.map(lambda x: x._detached() if isinstance(x, Array) else x, value)  # type: ignore[no-any-return]


def as_arrays(value: _R) -> _R:
    return tree.map(lambda x: from_foreign(x) if is_array(x) else x, value)  # type: ignore[no-any-return]


def _anywhere(form: Callable[_P, _R]) -> Callable[_P, _R]:
    """Outside a trace, run `form` as a small program of its own."""

    @functools.wraps(form)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.scope is not None:
            return form(*args, **kwargs)
        return session.run_once(lambda: form(*args, **kwargs), f"`{form.__name__}`")

    return call


def _integer_scalar(x: ArrayLike, what: str) -> Array:
    array = basic.weak_operand(x)
    if array.shape or not (is_integer(array.dtype) or array.dtype == bool):
        raise DTypeError(f"{what} must be one integer, not {array._type}.")
    return array


def _select(index: Array, branches: Sequence[Callable[..., _R]], operands: Any, name: str) -> _R:
    def arm(branch: Callable[..., _R]) -> Callable[[], _R]:
        return lambda: converted(branch)(*as_arrays(operands))

    if not is_traced(index):
        return as_arrays(arm(branches[min(max(int(index), 0), len(branches) - 1)])())
    arms = [arm(branch) for branch in branches]
    return as_arrays(choose_value(index, arms, branches, here(name), aliased=False))  # type: ignore[no-any-return]


def cond(
    pred: ArrayLike, true_fn: Callable[..., _R], false_fn: Callable[..., _R], *operands: Any
) -> _R:
    """`true_fn(*operands)` if `pred`, else `false_fn(*operands)`. Only that one runs."""
    return _select(truth(pred), [false_fn, true_fn], operands, "`cond`")


def switch(index: ArrayLike, branches: Sequence[Callable[..., _R]], *operands: Any) -> _R:
    """`branches[index](*operands)`, with the index clamped into range. Only that one runs."""
    if not branches:
        raise ShapeError("`switch` needs at least one branch.")
    position = basic.cast(_integer_scalar(index, "The index of `switch`"), INT64)
    return _select(position, list(branches), operands, "`switch`")


def _final(carry: Box, outcome: object) -> Any:
    if outcome is not None:
        raise Unreachable
    return as_arrays(carry.get())


@_anywhere
def while_loop(
    cond_fn: Callable[[_Carry], ArrayLike], body_fn: Callable[[_Carry], _Carry], init: _Carry
) -> _Carry:
    """Apply `body_fn` to `init` while `cond_fn` holds. It is differentiable, however long it runs.

    >>> float(dg.grad(lambda x: dg.while_loop(lambda a: a < 10, lambda a: a * x, x))(2.0))
    32.0
    """
    test, body = converted(cond_fn), converted(body_fn)
    carry = Box("the carry", as_arrays(init))
    running = Box("the condition", test(copies(carry.get())))

    def step() -> None:
        carry.set(body(carry.get()))
        running.set(truth(test(copies(carry.get()))))

    outcome = run_while(running, step, [cond_fn, body_fn], here("`while_loop`"), [carry])
    return _final(carry, outcome)  # type: ignore[no-any-return]


def _row_count(leaves: Sequence[Array], length: int | None) -> int:
    if any(not x.shape for x in leaves):
        raise ShapeError("`scan` runs over the first axis of `xs`, but one of them is a scalar.")
    lengths = {x.shape[0] for x in leaves} | set(
        () if length is None else basic.natural_shape(length)
    )
    if len(lengths) != 1:
        found = f"they have the lengths {sorted(lengths)}" if lengths else "there is neither"
        raise ShapeError(f"`scan` needs one length from `xs` and `length`, but {found}.")
    return lengths.pop()


def _scan(
    fn: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
    watched: Any,
    name: str,
) -> tuple[Any, Any]:
    x_leaves, x_structure = tree.flatten(xs)
    x_leaves = [basic.operand(x) for x in x_leaves]
    count = _row_count(x_leaves, length)
    carry = Box("the carry", as_arrays(init))
    ys: list[Array] = []
    y_structure = tree.flatten(None)[1]

    def step(rows: list[Array]) -> None:
        nonlocal ys, y_structure
        pair = fn(carry.get(), tree.unflatten(x_structure, rows))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ShapeError(
                f"The function given to `scan` must return a pair, `(carry, y)`, not "
                f"{tree.flatten(pair)[1]}. Return `(carry, None)` if there is nothing to stack."
            )
        carry.set(pair[0])
        leaves, y_structure = tree.flatten(pair[1])
        ys = [basic.operand(y)._detached() for y in leaves]

    loop = Loop([watched], here(name), [carry], at_least_once=count > 0)
    closure, start = loop.trace(
        step, [x._type.with_shape(x.shape[1:]) for x in x_leaves], lambda: ys
    )
    results = staging.bind_scan(closure, start, x_leaves, count, bool(reverse))
    return _final(carry, loop.finish(results)), tree.unflatten(y_structure, results[len(start) :])


@_anywhere
def scan(
    fn: Callable[[_Carry, Any], tuple[_Carry, Any]],
    init: _Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[_Carry, Any]:
    """Run `carry, y = fn(carry, x)` over the first axis of `xs`; return the carry and the `y`s.

    >>> dg.scan(lambda total, x: (total + x, total), 0.0, dg.asarray([1.0, 2.0, 3.0]))
    (Array(6.), Array([0., 1., 3.]))
    """
    return _scan(converted(fn), init, xs, length, reverse, fn, "`scan`")


@_anywhere
def fori_loop(
    lower: ArrayLike, upper: ArrayLike, body_fn: Callable[[Any, _Carry], _Carry], init: _Carry
) -> _Carry:
    """Run `carry = body_fn(i, carry)` for `i` in `range(lower, upper)`. The bounds may be traced."""
    body = converted(body_fn)
    first, last = (_integer_scalar(x, "A bound of `fori_loop`")._detached() for x in (lower, upper))
    if not (is_traced(first) or is_traced(last)):
        count = max(operator.index(last) - operator.index(first), 0)

        def scanned(carry: Any, k: Array) -> tuple[Any, None]:
            return body(counted(first, 1, k), carry), None

        steps = basic.iota((count,), 0)
        final, _ = _scan(scanned, init, steps, count, False, body_fn, "`fori_loop`")
        return final  # type: ignore[no-any-return]

    index, carry = Box("the counter", first), Box("the carry", as_arrays(init))
    running = Box("the condition", first < last)

    def step() -> None:
        carry.set(body(index.get()._detached(), carry.get()))
        index.set(index.get() + 1)
        running.set(truth(index.get() < last))

    return _final(carry, run_while(running, step, [body_fn], here("`fori_loop`"), [index, carry]))  # type: ignore[no-any-return]
