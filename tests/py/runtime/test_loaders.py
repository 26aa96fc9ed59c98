"""Dataloader, dataloader_op and GNNDataLoaderOp."""

import warnings

import numpy as np
import pytest

import hetu as ht
from batch_counts import count_batches_as_released
from helpers import assert_equal, evaluate, refused, run


def rows(count):
    return np.arange(count, dtype=np.float32)


def loader(*arguments, **options):
    return ht.dataloader_op([ht.Dataloader(*arguments, **options)])


def with_step(node):
    return [node, ht.optim.SGDOptimizer(0).minimize((node * ht.init.ones((1,), name="w")).sum())]


def batches(executor, count, name="default"):
    # All are fetched before any is read, so a reused prefetch buffer would show.
    results = [executor.run(name)[0] for _ in range(count)]
    return [result.asnumpy().tolist() for result in results]


def test_batches_come_in_order_and_wrap_around(ctx):
    executor = ht.Executor(with_step(loader(rows(7), 2)), ctx=ctx)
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
    epochs = [frozenset(epoch) for epoch in shuffled_epochs(ctx, seed=1, drop_last=True)]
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


def test_shuffled_loaders_in_proportion_keep_their_labels(ctx):
    nodes = [loader(np.arange(50).repeat(3), 24, shuffle=True), loader(np.arange(50).repeat(2), 16, shuffle=True)]
    executor = ht.Executor(nodes, ctx=ctx, seed=1)
    views, labels = map(np.concatenate, zip(*(run(executor) for _ in range(executor.batch_num)), strict=True))
    assert_equal(views, labels[::2].repeat(3))
    assert sorted(labels[::2]) == list(range(50)) != list(labels[::2])


def test_loaders_that_cannot_shuffle_alike_are_refused(ctx):
    with refused(ValueError, "shuffle alike", "proportion"):
        ht.Executor([loader(rows(11), 4, shuffle=True), loader(rows(6), 2, shuffle=True)], ctx=ctx)
    with refused(ValueError, "both shuffle or neither"):
        ht.Executor([loader(rows(12), 4, shuffle=True), loader(rows(6), 2)], ctx=ctx)


def test_loaders_out_of_proportion_move_batch_by_batch(ctx):
    executor = ht.Executor([loader(rows(5), 3), loader(rows(4), 2)], ctx=ctx)
    assert [[each.tolist() for each in run(executor)] for _ in range(2)] == [[[0, 1, 2], [0, 1]], [[3, 4], [2, 3]]]
    with pytest.warns(UserWarning, match="leaves out 1 of its 7 rows"):
        assert ht.Executor([loader(rows(7), 3), loader(rows(4), 2)], ctx=ctx).batch_num == 2


@pytest.mark.parametrize(("drop_last", "counts"), [(None, [2, 3]), (True, [2, 2]), (False, [3, 3])])
def test_by_default_only_training_drops_the_short_last_batch(drop_last, counts, ctx):
    node = ht.dataloader_op([ht.Dataloader(rows(7), 3, name, drop_last=drop_last) for name in "ab"])
    executor = ht.Executor({"a": with_step(node), "b": [node]}, ctx=ctx)
    assert [executor.get_batch_num(name) for name in "ab"] == counts
    assert [node.dataloaders[name].batch_num for name in "ab"] == counts
    for name, count in zip("ab", counts, strict=True):
        expected = [[0, 1, 2], [3, 4, 5], [6]][:count]
        assert batches(executor, count, name) == expected
        assert [run(executor, name=name, eval_node_list=[node * 1])[0].tolist() for _ in range(count)] == expected


FIXING = {
    "reshape": lambda x: x.reshape((4, 2, 2)),
    "wildcard": lambda x: x.reshape((4, -1)),
    "tokens": lambda x: x.reshape((4 * 2, -1)),
    "time-major": lambda x: x.T.reshape((2, 2, 4, -1)),
    "state": lambda x: x + ht.init.zeros((4, 4)),
    "declared": lambda x: x + ht.Variable("mask", shape=(4, 4)),
    "slice": lambda x: ht.slice_op(x, (0, 0), (4, 2)),
    "indexed": lambda x: x[np.arange(4), np.zeros(4, int)],
    "looked up": lambda x: ht.embedding_lookup_op(x, ht.Variable("ids", value=np.arange(4), trainable=False)),
    "scaled": lambda x: (x * ht.Variable("scale")).reshape((4, -1)),
    "after a feed": lambda x: (x @ ht.Variable("matrix")).reshape((4, -1)),
}
FREE = {
    "wildcard": lambda x: x.reshape((-1, 4)),
    "flat": lambda x: x.reshape((1, -1)),
    "transposed": lambda x: x.T.reshape((4, -1)),
    "weights": lambda x: ht.init.ones((16,)).reshape((4, 4)) @ x.T,
    "columns": lambda x: x[:, np.arange(4)],
    "first row": lambda x: x[np.zeros(1, int)],
    "fed": lambda x: x * ht.Variable("mask"),
    "custom": lambda x: ht.custom_op(np.negative, x).sum(0),
}


