"""Faults that frameworks have shipped, on the paths that the tests of each topic leave out.

docs/reliability.md says where the other paths are tested.
"""

import threading

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, in_new_process, refused, run, total
from hetu import gpu_links as links
from test_feeds import FEEDS
from training_job import TrainingJob

FIRST = 2**24  # From here on, float32 holds only every other integer.


def test_links_tell_large_ids_apart(ctx):
    table, rows = ht.array(np.zeros((FIRST + 2, 1), np.float32), ctx), ht.empty((2, 1), ctx)
    links.sgd_update(table, ht.IndexedSlices(ht.array([FIRST + 1], ctx, np.int64), ht.array([[1]], ctx)), 1)
    links.embedding_lookup(table, ht.array([FIRST, FIRST + 1], ctx, np.int64), rows)
    assert_equal(rows.asnumpy(), [[0], [-1]])


@pytest.mark.parametrize("trains", [False, True], ids=["lookup", "training"])
def test_no_id_is_looked_up_in_a_table_without_rows(trains, ctx, optimize):
    table, ids = ht.Variable("table", value=np.zeros((0, 4))), ht.Variable("ids")
    rows = ht.embedding_lookup_op(table, ids)
    nodes = [rows, *ht.gradients(total(rows), [table])] if trains else [rows]
    with refused(IndexError, "0 rows"):
        evaluate([node + 1 for node in nodes], ctx, {ids: [3]}, optimize=optimize)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("dense", [False, True], ids=["sparse", "dense"])
def test_the_gradient_of_an_id_that_repeats_a_million_times_stays_accurate(dense, width, ctx, optimize):
    table, ids = ht.init.zeros((3, width), name="table"), ht.Variable("ids")
    loss = total(ht.embedding_lookup_op(table * 2 if dense else table, ids)) * (0.05 if dense else 0.1)
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(loss)], ctx=ctx, optimize=optimize)
    run(executor, {ids: np.ones(10**6, np.int64)})
    assert_close(executor.state_dict()["table"], np.tile([[0], [-1e5], [0]], width), 1e-5)


@pytest.mark.parametrize("rows", [5, 30_001])
def test_many_ids_give_the_dense_gradient_of_any_table(rows, ctx):
    random = np.random.default_rng(0)
    picks, weights = random.integers(0, rows, 40_000), random.normal(size=(40_000, 11)).astype(np.float32)
    picks[::4], picks[1::4], picks[2::4] = rows - 1, 1, 0
    table, ids = ht.init.zeros((rows, 11)), ht.Variable("ids")
    (gradient,) = ht.gradients(total(ht.embedding_lookup_op(table * 2, ids) * constant(weights)), [table])
    np.add.at(expected := np.zeros((rows, 11)), picks, 2 * weights)
    assert_close(evaluate([gradient], ctx, {ids: picks})[0], expected, 1e-5)


def test_a_concatenation_of_weights_hoists_no_other_step(ctx):
    a, b, x = constant([1.0, 2]), constant([3.0, 4]), ht.Variable("x")
    joined = ht.softmax_op(ht.concatenate_op([a * 0, b * 0]))
    executor = ht.Executor([ht.reduce_sum_op(x, [0]) * joined], ctx=ctx)
    for step in (1, 2, 3):
        assert_close(run(executor, {x: np.full((4, 4), step)})[0], [step] * 4)


def test_a_subclass_may_choose_the_variables(ctx):
    class OnlyFirst(ht.optim.SGDOptimizer):
        @staticmethod
        def get_var_list(loss):
            return [first]

    first, second = ht.init.zeros((1,), name="first"), ht.init.zeros((1,), name="second")
    executor = ht.Executor([OnlyFirst(0.5).minimize(first + second)], ctx=ctx)
    executor.run()
    assert {name: value.item() for name, value in executor.state_dict().items()} == {"first": -0.5, "second": 0}


