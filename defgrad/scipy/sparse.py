"""Overloads of `scipy.sparse`."""
