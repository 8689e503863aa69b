"""Special functions, named as in SciPy. All are elementwise and real.

With the attribute `order=n`, a primitive is the function's n-th derivative. Differentiating it
raises `order`, so each derivative is one node, lowered by a formula without cancellation.
"""

from __future__ import annotations

from defgrad.ir.prim.declare import pointwise

logit = pointwise("logit", "f")
log_expit = pointwise("log_expit", "f")
xlogy = pointwise("xlogy", "f")
xlog1py = pointwise("xlog1py", "f")
entr = pointwise("entr", "f")

erf = pointwise("erf", "f")
erfc = pointwise("erfc", "f")
erfinv = pointwise("erfinv", "f")
ndtri = pointwise("ndtri", "f")
ndtri_exp = pointwise("ndtri_exp", "f")
#: With `order` up to 2.
log_ndtr = pointwise("log_ndtr", "f")

gamma = pointwise("gamma", "f")
gammaln = pointwise("gammaln", "f")
betaln = pointwise("betaln", "f")
#: `digamma`, with `order`.
polygamma = pointwise("polygamma", "f")
#: `polygamma(n, x)`, for orders that are known only at run time.
polygamma_of_order = pointwise("polygamma_of_order", "f")
#: `polygamma(x + h) - polygamma(x)`, with `order`.
polygamma_step = pointwise("polygamma_step", "f")

#: These three have `order`. The first derivative of `i0` is `i1`.
i0 = pointwise("i0", "f")
i0e = pointwise("i0e", "f")
i1e = pointwise("i1e", "f")

#: SciPy's function of the attribute `name`, on the host. `option` is its branch, order or result.
hosted = pointwise("hosted", "fc", composite=True)
