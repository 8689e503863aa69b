"""`python -m tests.scipy.listing` writes the list in `docs/scipy.md`, from the registry."""

import collections
import importlib
import re
from pathlib import Path

from defgrad.flow.overloads import registry
from defgrad.scipy.binding import COVERED
from defgrad.tracer.concreteness import public_name

PAGE = Path(__file__).parents[2] / "docs" / "scipy.md"
_TABLE = re.compile(r"^\| Module \| Covered \|\n(\|.*\n)*", re.MULTILINE)
_MODULES = ("fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse")
_MODULES += ("sparse.linalg", "spatial.distance", "special", "stats")


def updated_page():
    modules = {f"scipy.{name}": importlib.import_module(f"scipy.{name}") for name in _MODULES}
    registry.load_pending()
    names = collections.defaultdict(set)
    for item in COVERED:
        homes = [
            key for key, x in modules.items() if vars(x).get(getattr(item, "__name__", "")) is item
        ]
        whole = (
            item
            if isinstance(item, str)
            else f"{homes[0]}.{item.__name__}"
            if homes
            else public_name(item)
        )
        if home := max((x for x in modules if whole.startswith(f"{x}.")), key=len, default=None):
            names[home].add(whole.removeprefix(f"{home}.").partition(".")[0])
    rows = [
        f"| `{x}` | {', '.join(f'`{y}`' for y in sorted(names[x], key=str.lower))} |\n"
        for x in modules
    ]
    return _TABLE.sub("| Module | Covered |\n| --- | --- |\n" + "".join(rows), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(updated_page())
