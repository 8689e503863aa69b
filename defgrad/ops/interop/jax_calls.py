"""`from_jax`: JAX functions on our arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from defgrad.ir import prim
from defgrad.lowering import jax_functions
from defgrad.lowering.devices import calling_jax, on_default_device
from defgrad.lowering.foreign import is_jax_array
from defgrad.tracer import pytrees, staging, tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.bind import bind_all
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import WEAK_DTYPES, from_foreign, is_array
from defgrad.tracer.scope import outside_traces


def _for_jax(x: Array) -> Any:
    return x.item() if x._weak else on_default_device(x._shared())


def from_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, a JAX function, made callable on our arrays at full precision, in a `defn` or outside.

    JAX differentiates and batches that code, and no other. The dataclasses that it is given are
    registered as pytrees, but their fields of Python integers and strings are left alone. Dicts keep
    their order.

    >>> import jax
    >>> float(dg.grad(dg.from_jax(jax.nn.softplus))(0.0))
    0.5
    """

    @functools.wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        given = {
            i: from_foreign(x)
            for i, x in enumerate(leaves)
            if is_array(x) and type(x) not in WEAK_DTYPES
        }
        outputs: list[Any] = []
        shape = tree.LEAF
        #: By its position among the results, each argument that comes back as it is.
        returned: dict[int, Array] = {}

        def run(*arrays: Any) -> list[Any]:
            nonlocal outputs, shape
            own = dict(zip(given, arrays, strict=True))
            arguments = tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])
            with outside_traces():
                outputs, shape = tree.flatten(pytrees.called(fn, *arguments))
            sources = {id(x): given[i] for i, x in own.items() if is_jax_array(x)}
            returned.update((i, sources[id(x)]) for i, x in enumerate(outputs) if id(x) in sources)
            return [x for i, x in enumerate(outputs) if is_jax_array(x) and i not in returned]

        operands = list(given.values())
        if any(map(is_traced, operands)):
            name, weak = getattr(fn, "__name__", "from_jax"), [x._weak for x in operands]
            try:
                attrs = jax_functions.staged(run, staging.types_of(operands), name, weak)
            except (TypeError, ValueError):
                # The code may need a Python integer's value, if only to see that two are equal.
                for x in operands:
                    if x._weak and x.dtype.kind in "ib":
                        specialise_on(x)
                raise
            results = iter(bind_all(prim.from_jax, operands, attrs))
        else:
            with calling_jax():
                results = map(from_foreign, run(*map(_for_jax, operands)))
        filled = (
            returned[i]._detached() if i in returned else next(results) if is_jax_array(x) else x
            for i, x in enumerate(outputs)
        )
        return tree.unflatten(shape, filled)

    return call
