"""Derivatives of `scan`, `while` and `unwind`. Each equals that of the unrolled loop.

So masks cross from trip to trip. A carry gets one only if it can make a difference, and if the
carry's derivative is not dense in every trip. A fixpoint over the carries decides each question.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from defgrad.grad.forward import push_forward, tangent_masks_matter, with_tangents
from defgrad.grad.masks import (
    Layout,
    Presence,
    added,
    covering,
    layout_of,
    pack,
    packed_count,
    unpack,
    without_full_mask,
)
from defgrad.grad.partition import partition
from defgrad.grad.registry import FUSED_JVP, MASKS, VJP, Call, Derivatives, Masks, raw
from defgrad.grad.reverse import differentiate, pull_back, seed_masks_matter
from defgrad.grad.rules.control import wanted_layout, with_residuals
from defgrad.grad.tapes import tape_for
from defgrad.ir import Graph, Type, prim
from defgrad.ir.control import Loop, Unwind
from defgrad.ir.dataflow import Flags, output_sources, reached, reaching, settled, to_mask
from defgrad.ir.prune import without_effects
from defgrad.ir.storage import unchanged_carries
from defgrad.ir.types import BOOL, INT64, is_inexact
from defgrad.ops.core import basic
from defgrad.ops.core.loop_checkpoints import expand_unwind
from defgrad.options import options
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.staging import types_of

MASKS[prim.scan] = MASKS[prim.while_loop] = MASKS[prim.unwind] = Masks.NEEDS


def _differentiated(call: Call, loop: Loop, cotangents: Derivatives) -> list[bool]:
    """The operands of a loop that, in some trip, lie between a wanted input and a used result."""
    useful = reaching(call.node, [g is not None for g in cotangents], True)
    return [a and b for a, b in zip(settled(loop, call.wanted, True), useful, strict=True)]


def _sum_each(a: Derivatives, b: Derivatives) -> Derivatives:
    return [added(x, y) for x, y in zip(a, b, strict=True)]


def _forms(derivatives: Derivatives, allowed: Sequence[Presence]) -> Layout:
    """The forms in which `derivatives` enter a loop, at most the `allowed` ones."""
    return tuple(map(min, layout_of(map(without_full_mask, derivatives)), allowed))


def _steady(
    start: Derivatives, allowed: Sequence[Presence], trip: Callable[[Layout], Sequence[Presence]]
) -> Layout:
    """The forms that hold the carries' derivatives in every trip. `trip` gives the next forms.

    A derivative that is absent at first needs a mask to say so. If no mask matters, zeros will do.
    """
    forms = tuple(form or most for form, most in zip(_forms(start, allowed), allowed, strict=True))
    while forms != tuple(allowed):
        before, forms = forms, covering([forms, tuple(trip(forms))], tuple(allowed))
        if forms == before:
            break
    return forms


def _allowed_cotangents(loop: Loop, flags: Sequence[bool], masks_matter: Sequence[int]) -> Layout:
    """The fullest useful form for the cotangent of each operand. `flags` say which have one."""
    matter = list(map(bool, masks_matter))
    while True:
        allowed = wanted_layout(flags, matter)
        consts, carries, rows = loop.split(matter)
        inside = seed_masks_matter(loop.body, allowed)
        before, matter = matter, [*consts, *map(operator.or_, carries, inside), *rows]
        if matter == before:
            return allowed


def _allowed_tangents(loop: Loop, flags: Sequence[bool], masks_matter: Sequence[int]) -> Layout:
    """The fullest useful form for the tangent of each result. `flags` say which have one."""
    matter = list(map(bool, masks_matter))
    while True:
        allowed = wanted_layout(flags, matter)
        carries, ys = loop.split_results(matter)
        inside = loop.split(tangent_masks_matter(loop.body, allowed))[1]
        before, matter = matter, [*map(operator.or_, carries, inside), *ys]
        if matter == before:
            return allowed


def _cotangent_layout(
    loop: Loop, allowed: Layout, of_final: Derivatives, row_seeds: Layout = ()
) -> Layout:
    """The forms of the operands' cotangents. Those of the consts are sums that start from nothing."""

    def trip(carries: Layout) -> Layout:
        return differentiate(loop.body, allowed, carries + row_seeds).layout

    most_sums, most_carries, _ = loop.split(allowed)
    carries = _steady(of_final, most_carries, lambda forms: loop.split(trip(forms))[1])
    sums, _, rows = loop.split(trip(carries))
    # Without a trip, the sums stay absent.
    return (*(sums if loop.length else most_sums), *carries, *rows)


