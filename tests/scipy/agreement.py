"""Compares a function that calls a library, compiled and transformed, with its plain run."""

import numpy as np

import defgrad as dg


def _vector(result):
    """All the numbers in a result, as one real vector."""
    parts = [np.ravel(x) for x in dg.tree.leaves(result)]
    parts = [y for x in parts for y in ((x.real, x.imag) if np.iscomplexobj(x) else (x * 1.0,))]
    return np.concatenate(parts)


def _close(actual, expected, tolerance, what):
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=what)


def agrees(f, *args, value=1e-10, slope=1e-6, curvature=1e-4, step=1e-3, thorough=True):
    """Check `f(*args)`, whose arguments are real, and whose result may be any container.

    The value and the gradient are checked and, if `thorough`, forward mode, a second derivative and
    `vmap`. The oracle is the plain run and its finite differences along a random direction. All is
    one program, so to save time, check several calls in one `f`.
    """
    rng = np.random.default_rng(0)
    args = [np.asarray(x, float) for x in args]
    directions = [rng.uniform(-1, 1, x.shape) * np.maximum(abs(x), 0.1) for x in args]

    def flat(*xs):
        return _vector(f(*xs))

    def moved(t):
        return [(x + t * v)[()] for x, v in zip(args, directions, strict=True)]

    far_left, left, middle, right, far_right = (flat(*moved(k * step)) for k in range(-2, 3))
    first = (8 * (right - left) - (far_right - far_left)) / (12 * step)
    second = (16 * (right + left) - (far_right + far_left) - 30 * middle) / (12 * step**2)
    weights = rng.uniform(0.5, 1.5, middle.shape)

    def gradient(*xs):
        out, pullback = dg.vjp(flat, *xs)
        return out, sum((g * v).sum() for g, v in zip(pullback(weights), directions, strict=True))

    @dg.defn
    def transformed(xs, lanes):
        if not thorough:
            return gradient(*xs)
        (out, along), (tangent, bend) = dg.jvp(gradient, xs, directions)
        return out, along, tangent, bend, dg.vmap(flat)(*lanes)

    lanes = [np.stack(pair) for pair in zip(moved(-step), moved(step), strict=True)]
    out, along, *others = transformed(args, lanes)
    _close(out, middle, value, "the value")
    size = abs(first) @ weights
    np.testing.assert_allclose(along, first @ weights, 0, slope * size, err_msg="the gradient")
    if thorough:
        tangent, bend, batched = others
        _close(tangent, first, slope, "forward mode")
        size += abs(second) @ weights
        np.testing.assert_allclose(bend, second @ weights, 0, curvature * size, err_msg="order 2")
        _close(batched, np.stack([left, right]), value, "vmap")
