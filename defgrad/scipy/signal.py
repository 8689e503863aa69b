"""Overloads of `scipy.signal`."""
