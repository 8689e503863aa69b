"""Overloads of `scipy.special`."""
