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


def _name(item, modules):
    own = getattr(item, "__name__", "")
    homes = [f"{key}.{own}" for key, module in modules.items() if vars(module).get(own) is item]
    return item if isinstance(item, str) else homes[0] if homes else public_name(item)


def updated_page():
    modules = {f"scipy.{name}": importlib.import_module(f"scipy.{name}") for name in _MODULES}
    registry.load_pending()
    names = collections.defaultdict(set)
    for whole in (_name(item, modules) for item in COVERED):
        if home := max((x for x in modules if whole.startswith(f"{x}.")), key=len, default=None):
            names[home].add("`" + whole.removeprefix(f"{home}.").partition(".")[0] + "`")
    rows = [f"| `{x}` | {', '.join(sorted(names[x], key=str.lower))} |\n" for x in modules]
    return _TABLE.sub("| Module | Covered |\n| --- | --- |\n" + "".join(rows), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(updated_page())
