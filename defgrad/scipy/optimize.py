"""Overloads of `scipy.optimize`."""
