"""Random numbers from explicit keys, with JAX's signatures.

A key is an array of two `uint32`. The same key always gives the same draw, so `split` it for each
new one.

>>> key, subkey = dg.random.split(dg.random.key(0))
>>> dg.random.normal(subkey, (2, 3)).shape
(2, 3)
"""

from defgrad.ops.random import *

__all__ = [
    "bernoulli", "categorical", "choice", "exponential", "fold_in", "gamma", "key",
    "multivariate_normal", "normal", "permutation", "randint", "split", "truncated_normal",
    "uniform",
]  # fmt: skip
