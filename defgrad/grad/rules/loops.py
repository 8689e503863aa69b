"""Derivatives of `scan`, `while` and `unwind`."""

from __future__ import annotations

from collections.abc import Sequence

from defgrad.grad.forward import push_forward
from defgrad.grad.masks import Layout, Presence, added, dense_where, layout_of, pack, unpack
from defgrad.grad.partition import partition
from defgrad.grad.registry import FUSED_JVP, MASKS, VJP, Call, Derivatives, Masks, raw
from defgrad.grad.reverse import differentiate, pull_back
from defgrad.grad.rules.control import wanted_layout, with_residuals
from defgrad.ir import Expr, Graph, Type, prim
from defgrad.ir.dataflow import output_sources, reaching, settled, to_mask
from defgrad.ir.expr import graphs_in
from defgrad.ir.prune import without_effects
from defgrad.ir.types import INT64, is_inexact
from defgrad.ops import basic
from defgrad.ops.unwinding import expand_unwind
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.staging import types_of

MASKS[prim.scan] = Masks.NEEDS
_NEUTRAL = (prim.const, prim.iota, prim.get, prim.stop_grad, prim.fresh, prim.barrier)


def _carries_masks(body: Graph) -> bool:
    """Masks ride through a body where they are cheap, so that rolling it changes no gradient."""
    parents = body.parents()

    def is_cheap(node: Expr) -> bool:
        op = node.op
        if op.control:
            return op in MASKS and all(map(_carries_masks, graphs_in(node.attrs)))
        if op is prim.dynamic_update_slice:
            # If the array is read too, every trip would merge two masks of its whole size.
            return len(parents[node.inputs[0]]) == 1 and all(x.op is op for x in parents[node])
        if op is prim.dot:
            return not node.type.shape
        if op in (prim.gather, prim.scatter):
            return False
        return op.elementwise or op.effect or op in MASKS or op in _NEUTRAL

    return all(is_cheap(n) or not any(is_inexact(t.dtype) for t in n.types) for n in body.nodes)


def _differentiated(
    call: Call, body: Graph, first: int, count: int, used: Sequence[bool]
) -> list[bool]:
    """The operands of a loop that, in some trip, lie between a wanted input and a used result."""
    active = settled(body, call.wanted, first, count, True)
    return [a and b for a, b in zip(active, reaching(call.node, used, True), strict=True)]


def _sum_each(a: Derivatives, b: Derivatives) -> Derivatives:
    return [added(x, y) for x, y in zip(a, b, strict=True)]


def _crossing(flags: Sequence[bool], given: Derivatives, masks: bool) -> Layout:
    """The form in which the flagged derivatives cross a loop's boundary."""
    return tuple(
        max(Presence.DENSE, form if masks else Presence.DENSE) if flag else Presence.ZERO
        for flag, form in zip(flags, layout_of(given), strict=True)
    )


@raw(VJP, prim.scan)
def _scan_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    attrs, types = call.node.attrs, types_of(call.inputs)
    body, first, count = attrs["body"], attrs["n_consts"], attrs["n_carry"]
    end = first + count
    active = _differentiated(call, body, first, count, [g is not None for g in cotangents])
    masks = _carries_masks(body) and Presence.MASKED in layout_of(cotangents)
    matter = [masks and (first <= i < end or x) for i, x in enumerate(call.masks_matter)]
    wanted = wanted_layout(active, matter)
    row_seeds = _crossing([g is not None for g in cotangents[count:]], cotangents[count:], masks)
    joint = differentiate(body, wanted, wanted[first:end] + row_seeds)
    split = partition(joint, first, range(first, end))
    residuals = with_residuals(call, {"body": split.forward})
    consts, xs = call.inputs[:first], call.inputs[end:]
    n_stored, n_seeds = len(xs) + len(residuals), sum(wanted[first:end])

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        gone = [basic.zeros(type) for type in types[first:end]]
        args = [*consts, *gone, *rows[:n_stored], *carry[len(carry) - n_seeds :], *rows[n_stored:]]
        gradients = unpack(staging.inline(split.backward, args), joint.layout)
        gradients[:first] = _sum_each(unpack(carry, wanted[:first]), gradients[:first])
        return pack(gradients, body.in_types, wanted)

    start = pack([*[None] * first, *cotangents[:count]], types[:end], wanted[:end])
    rows = [*xs, *residuals, *pack(cotangents[count:], call.node.types[count:], row_seeds)]
    return unpack(staging.scan(step, start, rows, attrs["length"], not attrs["reverse"]), wanted)


