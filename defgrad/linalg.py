"""Linear algebra."""

from defgrad.ops.linalg import *
