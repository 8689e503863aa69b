"""`scipy.stats` on traced values, against SciPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import dirichlet, multinomial, multivariate_normal

import defgrad as dg
from defgrad.scipy.stats import univariate
from tests.scipy.agreement import agrees

inf, nan = np.inf, np.nan
POSITIVE = [0.6, 1, 2.5, 300, -1]
#: The shape parameters of several distributions of each family. The last is invalid.
SHAPES = {
    **dict.fromkeys(["cauchy", "expon", "gumbel_r", "laplace", "logistic", "norm", "uniform"], ()),
    **dict.fromkeys(["gamma", "invgamma"], (POSITIVE,)),
    **dict.fromkeys(["chi2", "lognorm", "poisson", "weibull_min"], ([0.6, 1, 2.5, -1],)),
    "t": ([1, 1.5, 4, inf, 0],),
    "beta": (POSITIVE, [2, 1, 0.5, 3, 1]),
    "truncnorm": ([-1, 0.2, -9, 3, 1], [2, 30, -1, 5, 0]),
    "bernoulli": ([0, 0.3, 1, 2],),
    "binom": ([7, 7, 200, 2.5], [0.3, 1, 0.02, 0.3]),
    "nbinom": ([0.5, 3, 3, 3], [0.2, 0.7, 1, 0]),
}
#: With `loc=1` and `scale=2`, these are outside the supports, at their ends, inside, and in the tails.
POINTS = np.array([-7, 1, 1.5, 2, 3, 14, nan])[:, None]
LEVELS = np.array([-1, 0, 1e-5, 0.3, 0.9, 1, nan])[:, None]


@pytest.mark.parametrize("name", SHAPES)
def test_formulas(name):
    """Not compiled, and at one shape, so that the families share their kernels."""
    dist, kind = getattr(stats, name), univariate.FAMILIES[name]
    density, count = ("pmf", -1) if hasattr(dist, "pmf") else ("pdf", None)
    parameters = [np.resize(np.array(x, float), 5) for x in (*SHAPES[name], 1, 2)]
    points = dict.fromkeys([density, "log" + density, "cdf", "sf", "logcdf", "logsf"], (POINTS,))
    points |= {"ppf": (LEVELS,), "isf": (LEVELS,), "mean": (), "var": (), "entropy": ()}
    for method, point in points.items():
        with np.errstate(all="ignore"):
            wanted = getattr(dist, method)(*point, *parameters[:count])
        ours = [*parameters[:count], np.ones(5)][: len(parameters)]
        got = univariate.evaluated(method, kind, *(point or [0]), *ours)
        # SciPy's discrete `logcdf` is 0 above the support, even for invalid parameters.
        wanted = np.where(np.isnan(dist.median(*parameters[:count])), nan, wanted)
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-14, err_msg=method)


def test_frozen_or_not():
    data, concrete = np.array([-1.0, 0.5, 2.0]), stats.expon(scale=2)

    def f(x):
        chosen = stats.norm(x[0], 2.0) if x[0] > 0.4 else stats.norm(x[1], x[0])
        return (
            chosen.logpdf(data),
            concrete.cdf(x=x),
            stats.uniform(loc=x[0]).interval(0.9),
            stats.bernoulli.pmf([[0], [1]], p=x / 2),
            stats.laplace(scale=x).std(),
        )

    agrees(f, [0.7, 1.3], thorough=False)


def test_every_transform():
    agrees(lambda loc, scale: stats.expon.logpdf(2.0, loc, scale), 0.5, 1.5)


def test_slopes_of_an_entropy_that_is_a_sum_and_of_an_open_interval():
    def f(mu, scale):
        tail = stats.truncnorm.logpdf(2.0, -mu / scale, inf / scale, mu, scale)
        return stats.poisson.entropy(mu), tail

    agrees(f, 3.0, 1.5, thorough=False)


def test_edges_have_finite_slopes():
    def f(p):
        grid = np.array([-1, 0, inf])
        smooth = stats.weibull_min.pdf(grid, p[0], scale=p[1]) + stats.expon.cdf(grid, scale=p[1])
        return smooth.sum() + stats.gumbel_r.cdf(-900, p[0]) + stats.poisson.pmf(1, p[2])

    assert dg.grad(f)(np.array([2.5, 1.5, 0.0])).tolist() == [0, 0, 1]


def test_a_traced_length():
    def f(x):
        kept = x[x > 0]
        return stats.norm.logpdf(kept, x[0], x[2]).sum(), stats.skew(kept)

    agrees(f, [0.5, -1.0, 2.0, 0.7], thorough=False)


def test_a_frozen_distribution_is_a_container():
    frozen = dg.defn(lambda x: stats.norm(x, 2))(1.0)
    assert frozen.moment(2) == 5
    assert dg.defn(lambda d: d.cdf(1.0))(frozen) == 0.5
    assert dg.defn(lambda n: stats.t(n).moment(2))(4) == 2


SAMPLE = np.random.default_rng(0).normal(size=(5, 3))


def test_multivariate_normal():
    concrete = multivariate_normal(SAMPLE[0], SAMPLE.T @ SAMPLE)

    def f(mean, root):
        frozen = multivariate_normal(mean, root @ root.T + np.triu(root, 1))
        return (
            frozen.logpdf(SAMPLE),
            frozen.entropy(),
            concrete.pdf(mean),
            multivariate_normal.logpdf(SAMPLE, cov=mean**2, mean=mean),
            multivariate_normal.logpdf(mean),
        )

    agrees(f, SAMPLE[1], SAMPLE[2:], thorough=False)


def test_a_singular_covariance():
    def f(root):
        frozen = multivariate_normal(cov=root @ root.T, allow_singular=True)
        return frozen.logpdf(root @ [0.3, -1]), frozen.pdf(SAMPLE[0])

    agrees(f, SAMPLE[2:, :2], thorough=False)


def test_dirichlet_and_multinomial():
    def f(x):
        shares, counts = dirichlet(x), multinomial(4, x / x.sum())
        return (
            [shares.logpdf([[0.2, 0.1], [0.3, 0.6]]), shares.var(), shares.cov(), shares.entropy()],
            [counts.pmf([[1, 2, 1], [1, 1, 1]]), counts.cov(), counts.entropy()],
        )

    x = np.array([0.5, 1.0, 2.5])
    for got, wanted in zip(*map(dg.tree.leaves, (dg.defn(f)(x), f(x))), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-12, strict=True)


def test_summaries():
    gaps = np.where(np.eye(5, 3), nan, 0)

    def f(x):
        return (
            stats.zscore(x, axis=1, ddof=1),
            stats.skew(x + gaps, bias=False, nan_policy="omit"),
            stats.kurtosis(x, None, fisher=False, bias=False, keepdims=True),
            stats.entropy(x**2, abs(SAMPLE), base=2, axis=1),
            stats.entropy(x[0] ** 2 * [0, 1, 1]),
            stats.gmean(x**2, weights=abs(x[:, :1])),
        )

    agrees(f, SAMPLE, thorough=False)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: stats.rayleigh().pdf(x), dg.TraceError, "`scipy.stats.rayleigh.pdf`"),
        (lambda x: stats.rayleigh(x).pdf(1), dg.TraceError, "`scipy.stats.rayleigh.pdf`"),
        (lambda x: stats.norm(x).moment(3), dg.TraceError, "`scipy.stats.norm.moment`"),
        (lambda x: multivariate_normal().cdf(x), dg.TraceError, "stats.multivariate_normal.cdf`"),
        (lambda x: stats.norm(x).rvs(), dg.TraceError, "would draw once"),
        (lambda x: stats.gamma(scale=x), TypeError, "'a'"),
        (lambda x: stats.uniform.interval(x), ValueError, "between 0 and 1"),
        (
            lambda x: multivariate_normal.pdf(x, x, np.outer(x, x)),
            np.linalg.LinAlgError,
            "singular",
        ),
        (lambda x: multivariate_normal(x, np.eye(3)), ValueError, "shapes"),
        (lambda x: dirichlet.pdf(x / 4, [1, 1]), ValueError, "sum to 1"),
        (lambda x: stats.skew(x * nan, nan_policy="raise"), ValueError, "NaN"),
    ],
)
def test_errors(f, error, message):
    with pytest.raises(error, match=message):
        dg.defn(f)(np.array([1.0, 2.0]))
