"""The filters of interpolation: the weight of an element at a distance, within the filter's radius.

The cubic is that of Keys, "Cubic convolution interpolation for digital image processing" (1981).
Its two pieces also serve traced distances.
"""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from defgrad.tracer.array import Array

_Distance = TypeVar("_Distance", Array, NDArray[Any])

#: The cubic's slope at a distance of 1, as in PyTorch and OpenCV.
_SLOPE = -0.75


def inner_cubic(distance: _Distance, slope: float = _SLOPE) -> _Distance:
    """From a distance of 0 to 1."""
    weight: _Distance = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return weight


def outer_cubic(distance: _Distance, slope: float = _SLOPE) -> _Distance:
    """From a distance of 1 to 2."""
    weight: _Distance = slope * (distance - 1) * (distance - 2) * (distance - 2)
    return weight


def cubic(distance: NDArray[Any], slope: float = _SLOPE) -> NDArray[Any]:
    return np.where(distance < 1, inner_cubic(distance, slope), outer_cubic(distance, slope))


def triangle(distance: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 - distance)


def lanczos(distance: NDArray[Any]) -> NDArray[Any]:
    """With three lobes. At a whole distance `sinc` is only nearly zero, which would pass a NaN on."""
    lobes = np.sinc(distance) * np.sinc(distance / 3)
    return np.asarray(np.where(distance % 1 == 0, distance == 0, lobes))
