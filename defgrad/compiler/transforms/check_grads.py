"""`check_grads`: both modes of differentiation against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from defgrad.compiler.function import defn
from defgrad.compiler.transforms.derivatives import jvp, vjp
from defgrad.compiler.transforms.differentiated import is_differentiable
from defgrad.errors import ArgumentError, CheckError
from defgrad.flow.calls import converted
from defgrad.ir.types import is_complex
from defgrad.ops.core import basic
from defgrad.tracer import tree

_Flat = Callable[..., list[Any]]
_Arrays = list[NDArray[Any]]


def _numpy(values: Sequence[Any]) -> _Arrays:
    return [np.asarray(x) for x in values]


def _random_like(values: _Arrays, rng: np.random.Generator) -> _Arrays:
    def draw(x: NDArray[Any]) -> NDArray[Any]:
        real, imag = rng.standard_normal((2, *x.shape))
        return np.asarray(real + 1j * imag if is_complex(x.dtype) else real).astype(x.dtype)

    return [draw(x) for x in values]


def _joined(values: Sequence[Any]) -> NDArray[Any]:
    return np.concatenate(
        [np.zeros(0, complex), *(np.ravel(np.asarray(x)).astype(complex) for x in values)]
    )


def _check(
    f: _Flat,
    point: _Arrays,
    order: int,
    modes: Sequence[str],
    path: str,
    rng: np.random.Generator,
    tolerance: float | None,
) -> None:
    compiled = defn(f, mutates=())
    value = _numpy(compiled(*point))
    precision = max(float(ml_dtypes.finfo(x.dtype).eps) for x in point + value)
    step, allowed = precision ** (1 / 3), tolerance or 30 * precision ** (1 / 2)
    direction, weights = _random_like(point, rng), _random_like(value, rng)
    # A step in proportion to each element suits parameters of very different sizes.
    direction = [
        (v * np.where(x == 0, 1, np.maximum(abs(x), 1e-2))).astype(x.dtype)
        for x, v in zip(point, direction, strict=True)
    ]

    def moved(by: float) -> NDArray[Any]:
        return _joined(
            compiled(*((x + by * v).astype(x.dtype) for x, v in zip(point, direction, strict=True)))
        )

    numeric = (moved(step) - moved(-step)) / (2 * step)
    rounding = 10 * precision / step * abs(_joined(value))

    def compare(mode: str, ours: Any, expected: Any, slack: Any) -> None:
        error = np.atleast_1d(abs(ours - expected) - slack)
        if not (error <= 0).all():
            worst = np.argmax(np.where(np.isnan(error), np.inf, error))
            got, wanted = (np.real_if_close(np.atleast_1d(x)[worst]) for x in (ours, expected))
            raise CheckError(
                f"The derivative by {mode} mode{path} is {got:.8g} in a random direction, but "
                f"finite differences give {wanted:.8g}."
            )

    def forward(*xs: Any) -> list[Any]:
        return jvp(f, xs, direction)[1]  # type: ignore[no-any-return]

    def reverse(*xs: Any) -> list[Any]:
        return list(vjp(f, *xs)[1](weights))

    for mode in modes:
        if mode == "forward":
            scale = abs(numeric) + np.max(abs(numeric), initial=0)
            compare(mode, _joined(forward(*point)), numeric, allowed * scale + rounding)
        else:
            terms = _joined(reverse(*point)).conj() * _joined(direction)
            expected = _joined(weights).conj() * numeric
            slack = allowed * abs(expected).sum() + (abs(_joined(weights)) * rounding).sum()
            compare(mode, terms.sum().real, expected.sum().real, slack)
        if order > 1:
            inner = forward if mode == "forward" else reverse
            _check(inner, point, order - 1, modes, f" of {mode} mode{path}", rng, tolerance)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] = ("forward", "reverse"),
    rtol: float | None = None,
) -> None:
    """Compare the derivatives of `f` at `args`, up to `order`, with finite differences.

    Every nesting of `modes` is tried, in a seeded random direction. A mismatch raises
    `AssertionError`. The default `rtol` is 4e-7 in float64 and 0.01 in float32.

    >>> dg.check_grads(lambda x: dg.sin(x) * x, (0.5,))
    """
    if not isinstance(args, tuple | list) or order < 1 or not set(modes) <= {"forward", "reverse"}:
        raise ArgumentError(
            'Call it as `check_grads(f, (x, y), order=2, modes=("forward", "reverse"))`.'
        )
    leaves, structure = tree.flatten(tuple(args))
    floats = [i for i, leaf in enumerate(leaves) if is_differentiable(leaf)]
    if not floats:
        raise ArgumentError("`check_grads` has nothing to check: no argument holds floats.")

    def flat(*values: Any) -> list[Any]:
        given = dict(zip(floats, values, strict=True))
        result = converted(f)(
            *tree.unflatten(structure, [given.get(i, x) for i, x in enumerate(leaves)])
        )
        return [basic.operand(x) for x in tree.leaves(result) if is_differentiable(x)]

    point = _numpy([basic.operand(leaves[i]) for i in floats])
    _check(flat, point, order, modes, "", np.random.default_rng(0), rtol)
