"""Overloads of `scipy.ndimage`."""