def _tangent_layout(
    loop: Loop, allowed: Layout, fixed: Layout, of_start: Derivatives, rows: Layout = ()
) -> Layout:
    """The forms of the results' tangents, given those of the consts and the rows."""

    def trip(carries: Layout) -> tuple[list[Presence], list[Presence]]:
        return loop.split_results(with_tangents(loop.body, fixed + carries + rows, allowed)[1])

    carries = _steady(of_start, loop.split_results(allowed)[0], lambda forms: trip(forms)[0])
    return (*carries, *trip(carries)[1])


def _name_cotangents(cotangents: Derivatives, loop: Loop) -> None:
    names = (x.label and f"∂{x.label}" for x in loop.body.params)
    staging.name((g and g.value for g in cotangents), names)


def _taped(call: Call, loop: Loop, forward: Graph) -> tuple[Array, list[Array]] | None:
    """Have a bounded `while` count its trips, and write what each one stores to a row of a tape."""
    assert loop.most_trips is not None
    tapes = [x.with_shape((loop.most_trips, *x.shape)) for x in forward.out_types[loop.n_carry :]]
    if sum(tape.nbytes for tape in tapes) > options().loop_memory:
        return None

    def body(args: list[Array]) -> list[Array]:
        count, *rows = args[len(call.inputs) :]
        carry, residuals = loop.split_results(staging.inline(forward, args[: len(call.inputs)]))
        written = [basic.with_row(tape, count, x) for tape, x in zip(rows, residuals, strict=True)]
        return [*carry, count + 1, *written]

    more = [basic.operand(0), *map(basic.blank, tapes)]
    taping = staging.build_graph(body, [*forward.in_types, *types_of(more)])
    trips, *filled = with_residuals(call, {"body": taping}, more)
    return trips, filled


@raw(VJP, prim.scan)
def _stored_vjp(call: Call, cotangents: Derivatives) -> Any:
    """Store what each trip needs. For a `while`, this gives `None` if the tape would be too large."""
    loop = Loop.of(call.node.attrs)
    (consts, start, xs), (of_final, of_ys) = loop.split(call.inputs), loop.split_results(cotangents)
    allowed = _allowed_cotangents(loop, _differentiated(call, loop, cotangents), call.masks_matter)
    of_ys_matter = loop.split_results(seed_masks_matter(loop.body, allowed))[1]
    row_seeds = _forms(of_ys, wanted_layout([True] * len(of_ys), of_ys_matter))
    layout = _cotangent_layout(loop, allowed, of_final, row_seeds)
    sums, carries, _ = map(tuple, loop.split(layout))
    joint = differentiate(loop.body, allowed, carries + row_seeds)
    unchanged = unchanged_carries(loop)
    transient = [len(consts) + i for i, is_unchanged in enumerate(unchanged) if not is_unchanged]
    tape = tape_for(loop, partition(joint, len(consts), transient))
    n_arrays, n_stored = len(tape.rewound), len(xs) + len(tape.types)

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        arrays, carry = carry[:n_arrays], carry[n_arrays:]
        staging.name(arrays, (loop.body.params[len(consts) + i].label for i in tape.rewound))
        _name_cotangents(unpack(carry, sums + carries), loop)
        kept = [
            x if same else basic.zeros_like(x) for x, same in zip(start, unchanged, strict=True)
        ]
        seeds = [*carry[packed_count(sums) :], *rows[n_stored:]]
        args, stored = [*consts, *kept, *rows[: len(xs)]], rows[len(xs) : n_stored]
        results, arrays = tape.back(args, stored, arrays, seeds)
        of_consts, of_carry, of_rows = loop.split(unpack(results, joint.layout))
        totals = _sum_each(unpack(carry, sums), of_consts)
        return arrays + pack(totals + of_carry + of_rows, loop.body.in_types, layout)

    first = [call.outs[i] for i in tape.rewound]
    first += pack([*[None] * len(consts), *of_final], types_of(consts + start), sums + carries)
    if loop.length is not None:
        rows = xs + with_residuals(call, {"body": tape.forward})
        rows += pack(of_ys, loop.split_results(call.node.types)[1], row_seeds)
        results = staging.scan(step, first, rows, loop.length, not loop.reverse)
        return unpack(results[n_arrays:], layout)
    if (taped := _taped(call, loop, tape.forward)) is None:
        return None
    trips, tapes = taped

    def step_back(carry: list[Array], _: list[Array]) -> list[Array]:
        trip = carry[1] - 1
        return [trip > 0, trip, *step(carry[2:], [basic.row(x, trip) for x in tapes])]

    results = staging.scan(step_back, [trips > 0, trips, *first], [], None, False, loop.most_trips)
    return unpack(results[2 + n_arrays :], layout)


