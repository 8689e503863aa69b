"""Overloads of `scipy.interpolate`."""
