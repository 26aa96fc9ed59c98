"""Attention that is written out of products and a softmax becomes the fused primitives, with the same results."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate, run, total
from hetu.graph._node import find_topo_sort

SHAPES = {"q": (2, 3, 19, 6), "k": (2, 3, 23, 6), "v": (2, 3, 23, 5), "mask": (19, 23), "padding": (2, 1, 1, 23)}


def swap(x):
    return ht.transpose_op(x, (0, 1, 3, 2))


def scores(q, k):
    return ht.batch_matmul_op(q, k, trans_B=True)


def mix(logits, v):
    return ht.batch_matmul_op(ht.softmax_op(logits), v)


def classic(q, k, v, mask, **_):
    logits = scores(q, k) * 0.4
    return mix(logits + ht.broadcastto_op(mask, logits), v)


def merged_heads(q, k, v, padding, **_):
    q, k, v = (ht.array_reshape_op(x, (6, *SHAPES[name][2:])) for name, x in zip("qkv", (q, k, v), strict=True))
    logits = ht.array_reshape_op(scores(q, k), (2, 3, 19, 23)) + padding
    return ht.batch_matmul_op(ht.array_reshape_op(ht.softmax_op(logits), (6, 19, 23)), v)


def weights_used_twice(q, k, v, **_):
    weights = ht.softmax_op(scores(q, k))
    return ht.batch_matmul_op(weights, v) + total(weights * weights)


def scores_used_twice(q, k, v, **_):
    logits = scores(q, k)
    return mix(logits * 0.5, v) + total(logits) * 1e-2


def both_ways(q, k, v, **_):
    weights = ht.softmax_op(scores(q, k))
    return ht.batch_matmul_op(weights, v) + total(ht.batch_matmul_op(weights, q, trans_A=True)) * 1e-2


RECOGNISED = {
    "classic": classic,
    "bare": lambda q, k, v, **_: mix(scores(q, k), v),
    "operators": lambda q, k, v, mask, **_: ht.softmax_op(mask + q @ swap(k) / 3) @ v,
    "scaled_mask": lambda q, k, v, mask, **_: mix(0.25 * (scores(q, k) + mask), v),
    "two_masks": lambda q, k, v, mask, padding: mix(scores(q, k) * 0.5 + mask + padding, v),
    "transposed_values": lambda q, k, v, **_: ht.batch_matmul_op(ht.softmax_op(scores(q, k)), swap(v) * 2, False, True),
    "transposed_output": lambda q, k, v, **_: ht.batch_matmul_op(v, ht.softmax_op(scores(q, k)), True, True),
    "transposed_queries": lambda q, k, v, **_: mix(ht.batch_matmul_op(swap(q) * 0.5, swap(k) * 2, trans_A=True), v),
    "matrices": lambda q, k, v, mask, **_: mix(scores(q[0, 0], k[1, 2]) + mask, v[0, 1]),
    "one_input": lambda q, **_: mix(scores(q, q) * 0.2, q),
    "stacked": lambda q, k, v, **_: mix(scores(mix(scores(q, k), k), k) * 0.3, v),
    "merged_heads": merged_heads,
}

LEFT_ALONE = {
    "weights_used_twice": weights_used_twice,
    "scores_used_twice": scores_used_twice,
    "both_ways": both_ways,
    "capped": lambda q, k, v, **_: mix(ht.tanh_op(scores(q, k)), v),
    "scaled_by_data": lambda q, k, v, padding, **_: mix(scores(q, k) * padding, v),
    "inverted": lambda q, k, v, **_: mix(1 / scores(q * q + 1, k * k + 1), v),
    "softmax_over_queries": lambda q, k, v, **_: ht.batch_matmul_op(ht.softmax_op(scores(k, q)), v, trans_A=True),
}


@pytest.fixture
def feeds():
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    arrays["mask"] += np.triu(np.full(SHAPES["mask"], -1e9), 3)
    arrays["mask"][4] = -np.inf
    return {ht.Variable(name): array for name, array in arrays.items()}


def steps_of(nodes, feeds, ctx):
    """Also checks the results."""
    executor = ht.Executor(nodes, ctx=ctx)
    for ours, plain in zip(run(executor, feeds), evaluate(nodes, ctx, feeds, optimize=False), strict=True):
        assert_close(ours, plain)
    return {step.split()[0] for step in executor.explain(feed_dict=feeds).steps}


def build(model, feeds, wanted):
    inputs = {node.name: node for node in feeds}
    out = model(**inputs)
    reached = [inputs[name] for name in wanted if inputs[name] in find_topo_sort([out])]
    return [out, *(ht.gradients(total(out * out), reached) if reached else [])]


@pytest.mark.parametrize("wanted", ["", "qkv"])
@pytest.mark.parametrize("name", RECOGNISED)
def test_is_replaced(name, wanted, feeds, ctx):
    steps = steps_of(build(RECOGNISED[name], feeds, wanted), feeds, ctx)
    assert "attention" in steps and not steps & {"softmax", "softmax_gradient", "matmul"}


@pytest.mark.parametrize("wanted", ["q", "k", "v", "qv"])
def test_is_replaced_with_only_some_gradients(wanted, feeds, ctx):
    assert not steps_of(build(classic, feeds, wanted), feeds, ctx) & {"softmax", "softmax_gradient", "matmul"}


@pytest.mark.parametrize("wanted", ["", "qkv"])
@pytest.mark.parametrize("name", LEFT_ALONE)
def test_is_left_alone(name, wanted, feeds, ctx):
    assert "attention" not in steps_of(build(LEFT_ALONE[name], feeds, wanted), feeds, ctx)


def test_gradient_of_the_mask_keeps_the_scores(feeds, ctx):
    assert "softmax_gradient" in steps_of(build(classic, feeds, ["q", "mask"]), feeds, ctx)


def test_second_derivatives_keep_the_scores(feeds, ctx):
    _, dq = build(classic, feeds, "q")
    assert "softmax" in steps_of(ht.gradients(total(dq * dq), list(feeds)[:3]), feeds, ctx)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("dropout", "replaced"), [(ht.dropout_op, True), (ht.dropout2d_op, False)])
def test_dropout_drops_the_same_weights(dropout, replaced, dtype, feeds, ctx):
    q, k, v = (ht.Variable(node.name, value=array, dtype=dtype) for node, array in list(feeds.items())[:3])
    out = ht.batch_matmul_op(dropout(ht.softmax_op(scores(q, k) * 0.4), 0.7), v)
    nodes = [out, ht.optim.SGDOptimizer(0.1).minimize(total(out * out))]
    fused, plain = (ht.Executor(nodes, ctx=ctx, seed=1, optimize=optimize) for optimize in (True, False))
    assert any(step.startswith(("softmax", "random")) for step in fused.explain().steps) != replaced
    assert_close(run(fused)[0], run(plain)[0])
    for name, value in plain.state_dict().items():
        assert_close(fused.state_dict()[name], value)