@raw(FUSED_JVP, prim.scan)
@raw(FUSED_JVP, prim.while_loop)
def _loop_jvp(call: Call, tangents: Derivatives) -> tuple[list[Array], Derivatives]:
    loop = Loop.of(call.node.attrs)
    consts, start, xs = loop.split(call.inputs)
    of_consts, of_start, of_xs = loop.split(list(map(without_full_mask, tangents)))
    active = reached(call.node, settled(loop, call.wanted, True), True)
    allowed = _allowed_tangents(loop, active, call.masks_matter)
    of_xs_matter = loop.split(tangent_masks_matter(loop.body, allowed))[2]
    row_layout = _forms(of_xs, wanted_layout([True] * len(xs), of_xs_matter))
    layout = _tangent_layout(loop, allowed, layout_of(of_consts), of_start, row_layout)
    carries = tuple(loop.split_results(layout)[0])
    count = packed_count(carries)

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        values, packed = loop.split_results(carry)
        given = of_consts + unpack(packed, carries) + unpack(rows[len(xs) :], row_layout)
        outs, results = push_forward(loop.body, consts + values + rows[: len(xs)], given, allowed)
        (values, ys), packed = loop.split_results(outs), pack(results, loop.body.out_types, layout)
        return [*values, *packed[:count], *ys, *packed[count:]]

    first = start + pack(of_start, types_of(start), carries)
    rows = xs + pack(of_xs, types_of(xs), row_layout)
    results = staging.scan(step, first, rows, loop.length, loop.reverse, loop.most_trips)
    (final, of_final), stacked = loop.split_results(results[: len(first)]), results[len(first) :]
    n_ys = len(layout) - len(carries)
    return final + stacked[:n_ys], unpack(of_final + stacked[n_ys:], layout)


def _dual_step(
    graph: Graph,
    fixed: Sequence[Array],
    fixed_tangents: Derivatives,
    carry: list[Array],
    layout: Layout,
) -> list[Array]:
    """One trip of a loop whose carry is the values and then their tangents."""
    count = len(layout)
    given = [*fixed_tangents, *unpack(carry[count:], layout)]
    outs, tangents = push_forward(graph, [*fixed, *carry[:count]], given, layout)
    return outs + pack(tangents, graph.out_types, layout)


@raw(VJP, prim.while_loop)
def _while_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    loop, types = Loop.of(call.node.attrs), types_of(call.inputs)
    if loop.most_trips is not None and (stored := _stored_vjp(call, cotangents)) is not None:
        return stored  # type: ignore[no-any-return]
    body, (consts, start, _) = loop.body, loop.split(call.inputs)
    pure = loop._replace(body=without_effects(body))
    allowed = _allowed_cotangents(pure, _differentiated(call, loop, cotangents), call.masks_matter)
    layout = _cotangent_layout(pure, allowed, cotangents)
    counting = staging.build_graph(
        lambda args: [*staging.inline(body, args[:-1]), args[-1] + 1], [*types, Type((), INT64)]
    )
    (trips,) = with_residuals(call, {"body": counting}, [basic.operand(0)])

    changing = [i for i, is_unchanged in enumerate(unchanged_carries(loop)) if not is_unchanged]

    def whole(state: list[Array]) -> list[Array]:
        own = dict(zip(changing, state, strict=True))
        return consts + [own.get(i, x) for i, x in enumerate(start)]

    def advance(state: list[Array]) -> list[Array]:
        results = staging.inline(pure.body, whole(state))
        return [results[i] for i in changing]

    def back(state: list[Array], fold: list[Array]) -> list[Array]:
        _name_cotangents(unpack(fold, layout), loop)
        sums, seeds, _ = loop.split(unpack(fold, layout))
        of_consts, of_state, _ = loop.split(pull_back(body, whole(state), allowed, seeds)[1])
        return pack(_sum_each(sums, of_consts) + of_state, types, layout)

    first = pack([*[None] * len(consts), *cotangents], types, layout)
    results = staging.unwind(trips, advance, back, [start[i] for i in changing], first)
    return unpack(results, layout)


def _unwind_activity(call: Call, unwind: Unwind) -> Flags:
    """Which of the consts, states and folds of an `unwind` are differentiated in some trip."""
    consts, state, fold = unwind.split(call.wanted[1:])
    return settled(unwind.folding, [*settled(unwind.stepping, consts + state, True), *fold], True)


