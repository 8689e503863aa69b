"""Functions that treat each position along the padded axes apart, and so can run on the data.

Each is declared with the axes that it does work along. Those must have known lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from defgrad.ops import names, nn
from defgrad.ops.core import basic, padded
from defgrad.ops.core.padded import Padded, is_padded, with_lengths
from defgrad.ops.lengths.rules import arguments, rule
from defgrad.ops.numpy import fft
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced

#: From a call's arguments by name, and the array's number of axes, to the axes that are worked on.
_Worked = Callable[[dict[str, Any], int], Iterable[int]]


def on_data(function: Any, name: str, worked: _Worked, args: Any, kwargs: Any) -> Any:
    """Call `function` on the data of its argument `name`. The padded axes keep their positions."""
    call = arguments(function, args, kwargs)
    x = call.arguments[name]
    if not isinstance(x, Padded) or any(
        is_padded(y) for k, y in call.arguments.items() if k != name
    ):
        return NotImplemented
    if any(is_traced(x.lengths[axis]) for axis in worked(call.arguments, x.ndim)):
        return NotImplemented
    call.arguments[name] = padded.filled(x, 0)
    traced = {axis: n for axis, n in enumerate(x.lengths) if is_traced(n)}

    def closed(y: Array) -> Array:
        return with_lengths(y, [traced.get(axis, size) for axis, size in enumerate(y.shape)])

    return tree.map(closed, function(*call.args, **call.kwargs))


def _declare(name: str, worked: _Worked, *functions: Any) -> None:
    rule(*functions)(lambda f, /, *args, **kwargs: on_data(f, name, worked, args, kwargs))


def _last(count: int) -> _Worked:
    return lambda given, ndim: range(max(ndim - count, 0), ndim)


def _normalised(given: dict[str, Any], ndim: int) -> Iterable[int]:
    return _last(len(basic.as_shape(given["normalized_shape"])))(given, ndim)


def _with_margins(given: dict[str, Any], ndim: int) -> Iterable[int]:
    return _last(names.size(given["pad"]) // 2)(given, ndim)


def _per_example(given: dict[str, Any], ndim: int) -> Iterable[int]:
    """Running statistics are averaged over the batch, and so rule out a padded one."""
    return range(0 if given["running_mean"] is not None else 1, ndim)


def _named(key: str) -> _Worked:
    return lambda given, ndim: basic.many_axes(given[key], ndim)


_declare("x", _last(0), names.digitize)
_declare("x", _named("axis"), fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft)
_declare(
    "x", _named("axes"), fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2, fft.fftshift, fft.ifftshift
)
_declare("tensor", _last(0), nn.one_hot)
_declare("input", _normalised, nn.layer_norm, nn.rms_norm)
_declare("input", lambda given, ndim: range(1, ndim), nn.group_norm, nn.unfold)
_declare("input", lambda given, ndim: range(ndim * given["scale_grad_by_freq"]), nn.embedding)
_declare("input", lambda given, ndim: range(2, ndim), nn.interpolate)
_declare("input", _with_margins, nn.pad)
_declare("input", _last(3), nn.pixel_shuffle, nn.pixel_unshuffle)
_declare("input", _named("axis"), nn.normalize)
_declare("input", _per_example, nn.instance_norm)
# The draws are counted through the channels of each example, so padded channels would shift them.
_declare("x", lambda given, ndim: range(1, min(ndim, 2)), nn.dropout2d)
for _count in (1, 2, 3):
    _pools = [getattr(nn, f"{name}_pool{_count}d") for name in ("max", "avg", "adaptive_avg")]
    _declare("input", _last(_count + 1), getattr(nn, f"conv_transpose{_count}d"))
    _declare("input", _last(_count), *_pools)