def constant(values):
    return ht.Variable("constant", value=np.array(values), trainable=False)


# Each gives the first of two ids, then 0.
PICKS = {
    "where": lambda ids: ht.where_op(constant([1, 0]), ids, constant([0, 0])),
    "where_const": lambda ids: ht.where_const_op(constant([1, 0]), ids, 0),
    "masked_fill": lambda ids: ht.masked_fill_op(ids, constant([0, 1]), 0),
    "scatter_add": lambda ids: ht.scatter_add_op(constant([0, 0]), 0, constant([0]), ids),
}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_a_picked_id_stays_exact(pick, dtype, ctx, optimize):
    ids = ht.Variable("ids")
    executor = ht.Executor([pick(ids)], ctx=ctx, optimize=optimize)
    assert_equal(run(executor, {ids: np.array([FIRST + 1, 3], dtype)})[0], [FIRST + 1, 0])


def test_an_id_that_was_rounded_is_never_looked_up(ctx, optimize):
    ids, table = ht.Variable("ids"), ht.init.zeros((FIRST + 2, 1), trainable=False)
    rows = ht.embedding_lookup_op(table, ht.where_op(constant([0, 1]), constant([0.0]), ids))
    with pytest.raises(ht.HetuError, match="a float too large to be exact"):
        run(ht.Executor([rows], ctx=ctx, optimize=optimize), {ids: np.array([FIRST + 1, 3])})


UPDATES = {
    "sgd": lambda p, g, a, b: links.sgd_update(p, g, 0.1),
    "momentum": lambda p, g, a, b: links.momentum_update(p, g, a, 0.1, 0.9, True),
    "adagrad": lambda p, g, a, b: links.adagrad_update(p, g, a, 0.1, 1e-7),
    "adam": lambda p, g, a, b: links.adam_update(p, g, a, b, 0.1, 0.9, 0.99, 0.9, 0.99, 1e-7),
}


@pytest.mark.parametrize("name", UPDATES)
def test_links_sum_repeated_ids_and_refuse_bad_ones(name, ctx):
    def step(arrays, ids, gradients):
        rows = ht.IndexedSlices(ht.array(ids, ctx, np.int64), ht.array(gradients, ctx))
        UPDATES[name](arrays[0], rows, *arrays[1:])
        return np.array([array.asnumpy() for array in arrays])

    repeated, summed = ([ht.array(np.zeros((4, 1)), ctx) for _ in range(3)] for _ in range(2))
    for bad in (4, -1):
        with refused(IndexError, bad, 4):
            step(repeated, [1, bad], [[1], [1]])
    state = step(repeated, [1, 1], [[1], [1]])
    assert_equal(state, step(summed, [1], [[2]]))
    if name == "adagrad":
        assert_close(state[:2, :, 0], [[0, -0.1, 0, 0], [0, 4, 0, 0]])


def test_softmax_links_of_masked_rows(ctx):
    y, dx = ht.empty((2, 2), ctx), ht.empty((2, 2), ctx)
    links.softmax(ht.array([[0, -np.inf], [-np.inf, -np.inf]], ctx), y)
    links.CuDNN_softmax_gradient(y, ht.array([[1, 2], [3, 4]], ctx), dx)
    assert_equal([y.asnumpy(), dx.asnumpy()], [[[1, 0], [0, 0]], [[0, 0], [0, 0]]])


@pytest.mark.parametrize("layout", ["transposed", "reversed", "big-endian", "read-only", "unaligned"])
def test_links_read_arrays_made_from_any_layout(layout, ctx):
    out = ht.empty(FEEDS[layout].shape, ctx)
    links.relu(ht.array(FEEDS[layout], ctx), out)
    assert_equal(out.asnumpy(), FEEDS[layout])


def resume_unoptimized(path):
    job = TrainingJob(ht.cpu(0), seed=99, optimize=False)
    job.executor.load_checkpoint(path)
    return job.train(3)


