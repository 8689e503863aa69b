"""Registered classes, static fields, and both in the hands of JAX code."""

import copy
import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import defgrad as dg

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([[1.0, -2.0], [0.5, 3.0]], "float32")


@dg.tree.register
class Module:
    pass


class Linear(Module):
    def __init__(self, activation):
        self.w, self.bias = np.eye(2, dtype="float32"), None
        self.activation, self.scale, self.repeats = activation, 1 / np.sqrt(np.float32(4)), 2

    def __call__(self, x):
        for _ in [None] * self.repeats:
            x = self.activation(x @ self.w) * self.scale
        return x


class Network(Module):
    def __init__(self):
        self.layers, self.sizes, self.name = [Linear(np.tanh), Linear(abs)], (2, 2), "net"

    def __call__(self, x):
        return self.layers[1](self.layers[0](x))


@dataclasses.dataclass(frozen=True, slots=True)
class Head:
    w: np.ndarray
    bias: np.ndarray
    heads: int = 2
    shape: tuple = (1, 2)
    name: str = "head"
    rate: float = dataclasses.field(default=0.5, metadata={"static": True})

    def __call__(self, x):
        return (x @ self.w + self.bias) * self.heads * self.rate


def head():
    return Head(np.eye(2, dtype="float32"), np.ones(2, "float32"))


def loss(model):
    return (model(X) ** 2).sum()


def test_the_arrays_of_a_registered_class_are_its_leaves():
    model = Network()
    gradient = dg.grad(loss)(model)
    paths = dg.tree.map_with_path(lambda path, x: jax.tree_util.keystr(path), gradient)
    assert dg.tree.leaves(paths) == [".layers[0].w", ".layers[1].w"]
    assert (type(gradient), gradient.name, gradient.layers[0].scale) == (Network, "net", 0.5)
    assert list(vars(gradient.layers[0])) == list(vars(model.layers[0]))

    def of_weight(w):
        other = copy.deepcopy(model)
        other.layers[0].w = w
        return loss(other)

    np.testing.assert_allclose(gradient.layers[0].w, dg.grad(of_weight)(model.layers[0].w), 1e-6)
    assert dg.tree.leaves(dg.tree.map(lambda x, g: x.ndim, model, gradient)) == [2, 2]


def test_a_static_value_is_compiled_in():
    f, model = dg.defn(lambda m: m.layers[0].scale * m.options.k), Network()
    model.options = types.SimpleNamespace(k=1.0)
    assert [f(model), f(copy.copy(model)), f.cache_info().traces] == [0.5, 0.5, 1]
    model.options.k = 3.0
    assert f(model) == 1.5
    model.layers[0].scale = 2
    assert f(model) == 6


def test_a_static_field_is_neither_traced_nor_trained():
    kinds = dg.defn(lambda m: type(m.rate).__name__ + str(m.rate))
    assert [kinds(head()), kinds(dataclasses.replace(head(), rate=0.25))] == [
        "float0.5",
        "float0.25",
    ]
    gradient = dg.grad(loss)(head())
    assert (gradient.rate, gradient.heads) == (0.5, None)
    with pytest.raises(dg.ShapeError, match=r"rate=0\.5.*rate=0\.25"):
        dg.tree.map(dg.add, head(), dataclasses.replace(head(), rate=0.25))


def test_a_registered_model_is_saved_and_loaded(tmp_path):
    trained = dg.tree.map(lambda x: 3 * x, Network())
    dg.save(tmp_path / "model.npz", [trained, head()])
    network, other = dg.load(tmp_path / "model.npz", like=[Network(), head()])
    assert np.allclose(network(X), trained(X)) and np.allclose(other(X), head()(X))


def test_a_file_from_before_a_field_was_static_opens_whole(tmp_path):
    dg.save(tmp_path / "head.npz", {"head": dataclasses.asdict(head()) | {"rate": 0.125}})
    assert dg.load(tmp_path / "head.npz", like={"head": head()})["head"].rate == 0.125