@raw(FUSED_JVP, prim.scan)
def _scan_jvp(call: Call, tangents: Derivatives) -> tuple[list[Array], Derivatives]:
    attrs, types = call.node.attrs, types_of(call.inputs)
    body, first, count = attrs["body"], attrs["n_consts"], attrs["n_carry"]
    end, n_xs = first + count, len(types) - first - count
    active = settled(body, call.wanted, first, count, True)
    masks = _carries_masks(body) and Presence.MASKED in layout_of(tangents)
    full = Presence.MASKED if masks else Presence.DENSE
    layout = tuple(
        full if sources & to_mask(active) or (i < count and active[first + i]) else Presence.ZERO
        for i, sources in enumerate(output_sources(body, True))
    )
    row_layout = _crossing(active[end:], tangents[end:], masks)

    def step(carry: list[Array], rows: list[Array]) -> list[Array]:
        args = [*call.inputs[:first], *carry[:count], *rows[:n_xs]]
        given = [
            *tangents[:first],
            *unpack(carry[count:], layout[:count]),
            *unpack(rows[n_xs:], row_layout),
        ]
        outs, results = push_forward(body, args, given, layout)
        packed = pack(results, body.out_types, layout)
        n = sum(layout[:count])
        return [*outs[:count], *packed[:n], *outs[count:], *packed[n:]]

    start = [*call.inputs[first:end], *pack(tangents[first:end], types[first:end], layout[:count])]
    rows = [*call.inputs[end:], *pack(tangents[end:], types[end:], row_layout)]
    results = staging.scan(step, start, rows, attrs["length"], attrs["reverse"])
    n, stop = len(start), len(start) + len(layout) - count
    return results[:count] + results[n:stop], unpack(results[count:n] + results[stop:], layout)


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


@raw(FUSED_JVP, prim.while_loop)
def _while_jvp(call: Call, tangents: Derivatives) -> tuple[list[Array], Derivatives]:
    body, first, count = call.node.attrs["body"], call.node.attrs["n_consts"], len(call.node.types)
    layout = dense_where(settled(body, call.wanted, first, count, True)[first:])
    results = staging.loop(
        lambda carry: _dual_step(body, call.inputs[:first], tangents[:first], carry, layout),
        [*call.inputs[first:], *pack(tangents[first:], call.node.types, layout)],
    )
    return results[:count], unpack(results[count:], layout)


@raw(VJP, prim.while_loop)
def _while_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    body, first, types = call.node.attrs["body"], call.node.attrs["n_consts"], types_of(call.inputs)
    used = [g is not None for g in cotangents]
    wanted = dense_where(_differentiated(call, body, first, len(used), used))
    consts = call.inputs[:first]

    counting = staging.build_graph(
        lambda args: [*staging.inline(body, args[:-1]), args[-1] + 1], [*types, Type((), INT64)]
    )
    (trips,) = with_residuals(call, {"body": counting}, [basic.operand(0)])

    def back(state: list[Array], fold: list[Array]) -> list[Array]:
        sums = unpack(fold, wanted)
        _, gradients = pull_back(body, [*consts, *state], wanted, sums[first:])
        return pack(
            [*_sum_each(sums[:first], gradients[:first]), *gradients[first:]], types, wanted
        )

    results = staging.unwind(
        trips,
        lambda state: staging.inline(without_effects(body), [*consts, *state]),
        back,
        call.inputs[first:],
        pack([*[None] * first, *cotangents], types, wanted),
    )
    return unpack(results, wanted)


def _unwind_activity(call: Call) -> Layout:
    """Which of the consts, states and folds of an `unwind` are differentiated in some trip."""
    step, back, first = (call.node.attrs[name] for name in ("step", "back", "n_consts"))
    end = len(step.params)
    flags = settled(step, call.wanted[1 : 1 + end], first, end - first, True)
    return dense_where(
        settled(back, [*flags, *call.wanted[1 + end :]], end, len(back.outputs), True)
    )


