"""Overloads of `scipy.fft`."""
