"""What `jacobian(sparse=True)` and `sparsity` do. Importing this imports `scipy.sparse`."""

from __future__ import annotations

import os
from typing import Any

from scipy import sparse

from defgrad.compiler.sparsity.closure import TooDense
from defgrad.compiler.sparsity.jacobian import Derivative, SparseJacobian
from defgrad.compiler.transforms.differentiated import Differentiated
from defgrad.errors import OutOfMemoryError, ShapeError
from defgrad.grad.masks import Presence
from defgrad.ops.sparse.entries import Entries
from defgrad.ops.sparse.matrix import Sparse
from defgrad.source import Source
from defgrad.tracer.array import Array

#: What an entry takes at the peak: in the search, in the colouring, as an index and as a value.
_BYTES_PER_ENTRY = 100


def _memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):
        return 2**34


def _refusal(count: int, source: Source | None) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"This Jacobian is dense: it has about {count:.1e} entries to compute, which would not fit in "
        "memory. On this line, each element comes to depend on many of the input's. Give that value an "
        "unknown and an equation of its own, or work with products: `dg.jvp`, `dg.vjp` or `dg.hvp`.",
        source,
    )


def _pattern(f: Differentiated, outputs: list[Array]) -> tuple[Derivative, Any]:
    if any(n is not None for x in (*f.input_lengths, *f.value_lengths(outputs)) for n in x):
        raise ShapeError(
            "A sparse Jacobian needs fixed shapes, but a length here depends on the data. Keep all "
            "the elements, and neutralise the others with `dg.where`."
        )
    layouts = f.input_layout(Presence.DENSE), f.output_layout(Presence.DENSE)
    derivative = Derivative(f.graph, *(tuple(map(bool, x)) for x in layouts))
    try:
        return derivative, derivative.pattern(f.operands, _memory() // _BYTES_PER_ENTRY)
    except TooDense as error:
        raise _refusal(error.entries, error.source) from None


def pattern_of(f: Differentiated, outputs: list[Array]) -> Any:
    return _pattern(f, outputs)[1].copy()


def matrix_of(f: Differentiated, outputs: list[Array], mode: str) -> Sparse:
    jacobian = SparseJacobian(*_pattern(f, outputs), mode)
    if 16 * jacobian.cost > _memory():
        raise OutOfMemoryError(
            f"This sparse Jacobian takes {sum(jacobian.passes.counts)} passes, whose results would not "
            'fit in memory. Leave `mode` at "auto", so that a full row and a full column take one each.'
        )
    return Sparse(sparse.csr_array, Entries(jacobian.pattern, jacobian.entries(f.operands)))
