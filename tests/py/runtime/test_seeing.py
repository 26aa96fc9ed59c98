"""Drawings, graphboard, and reprs."""

import http.client
import shutil
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest

import hetu as ht
from graphboard import graph2fig
from helpers import here, refused

needs_dot = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz's dot")


@pytest.fixture
def model(ctx):
    x = ht.Variable("x")
    logits = ht.softmax_op(x @ ht.init.ones((4, 300), name="weight"))
    groups = {"train": [ht.optim.SGDOptimizer().minimize(logits * logits)], "test": [logits]}
    return ht.Executor(groups, ctx=ctx), {x: np.ones((2, 4))}


def parts(svg, kind):
    return [group for group in ElementTree.fromstring(svg).iterfind(".//{*}g") if group.get("class") == kind]


def captions(svg):
    return [box.findtext("{*}text") for box in parts(svg, "node")]


def get(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@needs_dot
def test_a_graph_has_a_box_for_each_node(model, tmp_path):
    executor, _ = model
    assert sorted(captions(ht.draw(executor)._repr_svg_())) == sorted(node.name for node in executor.topo_order)
    svg = ht.draw(executor, "test").render()
    assert (len(parts(svg, "node")), len(parts(svg, "edge"))) == (4, 3)
    for ending, start in {"png": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}.items():
        ht.draw(executor).save(tmp_path / f"graph.{ending}")
        assert (tmp_path / f"graph.{ending}").read_bytes().startswith(start)


@needs_dot
def test_a_plan_has_a_box_for_each_step(model):
    executor, feeds = model
    plan = executor.explain("test", feeds)
    svg = ht.draw(executor, "test", plan=True, feed_dict=feeds).render()
    assert (len(parts(svg, "node")), len(parts(svg, "edge"))) == (len(plan.steps), len(plan.edges))


def test_edges_follow_the_data_and_not_the_memory(cpu):
    x = ht.Variable("x")
    executor = ht.Executor([ht.softmax_op(ht.softmax_op(x)), ht.softmax_op(x)], ctx=cpu, optimize=False)
    plan = executor.explain(feed_dict={x: np.ones((2, 2), np.float32)})
    first, second, apart = (number for number, step in enumerate(plan.steps) if step.startswith("softmax"))
    assert (first, second) in plan.edges
    assert apart not in [reader for _, reader in plan.edges]


@needs_dot
def test_names_stay_text():
    names = ['a" ]; b [label="', "<b>bold</b>", "\\N \\l \\", '\\"', "&amp; &", "</svg><script>", "a:b -> {c}", "größe"]
    svg = ht.draw([ht.Variable(name) for name in [*names, "nul\0\n", "x" * 20_000]]).render()
    assert sorted(captions(svg)) == sorted([*names, "nul??", "x" * 59 + "…"])


@needs_dot
def test_graphboard_serves_only_its_picture_on_loopback(model, capsys):
    url = graph2fig.show(model[0], port=0)
    try:
        assert url.startswith("http://127.0.0.1:")
        assert url in capsys.readouterr().out
        assert graph2fig.show(model[0], port=urlsplit(url).port) == url
        assert b"graph.svg" in get(url, "/")[1]
        assert get(url, "/graph.png")[1].startswith(b"\x89PNG")
        assert get(url, "/pyproject.toml")[0] == 404
        assert get(url, "/", Host="elsewhere.invalid")[0] == 403
        with refused(OSError, "port"):
            ht.draw(model[0]).serve(urlsplit(url).port)
    finally:
        graph2fig.close()
    graph2fig.close()
    ht.draw(model[0]).serve(urlsplit(url).port).close()


def test_refusals(model, tmp_path, monkeypatch):
    with refused(ValueError, "train, test"):
        ht.draw(model[0], "validate")
    with refused(ValueError, "svg, png"):
        ht.draw(model[0]).save(tmp_path / "graph.txt")
    with refused(ValueError, 2001, ".dot"):
        ht.draw([ht.Variable("x") for _ in range(2001)]).render()
    monkeypatch.setenv("PATH", str(tmp_path))
    with refused(OSError, "install graphviz"):
        ht.draw(model[0]).render()


def test_reprs(model, ctx):
    executor, feeds = model
    weight, line = ht.init.ones((4, 3), name="w", ctx=ctx), here()
    assert repr(weight) == f"<{weight.op_type} 'w' of shape (4, 3) on {ctx} from {line}>"
    assert repr(ht.array([1, 2.5], ctx)) == f"NDArray([1. , 2.5], shape=(2,), dtype=float32, ctx={ctx})"
    assert len(repr(ht.array(np.zeros((500, 500)), ctx))) < 500
    assert repr(executor) == f"<Executor on {ctx} with the groups 'train', 'test' and 1,200 parameters>"
    assert repr(executor.explain("test", feeds)) == str(executor.explain("test", feeds))
    assert repr(ht.Dataloader(range(10), 3, shuffle=True)) == "<Dataloader 'default': 3 batches of 3, shuffled>"
