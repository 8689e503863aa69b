import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import defgrad as dg
from defgrad.compiler.cache import disk

SCRIPT = """
import numpy as np, defgrad as dg
grown = lambda x: dg.while_loop(lambda a: a[0] < 9, lambda a: a @ x, x[0])
f = dg.grad(lambda x: dg.linalg.solve(x, grown(x)).sum())
print(f(2 * np.eye(2)).sum().round(6), f.cache_info().compiles)
"""


@pytest.fixture
def folder(tmp_path):
    with dg.configure(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"


def compilations(k=3):
    """Call a function as a new process would."""
    dg.clear_caches()
    f = dg.defn(lambda x, i: x[i] * k)
    assert f(np.arange(3.0), 2) == 2 * k
    with pytest.raises(IndexError, match="index 7"):
        f(np.arange(3.0), 7)
    return f.cache_info().compiles


def test_two_processes_at_once_and_then_none_compiles(tmp_path):
    options = {
        "env": os.environ | {"DEFGRAD_CACHE_DIR": str(tmp_path)},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    racing = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(2)]
    values = [process.communicate()[0].split()[0] for process in racing]
    assert values == ["24.0", "24.0"]
    assert subprocess.run([sys.executable, "-c", SCRIPT], **options).stdout.split() == ["24.0", "0"]


def test_the_key_covers_the_graph_the_options_and_the_processor(folder, monkeypatch):
    assert [compilations(), compilations(), compilations(4)] == [1, 0, 1]
    with dg.configure(loop_memory="1M"):
        assert compilations() == 1
    monkeypatch.setattr(disk, "_environment", lambda: "another processor")
    assert compilations() == 1


@pytest.mark.parametrize(
    ("name", "value"), [("jax_disable_most_optimizations", True), ("jax_optimization_level", "O0")]
)
def test_the_key_covers_jaxs_compile_options(folder, name, value):
    before = jax.config.values[name]
    assert compilations() == 1
    jax.config.update(name, value)
    try:
        assert compilations() == 1
    finally:
        jax.config.update(name, before)
    with jax.enable_x64(True):
        assert compilations() == 0


def test_jax_code_is_known_by_what_it_lowers_to(folder):
    def compiled(table, change=lambda x: x):
        dg.clear_caches()
        scaled = dg.from_jax(lambda x: change(jax.jit(lambda x: x * table)(x)).sum())
        f = dg.grad(lambda x: dg.cond(x[0] > 0, scaled, dg.sum, x))
        assert np.array_equal(f(np.ones(5000)), table)
        return f.cache_info().compiles

    table = np.arange(5000.0)
    assert [compiled(table), compiled(table), compiled(np.where(table == 2500, 0, table))] == [
        1,
        0,
        1,
    ]
    entries = len(list(folder.iterdir()))
    compiled(table, lambda x: (jax.debug.callback(lambda _: None, x), x)[1])
    assert len(list(folder.iterdir())) == entries


def test_the_key_covers_the_code_of_the_whole_package(monkeypatch):
    before, read = disk._environment(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda x: read(x) + b"#" * (x.name == "emit.py"))
    assert disk._environment.__wrapped__() != before


def test_a_damaged_entry_costs_a_compilation(folder):
    compilations()
    (entry,) = folder.iterdir()
    data = entry.read_bytes()
    for damaged in (b"", data[:-9], data[:99] + bytes([data[99] ^ 1]) + data[100:]):
        entry.write_bytes(damaged)
        assert [compilations(), compilations()] == [1, 0]


def test_nothing_is_loaded_from_where_others_can_write(folder):
    compilations()
    folder.chmod(0o777)
    assert compilations() == 1
    folder.chmod(0o700)
    next(folder.iterdir()).chmod(0o666)
    assert compilations() == 1


def test_a_folder_that_cannot_be_written_costs_a_compilation(folder, monkeypatch):
    def read_only(*args, **kwargs):
        raise PermissionError("Read-only file system")

    monkeypatch.setattr(os, "replace", read_only)
    assert [compilations(), compilations(), list(folder.iterdir())] == [1, 1, []]
    (folder / "file").touch()
    with dg.configure(cache_dir=folder / "file" / "cache"):
        assert compilations() == 1


def test_its_size_is_bounded(folder, monkeypatch):
    compilations()
    monkeypatch.setattr(disk, "MOST_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    for k in (4, 5, 6):
        compilations(k)
    assert len(list(folder.iterdir())) == 2
    assert compilations(6) == 0
