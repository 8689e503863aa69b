"""A solution as a function of time: one polynomial for each step."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

from defgrad.errors import ShapeError
from defgrad.ops import clip, searchsorted, where
from defgrad.ops.core import basic
from defgrad.ops.core.padded import data_of, lengths_of, with_lengths
from defgrad.tracer.array import Array


def evaluated(bounds: Array, polynomial: Array, t: Array) -> Array:
    """The value of one piece, or of a stack of them at as many times."""
    length = bounds[..., 1] - bounds[..., 0]
    share = where(length == 0, 1, (t - bounds[..., 0]) / length)[..., None]
    terms = [polynomial[..., i, :] for i in reversed(range(polynomial.shape[-2]))]
    return functools.reduce(lambda total, term: total * share + term, terms)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OdeSolution:
    """What `solve_ivp` gives as `sol`. Call it with a time, or a vector of them."""

    #: For each piece, its start and end, and its coefficients. Only the first `n_segments` count.
    bounds: Array
    polynomials: Array
    n_segments: Array
    #: Where the solution ends, which after an event is within the last piece.
    end: Array
    #: Makes a real vector a state.
    unpacked: Any

    def _reaches(self) -> object:
        return self.bounds, self.polynomials

    @property
    def ts(self) -> Array:
        places = basic.iota((len(self.bounds),), 0)
        times = where(places < self.n_segments, self.bounds[:, 0], self.end)
        return with_lengths(times, [self.n_segments + 1])

    @property
    def t_min(self) -> Array:
        return where(self.end < self.bounds[0, 0], self.end, self.bounds[0, 0])

    @property
    def t_max(self) -> Array:
        return where(self.end < self.bounds[0, 0], self.bounds[0, 0], self.end)

    def rows(self, t: Array) -> Array:
        """The real vectors at the times `t`."""
        direction = where(self.bounds[0, 1] < self.bounds[0, 0], -1, 1)
        is_piece = basic.iota((len(self.bounds),), 0) < self.n_segments
        ends = where(is_piece, self.bounds[:, 1] * direction, math.inf)
        index = clip(searchsorted(ends, t * direction), 0, clip(self.n_segments - 1, 0))
        return evaluated(
            basic.rows_at(self.bounds, index), basic.rows_at(self.polynomials, index), t
        )

    def __call__(self, t: Any) -> Array:
        times = basic.cast(data_of(t), self.end.dtype)
        if times.ndim > 1:
            raise ShapeError(f"A solution takes a time or a vector of them, not {times._type}.")
        y = self.unpacked(self.rows(basic.flat(times)))
        return with_lengths(y.T, [y.shape[1], *lengths_of(t)]) if times.ndim else y[0]
