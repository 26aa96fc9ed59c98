"""Executor(memory_limit=...): the same results from less memory, or a refusal that says what would do."""

import re

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, refused, run, total


class DeepNet:
    """Residual blocks with dropout and batch norm, whose masks and statistics must not be redone differently."""

    def __init__(self, ctx, layers=16):
        self.ctx, self.x, self.calls = ctx, ht.Variable("x"), []
        y = self.x
        for layer in range(layers):
            scale, bias = ht.init.ones((8,)), ht.init.zeros((8,))
            hidden = ht.batch_normalization_op(y, scale, bias) @ ht.init.xavier_normal((8, 24))
            y = y + ht.dropout_op(ht.tanh_op(hidden), 0.9) @ ht.init.xavier_normal((24, 8))
            if layer == 3:
                y = ht.custom_op(lambda value: self.calls.append(1) or value, y, lambda x, y, g: g)
        self.loss = total(y * y)
        self.train = ht.optim.AdamOptimizer(0.01).minimize(self.loss)
        self.feeds = {self.x: np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)}

    def executor(self, **options):
        return ht.Executor([self.loss, self.train], ctx=self.ctx, seed=3, **options)

    def arena(self, **options):
        return self.executor(**options).explain(feed_dict=self.feeds).arena_bytes


def least_limit(net):
    with pytest.raises(ht.HetuError) as caught:
        net.arena(memory_limit=1)
    return int(re.search(r"would do is (\d+)", str(caught.value))[1])


@pytest.mark.parametrize("share", [0.7, 0.4, None], ids=["70%", "40%", "least"])
def test_training_is_the_same_bit_for_bit(share, ctx):
    net = DeepNet(ctx)
    limit = int(share * net.arena()) if share else least_limit(net)
    assert net.arena(memory_limit=limit) <= limit
    usual, lean = net.executor(), net.executor(memory_limit=limit)
    for _ in range(3):
        assert_equal(run(lean, net.feeds)[0], run(usual, net.feeds)[0])
    assert_same_state(lean.state_dict(), usual.state_dict())
    assert len(net.calls) == 6


def test_a_limit_that_is_not_reached_changes_nothing(ctx):
    net = DeepNet(ctx, layers=2)
    usual = net.executor().explain(feed_dict=net.feeds)
    assert net.executor(memory_limit=usual.arena_bytes).explain(feed_dict=net.feeds).steps == usual.steps


def test_a_limit_too_small_is_refused_before_anything_runs(ctx):
    net = DeepNet(ctx)
    least = least_limit(net)
    executor = net.executor(memory_limit=least - 1)
    before = executor.state_dict()
    with refused(MemoryError, least - 1, least):
        executor.run(feed_dict=net.feeds)
    assert net.calls == []
    assert_same_state(executor.state_dict(), before)
    run(executor, {net.x: net.feeds[net.x][:20]})


def test_bad_options_are_refused(ctx):
    net = DeepNet(ctx, layers=1)
    with refused(ValueError, "negative"):
        net.executor(memory_limit=-1)
    with refused(TypeError, "memory_limit"):
        net.executor(memory_limit="1 GB")
    with refused(ValueError, "fusion", "fuse_elementwise"):
        net.executor(disabled_passes=["fusion"])


def test_a_loop_is_the_same_under_a_limit(ctx):
    net, start = DeepNet(ctx, layers=8), np.eye(2) * 3
    _, y = ht.while_loop(
        lambda i, v: ht.less_op(i, 1), lambda i, v: [i + 1, (v + 1) @ ((v * 2) @ v)], [0, ht.Variable("v", value=start)]
    )
    executor = ht.Executor([y, net.train], ctx=ctx, memory_limit=int(0.7 * net.arena()))
    assert_equal(run(executor, net.feeds)[0], (start + 1) @ (start * 2) @ start)
