"""Random programs against plain Python. `DEFGRAD_TEST_SEEDS=100:400` runs other seeds."""

import os
import runpy

import numpy as np
import pytest

import defgrad as dg
from tests.flow.programs import Writer
from tests.oracle import assert_agrees, assert_same_values

SEEDS = range(*map(int, os.environ.get("DEFGRAD_TEST_SEEDS", "0:8").split(":")))


def _load(seed, folder, sharing):
    text = Writer(seed, sharing).program()
    print(text)
    (folder / "program.py").write_text(text)
    rng = np.random.default_rng(seed)
    calls = [(*rng.uniform(-1, 1, 2).tolist(), rng.uniform(-1, 1, 3)) for _ in range(12)]
    return runpy.run_path(str(folder / "program.py"))["f"], calls


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(seed, tmp_path):
    f, calls = _load(seed, tmp_path, sharing=False)
    assert_agrees(f, *calls)


def test_a_write_is_never_lost(tmp_path):
    seeds = range(2 * SEEDS.start, 2 * SEEDS.stop)
    refused = 0
    for seed in seeds:
        (folder := tmp_path / str(seed)).mkdir()
        f, calls = _load(seed, folder, sharing=True)
        try:
            assert_same_values(f, *calls)
        except dg.TraceError as error:
            assert "may share memory" in str(error)
            refused += 1
    assert refused < 0.6 * len(seeds)
