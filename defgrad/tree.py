"""Containers of arrays: tuples, lists, dicts, named tuples, dataclasses, and JAX's pytrees."""

from defgrad.tracer.tree import flatten, leaves, map, unflatten

__all__ = ["flatten", "leaves", "map", "unflatten"]
