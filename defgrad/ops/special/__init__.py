"""The functions of `dg.special`, under SciPy's names.

`functions` have kernels of their own, `formulas` and `orthogonal` are written with those, and `hosted`
are SciPy's, called on the host.
"""

from defgrad.ops.special import formulas, functions, hosted, orthogonal
from defgrad.ops.special.formulas import *
from defgrad.ops.special.functions import *
from defgrad.ops.special.hosted import *
from defgrad.ops.special.orthogonal import *

#: SciPy's forms of these take more than ours, such as complex numbers or fractional degrees.
NARROWER = frozenset({*formulas.__all__, *hosted.__all__, *orthogonal.__all__}) - {
    "cbrt",
    "expm1",
    "log1p",
}

__all__ = [
    "airy", "beta", "betainc", "betaincc", "betainccinv", "betaincinv", "betaln", "binom", "boxcox",
    "cbrt", "comb", "dawsn", "digamma", "ellipe", "ellipk", "entr", "erf", "erfc", "erfcinv",
    "erfcx", "erfinv", "eval_chebyc", "eval_chebys", "eval_chebyt", "eval_chebyu",
    "eval_gegenbauer", "eval_genlaguerre", "eval_hermite", "eval_hermitenorm", "eval_jacobi",
    "eval_laguerre", "eval_legendre", "eval_sh_chebyt", "eval_sh_chebyu", "eval_sh_jacobi",
    "eval_sh_legendre", "exp1", "expi", "expit", "expm1", "exprel", "factorial", "gamma",
    "gammainc", "gammaincc", "gammainccinv", "gammaincinv", "gammaln", "gammasgn", "huber",
    "hyp1f1", "hyp2f1", "i0", "i0e", "i1", "i1e", "iv", "ive", "j0", "j1", "jv", "k0", "k0e", "k1",
    "k1e", "kl_div", "kn", "kv", "kve", "lambertw", "log1p", "log_expit", "log_ndtr", "log_softmax",
    "loggamma", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "poch", "polygamma",
    "pseudo_huber", "psi", "rel_entr", "rgamma", "softmax", "spherical_jn", "spherical_yn", "stdtr",
    "stdtrit", "voigt_profile", "wofz", "xlog1py", "xlogy", "y0", "y1", "yn", "yv", "zeta",
]  # fmt: skip
