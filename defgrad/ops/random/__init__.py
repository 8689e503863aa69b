"""Random numbers from explicit keys.

`keys` turns a key into other keys and into bits. `continuous`, `discrete` and `rejection` shape the
bits into distributions. They use the bits as JAX does, so that a key gives the same draws in both.
"""

from defgrad.ops.random.continuous import *
from defgrad.ops.random.discrete import *
from defgrad.ops.random.keys import *
from defgrad.ops.random.rejection import *
