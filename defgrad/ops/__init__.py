"""What users call: NumPy's and the Array API's functions, written with primitives.

Promotion and broadcasting become explicit nodes here. `basic` is the small vocabulary that the
other modules, and every derivative rule, are written in. `numpy_protocol` makes each public
function reachable as `np.<name>`.
"""

from defgrad.ops import (
    fft,
    in_place,
    indexing,
    inspection,
    linalg,
    numpy_protocol,
    placement,
    special,
    syntax,
    widening,
    writing,
)
from defgrad.ops.names import *
