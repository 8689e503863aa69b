"""`cond`, `switch`, `while_loop`, `fori_loop` and `scan`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from defgrad.errors import DTypeError, ShapeError
from defgrad.flow import session
from defgrad.flow.calls import converted
from defgrad.flow.control.branching import choose_value
from defgrad.flow.control.iterables import counted
from defgrad.flow.control.joining import here, truth
from defgrad.flow.control.looping import LoopTracer, run_while
from defgrad.flow.control.outcomes import Unreachable
from defgrad.flow.control.raising import without_branches
from defgrad.flow.mutation import streams
from defgrad.flow.mutation.places import Temporary
from defgrad.ir import Type
from defgrad.ir.types import BOOL, INT64, is_integer
from defgrad.ops.core import basic, padded
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import Length, lengths_of
from defgrad.tracer import extents, staging, tree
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


def _final(carry: Temporary, outcome: object) -> Any:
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
    carry = Temporary("the carry", as_arrays(init))
    running = Temporary("the condition", test(copies(carry.get())))

    def step() -> None:
        carry.set(body(carry.get()))
        running.set(truth(test(copies(carry.get()))))

    outcome = run_while(running, step, [cond_fn, body_fn], here("`while_loop`"), [carry])
    return _final(carry, outcome)  # type: ignore[no-any-return]


def _row_count(leaves: Sequence[Array], length: int | None) -> Length:
    if any(not x.ndim for x in leaves):
        raise ShapeError("`scan` runs over the first axis of `xs`, but one of them is a scalar.")
    given = [lengths_of(x)[0] for x in leaves]
    given += [] if length is None else basic.natural_shape(length)
    lengths = {n for n in given if not is_traced(n)}
    if len(lengths) > 1 or not given:
        found = f"they have the lengths {sorted(lengths)}" if lengths else "there is neither"
        raise ShapeError(f"`scan` needs one length from `xs` and `length`, but {found}.")
    return functools.reduce(padded.agreed, given)


def _skipping(body: staging.Closure, n_carries: int) -> staging.Closure:
    """`body` with one more row, a flag. Where that is false it keeps its carries."""
    graph, captures = body

    def step(args: list[Array]) -> list[Array]:
        *own, is_live = args
        kept = own[:n_carries] + list(map(basic.zeros, graph.out_types[n_carries:]))
        return staging.branch(
            is_live, [lambda: kept, lambda: staging.inline(graph, captures + own)]
        )

    return staging.stage(step, [*graph.in_types[len(captures) :], Type((), BOOL)])


def _stacked(y: Array, count: Length, lengths: Sequence[Array | None]) -> Array:
    """The `y`s of a scan, given for each traced axis of theirs the length at each step."""

    def common(steps: Array) -> Array:
        message = "The `y`s of a scan must have one shape, but they have the lengths {} and {}."
        first = padded.resized(steps, [1])[0]
        is_padding = basic.iota(steps.shape, 0) >= count
        require((steps == first) | is_padding, ShapeError, message, first, steps)
        return first

    own = [None if steps is None else common(steps) for steps in lengths]
    return padded.trimmed(y, [count if is_traced(count) else None, *own])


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
    carry = Temporary("the carry", as_arrays(init))
    row_lengths = [padded.traced_lengths(x)[1:] for x in x_leaves]
    size = min(padded.bounds_of(x)[0] for x in x_leaves) if is_traced(count) else count
    x_leaves = [padded.resized(x, (size, *x.shape[1:])) for x in map(padded.data_of, x_leaves)]
    #: The data of each `y`, and its traced lengths.
    ys: list[tuple[Array, Any]] = []
    y_structure = tree.flatten(None)[1]

    def step(rows: list[Array]) -> None:
        nonlocal ys, y_structure
        pair = fn(carry.get(), tree.unflatten(x_structure, map(padded.trimmed, rows, row_lengths)))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ShapeError(
                f"The function given to `scan` must return a pair, `(carry, y)`, not "
                f"{tree.flatten(pair)[1]}. Return `(carry, None)` if there is nothing to stack."
            )
        carry.set(pair[0])
        leaves, y_structure = tree.flatten(pair[1])
        ys = [
            (padded.data_of(y)._detached(), padded.traced_lengths(y))
            for y in map(basic.operand, leaves)
        ]

    loop = LoopTracer([watched], here(name), [carry], at_least_once=extents.of(count)[0] > 0)
    with without_branches():
        closure, start = loop.trace(
            step, [x._type.with_shape(x.shape[1:]) for x in x_leaves], lambda: tree.leaves(ys)
        )
    if is_traced(count):
        closure = _skipping(closure, len(start))
        x_leaves.append(basic.iota((size,), 0) < count)
    if reverse:
        results = staging.bind_loop(closure, start, x_leaves, size, True)
    else:
        results = streams.bind_scan(closure, start, x_leaves, size)
    columns = tree.unflatten(tree.flatten(ys)[1], results[len(start) :])
    stacked = [_stacked(y, count, lengths) for y, lengths in columns]
    return _final(carry, loop.finish(results)), tree.unflatten(y_structure, stacked)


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

    index, carry = Temporary("the counter", first), Temporary("the carry", as_arrays(init))
    running = Temporary("the condition", first < last)

    def step() -> None:
        carry.set(body(index.get()._detached(), carry.get()))
        index.set(index.get() + 1)
        running.set(truth(index.get() < last))

    return _final(carry, run_while(running, step, [body_fn], here("`fori_loop`"), [index, carry]))  # type: ignore[no-any-return]