def test_an_unoptimized_job_resumes_bit_for_bit(cpu, tmp_path):
    job = TrainingJob(cpu, optimize=False)
    job.train(3)
    job.executor.save_checkpoint(tmp_path / "model")
    threads = {"OMP_NUM_THREADS": str(ht.get_num_threads())}
    assert in_new_process(resume_unoptimized, tmp_path / "model", environment=threads) == job.train(3)


def resume_on_gpu(path):
    job = TrainingJob(ht.gpu(0), seed=99)
    job.executor.load_checkpoint(path)
    return job.train(3)


def test_a_job_resumes_on_a_gpu(device, tmp_path):
    """Within rounding, since cuDNN may sum in any order."""
    if device != "gpu":
        pytest.skip("needs --device=gpu")
    job = TrainingJob(ht.gpu(0))
    job.train(3)
    job.executor.save_checkpoint(tmp_path / "model")
    assert_close(in_new_process(resume_on_gpu, tmp_path / "model"), job.train(3), 1e-4)


@pytest.mark.parametrize(
    ("shape", "groups"), [((64, 3, 130, 130), 1), ((67, 4, 130, 130), 4), ((1, 3, 1026, 1026), 1)], ids=str
)
def test_a_filter_gradient_of_a_million_terms_stays_accurate(shape, groups, cpu, optimize):
    x, filters = ht.Variable("x"), ht.init.ones((4, shape[1] // groups, 3, 3))
    gradients = ht.gradients(ht.conv2d_op(x, filters, groups=groups), [filters])
    (result,) = evaluate(gradients, cpu, {x: np.full(shape, 0.1, np.float32)}, optimize=optimize)
    np.testing.assert_allclose(result, 0.1 * shape[0] * (shape[2] - 2) ** 2, rtol=2e-4)


def test_a_filter_gradient_counts_each_image_once(cpu, optimize, rng):
    value, upstream = rng.normal(size=(9, 16, 250, 250)).astype(np.float32), rng.normal(size=(9, 2, 250, 250))
    x, gradient, filters = ht.Variable("x"), ht.Variable("gradient"), ht.init.ones((2, 16, 1, 1))
    nodes = ht.gradients(ht.conv2d_op(x, filters), [filters], gradient)
    (result,) = evaluate(nodes, cpu, {x: value, gradient: upstream}, optimize=optimize)
    assert_close(result[..., 0, 0], np.einsum("nchw,nohw->oc", value, upstream), 2e-5)


@pytest.mark.parametrize(("size", "p"), [(1e30, 2), (1e-30, 2), (1e30, 3), (1e-30, 3), (10, 1000), (0.01, 1000)])
def test_a_norm_neither_overflows_nor_vanishes(size, p, ctx, optimize):
    x, unit = ht.Variable("x"), np.array([0.5, -1, 0])
    y, norm = ht.norm_op(x, 1, p), np.linalg.norm(unit, p)
    feeds = {x: [unit * size, [0, 0, 0], [1, np.inf, 0], [1, np.nan, 0]]}
    values, slopes = evaluate([y, *ht.gradients(y, [x])], ctx, feeds, optimize=optimize)
    np.testing.assert_allclose(values.ravel(), [norm * size, 0, np.inf, np.nan], rtol=2e-6)
    assert_close(slopes[:2], [np.sign(unit) * (np.abs(unit) / norm) ** (p - 1), [0, 0, 0]])


def exit_while_a_daemon_trains():
    weight, started = ht.init.ones((200, 200)), threading.Event()
    executor = ht.Executor([ht.optim.SGDOptimizer(0).minimize(total(weight @ weight))], ctx=ht.cpu(0))

    def train():
        while True:
            executor.run()
            started.set()

    threading.Thread(target=train, daemon=True).start()
    return started.wait(60)


def test_exit_while_another_thread_is_within_a_run(cpu):
    assert in_new_process(exit_while_a_daemon_trains)
