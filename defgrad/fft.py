"""Discrete Fourier transforms."""

from defgrad.ops.fft import *
