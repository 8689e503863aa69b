import functools
import re
import sys
import xml.etree.ElementTree as ElementTree

import networkx
import numpy as np
import pytest

import defgrad as dg


def power(x):
    a = x
    while a < 10:
        a = a * x if a > 1 else a + 1
    return np.sin(a)


def drawn(svg, kind):
    return [g for g in ElementTree.fromstring(svg).iter() if g.get("class") == kind]


def test_the_three_forms_are_one_graph():
    traced = dg.grad(power).trace(2.0)
    graph, dot, svg = traced.to_networkx(), traced.to_dot(), traced.to_svg()
    assert networkx.is_directed_acyclic_graph(graph)
    assert set(re.findall(r"(n\d+) -> (n\d+)", dot)) == set(graph.edges)
    assert (len(drawn(svg, "node")), len(drawn(svg, "edge"))) == (len(graph), len(graph.edges))
    nodes = [data for _, data in graph.nodes(data=True)]
    assert {(n["op"], n["backward"]) for n in nodes} >= {
        ("while", False),
        ("cos", True),
        ("unwind", True),
    }
    assert ("while", "cond: true") in {n["scope"] for n in nodes}
    assert "return np.sin(a) (backward)" in svg


def test_the_parents_tree():
    parents = dg.defn(lambda x: dg.sin(x) * x).trace(np.ones(3, "float32")).parents()
    x, sine, product = parents
    assert (parents[x], parents[sine], parents[product]) == ([sine, product], [product], [])
    assert (product.op, product.inputs, product.shape, product.dtype) == (
        "mul",
        (sine, x),
        (3,),
        np.float32,
    )
    assert product.source.startswith("test_pictures.py:")


def test_the_page_has_everything_and_needs_no_network():
    page = dg.grad(power).trace(2.0)._repr_html_()
    for part in (
        "<svg",
        "Text IR",
        "Optimised graph",
        "stablehlo.custom_call",
        "flops",
        "temporary bytes",
    ):
        assert part in page
    assert set(re.findall(r"https?://[\w.]+", page)) == {"http://www.w3.org"}


def test_names_and_labels_are_escaped():
    hostile = '<script>alert("x")</script> & \\N "];'

    def f(p):
        dg.check(p[hostile] > 0, hostile)
        return {hostile: p[hostile] * len("<script>")}

    f.__name__ = hostile
    traced = dg.defn(f).trace({hostile: 1.0})
    assert "<script" not in traced._repr_html_()
    assert 'alert("x")' in "".join(ElementTree.fromstring(traced.to_svg()).itertext())


def test_a_large_graph_folds():
    def f(x):
        return functools.reduce(lambda y, k: dg.sin(y) * k, range(2500), x)

    traced = dg.grad(f).trace(1.0)
    assert len(traced.to_networkx()) > 10_000
    assert len(drawn(traced.to_svg(), "node")) <= 120
    assert len(traced._repr_html_()) < 400_000
    assert len(dg.grad(power).trace(2.0).to_networkx(max_nodes=4)) <= 4


def conv_and_norm(p, x):
    y = dg.nn.conv2d(x, p["w"], padding=1)
    return dg.nn.group_norm(y, 2, p["scale"])


def block(p, x):
    h = conv_and_norm(p[1], dg.nn.relu(conv_and_norm(p[0], x)))
    return dg.nn.relu(h + x[:, :1])


def network(blocks, x):
    for p in blocks:
        x = block(p, x)
    return x.mean()


def traced_network(transform, depth):
    def layer(i, o):
        return {"w": dg.Spec((o, i, 3, 3), "float32"), "scale": dg.Spec((o,), "float32")}

    blocks = [[layer(2 * i + 2, 2 * i + 4), layer(2 * i + 4, 2 * i + 4)] for i in range(depth)]
    return transform(network).trace(blocks, dg.Spec((1, 2, 8, 8), "float32"))


def test_each_call_folds_by_itself_and_shows_its_shape():
    graph = traced_network(dg.defn, 3).to_networkx(max_nodes=10)
    blocks = [x for _, x in graph.nodes(data=True) if x["label"] == "block"]
    assert [x["shape"] for x in blocks] == [(1, channels, 8, 8) for channels in (4, 6, 8)]
    assert "blocks[1]: 4 arrays" in dict(graph.nodes(data="label")).values()
    finer = traced_network(dg.defn, 3).to_networkx(max_nodes=40)
    assert sum(op == "conv" for _, op in finer.nodes(data="op")) == 6


@pytest.mark.parametrize(("depth", "most"), [(3, 12), (3, 30), (3, 120), (40, 120)])
def test_folding_keeps_every_dependency(depth, most):
    graph = traced_network(dg.value_and_grad, depth).to_networkx(max_nodes=most)
    assert most / 8 < len(graph) <= most and networkx.is_directed_acyclic_graph(graph)
    for node, op in graph.nodes(data="op"):
        assert (op == "input", op == "output") == (
            not graph.in_degree(node),
            not graph.out_degree(node),
        )


STEPS = np.linspace(0.1, 0.2, 50)
FORCES = {"wind": np.array([0.5, 0.25])}


def spring(k):
    x, state = np.ones(2), {"v": np.zeros(2)}
    for dt in dg.asarray(STEPS):
        state["v"] = state["v"] + dt * (FORCES["wind"] - k * x)
        x = x + dt * state["v"]
    return x.sum()


def test_carries_and_captures_have_the_users_names():
    traced = dg.value_and_grad(spring).trace(2.0)
    graph = traced.to_networkx()
    labels = dict(graph.nodes(data="label"))
    assert {"STEPS", "FORCES['wind']", "k"} <= set(labels.values())
    feeds = {labels[node]: labels[carry] for node, carry in graph.nodes(data="feeds") if carry}
    assert feeds == {f"next {x}": x for x in ("x", "state['v']", "∂x", "∂state['v']", "∂k")}
    assert len(drawn(traced.to_svg(), "edge feeds")) == 5


def test_state_has_the_users_names():
    class Counter:
        def __init__(self):
            self.sums = {"x": np.zeros(2)}

        @dg.defn
        def add(self, x):
            self.sums = {"x": self.sums["x"] + x}

    graph = Counter().add.trace(1.0).to_networkx()
    ends = [(x["op"], x["label"]) for _, x in graph.nodes(data=True) if "self" in x["label"]]
    assert ends == [("input", "self.sums['x']"), ("output", "self.sums['x']")]


def test_without_the_extra_it_shows_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    traced = dg.defn(power).trace(2.0)
    assert "graph power(x: f64[])" in traced._repr_html_()
    assert "[notebook]" in traced._repr_html_()
    with pytest.raises(ImportError, match=r"\[notebook\]"):
        traced.to_svg()
