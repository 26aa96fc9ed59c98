"""Dropout's masks, and the rule that chooses between training and inference."""

import math

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, run, total

SHAPE = (40, 50, 3, 5)
both_kinds = pytest.mark.parametrize("kind", ["dropout", "dropout2d"])


def dropped_ones(kind, keep_prob=0.5):
    return getattr(ht, f"{kind}_op")(ht.init.ones(SHAPE, trainable=False), keep_prob)


def draws(kind, result):
    """The independent decisions in a result: one per element, or one per plane."""
    return (result != 0) if kind == "dropout" else (result[:, :, 0, 0] != 0)


def assert_share(flags, probability):
    assert abs(flags.mean() - probability) <= 5 * math.sqrt(probability * (1 - probability) / flags.size)


@pytest.mark.parametrize("keep_prob", [0.1, 0.5, 0.9])
@both_kinds
def test_survivors_are_scaled(kind, keep_prob, ctx, rng):
    value = rng.uniform(1, 2, SHAPE)
    node = getattr(ht, f"{kind}_op")(ht.Variable("x", value=value), keep_prob)
    (result,) = evaluate([node], ctx, training=True, seed=1)
    assert_close(result, (result != 0) * value / keep_prob)
    assert_share(draws(kind, result), keep_prob)


def test_dropout2d_drops_whole_planes(ctx):
    (result,) = evaluate([dropped_ones("dropout2d")], ctx, training=True, seed=1)
    assert_equal(result.min((2, 3)), result.max((2, 3)))


@both_kinds
def test_masks_are_independent_between_runs_nodes_seeds_and_neighbours(kind, ctx, optimize):
    x = ht.init.ones(SHAPE, trainable=False)
    twins = [getattr(ht, f"{kind}_op")(x, 0.5) for _ in range(2)]
    executor = ht.Executor(twins, ctx=ctx, seed=1, optimize=optimize)
    results = [
        *run(executor, training=True),
        *run(executor, training=True),
        *evaluate(twins, ctx, training=True, seed=2),
    ]
    first, *others = (draws(kind, result) for result in results)
    for other in [*others, np.roll(first, 1, axis=0), np.roll(first, 1, axis=-1)]:
        assert_share(first == other, 0.5)


@both_kinds
def test_gradients_use_the_mask_of_their_run(kind, ctx, optimize, rng):
    x, upstream = ht.init.ones(SHAPE), ht.Variable("upstream")
    y = getattr(ht, f"{kind}_op")(x, 0.7)
    nodes = [y, *ht.gradients(y, [x], insert_grad=upstream), getattr(ht, f"{kind}_gradient_op")(upstream, 0.7, y)]
    executor = ht.Executor(nodes, ctx=ctx, seed=1, optimize=optimize)
    for _ in range(2):
        g = rng.normal(size=SHAPE)
        mask, automatic, classic = run(executor, {upstream: g}, training=True)
        assert_share(draws(kind, mask), 0.7)
        assert_close(automatic, mask * g)
        assert_close(classic, mask * g)


@both_kinds
def test_mask_depends_on_neither_fusion_nor_unrelated_graphs(kind, ctx):
    (plain,) = evaluate([dropped_ones(kind)], ctx, training=True, seed=0, optimize=False)
    dropped_ones(kind)
    (fused,) = evaluate([ht.transpose_op(dropped_ones(kind)) * 2 + 1], ctx, training=True, seed=0)
    assert_equal(fused, plain.T * 2 + 1)


def dropout_groups(kind):
    """The names mislead on purpose: only an optimizer node makes a group train."""
    y = dropped_ones(kind)
    step = ht.optim.SGDOptimizer(0.1).minimize(total(y * ht.init.ones((1,))))
    return {"validate": [y, step], "train": [y]}


@pytest.mark.parametrize(
    ("name", "training", "drops"),
    [("validate", None, True), ("train", None, False), ("validate", False, False), ("train", True, True)],
)
@both_kinds
def test_mode_follows_the_optimizer_unless_overridden(kind, name, training, drops, ctx):
    result = run(ht.Executor(dropout_groups(kind), ctx=ctx, seed=1), name=name, training=training)[0]
    assert np.unique(result).tolist() == ([0, 2] if drops else [1])


def test_evaluation_does_not_change_later_masks(ctx):
    def training_masks(evaluations):
        executor, masks = ht.Executor(dropout_groups("dropout"), ctx=ctx, seed=1), []
        for _ in range(3):
            for _ in range(evaluations):
                executor.run("train")
            masks.append(run(executor, name="validate")[0])
        return masks

    assert_equal(training_masks(evaluations=2), training_masks(evaluations=0))
