"""Random numbers from explicit keys.

`keys` turns a key into other keys and into bits. `continuous` and `discrete` shape the bits into
distributions, by the same steps as JAX, so that a key gives the same draws in both.
"""

from defgrad.ops.random.continuous import *
from defgrad.ops.random.discrete import *
from defgrad.ops.random.keys import *