@raw(FUSED_JVP, prim.unwind)
def _unwind_jvp(call: Call, tangents: Derivatives) -> tuple[list[Array], Derivatives]:
    unwind = Unwind(**call.node.attrs)
    consts, start, fold = unwind.split(call.inputs[1:])
    of_consts, of_start, of_fold = unwind.split(tangents[1:])
    _, in_state, in_fold = unwind.split(_unwind_activity(call, unwind))
    most_folds = _allowed_tangents(unwind.folding, in_fold, call.masks_matter)
    matter = unwind.split(tangent_masks_matter(unwind.back, most_folds))[1]
    most_states = _allowed_tangents(unwind.stepping, in_state, matter)
    states = _tangent_layout(unwind.stepping, most_states, layout_of(of_consts), of_start)
    folds = _tangent_layout(unwind.folding, most_folds, layout_of(of_consts) + states, of_fold)

    def dual_back(state: list[Array], fold: list[Array]) -> list[Array]:
        values, packed = unwind.stepping.split_results(state)
        given = of_consts + unpack(packed, states)
        return _dual_step(unwind.back, consts + values, given, fold, folds)

    results = staging.unwind(
        call.inputs[0],
        lambda state: _dual_step(unwind.step, consts, of_consts, state, states),
        dual_back,
        start + pack(of_start, types_of(start), states),
        fold + pack(of_fold, types_of(fold), folds),
    )
    return results[: len(fold)], unpack(results[len(fold) :], folds)


@raw(VJP, prim.unwind)
def _unwind_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    """The fold runs last trip first, so its cotangent `u` runs first trip first, beside the state.

    That needs `back` to be affine in the fold, as every true backward pass is. Then a second
    `unwind`, over (state, u), redoes the fold and gathers the cotangents of the consts and state.

    The fold's own masks are not known on the way forward, and are taken as true. That can spoil `u`
    only where the fold is masked off, and the second `unwind`, which has the masks, drops that.
    """
    unwind, trips = Unwind(**call.node.attrs), call.inputs[0]
    (step, back, _), (consts, start, fold) = unwind, unwind.split(call.inputs[1:])
    useful = reaching(call.node, [g is not None for g in cotangents], True)[1:]
    active = list(map(operator.and_, _unwind_activity(call, unwind), useful))
    allowed = wanted_layout(
        active, [*call.masks_matter[1:][: len(consts)], *[True] * len(start + fold)]
    )
    of_args, most_folds, _ = map(tuple, unwind.folding.split(allowed))
    absent = (Presence.ZERO,) * len(of_args)
    pure = unwind.folding._replace(body=without_effects(back))
    only_fold = _cotangent_layout(pure, absent + most_folds, cotangents)
    folds, wanted = only_fold[len(absent) :], of_args + only_fold[len(absent) :]

    adjoint = differentiate(pure.body, only_fold, folds).graph
    fold_params = to_mask([False] * len(of_args) + [is_inexact(x.dtype) for x in fold])
    if any(sources & fold_params for sources in output_sources(adjoint)[len(fold) :]):
        plain = staging.build_graph(lambda args: expand_unwind(unwind, args), types_of(call.inputs))
        return pull_back(
            plain, call.inputs, wanted_layout(call.wanted, call.masks_matter), cotangents
        )[1]

    def advance(both: list[Array]) -> list[Array]:
        state, u = unwind.stepping.split_results(both)
        anywhere = [basic.full(x._type, x.dtype == BOOL) for x in fold]
        _, next_u = pull_back(back, consts + state + anywhere, only_fold, unpack(u, folds))
        return staging.inline(step, consts + state) + pack(next_u, back.in_types, only_fold)

    def gather(both: list[Array], carry: list[Array]) -> list[Array]:
        state, u = unwind.stepping.split_results(both)
        now, packed = unwind.folding.split_results(carry)
        sums, of_state, _ = unwind.split(unpack(packed, of_args))
        only_args = of_args + (Presence.ZERO,) * len(fold)
        folded, direct = pull_back(back, consts + state + now, only_args, unpack(u, folds))
        _, onward = pull_back(step, consts + state, of_args, of_state)
        totals = _sum_each(_sum_each(direct[: len(of_args)], onward), [*sums, *[None] * len(state)])
        return folded + pack(totals, step.in_types, of_args)

    first = start + pack(cotangents, types_of(fold), folds)
    counted, *last = staging.loop_while(
        lambda carry: carry[0] < trips,
        lambda carry: [carry[0] + 1, *advance(carry[1:])],
        [basic.operand(0), *first],
    )
    zeros = pack([None] * len(of_args), step.in_types, of_args)
    totals = staging.unwind(counted, advance, gather, first, fold + zeros)[len(fold) :]
    return [None, *unpack(totals + last[len(start) :], wanted)]
