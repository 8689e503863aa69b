"""Elementary and special functions."""

import numpy as np
import scipy.special as sp

import defgrad as dg
from tests.table.row import Op, between, cplx, ints, positive, real


def _each(*functions):
    return lambda *xs: [f(*xs) for f in functions]


def _special(name, fn, *inputs):
    return Op(name, lambda *xs: fn(dg.special, *xs), *inputs, oracle=lambda *xs: fn(sp, *xs))


_INVERSES = _each(
    np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh, lambda x: np.arccosh(x + 2)
)
_GROWING = _each(np.sinh, np.cosh, np.expm1, np.exp2, np.log2, np.log10, np.reciprocal, np.sinc)

ROWS = [
    Op("inverse functions", _INVERSES, between(-0.9, 0.9, 2, 2)),
    Op("inverse functions complex", _INVERSES, cplx(3)),
    Op("exponentials", _GROWING, between(0.1, 2, 5)),
    Op("exponentials complex", _GROWING, cplx(3)),
    Op(
        "elementary complex",
        _each(
            np.sqrt,
            np.exp,
            np.log,
            np.log1p,
            np.sin,
            np.cos,
            np.tan,
            np.tanh,
            np.sign,
            np.angle,
            lambda z: z**z,
        ),
        cplx(3),
    ),
    Op("elementary empty", lambda x: (np.hypot(x, x), np.log2(x), np.tanh(x)), real(0, 2)),
    Op(
        "roots",
        lambda x, z: (dg.rsqrt(x), dg.rsqrt(z), dg.cbrt(-x), dg.special.polygamma(np.arange(3), x)),
        positive(3),
        cplx(2),
        oracle=lambda x, z: (x**-0.5, z**-0.5, np.cbrt(-x), sp.polygamma(np.arange(3), x)),
    ),
    Op(
        "two arguments",
        _each(
            np.arctan2,
            np.hypot,
            np.logaddexp,
            np.logaddexp2,
            np.copysign,
            np.fmax,
            np.fmin,
            np.fmod,
            np.divmod,
            np.heaviside,
            np.nextafter,
        ),
        real(2, 3),
        real(3),
    ),
    Op(
        "parts of floats",
        lambda x, n: (
            np.modf(x),
            np.frexp(x),
            np.ldexp(x, n),
            np.signbit(x),
            np.rint(x),
            np.round(x, 1),
            np.fabs(x),
            np.nan_to_num(x),
            np.float_power(2, x),
            np.deg2rad(x),
            np.degrees(x),
        ),
        between(-9, 9, 4),
        ints(-5, 5, 4),
    ),
    Op(
        "integer functions",
        lambda a, b: (
            np.gcd(a, b),
            np.lcm(a, b),
            np.bitwise_count(a),
            a << 2,
            a >> 1,
            np.divmod(a, 7),
        ),
        ints(-99, 99, 6),
        ints(-99, 99, 6),
    ),
    Op(
        "bits",
        lambda i: (dg.count_leading_zeros(i), dg.bitcast(i, "uint16"), dg.bitcast(i, "int64")),
        ints(1, 2**30, 3, 2, dtype=np.int32),
        oracle=lambda i: (32 - np.frexp(i)[1], i.view("u2").reshape(3, 2, 2), i.view("i8")[:, 0]),
    ),
    _special(
        "logistic family",
        lambda s, p, x: (
            s.expit(x),
            s.log_expit(x),
            s.logit(p),
            s.entr(p),
            s.xlogy(x, p),
            s.xlog1py(x, p),
        ),
        between(0.1, 0.9, 4),
        real(4),
    ),
    _special(
        "normal family",
        lambda s, p, x: (
            s.erf(x),
            s.erfc(x),
            s.ndtr(x),
            s.log_ndtr(5 * x),
            s.erfinv(p),
            s.ndtri(p),
        ),
        between(0.05, 0.95, 5),
        real(5),
    ),
    _special(
        "gamma family",
        lambda s, a, b: (s.gamma(a), s.gammaln(a), s.digamma(a), s.betaln(a, b)),
        positive(3),
        between(1, 20, 3),
    ),
    _special("bessel", lambda s, x: (s.i0(x), s.i1(x), s.i0e(x), s.i1e(x)), between(-4, 4, 4)),
]
