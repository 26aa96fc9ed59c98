"""Sorting at its edges, and a top-2 mixture of experts."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total


@pytest.mark.parametrize("copies", [1, 50])
def test_nan_sorts_last_and_zeros_tie(copies, ctx):
    x = ht.Variable("x")
    values = np.tile([np.nan, 0.0, np.inf, -0.0, -np.inf, -np.nan, 1e-40], copies).astype(np.float32)
    ranks = np.tile([4, 1, 3, 1, 0, 4, 2], copies)
    rising, top = evaluate([ht.argsort_op(x, 0), ht.topk_idx_op(x, 5)], ctx, {x: values})
    assert_equal(rising, np.argsort(ranks, kind="stable"))
    assert_equal(top, np.argsort(-ranks, kind="stable")[:5])


def test_errors_give_the_sizes(ctx):
    x = ht.Variable("x", value=np.ones((2, 8)))
    with refused(ValueError, 9, 8):
        ht.topk_idx_op(x, 9)
    index = ht.Variable("index")
    with refused(IndexError, 11, 8):
        evaluate([ht.gather_op(x, 1, index)], ctx, {index: [[0], [11]]})


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_the_gradient_of_a_gather_is_dense(shape, ctx):
    x, index = ht.Variable("x", value=np.ones(shape)), ht.Variable("index")
    executor = ht.Executor(ht.gradients(total(ht.gather_op(x, 0, index)), [x]), ctx=ctx)
    (gradient,) = executor.run(feed_dict={index: np.reshape([2, 2], (2, *shape[1:]))})
    assert_equal(gradient.asnumpy().ravel(), [0, 0, 2, 0])


def mixture(x, router, experts, capacity):
    """Each token goes to its two likeliest experts, which are the linear maps `experts`."""
    count, width, _ = experts.shape
    scores = ht.softmax_op(x @ router)
    chosen = ht.topk_idx_op(scores, 2)
    weights = ht.topk_val_op(scores, chosen)
    indices, locations, taken = [chosen[:, 0], chosen[:, 1]], [], 0
    for index in indices:
        mask = ht.one_hot_op(index, count)
        locations.append(ht.reduce_sum_op((ht.cumsum_with_bias_op(mask) + taken) * mask, 1))
        taken = ht.reduce_sum_op(mask, 0)
    queues = ht.array_reshape_op(ht.layout_transform_op(x, indices, locations, capacity, count), (count, -1, width))
    return ht.reverse_layout_transform_op(
        queues @ experts, indices, locations, [weights[:, 0], weights[:, 1]], capacity, count
    )


@pytest.mark.parametrize("capacity", [3, 12])
def test_routing_agrees_with_a_loop(capacity, ctx, optimize, rng):
    tokens, router, experts = rng.normal(size=(12, 5)), rng.normal(size=(5, 4)), rng.normal(size=(4, 5, 5))
    scores = np.exp(tokens @ router) / np.exp(tokens @ router).sum(1, keepdims=True)
    expected, load = np.zeros_like(tokens), [0] * 4
    for choice in np.argsort(-scores).T[:2]:
        for token, expert in enumerate(choice):
            load[expert] += 1
            expected[token] += (load[expert] <= capacity) * scores[token, expert] * tokens[token] @ experts[expert]
    nodes = [ht.Variable("v", value=value) for value in (tokens, router, experts)]
    assert_close(evaluate([mixture(*nodes, capacity)], ctx, optimize=optimize)[0], expected)


def test_a_top_2_mixture_of_experts_trains(cpu, rng):
    x, y = ht.Variable("x"), ht.Variable("y")
    router = ht.Variable("router", value=rng.normal(0, 0.1, (6, 4)))
    experts = ht.Variable("experts", value=rng.normal(0, 0.1, (4, 6, 6)))
    loss = ht.reduce_mean_op((mixture(x, router, experts, 96) - y) ** 2, [0, 1])
    executor = ht.Executor([loss, ht.optim.AdamOptimizer(0.05).minimize(loss)], ctx=cpu)
    linear = rng.normal(0, 6**-0.5, (6, 6))
    losses = []
    for _ in range(400):
        tokens = rng.normal(size=(128, 6))
        # No single linear map does better than zero on this.
        losses.append(run(executor, {x: tokens, y: np.sign(tokens[:, :1]) * tokens @ linear})[0].item())
    assert np.mean(losses[-20:]) < 0.15 * losses[0]
