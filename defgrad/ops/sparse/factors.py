"""Sparse linear systems, solved by SuperLU on the host.

A graph holds only numbers, so each solve is given the matrix again, and finds its factors in a cache.
That is how the backward pass, and every step of a loop, shares one factorisation.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from defgrad.ir import Type, prim
from defgrad.ir.expr import Opaque
from defgrad.ir.types import BOOL
from defgrad.ops.core import basic
from defgrad.ops.sparse.pattern import Pattern
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind_all

#: The cache keeps the two newest factors, and older ones up to so many bytes and so many matrices.
_MOST_BYTES, _MOST_MATRICES = 2**28, 256
#: SuperLU reserves room for this many entries of the factors for each of the matrix.
_RESERVED = 30


class _Factored(NamedTuple):
    data: NDArray[Any]
    #: `None` if the matrix is singular.
    factors: Any
    nbytes: int


#: By the solver's key and a checksum of the entries, least recently used first.
_cache: dict[object, _Factored] = {}
_lock = threading.Lock()


@functools.cache
def _keeper(process: int) -> ThreadPoolExecutor:
    """SciPy frees factors only on the thread that made them, and XLA calls us on any of its own."""
    return ThreadPoolExecutor(1, "defgrad-factors")


def _remember(key: object, factorise: Callable[[], _Factored]) -> _Factored:
    with _lock:
        sizes = [x.nbytes for x in _cache.values()]
        while len(sizes) > 1 and (len(sizes) >= _MOST_MATRICES or sum(sizes) > _MOST_BYTES):
            del _cache[next(iter(_cache))], sizes[0]
    new = factorise()
    with _lock:
        return _cache.setdefault(key, new)


def host_call(function: Any, key: object, results: list[Type], *operands: Array) -> list[Array]:
    """Call `function` with the operands as constants. Calls with equal keys are of one function."""
    attrs = {"fn": Opaque(function, repr(key)), "results": tuple(results), "lanes": ()}
    return bind_all(prim.callback, list(map(basic.stop_grad, operands)), attrs)


class SparseSolver:
    """Solves with square matrices of one pattern. `options` are those of `splu`."""

    def __init__(self, pattern: Pattern, **options: Any) -> None:
        self._pattern, self._options = pattern, options
        self._key = pattern, repr(options)

    @staticmethod
    def suited_to(pattern: Pattern, threshold: float = 0.1) -> SparseSolver:
        """A nearly symmetric pattern fills in far less if its pivots can stay on the diagonal.

        One does unless it is less than `threshold` times the largest in its column.
        """
        places = pattern.rows, pattern.columns
        matrix = sparse.csr_array((np.ones(len(pattern), bool), places), pattern.shape)
        if matrix.multiply(matrix.T).nnz < 0.8 * matrix.nnz or not matrix.diagonal().all():
            return SparseSolver(pattern)
        options = {"diag_pivot_thresh": threshold, "options": {"SymmetricMode": True}}
        return SparseSolver(pattern, permc_spec="MMD_AT_PLUS_A", relax=1, panel_size=4, **options)

    def _factorised(self, data: NDArray[Any]) -> _Factored:
        matrix = sparse.csc_array(
            (data, (self._pattern.rows, self._pattern.columns)), self._pattern.shape
        )
        try:
            factors = splu(matrix, **self._options) if np.isfinite(data).all() else None
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            factors = None
        entries = max(factors.nnz, _RESERVED * matrix.nnz) if factors else 0
        return _Factored(data.copy(), factors, data.nbytes + entries * (data.itemsize + 4))

    def _factors(self, data: NDArray[Any]) -> Any:
        key: object = self._key, data.dtype, data.sum().tobytes(), data[::3].sum().tobytes()
        while True:
            with _lock:
                if found := _cache.pop(key, None):
                    _cache[key] = found
            found = (
                found
                or _keeper(os.getpid())
                .submit(_remember, key, lambda: self._factorised(data))
                .result()
            )
            if np.array_equal(found.data, data, equal_nan=found.factors is None):
                return found.factors
            key = key, "another with that checksum"

    def solved(self, data: Array, b: Array, trans: str = "N") -> tuple[Array, Array]:
        """The solution, as a constant, and whether the matrix is regular. If not, that is NaN."""

        def solve(data: NDArray[Any], b: NDArray[Any]) -> list[Any]:
            if (factors := self._factors(data)) is None:
                return [np.nan, not np.isfinite(data).all()]
            if np.iscomplexobj(b) and not np.iscomplexobj(data):
                return [factors.solve(b.real, trans) + 1j * factors.solve(b.imag, trans), True]
            return [factors.solve(b, trans) if b.size else b, True]

        key = id(self._pattern), self._key[1], trans
        x, is_regular = host_call(solve, key, [b._type, Type((), BOOL)], data, b)
        return x, is_regular
