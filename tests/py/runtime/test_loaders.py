"""Dataloader, dataloader_op and GNNDataLoaderOp."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, run


def rows(count):
    return np.arange(count, dtype=np.float32)


def loader(*arguments, **options):
    return ht.dataloader_op([ht.Dataloader(*arguments, **options)])


def batches(executor, count, name="default"):
    # All are fetched before any is read, so a reused prefetch buffer would show.
    results = [executor.run(name)[0] for _ in range(count)]
    return [result.asnumpy().tolist() for result in results]


def test_batches_come_in_order_and_wrap_around(ctx):
    executor = ht.Executor([loader(rows(7), 2)], ctx=ctx)
    assert executor.batch_num == executor.get_batch_num() == 3
    assert batches(executor, 10) == [[0, 1], [2, 3], [4, 5]] * 3 + [[0, 1]]


def test_short_last_batch_is_kept_on_request(ctx):
    node = loader(rows(7), 3, drop_last=False)
    source = node.dataloaders["default"]
    executor = ht.Executor([node * 2], ctx=ctx)
    assert (source.batch_size, source.batch_num, executor.batch_num) == (3, 3, 3)
    for expected in [[0, 2, 4], [6, 8, 10], [12]] * 2:
        assert batches(executor, 1) == [expected]
        assert source.last_batch_size == len(expected)


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("batch_size", [3, 6, 3.0, np.int64(6)], ids=repr)
def test_batch_size_is_not_capped(batch_size, drop_last, ctx):
    executor = ht.Executor([loader(rows(6), batch_size, drop_last=drop_last)], ctx=ctx)
    epoch = rows(6).reshape(-1, int(batch_size)).tolist()
    assert executor.batch_num == len(epoch)
    assert batches(executor, 2 * len(epoch)) == 2 * epoch


def test_func_is_applied_once_to_all_the_data(ctx):
    seen = []

    def center(data):
        seen.append(data.shape)
        return data - data.mean()

    assert batches(ht.Executor([loader(rows(4), 2, func=center)], ctx=ctx), 3) == [
        [-1.5, -0.5],
        [0.5, 1.5],
        [-1.5, -0.5],
    ]
    assert seen == [(4,)]


def test_data_of_any_layout(ctx):
    data = np.arange(24.0).reshape(2, 3, 4).T[::-1]
    (batch,) = evaluate([loader(data, 2)], ctx)
    assert batch.dtype == np.float32
    assert_equal(batch, data[:2])


def test_integer_data_stays_exact(ctx):
    ids = 2**24 + np.arange(4)
    assert evaluate([loader(ids, 4)], ctx)[0].tolist() == ids.tolist()


def test_each_group_reads_the_loader_of_its_name(ctx):
    node = ht.dataloader_op(
        [
            ht.Dataloader(rows(6), 2, "train"),
            [rows(6) + 10, 3, "validate"],
            {"raw_data": rows(4) + 20, "batch_size": 1, "name": "test"},
        ]
    )
    executor = ht.Executor({name: [node] for name in ("train", "validate", "test")}, ctx=ctx)
    assert [executor.get_batch_num(name) for name in ("train", "validate", "test")] == [3, 2, 4]
    order = ["train", "validate", "train", "test", "validate", "train"]
    expected = [[0, 1], [10, 11, 12], [2, 3], [20], [13, 14, 15], [4, 5]]
    assert [batches(executor, 1, name)[0] for name in order] == expected


def test_one_batch_per_run_however_often_it_is_used(ctx, optimize):
    node = loader(rows(6), 2)
    executor = ht.Executor([node, node + node, node], ctx=ctx, optimize=optimize)
    run(executor)
    assert_equal(run(executor), [[2, 3], [4, 6], [2, 3]])


def test_positions_belong_to_the_executor(ctx):
    node = loader(rows(6), 2)
    first, second = ht.Executor([node], ctx=ctx), ht.Executor([node], ctx=ctx)
    assert batches(first, 2) == [[0, 1], [2, 3]]
    assert batches(second, 1) == [[0, 1]]
    assert batches(first, 1) == [[4, 5]]


def test_explain_consumes_no_batch(ctx):
    executor = ht.Executor([loader(rows(6), 2) * 1], ctx=ctx)
    executor.explain("default", {})
    assert batches(executor, 1) == [[0, 1]]


def test_group_without_a_loader_of_its_name_is_refused(ctx):
    with pytest.raises(ht.HetuError, match="validate"):
        ht.Executor({"validate": [loader(rows(6), 2, "train")]}, ctx=ctx).run("validate")


def test_loaders_of_a_group_must_agree_on_the_batch_count(ctx):
    with pytest.raises(ht.HetuError):
        ht.Executor([loader(rows(6), 2), loader(rows(8), 2)], ctx=ctx).get_batch_num()


def test_loaders_of_equal_length_must_agree_on_shuffle(ctx):
    with pytest.raises(ht.HetuError, match="shuffle"):
        evaluate([loader(rows(6), 2, shuffle=True), loader(rows(6), 2)], ctx)


def shuffled_epochs(ctx, seed, **options):
    executor = ht.Executor([loader(rows(50), 8, shuffle=True, **options)], ctx=ctx, seed=seed)
    return [np.concatenate(batches(executor, executor.batch_num)).tolist() for _ in range(3)]


def test_each_epoch_is_a_new_permutation(ctx):
    epochs = shuffled_epochs(ctx, seed=1, drop_last=False)
    assert all(sorted(epoch) == rows(50).tolist() != epoch for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_dropped_rows_differ_between_epochs(ctx):
    epochs = [frozenset(epoch) for epoch in shuffled_epochs(ctx, seed=1)]
    assert [len(epoch) for epoch in epochs] == [48] * 3
    assert len(set(epochs)) > 1


def test_shuffle_follows_the_seed(ctx):
    assert shuffled_epochs(ctx, seed=1) == shuffled_epochs(ctx, seed=1) != shuffled_epochs(ctx, seed=2)


def test_inputs_keep_their_labels(ctx):
    data = np.stack([rows(50), -rows(50)], axis=1)
    nodes = [loader(data, 8, shuffle=True), loader(np.arange(50), 8, shuffle=True)]
    executor = ht.Executor(nodes, ctx=ctx, seed=1)
    for _ in range(20):
        inputs, labels = run(executor)
        assert_equal(inputs, np.stack([labels, -labels], axis=1))
    assert_equal(data[:, 0], rows(50))


def test_gnn_loaders_yield_the_graph_queued_one_step_earlier(ctx):
    features = ht.GNNDataLoaderOp(lambda size: ht.array(rows(size), ht.cpu(0)))
    labels = ht.GNNDataLoaderOp(lambda size: ht.array(np.full(size, size), ht.cpu(0)), ctx=ht.cpu(0))
    executor = ht.Executor([features + labels], ctx=ctx)
    assert executor.get_batch_num() is None
    ht.GNNDataLoaderOp.step(2)
    ht.GNNDataLoaderOp.step(3)
    assert batches(executor, 2) == [[2, 3], [2, 3]]
    ht.GNNDataLoaderOp.step(4)
    assert batches(executor, 1) == [[3, 4, 5]]


def test_exception_in_a_gnn_handler_changes_nothing(ctx):
    weight = ht.Variable("weight", value=np.zeros(1))
    loss = weight * ht.GNNDataLoaderOp(lambda graph: ht.array(np.array([1 / graph]), ht.cpu(0)))
    executor = ht.Executor([loader(rows(6), 2), ht.optim.SGDOptimizer(1).minimize(loss)], ctx=ctx)
    ht.GNNDataLoaderOp.step(0)
    ht.GNNDataLoaderOp.step(2)
    with pytest.raises(ZeroDivisionError):
        executor.run()
    ht.GNNDataLoaderOp.step(2)
    assert batches(executor, 1) == [[0, 1]]
    assert_equal(executor.state_dict()["weight"], [-0.5])
