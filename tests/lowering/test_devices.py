import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import defgrad as dg
from tests.lowering.one_process import loss, problem

HERE = Path(__file__).parent


def python(*args, **variables):
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *args], env=environment, **pipes)


def output_of(process, timeout=240):
    try:
        return process.communicate(timeout=timeout)
    finally:
        process.kill()


def test_on_four_devices():
    flags = "--xla_force_host_platform_device_count=4"
    process = python(
        "-m", "pytest", "-q", HERE / "on_four_devices.py", XLA_FLAGS=flags, JAX_PLATFORMS="cpu"
    )
    printed = output_of(process)
    assert process.returncode == 0, printed[0]


def job(*fates):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    script = HERE / "one_process.py"
    return [
        python(script, coordinator, str(i), fate, JAX_PLATFORMS="cpu")
        for i, fate in enumerate(fates)
    ]


def test_two_processes_get_the_gradient_of_the_whole_batch():
    w, x = problem()
    for process in job("lives", "lives"):
        printed, errors = output_of(process)
        assert process.returncode == 0, errors
        np.testing.assert_allclose(json.loads(printed.splitlines()[-1]), dg.grad(loss)(2 * w, x))


def test_when_one_process_dies_the_other_ends_with_an_error():
    survivor, other = job("lives", "dies")
    output_of(other)
    errors = output_of(survivor)[1]
    assert survivor.returncode != 0
    assert "DeviceError: Another process" in errors


def test_an_absent_device_names_the_way_to_get_it():
    if dg.devices()[0].platform == "tpu":
        pytest.skip("it is present")
    with pytest.raises(dg.DeviceError, match=r"pip install .*\[tpu\]"):
        dg.configure(device="tpu")
    with pytest.raises(dg.DeviceError, match="no device 'cpu:99'"):
        dg.ones(2).to_device("cpu:99")
    errors = output_of(python("-c", "import defgrad as dg; dg.sin(1.0)", DEFGRAD_DEVICE="tpu"))[1]
    assert "DeviceError" in errors


def test_running_out_of_memory_is_an_error_and_no_more():
    huge = dg.defn(lambda x: dg.cumsum(dg.broadcast_to(x, (2**23, 2**23)), 0))
    with pytest.raises(dg.OutOfMemoryError, match="checkpoint"):
        np.asarray(huge(1.0))
    with pytest.raises(dg.OutOfMemoryError):
        np.asarray(
            dg.arange(2.0**20)[:, None, None] + dg.arange(2.0**20)[:, None] + dg.arange(64.0)
        )
    assert dg.grad(dg.sin)(0.0) == 1


def test_importing_starts_no_device_and_changes_no_setting():
    script = (
        "import jax; before = dict(jax.config.values); import defgrad\n"
        "assert before.items() <= jax.config.values.items()\n"
        "jax.config.update('jax_num_cpu_devices', 3); print(len(defgrad.devices('cpu')))"
    )
    assert output_of(python("-c", script))[0].strip() == "3"
