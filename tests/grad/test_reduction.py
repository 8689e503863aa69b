"""Gradients of reductions, scans and sorts at the points where they are easily wrong."""

import itertools

import numpy as np
import pytest

import defgrad as dg

nan, inf = np.nan, np.inf
BAD_ROW = [[1.0, 2.0, 6.0], [nan, inf, 0.0]]

CASES = {
    "prod at a zero": (dg.prod, [3, 0, 5], [0, 15, 0]),
    "prod at two zeros": (dg.prod, [0, 0, 5], [0, 0, 0]),
    "cumprod at a zero": (lambda x: dg.cumprod(x).sum(), [3, 0, 5], [1, 18, 0]),
    "sort": (lambda x: dg.sort(x) @ [1.0, 10, 100], [3, 1, 2], [100, 1, 10]),
    "sort of ties": (lambda x: dg.sort(x, descending=True) @ [1.0, 2, 3], [1, 1, 5], [2, 3, 1]),
    "cummax of ties": (lambda x: dg.cummax(x) @ [1.0, 2, 4, 8], [1, 1, 0, 1], [1, 6, 0, 8]),
    "cummin backwards": (lambda x: dg.cummin(x, 0, True) @ [1.0, 2, 4], [1, 2, 1], [1, 0, 6]),
    "max of ties": (dg.max, [2, 2, 1], [0.5, 0.5, 0]),
    "std of equals": (dg.std, [2, 2], [0, 0]),
    "nansum": (lambda w: dg.nansum((w - [1, nan, 3]) ** 2), [0], [-8]),
    "nanmean": (lambda x: dg.nanmean(dg.sqrt(x)), [-1, 4, 1], [0, 0.125, 0.25]),
    "nanprod": (lambda x: dg.nanprod(dg.sqrt(x)), [-1, 4, 9], [0, 0.75, 1 / 3]),
    "nanstd": (dg.nanstd, [1, nan, 3], [-0.5, 0, 0.5]),
    "nanmax": (lambda x: dg.nanmax(dg.sqrt(x)), [-1, 4, 1], [0, 0.25, 0]),
    "nanmedian": (lambda x: dg.nanmedian(dg.sqrt(x)), [-1, 4, 1], [0, 0.125, 0.25]),
    "nanmean of nothing": (
        lambda x: dg.nansum(dg.nanmean(x, 1) + dg.nanvar(x, 1)),
        [[nan, nan], [1, 3]],
        [[0, 0], [-0.5, 1.5]],
    ),
    "unused by sort": (lambda x: dg.sort(dg.sqrt(x))[0], [-1, 4], [0, 0.25]),
    "unused by top_k": (lambda x: dg.top_k(dg.log(x), 1)[0][0], [0, 2], [0, 0.5]),
    "unused by median": (lambda x: dg.median(dg.log(x)), [0, 4, 2], [0, 0, 0.5]),
    "unused by quantile": (lambda x: dg.quantile(dg.log(x), 0.5), [0, inf, 2], [0, 0, 0.5]),
    "unused by cummax": (lambda x: dg.cummax(dg.log(x))[1], [0, 2], [0, 0.5]),
    "unused by cumprod": (lambda x: dg.cumprod(x)[1], [2, 3, nan, inf], [3, 2, 0, 0]),
    "unused by cumsum": (lambda x: dg.cumsum(dg.log(x))[0], [2, 0], [0.5, 0]),
    "unused by tril": (lambda x: dg.tril(dg.sqrt(x)).sum(), [[1, -1]], [[0.5, 0]]),
    "unused by a crop": (
        lambda x: dg.pad_general(dg.log(x), 0, [(-1, 1, 0)]).sum(),
        [0, 2],
        [0, 0.5],
    ),
    "unused by interp": (
        lambda y: dg.interp(0.25, [0, 1, 2], dg.sqrt(y)),
        [1, 1, 0],
        [3 / 8, 1 / 8, 0],
    ),
    "interp at a double knot": (
        lambda x: dg.interp(x, [0, 1, 1], [0, 2, 5]).sum(),
        [0.5, 1, inf],
        [2, 0, 0],
    ),
    "an unused row of prod": (lambda x: x.prod(1)[0], BAD_ROW, [[12, 6, 2], [0, 0, 0]]),
    "an unused row of var": (lambda x: 1.5 * x.var(1)[0], BAD_ROW, [[-2, -1, 3], [0, 0, 0]]),
    "an unused row of median": (lambda x: dg.median(x, 1)[0], BAD_ROW, [[0, 1, 0], [0, 0, 0]]),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes(name):
    function, point, expected = CASES[name]

    @dg.defn
    def both(x):
        return dg.grad(function)(x), dg.jacobian(function, mode="forward")(x)

    for gradient in both(np.array(point, float)):
        np.testing.assert_allclose(np.asarray(gradient), expected, rtol=1e-12, atol=1e-15)


def test_products_are_exact_at_zeros_to_third_order():
    @dg.defn
    def derivatives(x):
        third = dg.jacobian(dg.hessian(lambda x: dg.cumprod(x)[-1]), mode="reverse")
        return dg.hessian(dg.prod)(x), third(x)

    second, third = map(np.asarray, derivatives(np.array([0.0, 0.0, 5.0])))
    np.testing.assert_array_equal(second, [[0, 5, 0], [5, 0, 0], [0, 0, 0]])
    assert set(zip(*third.nonzero(), strict=True)) == set(itertools.permutations(range(3)))
    assert set(third.flat) == {0, 1}


def test_second_derivatives_skip_nan_too():
    hessian = dg.hessian(dg.nanvar)(np.array([1.0, nan, 3.0]))
    np.testing.assert_allclose(np.asarray(hessian), [[0.5, 0, -0.5], [0, 0, 0], [-0.5, 0, 0.5]])


def test_float32_stays_float32():
    def total(x):
        terms = dg.quantile(x, 0.3), dg.nanmedian(x), dg.interp(x, x.cumsum(), x), dg.cov(x)
        terms += dg.cumprod(x), dg.gradient(x), dg.polyval(x, 2.0), dg.nanstd(x), dg.trapezoid(x)
        return sum(term.sum() for term in terms)

    assert "f64" not in str(dg.grad(total).trace(np.ones(4, np.float32)))
