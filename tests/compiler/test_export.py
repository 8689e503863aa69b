import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

import defgrad as dg

VECTOR = dg.Spec((3,), "float32")
ONLY_JAX = """
import sys, jax, jax.export, numpy as np
exported = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
print(exported.call({"x": np.full(3, 2, "float32")})["x"].tolist(), "defgrad" in sys.modules)
"""


@dataclasses.dataclass
class Params:
    x: object


def test_a_serialised_gradient_runs_with_only_jax(tmp_path):
    weights = np.array([1, 2, 3], "float32")

    def f(p):
        a = p.x
        while a[0] < 10:
            a = a * p.x
        return a @ weights

    exported = dg.export(dg.grad(f), Params(VECTOR), platforms=("cpu", "cuda", "rocm", "tpu"))
    (tmp_path / "f").write_bytes(exported.serialize())
    printed = subprocess.check_output([sys.executable, "-c", ONLY_JAX, tmp_path / "f"], text=True)
    assert printed.strip() == "[32.0, 64.0, 96.0] False"


def test_what_was_compiled_in_leaves_the_signature():
    exported = dg.export(lambda x, n, mode: x[:n] if mode == "head" else x, VECTOR, 2, "head")
    assert exported.call(np.arange(3, dtype="float32")).tolist() == [0, 1]
    batch = np.ones(3, "float32")
    assert dg.export(dg.grad(lambda x: dg.dot(x, batch)), VECTOR).call(batch).tolist() == [1, 1, 1]


def test_a_failed_check_spoils_the_results():
    exported = dg.export(lambda x, i: (x[i], i), VECTOR, dg.Spec((), "int32"))
    x = np.arange(3, dtype="float32")
    assert exported.call(x, np.int32(2)) == (2, 2)
    value, index = exported.call(x, np.int32(3))
    assert np.isnan(value)
    assert index == 2**31 - 1


def test_refusals():
    with pytest.raises(dg.DeviceError, match=r"(?s)calls back into Python.*test_export"):
        dg.export(lambda x: dg.print_value(x), VECTOR)
    with pytest.raises(ValueError, match="platforms"):
        dg.export(dg.sin, VECTOR, platforms=["metal"])
    with pytest.raises(dg.GradError, match="Export `dg"):
        jax.grad(dg.export(lambda x: dg.stop_grad(x).sum(), VECTOR).call)(np.ones(3, "float32"))
