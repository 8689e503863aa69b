"""Lowering of convolutions."""

from __future__ import annotations

from typing import Any

from jax import lax

from defgrad.ir import Type, prim
from defgrad.ir.slide import Slides
from defgrad.lowering.emit import Value, lowers


@lowers(prim.conv)
def _conv(x: Value, kernel: Value, **attrs: Any) -> Value:
    axes: prim.ConvAxes = attrs["axes"]
    slides: Slides = attrs["slides"]
    result = prim.conv.infer(Type(x.shape, x.dtype), Type(kernel.shape, x.dtype), **attrs)
    if 0 in (x.size, kernel.size, result.size):
        return lax.full(result.shape, 0, x.dtype)
    return lax.conv_general_dilated(
        x,
        kernel,
        [slide.stride for slide in slides],
        [(slide.low, slide.high) for slide in slides],
        [slide.spacing for slide in slides],
        [slide.dilation for slide in slides],
        lax.ConvDimensionNumbers(*axes),
        attrs["feature_groups"],
        attrs["batch_groups"],
    )
