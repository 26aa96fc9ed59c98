"""The backward pass computes cheap values again, and keeps masks as bools."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, run

ROWS, WIDTH, LAYERS = 1024, 32, 10

ACTIVATIONS = {
    "relu6": lambda x: ht.clamp_op(x, min=0, max=6),
    "leaky_relu": lambda x: ht.leaky_relu_op(x, 0.1),
    "silu": ht.silu_op,
    "gelu": ht.gelu_op,
    "tanh_gelu": lambda x: ht.gelu_op(x, approximate=True),
    "dropped_gelu": lambda x: ht.dropout_op(ht.gelu_op(x), 0.8),
}


def stack(activation, rng):
    x = y = ht.Variable("x")
    weights = [ht.Variable(f"w{i}", (rng.normal(size=(WIDTH, WIDTH)) / 4).astype("f")) for i in range(LAYERS)]
    for weight in weights:
        y = activation(y @ weight)
    loss = ht.reduce_mean_op(y * y, [0, 1])
    return [loss, *ht.gradients(loss, weights)], {x: rng.normal(size=(ROWS, WIDTH)).astype("f")}


def kept_for_each_layer(activation, ctx, rng):
    nodes, feeds = stack(activation, rng)
    plan = ht.Executor(nodes, ctx=ctx).explain(feed_dict={x: np.zeros((16 * ROWS, WIDTH), "f") for x in feeds})
    return plan.arena_bytes / (LAYERS * 16 * ROWS * WIDTH * 4)


def with_and_without(nodes, feeds, ctx, **options):
    passes = [[], ["remake_cheap_values"]]
    executors = [ht.Executor(nodes, ctx=ctx, seed=1, disabled_passes=each, **options) for each in passes]
    return zip(*(run(executor, feeds, training=True) for executor in executors), strict=True)


@pytest.mark.parametrize(
    ("name", "more"), [("relu6", 0.7), ("leaky_relu", 0.5), ("silu", 1.2), ("gelu", 1.2), ("tanh_gelu", 1.2)]
)
def test_an_activation_keeps_little_more_than_relu(name, more, cpu, rng):
    assert kept_for_each_layer(ACTIVATIONS[name], cpu, rng) <= kept_for_each_layer(ht.relu_op, cpu, rng) + more


@pytest.mark.parametrize("amp", [None, "bf16"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_stay_the_same(name, amp, ctx, rng):
    for actual, expected in with_and_without(*stack(ACTIVATIONS[name], rng), ctx, amp=amp):
        assert np.abs(actual - expected).max() <= (0.05 if amp else 1e-5) * np.abs(expected).max()


@pytest.mark.parametrize("amp", [None, "bf16"])
def test_a_maximum_still_finds_its_element(amp, ctx, rng):
    x, w = ht.Variable("x"), ht.Variable("w", np.eye(WIDTH, dtype="f"))
    largest = ht.reduce_max_op(x @ w * 1.1 + 0.3, 1, keepdims=True)
    loss = ht.reduce_sum_op(largest @ ht.Variable("v", np.ones((1, 2), "f")), [0, 1])
    executor = ht.Executor(ht.gradients(loss, [x]), ctx=ctx, amp=amp)
    (gradient,) = run(executor, {x: rng.normal(size=(ROWS, WIDTH)).astype("f")})
    assert_close(gradient.sum(1), np.full(ROWS, 2.2), 0.02)


@pytest.mark.parametrize("taken", [0, 1])
def test_a_branch_remakes_only_its_own_values(taken, ctx, rng):
    flag = ht.Variable("flag")
    nodes, feeds = stack(lambda x: ht.cond(flag > 0, lambda: ht.silu_op(x * 2), lambda: ht.gelu_op(x)), rng)
    for actual, expected in with_and_without(nodes, feeds | {flag: np.full(1, taken, "f")}, ctx):
        assert_close(actual, expected)


def test_a_value_is_remade_from_the_state_before_the_run(ctx, rng):
    start = rng.normal(size=(ROWS, WIDTH)).astype("f")
    w, v = ht.Variable("w", start), ht.Variable("v", np.eye(WIDTH, dtype="f"))
    loss = ht.reduce_sum_op(ht.silu_op(w * 2) @ v, [0, 1])
    executor = ht.Executor([*ht.gradients(loss, [w]), ht.optim.SGDOptimizer(1).minimize(loss)], ctx=ctx)
    gradient = run(executor)[0]
    share = 1 / (1 + np.exp(-2 * start))
    assert_close(gradient, 2 * share * (1 + 2 * start * (1 - share)))
    assert_equal(executor.state_dict()["w"], start - gradient)


def test_a_gated_unit_is_one_program_each_way(cpu, rng):
    x = ht.Variable("x")
    gate, up, down = (ht.Variable(name, (rng.normal(size=(WIDTH, WIDTH)) / 4).astype("f")) for name in "gud")
    y = (ht.silu_op(x @ gate) * (x @ up)) @ down
    nodes, feeds = [y, *ht.gradients(y, [x, gate, up, down], y)], {x: rng.normal(size=(ROWS, WIDTH)).astype("f")}
    executor = ht.Executor(nodes, ctx=cpu)
    assert sum(step.startswith("elementwise") for step in executor.explain(feed_dict=feeds).steps) == 2
    plain = run(ht.Executor(nodes, ctx=cpu, optimize=False), feeds)
    for actual, expected in zip(run(executor, feeds), plain, strict=True):
        assert_close(actual, expected)
