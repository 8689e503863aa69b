"""Values and two derivatives of elementwise functions, compiled, over the whole float32 range.

The oracle is mpmath's function, differenced in 170 digits. docs/accuracy.md lists the exceptions.
"""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import defgrad as dg
from defgrad import special

TOLERANCE = 1e-4
INFO = np.finfo(np.float32)
#: Exception: within this factor of the ends of the range, a step may flush to zero or overflow.
MARGIN = 256


def points(low=-np.inf, high=np.inf):
    rng = np.random.default_rng(0)
    decades = 10 ** (np.arange(-37.5, 38.5, 2.5) + rng.uniform(0, 0.9, 31))
    ordinary = 10 ** rng.uniform(-1.5, 2.05, 30)
    tails = [5, 9, 10, 12.7, 20, 40, 41.5, 80, 86.5]
    steps = 2.0 ** np.array([-23, -17, -11, -5])
    sizes = np.concatenate(
        [decades, ordinary, tails, [0.5, 1, 2], 1 - steps, 1 + steps, 0.5 - steps]
    )
    x = np.concatenate([sizes, -sizes, [0]]).astype(np.float32)
    return x[(low < x) & (x < high)]


def between_poles(x):
    return x[(x > 0) | (x != np.round(x))]


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri(p):
    x = mp.mpf(scipy.special.ndtri(float(p)))
    for _ in range(3):
        x -= (mp.ncdf(x) - p) / mp.npdf(x)
    return x


def gammaln(x):
    return mp.loggamma(x).real


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


ALL, POSITIVE, UNIT = points(), points(0), points(-1, 1)
NONZERO = ALL[ALL != 0]

UNARY = {
    "sqrt": (dg.sqrt, mp.sqrt, POSITIVE),
    "rsqrt": (dg.rsqrt, lambda x: 1 / mp.sqrt(x), POSITIVE),
    "cbrt": (dg.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), NONZERO),
    "reciprocal": (dg.reciprocal, lambda x: 1 / x, NONZERO),
    "square": (dg.square, lambda x: x * x, ALL),
    "x**-3": (lambda x: x**-3, lambda x: x**-3, NONZERO),
    "x**1.5": (lambda x: x**1.5, lambda x: x**1.5, POSITIVE),
    "x**-0.25": (lambda x: x**-0.25, lambda x: x**-0.25, POSITIVE),
    "exp": (dg.exp, mp.exp, ALL),
    "exp2": (dg.exp2, lambda x: 2**x, ALL),
    "expm1": (dg.expm1, mp.expm1, ALL),
    "log": (dg.log, mp.log, POSITIVE),
    "log2": (dg.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (dg.log10, mp.log10, POSITIVE),
    "log1p": (dg.log1p, mp.log1p, points(-1)),
    **{
        name: (getattr(dg, name), getattr(mp, name), ALL)
        for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh")
    },
    **{name: (getattr(dg, name), getattr(mp, name), UNIT) for name in ("asin", "acos", "atanh")},
    "acosh": (dg.acosh, mp.acosh, points(1)),
    "sinc": (dg.sinc, mp.sincpi, ALL),
    "expit": (special.expit, mp.sigmoid, ALL),
    "written-out expit": (lambda x: 1 / (1 + dg.exp(-x)), mp.sigmoid, ALL),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), ALL),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), points(0, 1)),
    "entr": (special.entr, lambda x: -x * mp.log(x), POSITIVE),
    "erf": (special.erf, mp.erf, ALL),
    "erfc": (special.erfc, mp.erfc, ALL),
    "erfinv": (special.erfinv, mp.erfinv, UNIT),
    "ndtr": (special.ndtr, mp.ncdf, ALL),
    "log_ndtr": (special.log_ndtr, log_ndtr, ALL),
    "ndtri": (special.ndtri, ndtri, points(0, 1)),
    "gamma": (special.gamma, mp.gamma, between_poles(ALL)),
    "gammaln": (special.gammaln, gammaln, between_poles(ALL)),
    "digamma": (special.digamma, mp.digamma, between_poles(ALL)),
    "polygamma": (
        lambda x: special.polygamma(2, x),
        lambda x: mp.psi(2, x),
        between_poles(points(-21)),
    ),
    "i0": (special.i0, lambda x: mp.besseli(0, x), ALL),
    "i1": (special.i1, lambda x: mp.besseli(1, x), ALL),
    "i0e": (special.i0e, scaled_bessel(0), NONZERO),
    "i1e": (special.i1e, scaled_bessel(1), NONZERO),
}


