"""How a window, or a convolution's kernel, moves along one axis."""

from __future__ import annotations

import math
from typing import NamedTuple


class Slide(NamedTuple):
    """The input is spaced out and then padded. Tap `k` of window `i` is then its element
    `i * stride + k * dilation`."""

    size: int
    stride: int = 1
    #: The padding at each end. A negative one crops.
    low: int = 0
    high: int = 0
    #: The distance between taps.
    dilation: int = 1
    #: The distance between the input's elements. What lies between them is padding.
    spacing: int = 1

    @property
    def span(self) -> int:
        """The length from the first tap to the last."""
        return (self.size - 1) * self.dilation + 1 if self.size else 0

    @property
    def widths(self) -> tuple[int, int, int]:
        """The spacing and the padding, as `pad` takes them."""
        return self.low, self.high, self.spacing - 1

    def padded(self, length: int) -> int:
        """The length of an input once it is spaced out and padded."""
        return self.low + max((length - 1) * self.spacing + 1, 0) + self.high

    def windows(self, length: int) -> int:
        """The number of windows over an input of that length."""
        room = self.padded(length)
        return (room - self.span) // self.stride + 1 if room >= max(self.span, 1) else 0

    def fitted(self, length: int, count: int) -> Slide:
        """The slide whose padding ends just where window number `count` does."""
        excess = self.padded(length) - (count - 1) * self.stride - self.span
        return self._replace(high=self.high - excess)

    def unpadded(self) -> Slide:
        """The same windows, over an input that is already spaced out and padded."""
        return Slide(self.size, self.stride, dilation=self.dilation)

    def transposed(self, length: int) -> Slide:
        """The slide over the windows that finds, for each element, the windows that hold it.

        Its taps come in reverse order.
        """
        low = self.span - 1 - self.low
        back = Slide(self.size, self.spacing, low, 0, self.dilation, self.stride)
        return back.fitted(self.windows(length), length)

    def exchanged(self, length: int) -> Slide:
        """The slide whose window `k` holds tap `k` of each of this one's windows."""
        across = self._replace(
            size=self.windows(length), stride=self.dilation, dilation=self.stride
        )
        return across.fitted(length, self.size)

    def phases(self, length: int) -> list[tuple[range, Slide]]:
        """Sort the windows, whose stride is 1, by their number modulo the spacing.

        For each class: the taps that meet the input rather than the gaps in it, and their slide over
        the input without gaps. All classes get the same number of windows, so some may get a spare.
        """
        rounds = -(-self.windows(length) // self.spacing)
        shared = math.gcd(self.spacing, self.dilation)
        phases = []
        for start in range(-self.low, self.spacing - self.low):
            meeting = (
                k for k in range(self.size) if (start + k * self.dilation) % self.spacing == 0
            )
            taps = range(next(meeting, self.size), self.size, self.spacing // shared)
            low = -((start + taps.start * self.dilation) // self.spacing)
            dense = Slide(max(len(taps), 1), 1, low, 0, self.dilation // shared)
            phases.append((taps, dense.fitted(length, rounds)))
        return phases

    def __repr__(self) -> str:
        defaults = self._field_defaults
        given = [f"{name}={x}" for name, x in self._asdict().items() if x != defaults.get(name)]
        return f"Slide({', '.join(given)})"


Slides = tuple[Slide, ...]
