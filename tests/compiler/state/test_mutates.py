"""`mutates=`, and the warning for a write that the caller would miss."""

import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import defgrad as dg

pytestmark = pytest.mark.filterwarnings("error")


def attend(x, cache):
    cache["keys"][cache["length"]] = x
    cache["length"] += 1
    return (cache["keys"] @ x).sum()


def new_cache(zeros=np.zeros):
    return {"keys": zeros((4, 2)), "length": 0}


XS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("zeros", "donate"), [(np.zeros, ()), (dg.zeros, ()), (dg.zeros, "cache"), (jnp.zeros, ())]
)
def test_a_cache_is_filled(zeros, donate):
    step = dg.defn(attend, mutates="cache", donate=donate)
    ours, pythons = new_cache(zeros), new_cache()
    keys = ours["keys"]
    assert [step(x, cache=ours) for x in XS] == [attend(x, pythons) for x in XS]
    assert np.array_equal(ours["keys"], pythons["keys"]) and ours["length"] == 3
    assert (ours["keys"] is keys) == (zeros is not jnp.zeros)
    assert step.cache_info().traces == 1


def test_it_holds_inside_a_trace_under_transforms_and_after_pickling():
    step = pickle.loads(pickle.dumps(dg.defn(attend, mutates="cache")))

    @dg.defn
    def generate(xs):
        cache = new_cache()
        return [step(x, cache) for x in xs], cache["length"]

    pythons, ours = new_cache(), new_cache()
    assert generate(XS) == ([attend(x, pythons) for x in XS], 3)
    slopes = [dg.grad(step)(x, ours).tolist() for x in XS]
    assert slopes == [[0, 2], [4, 7], [10, 14]] and np.array_equal(ours["keys"], pythons["keys"])


def test_a_dataclass_method_can_change_its_instance():
    @dataclasses.dataclass
    class Average:
        mean: np.ndarray
        seen: list

        @dg.defn(mutates="self")
        def add(self, x):
            self.mean = 0.5 * (self.mean + x)
            self.seen.append(x.sum())

    average = Average(np.zeros(2), seen := [])
    average.add(XS[0]), average.add(XS[1])
    assert average.mean.tolist() == [1, 1.75] and seen == [1, 5]


def test_counters_and_logs_in_an_argument_cost_no_traces():
    @dg.tree.register
    class Trainer:
        def __init__(self):
            self.w, self.steps, self.losses = np.ones(2), 0, []

        @dg.defn(mutates="self")
        def step(self, x):
            self.steps += 1
            self.w = self.w - x / self.steps
            self.losses.append(self.w.sum())

    trainer = Trainer()
    for _ in range(3):
        trainer.step(3.0)
    assert (trainer.losses, trainer.steps, trainer.step.cache_info().traces) == ([-4, -7, -9], 3, 1)


def test_an_argument_that_is_also_captured_warns():
    w = np.ones(2)
    step = dg.defn(lambda a: (a.__iadd__(1), w.sum())[1], mutates="a")
    with pytest.warns(RuntimeWarning, match="has also captured that array"):
        step(w)


def test_statistics_in_a_differentiated_model_warn():
    @dg.tree.register
    class Norm:
        def __init__(self):
            self.scale, self.mean = np.ones(2), np.zeros(2)

        def __call__(self, x):
            self.mean = 0.5 * (self.mean + x)
            return (self.scale * x).sum()

    with pytest.warns(RuntimeWarning, match="such as running statistics") as caught:
        for _ in range(2):
            dg.grad(lambda model: model(XS[0]))(Norm())
    assert len(caught) == 1


def test_a_view_is_written_through():
    scale = dg.defn(lambda x, k: x.__imul__(k), mutates=0)
    for whole in (np.ones(4), dg.ones(4)):
        scale(whole[1:3], 3.0)
        assert whole.tolist() == [1, 3, 3, 1]


def test_what_cannot_be_changed_is_refused():
    def fill(a, b):
        a[0] = 1
        b[0] = 2
        return a.sum()

    step, x = dg.defn(fill, mutates=("a", "b")), np.zeros(3)
    with pytest.raises(ValueError, match="cannot be changed in place"):
        step(x, jnp.zeros(3))
    with pytest.raises(ValueError, match="cannot be differentiated"):
        dg.grad(step)(x, x.copy())
    with pytest.raises(ValueError, match="cannot be mapped over"):
        dg.vmap(step)(XS, XS.copy())
    with pytest.raises(ValueError, match="both `varying=` and `mutates=`"):
        dg.defn(fill, mutates="a", varying={"a": 0})
    with pytest.raises(ValueError, match="`mutates` names `c`"):
        dg.defn(fill, mutates="c")
    assert not x.any()


@pytest.mark.parametrize("call", [lambda f: f, dg.grad, lambda f: dg.defn(lambda *args: f(*args))])
def test_a_lost_write_warns_once(call):
    step, cache = call(dg.defn(attend)), new_cache()
    with pytest.warns(RuntimeWarning, match="mutates='cache'") as caught:
        step(XS[0], cache), step(XS[0].astype("float32"), cache)
    assert [x.filename for x in caught] == [__file__]
    assert cache["length"] == 0 and not cache["keys"].any()


def test_a_write_that_is_returned_or_declared_is_silent():
    def returning(x, cache):
        return attend(x, cache), cache

    def in_parts(x, cache):
        return attend(x, cache), cache["keys"].reshape(-1), cache["length"]

    cache = new_cache()
    for step in (
        dg.defn(returning),
        dg.defn(in_parts),
        dg.defn(attend, mutates=()),
        dg.grad(attend),
    ):
        step(XS[1], cache)
    assert cache["length"] == 0 and not cache["keys"].any()
