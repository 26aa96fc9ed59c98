"""The CPU's recurrent kernels against float64, which takes the cells' formulas step by step."""

import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, run, total
from hetu import nn

GATES = {"tanh": 1, "relu": 1, "lstm": 4, "gru": 3}


@pytest.fixture
def choose(seed, monkeypatch):
    """Draws from a list. It has drawn the SIMD level and the count of threads."""
    draw, before = random.Random(seed).choice, ht.get_num_threads()
    monkeypatch.setenv("HETU_SIMD", draw(["baseline", "avx2", "avx512", "avx512"]))
    ht.set_num_threads(draw([1, 2, 3, 7]))
    yield draw
    ht.set_num_threads(before)


def layer_results(cell, reverse, biased, arrays, dtype, order):
    x, weight, bias, *initial = nodes = [ht.Variable(f"x{i}", dtype=dtype) for i in range(len(arrays))]
    results = outputs = ht.recurrence_op(x, weight, cell, initial, reverse, bias=bias if biased else None)
    for _ in range(order):
        loss = sum(total(each * (each + 1)) for each in outputs)
        outputs = ht.gradients(loss, [node for node in nodes if biased or node is not bias])
        results = [*results, *outputs]
    executor, feeds = ht.Executor(results, ctx=ht.cpu(0)), dict(zip(nodes, arrays, strict=True))
    if not biased:
        del feeds[bias]
    # Whatever a kernel fails to write then shows as NaN.
    run(executor, {node: array * np.nan for node, array in feeds.items()})
    return run(executor, feeds)


@pytest.mark.parametrize("seed", range(48))
def test_random_layers(seed, choose):
    cell, order, rng = list(GATES)[seed % 4], [0, 1, 1, 2][seed // 4 % 4], np.random.default_rng(seed)
    length, batch, hidden = choose([1, 2, 5]), choose([1, 2, 5, 13, 50]), choose([1, 7, 16, 33, 80, 150, 260])
    gates, states = GATES[cell] * hidden, choose([0, 2 if cell == "lstm" else 1])
    arrays = [rng.normal(size=(length, batch, gates)), rng.normal(size=(gates, hidden)) / hidden**0.5]
    arrays += [rng.normal(size=shape) for shape in [gates, *[(batch, hidden)] * states]]
    arrays = [array.astype(np.float32) for array in arrays]
    form = cell, choose([False, True]), choose([False, True]), arrays
    for actual, exact in zip(*(layer_results(*form, dtype, order) for dtype in ("float32", "float64")), strict=True):
        assert_close(actual, exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layer", [nn.RNN, nn.LSTM, nn.GRU])
def test_any_length_has_the_same_steps(layer, dtype):
    x = ht.Variable("x", dtype=dtype)
    loss = total(layer(3, 5, 2, bidirectional=True)(x)[0])
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize(loss)], ctx=ht.cpu(0))
    assert len({len(executor.explain(feed_dict={x: np.ones((length, 2, 3))}).steps) for length in (3, 300)}) == 1


def test_a_gru_goes_to_onnx_and_back(ctx, rng, tmp_path):
    onnx = pytest.importorskip("onnx")
    x, data = ht.Variable("x", shape=(None, 2, 3)), rng.normal(size=(4, 2, 3)).astype(np.float32)
    outputs = list(nn.GRU(3, 5, 2, bidirectional=True)(x))
    executor, path = ht.Executor(outputs, ctx=ctx), tmp_path / "gru.onnx"
    expected = run(executor, {x: data})
    ht.onnx.hetu2onnx.export(executor, [x], outputs, path)
    assert_equal(sum(node.op_type == "GRU" for node in onnx.load(path).graph.node), 4)
    for actual, value in zip(ht.onnx.backend.prepare(onnx.load(path)).run([data]), expected, strict=True):
        assert_close(actual, value)