@pytest.mark.parametrize("count", [9, 10])
@pytest.mark.parametrize("name", FIXING)
def test_a_graph_that_fixes_the_batch_size_drops_it_with_one_notice(name, count, ctx):
    with pytest.warns(UserWarning, match=f"leaves out {count - 8} of its {count} rows.*fixes the batch size") as caught:
        executor = ht.Executor([FIXING[name](loader(np.ones((count, 4)), 4))], ctx=ctx)
    assert (executor.batch_num, len(caught), caught[0].filename) == (2, 1, __file__)


@pytest.mark.parametrize("count", [9, 10])
@pytest.mark.parametrize("name", FREE)
def test_a_graph_that_takes_any_batch_size_keeps_it(name, count, ctx):
    assert ht.Executor([FREE[name](loader(np.ones((count, 4)), 4))], ctx=ctx).batch_num == 3


@pytest.mark.parametrize("count", [9, 10])
@pytest.mark.parametrize("shape", [(4, 4), (1, 4, 4)])
def test_a_fed_state_is_cut_to_the_short_last_batch(shape, count, ctx):
    rng = np.random.default_rng(0)
    data, weights, carried = (rng.integers(3, size=size).astype(np.float32) for size in [(count, 4), (4, 4), shape])
    state, matrix, scale = map(ht.Variable, ["state", "matrix", "scale"])
    executor = ht.Executor([loader(data, 4) @ matrix * scale + state], ctx=ctx)
    assert executor.batch_num == 3
    for batch in np.split(data, [4, 8]):
        expected = batch @ weights * 2 + carried[..., : len(batch), :]
        (carried,) = run(executor, {state: carried, matrix: weights, scale: np.float32(2)})
        assert_equal(carried, expected)


def test_a_feed_that_has_a_full_batchs_rows_by_chance_stays_whole(ctx):
    matrix = ht.Variable("matrix")
    executor = ht.Executor([matrix @ loader(np.ones((10, 3)), 4).T], ctx=ctx)
    assert [run(executor, {matrix: np.ones((4, 3))})[0].shape for _ in range(3)] == [(4, 4), (4, 4), (4, 2)]


@pytest.mark.parametrize("kind", ["state", "indices"])
def test_an_error_at_the_short_last_batch_names_the_remedy(kind, ctx):
    x, fed = loader(np.ones((10, 3)), 4), ht.Variable("fed")
    node, value = (x + fed, np.ones((2, 4, 3))) if kind == "state" else (x[fed], np.array([3]))
    executor = ht.Executor([node], ctx=ctx)
    for _ in range(2):
        executor.run(feed_dict={fed: value})
    with pytest.raises(ht.HetuError, match=r"is the short last one.*drop_last=True"):
        executor.run(feed_dict={fed: value})


def test_before_an_executor_only_a_loader_named_for_evaluation_counts_a_short_batch():
    counts = dict.fromkeys(["default", "train", "t", "retrieval"], 2)
    counts |= dict.fromkeys(["validate", "Test", "train_eval", "predict"], 3)
    assert {name: ht.Dataloader(rows(10), 4, name).batch_num for name in counts} == counts
    assert ht.Dataloader(rows(10), 4, drop_last=False).batch_num == 3
    assert ht.Dataloader(rows(10), 4, "test", drop_last=True).batch_num == 2


def test_the_classic_triple_has_equal_batches(ctx):
    with pytest.warns(UserWarning, match="leaves out 1 of its 7 rows"):
        assert ht.Executor([ht.dataloader_op([[rows(7), 3, "default"]])], ctx=ctx).batch_num == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ht.Executor(with_step(ht.dataloader_op([[rows(7), 3, "default"]])), ctx=ctx).batch_num == 2
        assert ht.Executor([ht.dataloader_op([[rows(7), 3, "default", None, False]])], ctx=ctx).batch_num == 3


@pytest.mark.parametrize("name", ["name", "drop_last", "shuffle", "batch_size"])
def test_a_loaders_settings_cannot_be_assigned(name):
    with pytest.raises(AttributeError):
        setattr(ht.Dataloader(rows(4), 2), name, 1)


def resumed(ctx, path, saved, loaded):
    """The first batch of the nodes `loaded`, after two runs of the nodes `saved`."""
    first, second = (ht.Executor(nodes, ctx=ctx, seed=1) for nodes in (saved, loaded))
    batches(first, 2)
    first.save_checkpoint(path)
    second.load_checkpoint(path)
    return batches(second, 1)[0]


