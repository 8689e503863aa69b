"""Containers of arrays: tuples, lists, dicts, named tuples, dataclasses, and registered classes."""

from defgrad.ops.interop.updates import update
from defgrad.tracer.tree import flatten, leaves, map, map_with_path, register, unflatten

__all__ = ["flatten", "leaves", "map", "map_with_path", "register", "unflatten", "update"]
