"""Ordinary NumPy programs from several fields. None of them knows of defgrad."""
