"""Every name at the top of the array namespace: what each family lists in its `__all__`."""

from defgrad.ops.convolution import *
from defgrad.ops.creation import *
from defgrad.ops.cumulative import *
from defgrad.ops.dtypes import *
from defgrad.ops.elementwise import *
from defgrad.ops.floats import *
from defgrad.ops.formulas import *
from defgrad.ops.gathering import *
from defgrad.ops.grids import *
from defgrad.ops.joining import *
from defgrad.ops.logic import *
from defgrad.ops.manipulation import *
from defgrad.ops.padding import *
from defgrad.ops.placement import *
from defgrad.ops.products import *
from defgrad.ops.quantiles import *
from defgrad.ops.reductions import *
from defgrad.ops.sorting import *
from defgrad.ops.windows import *
