import dataclasses
import os
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import optax
import pytest

import defgrad as dg

Pair = namedtuple("Pair", "left right")
DATA = Path(__file__).parent / "data"


@dataclasses.dataclass
class Layer:
    w: object
    activation: object = None


def sample():
    return {
        "z": [dg.asarray([[1.0, 2.0]]), (np.int8(3), None)],
        "a/b": dg.asarray([1.5], "bfloat16"),
        7: {"step": 12, "rate": 0.1, "name": "run", "empty": []},
    }


def assert_is_sample(tree):
    assert dg.tree.flatten(tree)[1] == dg.tree.flatten(sample())[1]
    assert tree[7] == sample()[7]
    assert type(tree[7]["step"]) is int
    assert (tree["z"][0].tolist(), tree["a/b"].tolist()) == ([[1.0, 2.0]], [1.5])
    assert (tree["a/b"].dtype.name, tree["z"][1][0].dtype.name) == ("bfloat16", "int8")


def test_round_trip(tmp_path):
    dg.save(tmp_path / "a.npz", sample())
    assert_is_sample(dg.load(tmp_path / "a.npz"))
    assert np.load(tmp_path / "a.npz")["z/0"].tolist() == [[1.0, 2.0]]


def test_what_release_0_1_stored_still_opens():
    assert_is_sample(dg.load(DATA / "format-1.npz"))
    assert pickle.loads((DATA / "array-1.pickle").read_bytes()).tolist() == [1.0, 2.0]


def test_like_restores_the_containers(tmp_path):
    params = Pair(Layer(dg.ones(2), dg.tanh), dg.zeros(1))
    tree = params, dg.from_jax(optax.adam(0.1).init)(params.right)
    dg.save(tmp_path / "a.npz", tree)
    loaded = dg.load(tmp_path / "a.npz", like=tree)
    assert dg.tree.flatten(loaded)[1] == dg.tree.flatten(tree)[1]
    assert loaded[0].left.activation is dg.tanh
    with pytest.raises(dg.Error, match="like="):
        dg.load(tmp_path / "a.npz")


def test_a_plain_npz_is_a_dict(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", w=np.ones(2))
    assert dg.load(tmp_path / "a.npz", like=Layer(dg.Spec(2, float))).w.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("like", "error", "message"),
    [
        ({"w": np.ones(3)}, dg.ShapeError, r"`w` is f64\[2\].*f64\[3\]"),
        ({"w": np.ones(2, "float32")}, dg.DTypeError, r"f32\[2\]"),
        ({"v": np.ones(2)}, dg.ShapeError, r"lacks \['v'\], and has \['w'\]"),
    ],
)
def test_a_mismatch_is_named(tmp_path, like, error, message):
    dg.save(tmp_path / "a.npz", {"w": np.ones(2)})
    with pytest.raises(error, match=message):
        dg.load(tmp_path / "a.npz", like=like)


def test_damage_is_an_error_wherever_it_is(tmp_path):
    path = tmp_path / "a.npz"
    dg.save(path, {"w": np.arange(500.0)})
    data = path.read_bytes()
    flipped = data[:1000] + bytes([data[1000] ^ 1]) + data[1001:]
    for damaged in (b"", data[:100], data[:-10], flipped):
        path.write_bytes(damaged)
        with pytest.raises(dg.Error, match="truncated, damaged"):
            dg.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    dg.save(tmp_path / "a.npz", [1])
    with pytest.raises(dg.DTypeError, match="`1` is a set"):
        dg.save(tmp_path / "a.npz", [2, {3}])

    def full_disk(handle):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        dg.save(tmp_path / "a.npz", [2])
    assert dg.load(tmp_path / "a.npz") == [1]
    assert os.listdir(tmp_path) == ["a.npz"]
