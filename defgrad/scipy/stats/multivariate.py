"""The distributions of vectors. Each class is the frozen one, and serves the plain calls too."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from defgrad import ops
from defgrad.errors import ShapeError
from defgrad.flow.overloads.registry import reaches_traced, register, when_traced
from defgrad.ops import exp, floor, isfinite, linalg, log, where
from defgrad.ops.core import basic
from defgrad.ops.core.constancy import stop_grad
from defgrad.ops.core.define import op
from defgrad.ops.core.effects import require, warn_unless
from defgrad.ops.special import digamma, entr, gammaln, xlogy
from defgrad.scipy.binding import COVERED
from defgrad.scipy.stats.discrete import Binomial
from defgrad.scipy.stats.family import LOG_ROOT_TWO_PI, constant_if_infinite
from defgrad.scipy.stats.frozen import FrozenDistribution, real
from defgrad.tracer.array import Array

#: Before 1.18, SciPy's `multinomial` replaces a last probability that does not complete the sum.
_COMPLETES_THE_SUM = np.lib.NumpyVersion(scipy.__version__) < "1.18.0rc1"


def _squeezed(x: Array) -> Array:
    """`squeeze`, which leaves an axis of traced length alone."""
    return ops.squeeze(x, [i for i, n in enumerate(x.shape) if isinstance(n, int) and n == 1])


def _null_space(cov: Array) -> tuple[Array, Array]:
    """The projector on the directions that SciPy takes to have no variance, and its threshold."""
    values, vectors = linalg.eigh(stop_grad(cov))
    rtol = ops.finfo(cov).eps * (1e6 if cov.itemsize == 8 else 1e3)
    cutoff = rtol * abs(values).max()
    message = "`cov` must be positive semidefinite, but it has the eigenvalue {}."
    require(values >= -cutoff, ValueError, message, values)
    projector = (vectors * (values <= cutoff)) @ vectors.T
    # Eigenvectors have no derivative where eigenvalues repeat, but the pseudo-inverse has one.
    turning = -cov @ linalg.pinv(cov, rtol=rtol, hermitian=True)
    return projector + where((values <= cutoff).any(), turning - stop_grad(turning), 0), cutoff


class MultivariateNormal(FrozenDistribution):
    #: With `allow_singular`, what `_null_space` gives.
    _null: Any
    _cutoff: Any
    _rank: Any
    #: Half the logarithm of the product of the eigenvalues that are not zero.
    _log_root: Any

    def __init__(self, mean: Any, cov: Any, allow_singular: Any = False) -> None:
        super().__init__(scipy.stats.multivariate_normal, mean, cov, allow_singular)
        if isinstance(cov, scipy.stats.Covariance):
            cov, allow_singular = cov.covariance, cov.rank < cov.shape[-1]
            self.args = mean, cov, bool(allow_singular)
            mean = ops.broadcast_to(real(0 if mean is None else mean), cov.shape[-1:])
        spread = real(1 if cov is None else cov)
        size = len(spread) if spread.ndim > 1 else 1
        centre = ops.zeros(size, spread.dtype) if mean is None else real(mean)
        if (size := centre.size) == 1 == spread.size:
            centre, spread = centre.reshape(1), spread.reshape(1)
        if centre.ndim != 1 or spread.shape not in ((), (size,), (size, size)):
            raise ShapeError(
                "`mean` must be a vector, and `cov` a number, a diagonal or a square matrix of its "
                f"size, but they have the shapes {centre.shape} and {spread.shape}."
            )
        require(isfinite(spread), ValueError, "`cov` has an infinity or a NaN, and must not.")
        self.mean = centre.copy()
        self._spread = ops.broadcast_to(spread, (size,) * max(spread.ndim, 1)).copy()
        self._null, self._cutoff, self._rank, self._log_root = None, None, float(size), 0.0
        matrix = self._spread
        if matrix.ndim == 2 or allow_singular:
            # SciPy reads only the lower triangle.
            matrix = where(ops.tri(size, dtype=bool), self.cov, self.cov.T)
        self._factorise(self._filled(matrix) if allow_singular else matrix)

    def _filled(self, cov: Array) -> Array:
        """`cov` with a variance in the directions where it has none, which the density then ignores."""
        self._null, self._cutoff = _null_space(cov)
        missing = ops.round(stop_grad(ops.trace(self._null)))
        level = stop_grad(where(self._cutoff > 0, abs(cov).max(), 1))
        self._rank, self._log_root = self.dim - missing, -missing * log(level) / 2
        return ops.add(cov, level * self._null)

    def _factorise(self, cov: Array) -> None:
        """The root is the Cholesky factor or, of a diagonal, the deviations."""
        self._root = linalg.cholesky(cov) if cov.ndim == 2 else ops.sqrt(cov)
        pivots = ops.diagonal(self._root) if cov.ndim == 2 else self._root
        message = "`cov` must be positive definite. If it is singular, pass `allow_singular=True`."
        # A pivot of a singular matrix may be a rounding error instead of zero.
        noise = self.dim * ops.finfo(cov).eps * ops.diagonal(cov) if cov.ndim == 2 else 0
        require(pivots**2 > noise, np.linalg.LinAlgError, message)
        self._log_root += log(pivots).sum()

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def cov(self) -> Array:
        return self._spread if self._spread.ndim == 2 else ops.diag(self._spread)

    @op
    def logpdf(self, x: Any) -> Array:
        points = real(x)
        offsets = (points[:, None] if points.ndim == 1 == self.dim else points) - self.mean
        if self._root.ndim == 1:
            squares = ((offsets / self._root) ** 2).sum(-1)
        else:
            rows = offsets if offsets.ndim == 2 else offsets.reshape(-1, self.dim)
            white = linalg.solve_triangular(self._root, rows.T, lower=True)
            squares = (white**2).sum(0)
            squares = squares if offsets.ndim == 2 else squares.reshape(offsets.shape[:-1])
        result = -squares / 2 - self._log_root - self._rank * LOG_ROOT_TWO_PI
        if self._null is not None:
            distance = linalg.norm(stop_grad(offsets @ self._null), axis=-1)
            is_off = (self._rank < self.dim) & (distance >= 1e3 * self._cutoff)
            result = where(is_off, -math.inf, result)
        return _squeezed(result)

    @op
    def pdf(self, x: Any) -> Array:
        return exp(constant_if_infinite(self.logpdf(x)))

    @op
    def entropy(self) -> Array:
        return real(self._rank * (LOG_ROOT_TWO_PI + 0.5) + self._log_root)


class Dirichlet(FrozenDistribution):
    def __init__(self, alpha: Any) -> None:
        super().__init__(scipy.stats.dirichlet, alpha)
        self.alpha = real(alpha)
        if self.alpha.ndim != 1:
            raise ShapeError(f"`alpha` must be a vector, but has the shape {self.alpha.shape}.")
        require(~(self.alpha <= 0), ValueError, "`alpha` must be positive, not {}.", self.alpha)

    def _log_norm(self) -> Array:
        return gammaln(self.alpha).sum() - gammaln(self.alpha.sum())

    @op
    def logpdf(self, x: Any) -> Array:
        """The components are along the first axis, and the last may be left out."""
        shares, size = real(x), len(self.alpha)
        if shares.ndim not in (1, 2) or len(shares) not in (size, size - 1):
            raise ShapeError(
                f"`x` must be a vector or a matrix of {size} or {size - 1} rows, to go with `alpha`, "
                f"but it has the shape {shares.shape}."
            )
        if len(shares) < size:
            shares = ops.concatenate([shares, 1 - shares.sum(0, keepdims=True)])
        alpha, total = self.alpha[:, None] if shares.ndim == 2 else self.alpha, shares.sum(0)
        message = "`x` must be between 0 and 1, and not 0 where `alpha < 1`, but it has {}."
        is_outside = (shares < 0) | (shares > 1) | ((shares == 0) & (alpha < 1))
        require(~is_outside, ValueError, message, shares)
        slack = max(1e-9, size * float(ops.finfo(basic.floating(x)[0]).eps))
        require(~(abs(total - 1) > slack), ValueError, "`x` must sum to 1, not {}.", total)
        return _squeezed(constant_if_infinite(xlogy(alpha - 1, shares).sum(0) - self._log_norm()))

    @op
    def pdf(self, x: Any) -> Array:
        return exp(self.logpdf(x))

    @op
    def mean(self) -> Array:
        return _squeezed(self.alpha / self.alpha.sum())

    @op
    def var(self) -> Array:
        total = self.alpha.sum()
        return _squeezed(self.alpha * (total - self.alpha) / (total**2 * (total + 1)))

    @op
    def cov(self) -> Array:
        mean = self.alpha / self.alpha.sum()
        return _squeezed((ops.diag(mean) - ops.outer(mean, mean)) / (self.alpha.sum() + 1))

    @op
    def entropy(self) -> Array:
        expected_logs = digamma(self.alpha) - digamma(self.alpha.sum())
        return self._log_norm() - ((self.alpha - 1) * expected_logs).sum()


class Multinomial(FrozenDistribution):
    def __init__(self, n: Any, p: Any) -> None:
        super().__init__(scipy.stats.multinomial, n, p)
        self.n, self.p = ops.trunc(real(n)), real(p)
        slack = 10 * ops.finfo(basic.floating(p)[0]).eps
        is_whole = ~(abs(1 - self.p.sum(-1)) > slack)
        if _COMPLETES_THE_SUM:
            message = "A row of `p` does not sum to 1, so its last element has been replaced."
            warn_unless(is_whole, FutureWarning, message)
            last = where(is_whole, self.p[..., -1], 1 - self.p[..., :-1].sum(-1))
            self.p = ops.concatenate([self.p[..., :-1], last[..., None]], -1)
        in_range = ~((self.p < 0) | (self.p > 1)).any(-1)
        self._valid = (self.n >= 0) & in_range & (is_whole | _COMPLETES_THE_SUM)

    @op
    def logpmf(self, x: Any) -> Array:
        counts = stop_grad(real(x))
        if counts.ndim == 0 or counts.shape[-1] != self.p.shape[-1]:
            raise ShapeError(
                f"The last axis of `x` must have a count for each of the {self.p.shape[-1]} "
                f"probabilities, but `x` has the shape {counts.shape}."
            )
        possible = ((counts >= 0) & (counts == floor(counts))).all(-1) & (counts.sum(-1) == self.n)
        result = gammaln(self.n + 1) + (xlogy(counts, self.p) - gammaln(counts + 1)).sum(-1)
        return where(
            self._valid, constant_if_infinite(where(possible, result, -math.inf)), math.nan
        )

    @op
    def pmf(self, x: Any) -> Array:
        return exp(self.logpmf(x))

    @op
    def mean(self) -> Array:
        return where(self._valid[..., None], self.n[..., None] * self.p, math.nan)

    @op
    def cov(self) -> Array:
        others = ops.eye(self.p.shape[-1], dtype=self.p.dtype) - self.p[..., None, :]
        return self.mean()[..., None] * others

    @op
    def entropy(self) -> Array:
        marginals = Binomial(self.n[..., None], self.p)
        terms = self.n[..., None] * entr(self.p) + marginals.expectation(lambda k: gammaln(k + 1))
        return where(self._valid, terms.sum(-1) - gammaln(self.n + 1), math.nan)


def _overload(
    name: str,
    kind: Callable[..., FrozenDistribution],
    parameters: Callable[[Any], Any],
    *example: Any,
) -> None:
    """`parameters` gives those of one of SciPy's frozen distributions. `example` makes such a one."""
    dist, ours = getattr(scipy.stats, name), inspect.signature(kind).parameters
    frozen_class = type(dist(*example))
    COVERED.append(f"scipy.stats.{name}")

    def plain(method: str) -> Callable[..., Any]:
        signature = inspect.signature(getattr(type(dist), method))

        def call(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            frozen = kind(**{key: x for key, x in given.arguments.items() if key in ours})
            points = [given.arguments["x"]] if "x" in given.arguments else []
            return frozen if method == "__call__" else getattr(frozen, method)(*points)

        return call

    def of_frozen(method: str) -> Callable[..., Any]:
        return lambda frozen, x: getattr(kind(*parameters(frozen)), method)(x)

    methods = [key for key, x in vars(kind).items() if key[0] != "_" and callable(x)]
    for method in ["__call__", *methods]:
        theirs = getattr(type(dist), method)
        register(theirs, when_traced(theirs, plain(method), reaches_traced))
        if "x" in inspect.signature(theirs).parameters:
            theirs = getattr(frozen_class, method)
            register(theirs, when_traced(theirs, of_frozen(method), reaches_traced))


_overload(
    "multivariate_normal", MultivariateNormal, lambda frozen: (frozen.mean, frozen.cov_object)
)
_overload("dirichlet", Dirichlet, lambda frozen: (frozen.alpha,), [1, 1])
_overload("multinomial", Multinomial, lambda frozen: (frozen.n, frozen.p), 1, [1])
