"""Overloads of `scipy.sparse.linalg`."""
