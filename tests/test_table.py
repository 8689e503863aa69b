"""Every op of the table: its value, both derivatives, second order, `vmap` and export."""

import jax
import numpy as np
import pytest

import defgrad as dg
from defgrad.flow.calls import converted
from defgrad.lowering.words import is_wide
from tests.table import all_rows

pytestmark = pytest.mark.parametrize("op", all_rows(), ids=lambda op: op.name)

STEP = 1e-6


def arrays(tree):
    return [np.asarray(x) for x in dg.tree.leaves(tree)]


def expected(op, args):
    return arrays(op.oracle(*(x.copy() for x in args)))


def assert_same(got, wanted, rtol):
    got = arrays(got)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    for x, y in zip(got, wanted, strict=True):
        if y.dtype.kind in "fc":
            np.testing.assert_allclose(x, y, rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(x, y)


def is_float(x):
    return x.dtype.kind in "fc"


def random_like(x, rng):
    real, imag = rng.standard_normal((2, *x.shape))
    return np.asarray(real + 1j * imag if x.dtype.kind == "c" else real, x.dtype)


def inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(arrays(xs), arrays(ys), strict=True))


def with_floats(args, floats):
    remaining = iter(floats)
    return [next(remaining) if is_float(x) else x for x in args]


def float_part(op, args):
    """The op as a function from its float inputs to its float results."""

    def f(*floats):
        return [
            x for x in dg.tree.leaves(converted(op.fn)(*with_floats(args, floats))) if is_float(x)
        ]

    return f


def test_value(op):
    args = op.sample(op.rng())
    assert_same(op.fn(*map(dg.asarray, args)), expected(op, args), op.rtol)


def test_transforms(op):
    """One program holds them all, since compiling takes most of the time."""
    rng = op.rng()
    args, others = op.sample(rng), op.sample(rng)
    value = expected(op, args)
    point = [x for x in args if is_float(x)]
    smooth = op.smooth and bool(point) and any(map(is_float, value))
    direction = [random_like(x, rng) for x in point]
    weights = [random_like(x, rng) for x in value if is_float(x)]
    stacked = [np.stack(pair) for pair in zip(args, others, strict=True)]

    @dg.defn
    def everything(args, stacked, direction, weights):
        # The first input alone is batched too, since rules differ by which operands are.
        first = dg.vmap(op.fn, (0,) + (None,) * (len(args) - 1))(stacked[0], *args[1:])
        results = op.fn(*args), dg.vmap(op.fn)(*stacked), first
        if not smooth:
            return results, None
        f, floats = float_part(op, args), [x for x in args if is_float(x)]

        def backward(*floats):
            return list(dg.vjp(f, *floats)[1](weights))

        gradient, over_reverse = dg.jvp(backward, floats, direction)
        twice_reverse = dg.vjp(backward, *floats)[1](direction)
        return results, (dg.jvp(f, floats, direction)[1], gradient, over_reverse, twice_reverse)

    (compiled, batched, first), derivatives = everything(args, stacked, direction, weights)
    assert_same(compiled, value, op.rtol)
    for lanes, second in ((batched, others), (first, [others[0], *args[1:]])):
        pairs = zip(value, expected(op, second), strict=True)
        assert_same(lanes, [np.stack(pair) for pair in pairs], op.rtol)
    if not smooth:
        return

    def difference(function):
        up, down = (
            function(
                with_floats(
                    args, [np.asarray(x + h * v) for x, v in zip(point, direction, strict=True)]
                )
            )
            for h in (STEP, -STEP)
        )
        return [(a - b) / (2 * STEP) for a, b in zip(up, down, strict=True) if is_float(a)]

    tangent, gradient, over_reverse, twice_reverse = derivatives
    assert_same(tangent, difference(lambda args: expected(op, args)), 1e-6)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in point]
    assert inner(gradient, direction) == pytest.approx(inner(weights, tangent), rel=1e-8, abs=1e-8)
    curvature = difference(lambda args: arrays(everything(args, stacked, direction, weights)[1][1]))
    assert_same(over_reverse, curvature, 1e-6)
    assert_same(twice_reverse, arrays(over_reverse), 1e-8)


def narrowed(x):
    return (
        x.astype({"f": "float32", "c": "complex64"}[x.dtype.kind])
        if x.dtype.name in ("float64", "complex128")
        else x
    )


def test_beside_jax(op):
    """In float32: it exports with its gradient, adds no float64, and runs under a 32-bit `jit`."""
    args = list(map(narrowed, op.sample(op.rng())))

    @dg.defn
    def with_gradient(*args):
        floats = [x for x in args if is_float(x)]
        if not (op.smooth and floats):
            return op.fn(*args), None
        value, pullback = dg.vjp(float_part(op, args), *floats)
        return op.fn(*args), pullback(value)

    if op.exports:
        module = dg.export(with_gradient, *args, platforms=("cuda", "tpu")).mlir_module()
        plain = dg.defn(op.fn).trace(*args)._graph
        if not any(is_wide(t) and is_float(t) for node in plain.walk() for t in node.types):
            # JAX's own SVD for TPUs has a table of float64 constants.
            assert (
                "f64" not in module
                or "f64" not in dg.export(with_gradient, *args, platforms=["cuda"]).mlir_module()
            )
    else:
        with pytest.raises(dg.DeviceError):
            dg.export(with_gradient, *args, platforms=("cuda", "tpu"))

    compiled = dg.defn(op.fn)
    for ours, wanted in zip(
        arrays(jax.jit(compiled)(*args)), arrays(compiled(*jax.device_put(args))), strict=True
    ):
        np.testing.assert_allclose(ours, wanted.astype(ours.dtype), rtol=1e-4, atol=1e-5)
