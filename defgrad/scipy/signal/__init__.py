"""Overloads of `scipy.signal`: `convolution` for finite kernels, and `recursive` for IIR filters."""

from defgrad.scipy.signal import convolution, recursive
