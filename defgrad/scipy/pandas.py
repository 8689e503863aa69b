"""Overloads of pandas."""
