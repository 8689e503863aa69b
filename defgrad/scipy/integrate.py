"""Overloads of `scipy.integrate`."""