@raw(FUSED_JVP, prim.unwind)
def _unwind_jvp(call: Call, tangents: Derivatives) -> tuple[list[Array], Derivatives]:
    step, back, first = (call.node.attrs[name] for name in ("step", "back", "n_consts"))
    (trips, *operands), given, layout = call.inputs, tangents[1:], _unwind_activity(call)
    end, types = len(step.params), back.in_types

    def dual_back(state: list[Array], fold: list[Array]) -> list[Array]:
        fixed = [*operands[:first], *state[: end - first]]
        fixed_tangents = [*given[:first], *unpack(state[end - first :], layout[first:end])]
        return _dual_step(back, fixed, fixed_tangents, fold, layout[end:])

    results = staging.unwind(
        trips,
        lambda state: _dual_step(step, operands[:first], given[:first], state, layout[first:end]),
        dual_back,
        [*operands[first:end], *pack(given[first:end], types[first:end], layout[first:end])],
        [*operands[end:], *pack(given[end:], types[end:], layout[end:])],
    )
    count = len(back.outputs)
    return results[:count], unpack(results[count:], layout[end:])


@raw(VJP, prim.unwind)
def _unwind_vjp(call: Call, cotangents: Derivatives) -> Derivatives:
    """The fold runs last trip first, so its cotangent `u` runs first trip first, beside the state.

    That needs `back` to be affine in the fold, as every true backward pass is. Then a second
    `unwind`, over (state, u), redoes the fold and gathers the cotangents of the consts and state.
    """
    step, back, first = (call.node.attrs[name] for name in ("step", "back", "n_consts"))
    trips, *operands = call.inputs
    end, types = len(step.params), back.in_types
    useful = reaching(call.node, [g is not None for g in cotangents], True)[1:]
    wanted = tuple(
        form if flag else Presence.ZERO
        for form, flag in zip(_unwind_activity(call), useful, strict=True)
    )
    consts, n_state, fold_layout = operands[:first], end - first, wanted[end:]
    of_fold = (Presence.ZERO,) * end + fold_layout

    adjoint = differentiate(without_effects(back), of_fold, fold_layout).graph
    fold_params = to_mask([False] * end + [True] * len(fold_layout))
    if any(sources & fold_params for sources in output_sources(adjoint)[len(fold_layout) :]):
        plain = staging.build_graph(
            lambda args: expand_unwind(*args, **call.node.attrs), types_of(call.inputs)
        )
        return pull_back(plain, call.inputs, dense_where(call.wanted), cotangents)[1]

    def advance(both: list[Array]) -> list[Array]:
        args = [*consts, *both[:n_state]]
        anywhere = [basic.zeros(type) for type in types[end:]]
        _, u = pull_back(back, args + anywhere, of_fold, unpack(both[n_state:], fold_layout))
        return staging.inline(step, args) + pack(u, types, of_fold)

    def gather(both: list[Array], fold: list[Array]) -> list[Array]:
        args, count = [*consts, *both[:n_state]], len(fold_layout)
        sums = unpack(fold[count:], wanted[:end])
        of_args = wanted[:end] + (Presence.ZERO,) * count
        folded, direct = pull_back(
            back, args + fold[:count], of_args, unpack(both[n_state:], fold_layout)
        )
        _, onward = pull_back(step, args, wanted[:end], sums[first:])
        totals = _sum_each(_sum_each(direct[:end], onward), [*sums[:first], *[None] * n_state])
        return folded + pack(totals, types[:end], wanted[:end])

    start = [*operands[first:end], *pack(cotangents, types[end:], fold_layout)]
    counted, *last = staging.loop_while(
        lambda carry: carry[0] < trips,
        lambda carry: [carry[0] + 1, *advance(carry[1:])],
        [basic.operand(0), *start],
    )
    fold = [*operands[end:], *pack([None] * end, types[:end], wanted[:end])]
    totals = staging.unwind(counted, advance, gather, start, fold)[len(fold_layout) :]
    return [None, *unpack(totals + last[n_state:], wanted)]
