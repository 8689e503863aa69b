"""The derivative of a solution: that of the accepted steps, with their times held fixed.

Only the start of the first step and the end of the last move, with the ends of the interval. So a
jump in the equation at a fixed time stays where it is.
"""

from __future__ import annotations

from collections.abc import Sequence

from defgrad.flow.custom import custom_grad
from defgrad.ops import where
from defgrad.ops.core import basic
from defgrad.scipy.integrate.problem import Method
from defgrad.scipy.integrate.stepping import Progress
from defgrad.scipy.solvers.loops import counting
from defgrad.scipy.solvers.staged import Staged, is_differentiated
from defgrad.tracer.array import Array


def moving(t: Array, limit: Array) -> Array:
    """`t`, which has the derivative of `limit` where it equals that."""
    return where(t == limit, limit, t)


def differentiable(
    run: Progress, method: Method, f: Staged, span: Sequence[Array], y0: Array
) -> tuple[Array, Array]:
    """The recorded states and polynomials, as functions of `y0`, `span` and what `f` closes over."""
    record = run.record
    if not is_differentiated():
        return record.states, record.polynomials

    def replayed(start: Array, end: Array, notes: Array, y: Array) -> list[Array]:
        start, end = moving(start, span[0]), moving(end, span[1])
        return method.replayed(f.silent(), start, end - start, y, notes)

    states, polynomials = record.states._detached(), record.polynomials._detached()

    def inputs(k: Array) -> list[Array]:
        times = [basic.row(record.times, i) for i in (k, k + 1)]
        return [*times, basic.row(record.notes, k), basic.row(states, k)]

    step = Staged.built(replayed, inputs(basic.operand(0)))

    def forward(first: Array, *of_parameters: Array) -> tuple[Array, Array]:
        def push(k: Array, s: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            y, polynomial = step.pushed(inputs(k), [None, None, None, s[0]], of_parameters)[1]
            slot = basic.row(record.slots, k)
            return y, basic.with_row(s[1], k + 1, y), basic.with_row(s[2], slot, polynomial)

        rows = basic.with_row(basic.zeros_like(states), basic.operand(0), first)
        return counting(run.steps, push, (first, rows, basic.zeros_like(polynomials)))[1:]

    def backward(g: tuple[Array, Array]) -> list[Array]:
        def pull(i: Array, sums: list[Array]) -> list[Array]:
            k = run.steps - 1 - i
            seeds = [sums[0] + basic.row(g[0], k + 1), basic.row(g[1], basic.row(record.slots, k))]
            *shares, of_y = step.pulled(inputs(k), seeds, [False, False, False, True], True)
            return [of_y, *(total + x for total, x in zip(sums[1:], shares, strict=True))]

        of_y, *sums = counting(run.steps, pull, list(map(basic.zeros_like, [y0, *step.parameters])))
        return [of_y + g[0][0], *sums]

    return custom_grad((states, polynomials), [y0, *step.parameters], backward, jvp=forward)
