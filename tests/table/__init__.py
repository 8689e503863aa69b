"""The one table of ops. Each module here has `ROWS`, and `tests/test_table.py` runs them all."""

import importlib
import pkgutil


def all_rows():
    modules = [m.name for m in pkgutil.iter_modules(__path__) if m.name != "row"]
    rows = [row for name in modules for row in importlib.import_module(f"{__name__}.{name}").ROWS]
    names = [row.name for row in rows]
    assert len(set(names)) == len(names), sorted(n for n in names if names.count(n) > 1)
    return rows
