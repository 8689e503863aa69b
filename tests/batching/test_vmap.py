import numpy as np
import pytest

import defgrad as dg


def halvings(x):
    steps = 0
    if x > 0:
        while not 0 < x <= 1:
            x, steps = x / 2, steps + 1
    return steps


def test_axes_containers_and_nesting():
    x = np.arange(24.0).reshape(2, 3, 4)
    f = dg.vmap(
        lambda p, k, name: {"y": p["a"] * p["b"].sum() * k, "k": k},
        ({"a": -1, "b": None}, None, None),
        {"y": 1, "k": None},
    )
    result = f({"a": x, "b": np.ones(2)}, 3.0, "name")
    np.testing.assert_array_equal(result["y"], 6 * x.transpose(0, 2, 1))
    assert result["k"].shape == ()
    outer = dg.vmap(dg.vmap(lambda a, b: a * b, (None, 0)), (0, None))
    np.testing.assert_array_equal(outer(x[0, 0], x[1, 1]), np.outer(x[0, 0], x[1, 1]))
    assert dg.vmap(lambda *, x: 1.0)(x=np.ones(2)).tolist() == [1, 1]
    assert dg.vmap(halvings)(np.ones(0)).shape == (0,)


def test_a_lane_outside_a_branch_keeps_no_loop_running():
    assert dg.vmap(halvings)(np.array([-1.0, 4.0])).tolist() == [0, 2]
    assert dg.vmap(dg.vmap(halvings))(np.array([[-1.0, -2.0], [9.0, -1.0]])).tolist() == [
        [0, 0],
        [4, 0],
    ]


def test_an_idle_lane_fails_no_check_and_fires_no_hook():
    seen = []

    def f(i, table):
        total = 0.0
        while i < 3:
            total, i = total + dg.hook(table[i], seen.append), i + 1
        if total > 100:
            assert i == 3
        return total

    assert dg.vmap(f, (0, None))(np.array([1, 7, 2]), np.array([1.0, 10.0, 100.0])).tolist() == [
        110,
        0,
        100,
    ]
    assert seen == [10, 100, 100]
    with pytest.raises(IndexError, match="index -5"):
        dg.vmap(f, (0, None))(np.array([1, -5]), np.ones(3))


def test_an_idle_lane_leaks_no_nan_in_any_order_of_transforms():
    def f(x, w):
        while x > 1:
            x = np.sqrt(x - 1) * w
        return np.log(x) @ np.ones(1) * w if x > 0 else x[0] * w

    x = np.array([[-1.0], [0.5], [30.0], [1.0]])
    each = [dg.grad(f, (0, 1))(lane, 0.9) for lane in x]
    per_lane = dg.vmap(dg.grad(f, (0, 1)), (0, None))(x, 0.9)
    summed = dg.grad(lambda x, w: dg.vmap(f, (0, None))(x, w).sum(), (0, 1))(x, 0.9)
    np.testing.assert_allclose(per_lane[0], [dx for dx, _ in each], equal_nan=False)
    np.testing.assert_allclose(summed[0], per_lane[0], equal_nan=False)
    np.testing.assert_allclose(summed[1], sum(dw for _, dw in each), equal_nan=False)


def test_vectorize_is_numpys():
    def f(matrix, vector, scale):
        return matrix @ vector * scale, vector.sum()

    rng, signature = np.random.default_rng(0), "(m,n),(n)->(m),()"
    args = rng.random((2, 1, 3, 4)), rng.random((5, 4)), 2.0
    ours, theirs = (xp.vectorize(f, signature=signature, excluded={2})(*args) for xp in (dg, np))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b)
    with pytest.raises(dg.ShapeError, match="`n` is both 4 and 5"):
        dg.vectorize(f, signature=signature, excluded={2})(args[0], np.ones(5), 1.0)


def test_an_axis_may_be_a_numpy_integer():
    assert dg.vmap(dg.sum, np.int64(1))(np.ones((2, 3))).tolist() == [2, 2, 2]
