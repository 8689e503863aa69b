"""Settings for every test and doctest."""

import os
import zlib

import jax
import numpy as np
import pytest

os.environ["DEFGRAD_CACHE_DIR"] = "off"
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import defgrad as dg
from defgrad.ir import verify

verify.enabled = True


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(dg=dg, np=np)


#: Broad sweeps, whose time goes to compiling. XLA rewrites and fuses them as usual, but LLVM does not
#: optimise the kernels. Tests of accuracy and of the optimiser run exactly as shipped.
_SWEEPS = (
    *("tests/test_table", "tests/test_properties", "tests/corpus", "tests/flow", "tests/batching"),
    *("tests/grad/test_custom", "tests/grad/test_checkpoint", "tests/ops/test_indexing"),
    *("tests/ops/nn/test_against_torch", "tests/ops/nn/test_spatial", "tests/ops/test_windows"),
    *("tests/ops/test_convolution", "tests/ops/test_numpy_names", "tests/ops/test_products"),
)


@pytest.fixture(autouse=True)
def _quick_kernels(request):
    jax.config.update("jax_disable_most_optimizations", request.node.nodeid.startswith(_SWEEPS))


#: The long sweeps, which two runs can share between them.
_SHARED = (
    *("tests/test_table.py::test_transforms", "tests/test_table.py::test_beside_jax"),
    *("tests/test_properties", "tests/test_examples", "tests/corpus", "tests/grad", "tests/passes"),
    *("tests/ops/test_windows", "tests/ops/test_convolution", "tests/ops/test_linalg"),
    *("tests/ops/test_random", "tests/ops/test_products", "tests/ops/test_numpy_names"),
)


def pytest_addoption(parser):
    parser.addoption(
        "--half", type=int, choices=(0, 1), help="run only this half of the long sweeps"
    )


def pytest_collection_modifyitems(config, items):
    half = config.getoption("half")

    def is_others(item):
        return item.nodeid.startswith(_SHARED) and zlib.crc32(item.nodeid.encode()) % 2 != half

    if half is not None:
        config.hook.pytest_deselected(items=list(filter(is_others, items)))
        items[:] = [item for item in items if not is_others(item)]
