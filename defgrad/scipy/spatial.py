"""Overloads of `scipy.spatial`."""
