"""`profile`, `flops` and the lines in StableHLO. Only shares far apart are compared, never times."""

import inspect
import math
import types

import jax
import numpy as np
import pytest

import defgrad as dg


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def by_line(profile, field="seconds"):
    return {(row.line, row.phase): getattr(row, field) for row in profile.rows}


def layers(w, x):
    for _ in range(40):
        x = x @ w
        x = x + 1
    return x[0, 0]


def two_loops(x, n):
    total = 0.0
    for _ in range(100):
        total += math.exp(-x[0] * total)
    while n > 0:
        n -= 1
        if total > 1e9:
            total = math.gamma(math.cos(math.tan(total)))
        total = math.sin(total) + x[1]
    return total


def test_a_loop_that_xla_runs():
    args = np.eye(256), np.ones((256, 256))
    profile = dg.grad(layers).profile(*args)
    assert {row.file for row in profile.rows} == {__file__}
    assert {(row.line, row.phase) for row in profile.rows[:3]} >= {
        (line_of(layers, "x @ w"), phase) for phase in ("forward", "backward")
    }
    tape = by_line(profile, "bytes")[line_of(layers, "for _"), "forward"]
    assert tape == pytest.approx(40 * args[1].nbytes, rel=0.1)


def test_a_native_kernel_is_sampled_by_loop_and_branch():
    seconds = by_line(dg.defn(two_loops).profile(np.array([0.5, 0.25]), 500_000))
    assert max(seconds, key=seconds.get) == (line_of(two_loops, "math.sin"), "forward")
    assert not seconds.get((line_of(two_loops, "math.gamma"), "forward"))


def test_the_table_and_the_page_show_the_code_as_text():
    profile = dg.defn(lambda x: np.sin(x) * len("<script>")).profile(np.ones(10))
    assert 'np.sin(x) * len("<script>")' in repr(profile)
    page = profile._repr_html_()
    assert "&lt;script&gt;" in page and "<script" not in page and "<lambda>" not in page
    assert profile.seconds == sum(row.seconds for row in profile.rows) > 0


def test_a_profile_changes_nothing(capsys):
    run = types.SimpleNamespace(w=np.ones(3), losses=[])

    @dg.defn(donate="x")
    def step(x):
        run.w -= 0.1 * x
        run.losses.append(run.w.sum())
        print(x)
        return 2 * x

    x = dg.defn(lambda x: x + 1)(np.ones(3))
    assert step.profile(x).rows
    assert (run.w.tolist(), run.losses, x.tolist()) == ([1, 1, 1], [], [2, 2, 2])
    assert capsys.readouterr().out == ""


def test_a_profile_outgrows_a_capacity_as_a_call_does():
    def halvings(x):
        seen = []
        while x > 1:
            seen.append(x := x * 0.999)
        return np.array(seen).sum()

    assert dg.defn(halvings).profile(1e6).rows


def test_what_cannot_be_profiled(tmp_path):
    with pytest.raises(dg.TraceError, match="needs arrays that have values"):
        dg.defn(dg.sin).profile(dg.Spec((2,), "float32"))
    with jax.profiler.trace(tmp_path), pytest.raises(dg.DeviceError, match="JAX's profiler"):
        dg.defn(dg.sin).profile(1.0)


def test_stablehlo_has_the_name_and_the_lines_of_each_function():
    def first(x):
        return np.sin(1.75 * x)

    def second(x):
        return np.sin(1.75 * x)

    for f in (first, second):
        text, place = dg.grad(f).compile(1.0).stablehlo(), f"test_profile.py:{line_of(f, 'sin')}"
        assert f"module @jit_grad_{f.__name__}" in text and f"/{place} backward/cos" in text
        assert "#loc" not in text and "defgrad" not in text


@pytest.mark.parametrize(("depth", "size"), [(8, 64), (40, 64), (40, 8)])
def test_flops_count_every_trip(depth, size):
    def f(x, w):
        for _ in range(depth):
            x = np.tanh(x @ w)
        return x

    spec = dg.Spec((size, size), "float32")
    assert dg.defn(f).compile(spec, spec).flops == depth * (2 * size + 1) * size**2


def test_flops_of_loops_whose_trips_depend_on_the_data():
    def unbounded(x):
        while x[0] < 1:
            x = x * x[1]
        return x

    def bounded(x):
        for _ in range(100):
            if x[0] >= 1:
                break
            x = x * x[1]
        return x

    flops = [dg.defn(f).compile(np.ones(1000)).flops for f in (unbounded, bounded)]
    assert flops == pytest.approx([1000, 100_000], rel=0.03)


def test_flops_of_convolutions_factorisations_and_jax_code():
    def flops(f, *shapes):
        return dg.defn(f).compile(*(dg.Spec(shape, "float32") for shape in shapes)).flops

    for native in (True, False):
        with dg.configure(native=native):
            assert flops(dg.nn.conv2d, (2, 16, 10, 10), (16, 16, 3, 3)) == 2 * 2 * 16 * 64 * 16 * 9
    assert flops(np.linalg.cholesky, (300, 300)) == pytest.approx(300**3 / 3, rel=0.1)
    assert flops(dg.from_jax(jax.numpy.matmul), (30, 30), (30, 30)) == 2 * 30**3
