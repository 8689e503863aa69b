"""The layers, activations and losses of `dg.nn`, one family a file.

Each function has the name, arguments and defaults of its twin in `torch.nn.functional`, with `axis`
for `dim`. This module gathers what each family lists in its `__all__`.
"""

from defgrad.ops.nn.activations import *
from defgrad.ops.nn.attention import *
from defgrad.ops.nn.convolution import *
from defgrad.ops.nn.directions import *
from defgrad.ops.nn.grid_sampling import *
from defgrad.ops.nn.layers import *
from defgrad.ops.nn.losses import *
from defgrad.ops.nn.normalisation import *
from defgrad.ops.nn.padding import *
from defgrad.ops.nn.pooling import *
from defgrad.ops.nn.resampling import *
from defgrad.ops.nn.shuffling import *
