"""Every Python example in the manual runs, and the reference is complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import defgrad as dg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(examples(page)))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["", "linalg", "fft", "special", "random", "nn", "tree"])
def test_the_reference_has_every_public_name_and_each_has_a_docstring(name):
    module = getattr(dg, name) if name else dg
    listed = set(
        re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/api.md").read_text())))
    )
    assert set(module.__all__) - listed == set()
    assert [x for x in module.__all__ if callable(f := getattr(module, x)) and not f.__doc__] == []
