"""The rewrites for dense models apply where they should, and change no result."""

import numpy as np
import pytest

import defgrad as dg
from defgrad import nn
from defgrad.passes import blocks, pipeline


def ops_in(compiled):
    nodes = compiled.graph._graph.nodes
    return [(node.op.name, type.shape) for node in nodes for type in node.types]


@pytest.fixture
def agreeing(monkeypatch):
    """Compile `f` with and without the optimiser, compare the results, and give the first graph."""
    monkeypatch.setattr(blocks, "KEPT_BYTES", 2**12)

    def run(f, *args):
        dg.clear_caches()
        optimised = f.compile(*args)
        got = optimised(*args)
        ops = ops_in(optimised)
        dg.clear_caches()
        with monkeypatch.context() as plain:
            plain.setattr(
                "defgrad.compiler.executables.optimise", lambda graph, _: pipeline.legalise(graph)
            )
            right = f(*args)
        for x, y in zip(dg.tree.leaves(got), dg.tree.leaves(right), strict=True):
            np.testing.assert_allclose(np.asarray(x), np.asarray(y), 1e-9, 1e-11, strict=True)
        return ops

    yield run
    dg.clear_caches()


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def has(ops, name):
    return any(op == name for op, _ in ops)


def language_model(params, tokens):
    table, qkv, head = params
    x = nn.embedding(tokens, table)
    q, k, v = (nn.layer_norm(x, 4) @ qkv).reshape(*x.shape[:2], 3, 2, 2).transpose(2, 0, 3, 1, 4)
    x = x + nn.scaled_dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2).reshape(x.shape)
    labels = dg.where(tokens == 3, -100, tokens[:, ::-1])
    return nn.cross_entropy((nn.gelu(x) @ head).reshape(-1, 50), labels.reshape(-1))


@pytest.mark.parametrize("batch", [(6, 8), (1, 24)])
def test_a_language_model_never_holds_all_its_logits(agreeing, batch):
    tokens = np.random.default_rng(0).integers(0, 9, batch)
    f, params = dg.value_and_grad(language_model), normal((50, 4), (4, 12), (4, 50))
    ops = agreeing(f, params, tokens)
    assert has(ops, "scan") and ("dot", (tokens.size, 50)) not in ops
    with pytest.raises(IndexError):
        f(params, tokens + 45)


LOSSES = {
    "columns": (lambda w, x: dg.special.logsumexp(w.T @ x.T, 0).sum(), True),
    "smoothed": (lambda w, x: nn.cross_entropy(x @ w, x.argmax(1), label_smoothing=0.1), True),
    "sliced": (lambda w, x: (np.sin(x @ w)[:, 1:] * np.cos(x @ w)[:, :-1]).sum(), True),
    "picked": (lambda w, x: np.tanh(x @ w)[np.arange(48)[::-1], 2].sum(), None),
    "shifted rows": (lambda w, x: (np.sin(x @ w)[1:] * np.cos(x @ w)[:-1, ::-1]).sum(), False),
    "global": (lambda w, x: np.sin((x @ w) / (x @ w).std()).sum(), False),
    "both axes": (lambda w, x: (nn.softmax(x @ w, 0) * nn.softmax(x @ w, 1)).sum(), False),
    "gram": (lambda w, x: (np.tanh(x @ x.T) * np.sin(x @ x.T).T).sum() * w.sum(), None),
}


@pytest.mark.parametrize("name", LOSSES)
def test_blocks_only_where_rows_are_independent(agreeing, name):
    loss, loops = LOSSES[name]
    ops = agreeing(dg.value_and_grad(loss, (0, 1)), *normal((3, 40), (48, 3)))
    assert loops in (None, has(ops, "scan"))


def test_blocks_keep_nan_and_ties_in_their_rows(agreeing):
    w, x = normal((3, 40), (48, 3))
    x[5], x[20], x[40, 1] = np.nan, 0, np.inf
    f = dg.defn(lambda w, x: ((x @ w).max(1), (x @ w).argmin(1), nn.softmax(x @ w, 1)[:, 0]))
    assert has(agreeing(f, w, x), "scan")


def test_no_blocks_for_a_product_that_is_needed_whole(agreeing):
    assert not has(agreeing(dg.defn(lambda w, x: np.sin(x @ w)), *normal((3, 40), (48, 3))), "scan")


def test_effects_stay_in_order_around_blocks(agreeing):
    seen = []

    @dg.defn
    def f(w, x):
        dg.hook(w[0, 0], lambda _: seen.append("before"))
        total = dg.hook(np.sin(x @ w).sum(), lambda _: seen.append("total"))
        dg.hook(x[0, 0], lambda _: seen.append("after"))
        return total

    assert has(agreeing(f, *normal((3, 40), (48, 3))), "scan")
    assert seen == ["before", "total", "after"] * 2


@pytest.mark.parametrize(
    ("shapes", "summed", "flat"),
    [
        ([(2, 3, 4), (4, 5)], ([2], [0]), True),
        ([(2, 3, 4), (2, 3, 5)], ([1, 0], [1, 0]), True),
        ([(2, 0, 4), (5, 2, 4)], ([2], [2]), True),
        ([(3, 3, 4), (3, 3, 5)], ([0, 1], [1, 0]), False),
        ([(2, 3, 4), (3, 5)], ([1], [0]), False),
    ],
)
def test_stacks_are_multiplied_as_matrices(agreeing, shapes, summed, flat):
    f = dg.defn(lambda x, y: dg.dot_general(x, y, (summed, ((), ()))))
    ops = agreeing(f, *normal(*shapes))
    assert has(ops, "reshape") == flat


@pytest.mark.parametrize(
    ("pieces", "joined"),
    [
        ([np.s_[:, 4:], np.s_[:, :1], np.s_[:, 1:4]], True),
        ([np.s_[:, :3], np.s_[:, 2:5]], False),
        ([np.s_[:, :2], np.s_[:, 3:]], False),
        ([np.s_[:, ::2], np.s_[:, 1::2]], False),
        ([np.s_[:1, :3], np.s_[1:, 3:]], False),
    ],
)
def test_the_gradient_of_a_split_is_a_concatenation(agreeing, pieces, joined):
    f = dg.grad(lambda x: sum(np.sin(i * x[piece]).sum() for i, piece in enumerate(pieces, 1)))
    x = np.array([[1, np.nan, 0, -0.0, 2, 3], [np.inf, 4, 5, 6, 7, 8]])
    assert has(agreeing(f, x), "concatenate") == joined
