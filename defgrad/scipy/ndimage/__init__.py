"""Overloads of `scipy.ndimage`: `filters`, `gaussian` ones, and `interpolation` with B-`splines`."""

from defgrad.scipy.ndimage import filters, gaussian, interpolation