def test_update_keeps_dtypes_and_skips_none():
    params = {"w": dg.ones(2, "bfloat16"), "k": 1.5, "frozen": [np.ones(1), "text"], "n": 3}
    updates = {"w": np.full(2, 0.5), "k": np.float64(1), "frozen": None, "n": None}
    for update in (dg.tree.update, dg.defn(dg.tree.update)):
        new = update(params, updates)
        assert (new["w"].tolist(), new["w"].dtype) == ([1.5, 1.5], params["w"].dtype)
        assert (new["k"] * np.ones(1, "float32")).dtype == np.float32
        assert (new["k"], new["frozen"], new["n"]) == (2.5, [1, "text"], 3)
    with pytest.raises(dg.ShapeError, match=r"params\['w'\]"):
        dg.tree.update(params, updates | {"w": np.ones((2, 2))})


def test_paths_are_jaxs():
    tree = {"b": [1, (2, 3)], "a": optax.ScaleByAdamState(4, {5: 6}, None)}
    pair = lambda path, x, y: [(path, x + y)].__repr__()
    assert dg.tree.map_with_path(pair, tree, tree) == jax.tree.map_with_path(pair, tree, tree)


def test_an_unregistered_object_with_weights_is_named():
    class Plain:
        def __init__(self):
            self.inner = types.SimpleNamespace(w=np.ones(2))

    def total(params):
        return params["b"] * params["layer"].inner.w.sum()

    with pytest.warns(RuntimeWarning, match=r"`Plain` at `argument\['layer'\]`.*tree\.register"):
        assert dg.grad(total)({"layer": Plain(), "b": 1.0}) == {"layer": None, "b": 2}
    with pytest.raises(dg.DTypeError, match=r"tree\.register"):
        dg.grad(lambda layer: layer.inner.w.sum())(Plain())
    with pytest.raises(ValueError, match="takes a class"):
        dg.tree.register(Plain())


@pytest.mark.parametrize("make", [head, Network, lambda: {"z": head(), "a": head()}])
def test_optax_trains_any_container_with_one_compilation(make):
    def total(model):
        return (
            loss(model)
            if callable(model)
            else loss(lambda x: [x := f(x) for f in model.values()][-1])
        )

    def step(model, state, optimiser):
        updates, state = dg.from_jax(optimiser.update)(dg.grad(total)(model), state, model)
        return dg.from_jax(optax.apply_updates)(model, updates), state

    def matrices(model):
        return jax.tree.map(lambda x: x.ndim > 1, model)

    optimiser, compiled, results = optax.adamw(0.01, mask=matrices), dg.defn(step), []
    for run in (step, compiled):
        model, state = make(), dg.from_jax(optimiser.init)(make())
        for _ in range(3):
            model, state = run(model, state, optimiser)
        results.append(total(model))
        assert dg.tree.flatten(model)[1] == dg.tree.flatten(make())[1]
    assert results[0] == pytest.approx(float(results[1]), 1e-5) and results[0] < total(make())
    assert compiled.cache_info().traces == 1


class Shuffled(Module):
    def __init__(self):
        self.w, self.order = np.eye(2, dtype="float32"), np.array([1, 0])

    def __call__(self, x):
        return (x @ self.w)[:, self.order]


def labels(model):
    return jax.tree.map(lambda x: "matrix" if x.ndim > 1 else "other", model)


@pytest.mark.parametrize(
    ("make", "optimiser"),
    [
        (head, optax.MultiSteps(optax.adam(0.01), 2)),
        (head, optax.multi_transform({"matrix": optax.adam(0.01), "other": optax.sgd(0)}, labels)),
        (Shuffled, optax.adam(0.01)),
    ],
)
def test_optax_leaves_integers_alone_whatever_its_state_holds(make, optimiser):
    run = types.SimpleNamespace(model=make(), state=dg.from_jax(optimiser.init)(make()))

    def step():
        gradient = dg.grad(loss)(run.model)
        updates, run.state = dg.from_jax(optimiser.update)(gradient, run.state, run.model)
        run.model = dg.tree.update(run.model, updates)

    compiled = dg.defn(step)
    for call in (compiled, compiled, compiled, compiled, step, step):
        call()
    for name in {"heads", "order"} & set(dir(run.model)):
        assert np.array_equal(getattr(run.model, name), getattr(make(), name))
    assert loss(run.model) < loss(make()) and compiled.cache_info().traces == 1


