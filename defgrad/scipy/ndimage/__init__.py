"""Overloads of `scipy.ndimage`: linear `filters`, and `interpolation` with B-`splines`."""

from defgrad.scipy.ndimage import filters, interpolation
