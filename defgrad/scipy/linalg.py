"""Overloads of `scipy.linalg`."""