@dataclasses.dataclass
class Affine:
    w: np.ndarray
    bias: np.ndarray
    order: np.ndarray
    heads: int = 2


@dg.tree.register
class Biased:
    def __init__(self):
        self.w, self.bias, self.order = np.eye(2), np.ones(2), np.arange(2)


def affine():
    return Affine(np.eye(2), np.ones(2), np.arange(2))


def weights_of(model):
    return dg.tree.map_with_path(lambda path, x: path[0].name == "w", model)


def captured(model):
    mask = weights_of(model)
    return lambda _: mask


@pytest.mark.parametrize(
    ("make", "mask"),
    [
        *[(make, lambda model: weights_of) for make in (head, affine, Biased)],
        (head, captured),
        (Biased, captured),
        (affine, weights_of),
        (affine, lambda model: lambda _: Affine(True, False, False)),
    ],
)
def test_a_mask_picks_its_fields_however_it_was_made(make, mask):
    optimiser = optax.adamw(0.125, weight_decay=1.0, mask=mask(make()))

    def step(model, state):
        gradient = dg.grad(lambda m: 0 * (m.w + m.bias).sum())(model)
        updates, state = dg.from_jax(optimiser.update)(gradient, state, model)
        return dg.tree.update(model, updates), state

    for run in (step, dg.defn(step)):
        model, _ = run(*run(make(), dg.from_jax(optimiser.init)(make())))
        np.testing.assert_allclose(model.w, 0.875**2 * np.eye(2))
        for name in {"bias", "heads", "order"} & set(dir(model)):
            assert np.array_equal(getattr(model, name), getattr(make(), name))


def test_jax_code_builds_a_dataclass_as_the_carry_of_a_loop():
    def doubled(model):
        def body(_, m):
            return Affine(m.w * m.heads, m.bias, m.order, m.heads)

        return jax.lax.fori_loop(0, 3, body, model)

    model = dg.from_jax(doubled)(affine())
    assert (model.w.tolist(), model.heads) == ([[8, 0], [0, 8]], 2)


def test_weights_that_a_registered_class_holds_statically_are_named():
    model = Network()
    model.extra = [types.SimpleNamespace(w=np.ones(2))]
    with pytest.warns(RuntimeWarning, match=r"`Network.extra`.*tree\.register"):
        dg.grad(loss)(model)
    model.extra = model.__call__
    with pytest.warns(RuntimeWarning, match="`Network.extra` is bound to the original"):
        dg.grad(loss)(model)


def test_jax_code_reads_the_fields_that_it_leaves_alone():
    @jax.jit
    def scaled(model):
        return jax.tree.map(lambda x: x * model.heads, model)

    f = dg.defn(dg.from_jax(scaled))
    for heads in (2, 3):
        for g in (f, dg.defn(dg.from_jax(scaled)), dg.from_jax(scaled)):
            result = g(dataclasses.replace(head(), heads=heads))
            assert (type(result), result.heads, result.bias.tolist()) == (Head, heads, [heads] * 2)
    assert f.cache_info().traces == 1


def test_dict_order_survives_jax():
    doubled = dg.from_jax(lambda *trees: jax.tree.map(lambda x: 2 * x, trees))
    trees = {"z": jnp.ones(1), "a": {"y": 1.0, "b": 2.0}}, {"a": jnp.ones(1), "z": jnp.ones(1)}
    for f in (doubled, dg.defn(doubled)):
        first, second = f(*trees)
        assert ["".join(x) for x in (first, first["a"], second)] == ["za", "yb", "az"]
