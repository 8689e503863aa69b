"""Each pass makes the change that it is for, keeps the results, and leaves a near miss alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special

import defgrad as dg
from defgrad import nn
from defgrad.ir import prim
from defgrad.ir.expr import graphs_in
from defgrad.passes.cpu import row_tiling
from tests.passes.harness import NAMES, normal, optimised, plain


class Case(NamedTuple):
    #: `program(*arrays, knob)`. The pass fires with the first knob, and must not with the second.
    program: Callable
    knobs: tuple
    #: The shape of each float64 argument.
    shapes: list
    #: `measure(graph)` goes from the first of `expected` to the second.
    measure: Callable
    expected: tuple
    #: NumPy's version of the program, for the passes that the unoptimised graph goes through too.
    oracle: Callable | None = None


def count(op, **attrs):
    return lambda graph: sum(n.op is op and attrs.items() <= n.attrs.items() for n in graph.walk())


def in_loops(measure):
    def measured(graph):
        (body,) = (body for node in graph.nodes for body in graphs_in(node.attrs))
        return measure(body)

    return measured


def each(op, fact):
    return lambda graph: [fact(node) for node in graph.walk() if node.op is op]


def shape(node):
    return node.type.shape


def fold(step, start, xs):
    return dg.scan(lambda carry, x: (step(carry, x), None), start, xs)[0]


def python_loop(x, trips):
    # Tracing itself rolls a loop over a `range`, but not one over an iterator.
    for _ in iter(range(trips)):
        x = np.sin(x)
    return x


def writes_when_positive(x, size):
    def step(i, x):
        return dg.cond(x[i] > 0, lambda: x.at[i].set(-x[i]), lambda: x)

    return dg.fori_loop(0, 5, step, x[:size])


def reads_when_positive(x, size):
    x = x[:size]
    return dg.fori_loop(0, 5, lambda i, s: dg.cond(s > 0, lambda: s * x[i], lambda: -s), x[0])


def triangle(x, bounded):
    def row(i, s):
        last = i if bounded else (4 * s * s).astype(int)
        return dg.fori_loop(0, last, lambda j, s: np.sin(s + x[0]), s)

    return dg.fori_loop(0, 4, row, x[1])


def slope_of_triangle(x, twice):
    """The inner loop's gradient keeps a tape, which a second derivative sees."""
    slope = dg.grad(lambda x: triangle(x, True))
    return dg.jvp(slope, (x,), (x,))[1] if twice else slope(x)


def doubled_until_large(x):
    while x < 100:
        x = 2 * x
    return x


def first_above(x, tests):
    if tests == 0:
        return x
    return dg.cond(x > tests / 8 - 1, lambda: np.sin(tests * x), lambda: first_above(x, tests - 1))


def sum_of_items(x, count):
    items = [x * k for k in range(count)]
    return dg.fori_loop(0, count, lambda i, total: total + np.sin(np.stack(items)[i]), x).sum()


def guarded_sum(x, limit):
    return dg.fori_loop(0, 6, lambda i, total: total + dg.where(i < limit, x, -x), x)


def read_then_write(x, size):
    def step(i, state):
        x, total = state
        read = x[i + 1]
        return x.at[i].set(total), total + read

    return dg.fori_loop(0, 5, step, (x[:size], x[0]))


def chained_draw(x, links):
    key = dg.random.key((x > 0).astype(np.uint32))
    for _ in range(links):
        key, _ = dg.random.split(key)
    return dg.random.uniform(key, (3,))


def gradient(loss):
    """The program for the value of `loss(x, *others, knob)` and its gradient in `x`."""
    return lambda x, *others: dg.value_and_grad(lambda x: loss(x, *others))(x)