def predicting(node):
    return [node * ht.init.ones((1,), name="w")]


@pytest.mark.parametrize(
    ("saver", "resumer", "data", "batch", "expected"),
    [
        (with_step, with_step, rows(10), 3, [4, 5, 6]),
        (with_step, with_step, rows(10), 7, [0, 1, 2, 3, 4, 5, 6]),
        (with_step, predicting, rows(10), 2, [0, 1]),
        (predicting, predicting, rows(10), 7, [4, 5, 6, 7, 8, 9]),
        (predicting, predicting, -rows(10), 2, [0, -1]),
        (predicting, predicting, rows(12), 2, [0, 1]),
        (with_step, with_step, -rows(10), 2, [-4, -5]),
        (with_step, with_step, rows(12), 2, [4, 5]),
        (with_step, with_step, -rows(12), 2, [0, -1]),
        (with_step, with_step, rows(8), 2, [0, 1]),
    ],
)
def test_who_goes_on_from_a_saved_position(saver, resumer, data, batch, expected, ctx, tmp_path):
    assert resumed(ctx, tmp_path / "c", saver(loader(rows(10), 2)), resumer(loader(data, batch))) == expected


def test_shuffled_data_of_another_length_begins_an_epoch(ctx, tmp_path):
    saved, loaded = (with_step(loader(rows(count), 2, shuffle=True)) for count in (10, 12))
    unbroken = ht.Executor([loader(rows(12), 2, shuffle=True)], ctx=ctx, seed=1)
    assert resumed(ctx, tmp_path / "c", saved, loaded) == batches(unbroken, 7)[-1]


def test_executors_that_share_their_state_share_a_position_only_in_the_same_data(ctx, tmp_path):
    node = loader(rows(10), 2)
    trainer = ht.Executor(with_step(node), ctx=ctx)
    batches(trainer, 2)
    test, again, other = (ht.Executor([each], trainer.config) for each in (node, node, loader(-rows(10), 2)))
    assert [batches(each, 1)[0] for each in (test, again, other)] == [[0, 1], [2, 3], [0, -1]]
    trainer.save_checkpoint(tmp_path / "c")
    for _ in range(2):
        assert [batches(each, 1)[0] for each in (trainer, test, other)] == [[4, 5], [4, 5], [-2, -3]]
        trainer.load_checkpoint(tmp_path / "c")


@pytest.mark.parametrize("drop_last", [None, False])
def test_a_released_count_of_batches_resumes(drop_last, ctx, tmp_path):
    def make():
        node = ht.dataloader_op([ht.Dataloader(rows(7), 2, name, None, drop_last, name == "a") for name in "ab"])
        return ht.Executor({"a": with_step(node), "b": [node]}, ctx=ctx, seed=1)

    first, second = make(), make()
    batches(first, 5, "a")
    first.save_checkpoint(tmp_path / "c")
    count_batches_as_released(tmp_path / "c", a=5, b=3)
    second.load_checkpoint(tmp_path / "c")
    assert batches(second, 9, "a") == batches(first, 9, "a")
    assert batches(second, 1, "b") == [[0, 1] if drop_last is None else [6]]
    predictor = ht.Executor({"a": predicting(loader(rows(7), 2, "a"))}, ctx=ctx)
    predictor.load_checkpoint(tmp_path / "c")
    assert batches(predictor, 1, "a") == [[0, 1]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bad_row_is_named_and_its_batch_can_be_skipped(shuffle, ctx):
    labels = np.where(np.arange(12) == 7, 5, 1)
    scores, label, row = (loader(data, 3, shuffle=shuffle) for data in (np.full((12, 4), 5.0), labels, np.arange(12)))
    executor, seen = ht.Executor([row, ht.softmaxcrossentropy_sparse_op(scores, label)], ctx=ctx, seed=1), []
    for _ in range(executor.batch_num):
        try:
            seen += batches(executor, 1)[0]
        except IndexError as error:
            assert "Row 7 of" in str(error) and "skip_batch" in str(error)
            assert 7 in (skipped := executor.skip_batch())
    assert sorted(seen + skipped) == list(range(12))


def test_an_error_that_shows_no_row_names_those_of_its_batch(ctx):
    executor = ht.Executor([6 // loader(np.array([1, 2, 3, 0]), 2)], ctx=ctx)
    batches(executor, 1)
    with refused(ValueError, "rows 2 to 3"):
        executor.run()
    with refused(ValueError, "no batch to skip"):
        ht.Executor([ht.Variable("x")], ctx=ctx).skip_batch()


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
