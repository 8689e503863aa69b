"""Every name at the top of the array namespace: what each family lists in its `__all__`."""

from defgrad.ops.creation import *
from defgrad.ops.elementwise import *
from defgrad.ops.floats import *
from defgrad.ops.formulas import *
from defgrad.ops.logic import *
from defgrad.ops.manipulation import *
from defgrad.ops.products import *
from defgrad.ops.reductions import *
