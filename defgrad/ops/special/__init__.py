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

__all__ = []
__all__ += formulas.__all__
__all__ += functions.__all__
__all__ += hosted.__all__
__all__ += orthogonal.__all__
