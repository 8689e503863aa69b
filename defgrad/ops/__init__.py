"""What users call: NumPy's and the Array API's functions, written with primitives.

Promotion and broadcasting become explicit nodes here. Start at `core.basic`, the small vocabulary
that the other modules, and every derivative rule, are written in. `names` gathers the top-level
functions, and `interop.numpy_protocol` makes each reachable as `np.<name>`.
"""

from defgrad.ops import lengths, linalg, special
from defgrad.ops.core import placement
from defgrad.ops.indexing import in_place, subscript
from defgrad.ops.interop import (
    inspection,
    methods,
    numpy_protocol,
    syntax,
    traced_forms,
    ufuncs,
    widening,
)
from defgrad.ops.names import *
from defgrad.ops.numpy import fft
