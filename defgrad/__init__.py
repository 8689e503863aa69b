"""A compiler for NumPy-style Python functions and their derivatives, on XLA.

`defn` compiles a function, and `grad`, `jvp`, `vmap` and the others transform it. The module is also
an Array API namespace, with `linalg`, `fft`, `special`, `random` and `nn`.
"""

from defgrad import fft, linalg, nn, random, special, tree
from defgrad.compiler.checking import check_grads
from defgrad.compiler.checkpointing import checkpoint, checkpoint_sequential
from defgrad.compiler.derivatives import grad, jvp, value_and_grad, vjp
from defgrad.compiler.exporting import export
from defgrad.compiler.function import Function, clear_caches, defn
from defgrad.compiler.jacobians import hessian, jacobian
from defgrad.compiler.lanewise import reduce
from defgrad.compiler.mapping import vectorize, vmap
from defgrad.compiler.stages import Compiled
from defgrad.compiler.window_folds import window_reduce
from defgrad.config import configure
from defgrad.display.traced import Traced
from defgrad.errors import (
    CheckError,
    DeviceError,
    DTypeError,
    Error,
    GradError,
    NanError,
    OutOfMemoryError,
    ShapeError,
    TraceError,
)
from defgrad.flow.custom import custom_grad
from defgrad.flow.explicit import cond, fori_loop, scan, switch, while_loop
from defgrad.ir.spec import Spec
from defgrad.lowering.devices import devices
from defgrad.lowering.distributed import init_distributed
from defgrad.ops.constancy import is_grad_enabled, no_grad, stop_grad
from defgrad.ops.effects import callback, check, hook, print_value
from defgrad.ops.files import load, save
from defgrad.ops.foreign import from_jax
from defgrad.ops.inspection import __array_api_version__, __array_namespace_info__
from defgrad.ops.names import *
from defgrad.tracer.array import Array
