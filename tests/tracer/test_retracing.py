"""Tracing starts again only for a reason, and a result depends on the program and its inputs alone."""

import functools
import logging
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import defgrad as dg
from tests.oracle import assert_same_values


def _fills(x, n):
    out = np.zeros(n)
    for i, item in enumerate(x):
        out[i] = item * x[:i].sum()
    return out


def test_each_reason_is_logged_remembered_and_freed(caplog):
    f = dg.defn(_fills)

    def reasons():
        caplog.clear()
        with dg.configure(log="trace"), caplog.at_level(logging.INFO):
            np.testing.assert_allclose(f(np.arange(3.0), f.cache_info().traces + 3)[:3], [0, 0, 2])
        return [message for message in caplog.messages if " again: " in message]

    first = reasons()
    assert "the value of `n` is needed (test_retracing.py:" in first[0]
    assert any("a NumPy array gets traced data" in message for message in first)
    assert reasons() == []
    dg.clear_caches()
    assert reasons() == first


@pytest.mark.parametrize("typo", [lambda x: np.sinn(x), lambda x: x + missing])  # noqa: F821
@pytest.mark.parametrize("over", ["arrays", "ranges"])
def test_a_typo_in_nested_loops_is_reported_after_few_runs(typo, over):
    runs = iter(range(100))

    def f(x, n):
        for _ in x if over == "arrays" else range(n):
            for _ in x if over == "arrays" else range(n):
                for _ in x if over == "arrays" else range(n):
                    for _ in x if over == "arrays" else range(n):
                        runs.__next__()
                        x = typo(x)
        return x

    with pytest.raises((AttributeError, NameError)):
        dg.defn(f)(np.ones(5), 5)
    assert next(runs) <= 3


def test_only_the_loop_whose_counter_is_needed_is_unrolled():
    def f(x):
        total = 0.0
        for i, _ in enumerate(x[:3]):
            for y in x:
                total += y * [np.sin, np.cos, np.exp][i](y)
        return total

    graph = assert_same_values(f, np.arange(20.0) / 20).trace(np.ones(20))._graph
    assert [node.op.name for node in graph.nodes if node.op.control] == ["scan"] * 3


TABLE = np.zeros(3)


@functools.cache
def _cached():
    return np.zeros(3)


class _Holder:
    def __init__(self):
        self.items = {}
        exec("self.items['a'] = np.zeros(3)")


@pytest.mark.parametrize(
    "fetch", [lambda: np.asarray(TABLE), lambda: TABLE.reshape(3), lambda: (lambda: TABLE)()]
)
def test_a_captured_array_is_written_however_it_is_reached(fetch):
    def f(x):
        fetch()[0] = x
        return TABLE.sum()

    TABLE[:] = 1
    assert dg.defn(f)(5.0) == 7 and TABLE.tolist() == [5, 1, 1]


@pytest.mark.parametrize(
    "fetch", [lambda: _cached(), lambda: _Holder().items["a"], lambda: _Holder().items.get("a")]
)
def test_an_array_that_something_else_holds_is_not_replaced(fetch):
    def f(x):
        fetch()[0] = x
        return x

    with pytest.raises(dg.TraceError, match="not made by the traced code"):
        dg.defn(f)(1.0)
    assert not _cached().any()


PROGRAM = """
    import numpy as np
    import defgrad as dg

    def blank(n):
        made = np.zeros(n)
        return made

    def f(x):
        out, (grid, _) = blank(3), np.meshgrid([1.0, 2.0], [3.0])
        for i in range(3):
            if x > i:
                out[i] = grid[0, 0] = x * x
        return out.sum() + grid.sum()

    with dg.configure(default_float="float32"):
        assert dg.zeros(1).dtype == np.float32
    assert dg.zeros(1).dtype == np.float64
    assert float(dg.grad(f)(1.5)) == 9
    step = dg.defn(lambda x: x + 1, donate="x")
    x = step(np.zeros(10_000))
    address = x._value.unsafe_buffer_pointer()
    assert step(x)._value.unsafe_buffer_pointer() == address
    print("all is well")
"""
HOARDER = """
    import runpy, sys
    kept = []
    def hoard(frame, event, value):
        if "defgrad" in frame.f_code.co_filename or "program" in frame.f_code.co_filename:
            kept.append((dict(frame.f_locals), value))
            return hoard
    import defgrad
    sys.settrace(hoard)
    runpy.run_path("program.py")
"""


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "pdb", *(f"-c{x}" for x in ("tbreak 7", "c", "return", "c", "quit")), "program.py"],
        ["-m", "coverage", "run", "program.py"],
        ["hoarder.py"],
    ],
    ids=["pdb", "coverage", "a tracer that keeps every value"],
)
def test_under_a_debugger(command, tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "hoarder.py").write_text(textwrap.dedent(HOARDER))
    done = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert "all is well" in done.stdout, done.stdout + done.stderr


def test_the_recursion_limit_is_left_alone():
    def depth(x, n):
        return (x, sys.getrecursionlimit()) if n == 0 else depth(x if x > 0 else -x, n - 1)

    x, limit = dg.defn(depth, static="n")(-1.0, 400)
    assert (float(x), int(limit)) == (1, sys.getrecursionlimit())
