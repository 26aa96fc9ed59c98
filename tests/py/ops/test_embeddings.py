"""Padding, ragged bags and hashing, and a small DLRM."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, refused, run, total
from operator_table.embeddings import bags, splitmix

ROWS, WIDTH = 50, 4


def ragged(rng, count, longest, rows=ROWS):
    """The ids and the offsets of `count` bags."""
    sizes = rng.integers(longest + 1, size=count)
    return rng.integers(rows, size=sizes.sum()), np.cumsum(sizes) - sizes


def plan_of(executor, feeds):
    """It shows the shape of every step, so feeds that need different plans differ here."""
    return str(executor.explain(feed_dict=feeds))


class Bags:
    def __init__(self, rng):
        self.values = rng.normal(size=(ROWS, WIDTH)).astype(np.float32)
        self.table = ht.Variable("table", value=self.values)
        self.ids, self.offsets, self.weights = (ht.Variable(name) for name in ("ids", "offsets", "weights"))

    def feeds(self, rng, count=16, longest=60):
        ids, offsets = ragged(rng, count, longest)
        return {self.ids: ids, self.offsets: offsets, self.weights: rng.normal(size=len(ids)).astype(np.float32)}


@pytest.fixture
def model(rng):
    return Bags(rng)


def test_batches_of_any_count_of_ids_share_a_plan(model, ctx, optimize, rng):
    sums = ht.embedding_bag_op(model.table, ht.hash_ids_op(model.ids, ROWS), model.offsets, weights=model.weights)
    means = ht.embedding_bag_op(model.table, model.ids, model.offsets, "mean")
    train = ht.optim.SGDOptimizer(0.01).minimize(total(sums) + total(means))
    executor = ht.Executor([sums, means, train], ctx=ctx, optimize=optimize)
    table, plans, counts = model.values.astype(np.float64), set(), set()
    for _ in range(12):
        feeds = model.feeds(rng)
        ids, offsets, weights = feeds.values()
        plans.add(plan_of(executor, feeds))
        counts.add(len(ids))
        got = run(executor, feeds)
        assert_close(got[0], bags(table, splitmix(ids, ROWS), offsets, "sum", weights))
        assert_close(got[1], bags(table, ids, offsets, "mean"))
        sizes = np.diff([*offsets, len(ids)])
        np.subtract.at(table, splitmix(ids, ROWS), 0.01 * weights[:, None])
        np.subtract.at(table, ids, 0.01 / np.repeat(sizes, sizes)[:, None])
    assert_close(executor.state_dict()["table"], table)
    assert len(counts) > 8
    assert len(plans) == 1


def test_growing_batches_need_few_plans(model, cpu):
    executor = ht.Executor([ht.embedding_bag_op(model.table, model.ids, model.offsets)], ctx=cpu)
    plans = set()
    for count in [*range(0, 5000, 50), 3, 4000]:
        feeds = {model.ids: np.full(count, 7), model.offsets: [0]}
        plans.add(plan_of(executor, feeds))
        assert_close(run(executor, feeds)[0], count * model.values[7:8].astype(np.float64), 1e-4)
    assert len(plans) <= 8


@pytest.mark.parametrize("seen", ["ids", "hashed", "weights"])
def test_a_feed_that_something_else_reads_keeps_its_length(seen, model, ctx, rng):
    hashed = ht.hash_ids_op(model.ids, ROWS)
    sums = ht.embedding_bag_op(model.table, hashed, model.offsets, weights=model.weights)
    feeds = model.feeds(rng, 4, 9)
    ids, offsets, weights = feeds.values()
    node, expected = {
        "ids": (model.ids + 1, ids + 1),
        "hashed": (hashed, splitmix(ids, ROWS)),
        "weights": (model.weights, weights),
    }[seen]
    got = evaluate([sums, node], ctx, feeds)
    assert_close(got[0], bags(model.values, splitmix(ids, ROWS), offsets, "sum", weights))
    assert_equal(got[1], expected)


def test_bags_work_within_a_branch(model, ctx, rng):
    flag = ht.Variable("flag")
    chosen = ht.cond(
        flag,
        lambda: ht.embedding_bag_op(model.table, model.ids, model.offsets),
        lambda: ht.embedding_bag_op(model.table, model.ids, model.offsets, "mean"),
    )
    executor = ht.Executor([chosen], ctx=ctx)
    for taken, mode in [(1, "sum"), (0, "mean")]:
        feeds = model.feeds(rng, 4, 9)
        expected = bags(model.values, feeds[model.ids], feeds[model.offsets], mode)
        assert_close(run(executor, feeds | {flag: [taken]})[0], expected)


def test_the_gradient_of_bags_is_row_sparse(model, ctx):
    sums = ht.embedding_bag_op(model.table, model.ids, model.offsets, padding_idx=9)
    executor = ht.Executor(ht.gradients(total(sums), [model.table]), ctx=ctx)
    (gradient,) = executor.run(feed_dict={model.ids: [5, 9, 3, 5], model.offsets: [0, 3]})
    expected = np.zeros((ROWS, WIDTH))
    expected[[3, 5]] = [[1], [2]]
    assert_equal(gradient.to_dense(), expected)
    gradient.deduplicate()
    assert_equal(gradient.indices.asnumpy(), [3, 5])


@pytest.mark.parametrize("optimizer", ["SGDOptimizer", "MomentumOptimizer", "AdaGradOptimizer", "AdamOptimizer"])
@pytest.mark.parametrize("bagged", [False, True], ids=["lookup", "bags"])
def test_padding_is_never_updated(bagged, optimizer, model, ctx, optimize):
    offsets = [model.offsets] if bagged else []
    rows = (ht.embedding_bag_op if bagged else ht.embedding_lookup_op)(model.table, model.ids, *offsets, padding_idx=2)
    executor = ht.Executor([getattr(ht.optim, optimizer)(0.1).minimize(total(rows))], ctx=ctx, optimize=optimize)
    for _ in range(2):
        run(executor, {model.ids: [2, 4, 2, 7], model.offsets: [0, 1]})
    assert_equal(np.nonzero((executor.state_dict()["table"] != model.values).any(1))[0], [4, 7])


def test_bad_bags_are_refused_and_change_nothing(model, ctx):
    sums = ht.embedding_bag_op(model.table, model.ids, model.offsets, weights=model.weights)
    executor = ht.Executor([sums, ht.optim.AdamOptimizer(0.1).minimize(total(sums))], ctx=ctx)
    good = {model.ids: [1, 2, 3], model.offsets: [0, 1, 3], model.weights: [1.0, 1.0, 1.0]}
    run(executor, good)
    before = executor.state_dict()
    for change, kind, words in [
        ({model.offsets: [0, 1, 4]}, IndexError, "offsets are wrong at position 2"),  # within the padding
        ({model.offsets: [0, 2, 1]}, IndexError, "offsets are wrong at position 2"),
        ({model.offsets: [0, np.nan, 1]}, IndexError, "offsets are wrong at position 1"),
        ({model.ids: [1, 2, ROWS]}, IndexError, f"id {ROWS} is out of range"),
        ({model.weights: [1.0, 1.0]}, ValueError, r"weights f32\[2\] .* ids i64\[3\]"),
    ]:
        with pytest.raises(kind, match=words):
            run(executor, good | change)
    with pytest.raises(ValueError, match=r"weights.*not fed"):
        run(executor, {model.ids: [1], model.offsets: [0]})
    assert_same_state(executor.state_dict(), before)
    assert_close(run(executor, good)[0], [before["table"][1], before["table"][2:4].sum(0), np.zeros(WIDTH)])


def test_an_unknown_mode_is_refused(model):
    with pytest.raises(ht.HetuError, match="sum, mean"):
        ht.embedding_bag_op(model.table, model.ids, model.offsets, "median")


def test_hashing_is_splitmix64_and_spreads_evenly(ctx):
    ids = ht.Variable("ids")
    first, spread = evaluate([ht.hash_ids_op(ids, 2**62), ht.hash_ids_op(ids, 16)], ctx, {ids: np.arange(4096) * 16})
    assert first[0] == 0xE220A8397B1DCDAF % 2**62  # the generator's published first output
    assert np.abs(np.bincount(spread, minlength=16) - 256).max() < 64


def test_hashing_refuses_a_rounded_id(ctx):
    ids = ht.Variable("ids")
    with refused(IndexError, "exact"):
        evaluate([ht.hash_ids_op(ids, 10)], ctx, {ids: np.float32([2**30])})


def test_a_small_dlrm_trains(cpu, rng):
    batch, width, fields, rows = 128, 8, 3, 40

    def dense(name, x, *shape):
        return x @ ht.Variable(name, value=rng.normal(0, shape[0] ** -0.5, shape)) + ht.Variable(
            f"{name}_b", value=np.zeros(shape[1])
        )

    numbers, labels = ht.Variable("numbers"), ht.Variable("labels")
    sparse = [(ht.Variable(f"ids{i}"), ht.Variable(f"offsets{i}")) for i in range(fields)]
    bottom = ht.relu_op(dense("bottom", numbers, 4, width))
    features = [bottom]
    for i, (ids, offsets) in enumerate(sparse):
        table = ht.Variable(f"table{i}", value=rng.normal(0, 0.2, (1000, width)))
        features.append(ht.embedding_bag_op(table, ht.hash_ids_op(ids, 1000, seed=i), offsets))
    stacked = ht.array_reshape_op(ht.concatenate_op(features, 1), (batch, fields + 1, width))
    pairs = ht.tril_lookup_op(ht.batch_matmul_op(stacked, stacked, trans_B=True), -1)
    hidden = ht.relu_op(dense("top", ht.concatenate_op([bottom, pairs], 1), width + 6, 16))
    loss = ht.reduce_mean_op(ht.binarycrossentropy_op(ht.sigmoid_op(dense("out", hidden, 16, 1)), labels), [0, 1])
    executor = ht.Executor([loss, ht.optim.AdamOptimizer(0.02).minimize(loss)], ctx=cpu)

    # A click needs two fields to agree, which only their interaction shows.
    tastes = rng.normal(size=(rows, 1))
    losses, plans = [], set()
    for step in range(300):
        drawn = [ragged(rng, batch, 3, rows) for _ in range(fields)]
        feeds = {numbers: rng.normal(size=(batch, 4)), labels: bags(tastes, *drawn[0]) * bags(tastes, *drawn[1]) > 0}
        for (ids, offsets), (values, starts) in zip(sparse, drawn, strict=True):
            feeds |= {ids: values * 2**40 + 5, offsets: starts}
        losses.append(run(executor, feeds)[0].item())
        if step % 10 == 0:
            plans.add(plan_of(executor, feeds))
    assert np.mean(losses[:5]) > 0.55
    assert np.mean(losses[-20:]) < 0.2
    assert len(plans) == 1
