"""Overloads of polynomial."""