CASES = {
    "erase_annotations": Case(
        lambda x, mark: 2 * mark(x),
        (dg.stop_grad, lambda x: x),
        [(3,)],
        count(prim.stop_grad),
        (1, 0),
        oracle=lambda x, mark: 2 * x,
    ),
    "expand_composites": Case(
        lambda x, whole: nn.softmax(x, 0) if whole else np.exp(x) / np.exp(x).sum(),
        (True, False),
        [(3,)],
        count(prim.softmax),
        (1, 0),
        oracle=lambda x, whole: scipy.special.softmax(x),
    ),
    # algebra
    "simplify": Case(
        # -0.0 + 0.0 is 0.0, so only the negative zero is neutral.
        lambda x, zero: x + zero,
        (-0.0, 0.0),
        [(3,)],
        count(prim.add),
        (1, 0),
    ),
    "merge_slices": Case(
        lambda x, start: np.concatenate([x[:2], x[start:5]]),
        (2, 3),
        [(6,)],
        count(prim.concatenate),
        (1, 0),
    ),
    "recognise_functions": Case(
        gradient(lambda x, one: (1 / (one + np.exp(-x))).sum()),
        (1, 2),
        [(3,)],
        count(prim.expit),
        (0, 1),
    ),
    "bypass_cholesky": Case(
        gradient(lambda x, k: np.diag(np.linalg.cholesky(x @ x.T + np.eye(3)), k).sum()),
        (0, -1),
        [(3, 3)],
        count(prim.cholesky_diagonal),
        (0, 1),
    ),
    "square_norms": Case(
        gradient(lambda x, power: np.linalg.norm(x) ** power),
        (2, 3),
        [(3,)],
        count(prim.reduce_sum),
        (0, 1),
    ),
    "keep_as_written": Case(lambda x, c: x / c, (0.1, 0.125), [(3,)], count(prim.opaque), (0, 1)),
    "share_svds": Case(
        lambda a, b, same: (np.linalg.svdvals(a), abs(np.linalg.svd(a if same else b)[0])),
        (True, False),
        [(3, 3), (3, 3)],
        count(prim.singular_values),
        (1, 0),
    ),
    "reorder_products": Case(
        lambda a, b, v, shared: (a @ b @ v, a @ b if shared else a),
        (False, True),
        [(32, 32), (32, 32), (32,)],
        lambda graph: [shape(node) for node in graph.nodes if node.op is prim.dot],
        ([(32, 32), (32,)], [(32,), (32,)]),
    ),
    "sum_sparsely": Case(
        # Outside a backward pass, the sum must still turn each -0.0 of `x` into 0.0.
        lambda x, backward: (
            dg.grad(lambda x: np.sin(x[x.argmax()]) + np.sin(x).sum())(x)
            if backward
            else x + dg.zeros_like(x).at[x.argmax()].set(1.0)
        ),
        (True, False),
        [(9,)],
        lambda graph: each(prim.add, shape)(graph).count((9,)),
        (1, 0),
    ),
    # loops
    "roll_loops": Case(python_loop, (40, 10), [(3,)], count(prim.sin), (40, 1)),
    "unnest_branches": Case(first_above, (16, 15), [()], count(prim.cond), (16, 1)),
    "propagate": Case(
        lambda x, xs, f: fold(lambda c, row: (c[0] * c[1] + row, f(c[1])), (x, -x), xs),
        (lambda x: x, np.sin),
        [(3,), (4, 3)],
        each(prim.scan, lambda node: node.attrs["n_carry"]),
        ([2], [1]),
    ),
    "decide_comparisons": Case(guarded_sum, (6, 5), [(3,)], in_loops(count(prim.lt)), (1, 0)),
    "bound_trips": Case(
        gradient(triangle),
        (True, False),
        [(2,)],
        each(prim.while_loop, lambda node: node.attrs.get("most_trips")),
        ([None], [3]),
    ),
    "thread_arrays": Case(
        gradient(reads_when_positive),
        (65, 64),
        [(65,)],
        each(prim.cond, lambda node: len(node.types)),
        ([1], [2]),
    ),
    "predicate_branches": Case(writes_when_positive, (65, 64), [(65,)], count(prim.cond), (1, 0)),
    "expand_unwinds": Case(
        lambda x, transform: transform(doubled_until_large)(x * x + 1),
        (dg.grad, lambda f: lambda x: dg.jvp(f, (x,), (1.0,))[1]),
        [()],
        count(prim.unwind),
        (1, 0),
        oracle=lambda x, transform: doubled_until_large(x * x + 1) / (x * x + 1),
    ),
    "hoist_invariants": Case(
        lambda w, xs, fixed: fold(lambda c, x: c * x + np.exp(w if fixed else c), w, xs),
        (True, False),
        [(3,), (2, 3)],
        in_loops(count(prim.exp)),
        (1, 0),
    ),
    "fill_blanks": Case(
        slope_of_triangle, (True, False), [(2,)], lambda graph: count(prim.blank)(graph) > 0, (1, 0)
    ),
    "outline_loops": Case(
        lambda x, sorts: fold(lambda c, _: np.sin(np.sort(c) if sorts else c), x, x),
        (False, True),
        [(5,)],
        count(prim.kernel),
        (0, 1),
    ),
    "hoist_stacks": Case(
        gradient(sum_of_items), (16, 15), [(16,)], in_loops(count(prim.concatenate)), (1, 0)
    ),
    "hoist_row_products": Case(
        lambda w, xs, by_row: fold(lambda c, x: np.sin(c + (x if by_row else c) @ w), w[0], xs),
        (True, False),
        [(3, 3), (5, 3)],
        each(prim.dot, shape),
        ([(3,)], [(5, 3)]),
    ),
    "sink_products": Case(
        lambda xs, f: fold(lambda c, x: f(c) + np.sin(x).T @ x, np.eye(4), xs),
        (lambda c: c, np.tanh),
        [(5, 2, 4)],
        in_loops(count(prim.dot)),
        (1, 0),
    ),
    # cpu
    "pack_sort_keys": Case(
        lambda x, size: np.sort(x[:size]), (512, 511), [(512,)], count(prim.sort), (1, 0)
    ),
    "lay_out_loop_matrices": Case(
        lambda w, xs, axis: fold(lambda c, x: np.tensordot(c + x, w, (1, axis)), xs[0], xs),
        (1, 0),
        [(4, 4), (3, 2, 4)],
        each(prim.dot, lambda node: node.attrs["contract"]),
        ([((1,), (1,))], [((1,), (0,))]),
    ),
    "expand_powers": Case(lambda x, y: abs(x) ** y, (1.5, 1.3), [(3,)], count(prim.pow), (1, 0)),
    "break_key_chains": Case(chained_draw, (6, 1), [()], count(prim.threefry, rolled=True), (0, 7)),
    "channels_last": Case(
        lambda x, w, batch: nn.conv1d(x[:batch], w),
        (4, 1),
        [(4, 8, 66), (8, 8, 3)],
        each(prim.conv, shape),
        ([(4, 8, 64)], [(4, 64, 8)]),
    ),
    "add_polls": Case(
        lambda x, bounded: dg.fori_loop(
            0, 9 if bounded else (x * x).astype(int), lambda i, x: x / 2, x
        ),
        (False, True),
        [()],
        count(prim.poll),
        (0, 1),
    ),
    "thin_products": Case(
        lambda w, x, rows: fold(
            lambda h, x: np.tanh(w @ (h @ w).T).T + x, x[0, :rows], x[:, :rows]
        ),
        (7, 17),
        [(260, 300), (3, 17, 260)],
        count(prim.routine),
        (0, 2),
    ),
    "window_kernels": Case(
        lambda x, rows: nn.max_pool1d(x[:rows], 3),
        (2, 1),
        [(2, 4, 132)],
        count(prim.routine),
        (0, 1),
    ),
    "isolate_groups": Case(
        lambda x, w, groups: nn.conv1d(x, w[:, : 4 // groups], groups=groups),
        (2, 1),
        [(2, 4, 9), (4, 4, 3)],
        count(prim.cond),
        (0, 1),
    ),
    "order_reads_first": Case(
        read_then_write, (65, 64), [(65,)], in_loops(count(prim.fence)), (0, 1)
    ),
    "fence_roundings": Case(
        # Only the gradient compares the elements with their maximum.
        lambda x, transform: transform(lambda x: (x * x + 0.3 * x).max())(x),
        (dg.grad, lambda f: f),
        [(5,)],
        count(prim.fence),
        (0, 1),
    ),
    "join_pads": Case(
        gradient(lambda x, start: np.sin(x[:2]).sum() + np.cos(x[start:]).sum()),
        (2, 3),
        [(5,)],
        count(prim.pad),
        (2, 0),
    ),
    "flatten_dots": Case(
        lambda x, w, axis: np.tensordot(x, w, (axis, 0)),
        (2, 1),
        [(2, 3, 3), (3, 5)],
        each(prim.dot, shape),
        ([(2, 3, 5)], [(6, 5)]),
    ),
    "compute_by_blocks": Case(
        lambda x, w, axis: np.sin(x @ w).sum(axis),
        (1, ()),
        [(48, 3), (3, 400)],
        each(prim.dot, shape),
        ([(48, 400)], [(4, 400)]),
    ),
}


NATIVE = "outline_loops", "thin_products", "window_kernels"


def test_every_pass_has_a_case():
    assert sorted(CASES) == sorted(NAMES.values())


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(row_tiling, "KEPT_BYTES", 2**16)


def change_by(name, knob):
    """What the pass does to its program, if anything. The results are checked too."""
    case = CASES[name]
    f, args = lambda *args: case.program(*args, knob), normal(*case.shapes)
    program, changes = optimised(f, *args, watch=[name], native=name in NATIVE)
    wanted = [case.oracle(*args, knob)] if case.oracle else plain(f, *args)(*args)
    for x, y in zip(program(*args), wanted, strict=True):
        np.testing.assert_allclose(x, y, 1e-12, 1e-12, equal_nan=False, strict=True)
    return changes.get(name)


@pytest.mark.parametrize("name", CASES)
def test_fires(name):
    case = CASES[name]
    change = change_by(name, case.knobs[0])
    assert change and tuple(map(case.measure, change)) == case.expected


@pytest.mark.parametrize("name", CASES)
def test_leaves_a_near_miss(name):
    assert change_by(name, CASES[name].knobs[1]) is None
