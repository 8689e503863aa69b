"""Special functions, under SciPy's names."""

from defgrad.ops.special import *

__all__ = [
    "betaln", "digamma", "entr", "erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "i0", "i0e",
    "i1", "i1e", "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "ndtri",
    "polygamma", "psi", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
