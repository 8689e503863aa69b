"""Overloads of numpy."""