def pairs(xs, ys):
    """Random pairs, with more where one or both are of ordinary size."""
    rng = np.random.default_rng(1)
    pools = [[p, p[(abs(p) > 0.03) & (abs(p) < 100)]] for p in (xs, ys)]
    return np.concatenate(
        [[rng.choice(x, 25), rng.choice(y, 25)] for x in pools[0] for y in pools[1]], 1
    )


BINARY = {
    "divide": (dg.divide, lambda x, y: x / y, pairs(ALL, NONZERO)),
    # Exception: under a tiny exponent, `x**(y - 2)` overflows long before `y * x**(y - 2)` would.
    "pow": (dg.pow, lambda x, y: x**y, pairs(POSITIVE, ALL[abs(ALL) > 1 / MARGIN])),
    "hypot": (dg.hypot, mp.hypot, pairs(NONZERO, ALL)),
    "atan2": (dg.atan2, mp.atan2, pairs(NONZERO, ALL)),
    "logaddexp": (dg.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), pairs(ALL, ALL)),
    "logaddexp2": (dg.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), pairs(ALL, ALL)),
    "xlogy": (special.xlogy, lambda x, y: x * mp.log(y), pairs(ALL, POSITIVE)),
    "xlog1py": (special.xlog1py, lambda x, y: x * mp.log1p(y), pairs(ALL, points(-1))),
    "betaln": (
        special.betaln,
        lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b),
        pairs(POSITIVE, POSITIVE),
    ),
}


def exact(f, point):
    """The value, the first derivatives, and the rows of the Hessian."""
    with mp.workdps(170):
        point = [mp.mpf(float(x)) for x in point]
        h = [mp.mpf(2) ** -45 * min(abs(x) or 1, 1) for x in point]

        def at(*moves):
            return f(*(x + m * step for x, m, step in zip(point, moves, h, strict=True)))

        units, value = np.eye(len(point), dtype=int).tolist(), f(*point)
        sides = [(at(*unit), at(*(-m for m in unit))) for unit in units]
        first = [(up - down) / (2 * step) for (up, down), step in zip(sides, h, strict=True)]
        second = [
            (up - 2 * value + down) / step**2 for (up, down), step in zip(sides, h, strict=True)
        ]
        if len(point) == 2:
            corners = at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)
            second[1:1] = [corners / (4 * h[0] * h[1])] * 2
        return [float(x) for x in (value, *first, *second)]


def computed(f, args):
    """The same by reverse mode, and the Hessian again by forward mode."""
    axes = range(len(args))

    def reverse(f, i):
        return dg.grad(lambda *xs: f(*xs).sum(), i)

    def forward(f, i):
        return lambda *xs: dg.jvp(
            lambda x: f(*xs[:i], x, *xs[i + 1 :]), [xs[i]], [dg.ones_like(xs[i])]
        )[1]

    functions = [f, *(reverse(f, i) for i in axes)]
    functions += [mode(mode(f, i), j) for mode in (reverse, forward) for i in axes for j in axes]
    return np.array(dg.defn(lambda *xs: dg.stack([g(*xs) for g in functions]))(*args))


def check(f, oracle, args):
    got = computed(f, args)
    assert got.dtype == np.float32
    wanted = np.array([exact(oracle, point) for point in zip(*args, strict=True)]).T
    wanted = np.concatenate([wanted, wanted[-(len(args) ** 2) :]])
    size = abs(wanted)
    # Exception: a derivative is formed from those of lower order, which must not have overflowed.
    order = np.array([0] + [1] * len(args) + [2] * (2 * len(args) ** 2))
    finite = size < INFO.max / MARGIN
    counted = np.array([finite[order < n].all(0) for n in order]) & finite
    with np.errstate(invalid="ignore"):
        bound = np.where(size > INFO.tiny * MARGIN, TOLERANCE * size, INFO.tiny * MARGIN)
        wrong = counted & ~(abs(got - wanted) <= bound)
    assert counted.sum(1).min() > 20
    assert not np.count_nonzero(wrong), "\n".join(
        f"result {i} at {[float(f'{x[j]:.9g}') for x in args]}: {got[i, j]:.7g}, not {wanted[i, j]:.7g}"
        for i, j in np.argwhere(wrong)
    )


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    f, oracle, x = UNARY[name]
    check(f, oracle, [x])


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    f, oracle, (x, y) = BINARY[name]
    check(f, oracle, [x, y])
